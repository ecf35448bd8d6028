"""Many evaluations as one table."""
