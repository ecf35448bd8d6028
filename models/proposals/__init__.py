"""Geodesic object proposals: from superpixels to boxes."""
