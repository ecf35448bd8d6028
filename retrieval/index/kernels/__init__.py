"""The compiled scans, in numba and in Triton."""
