"""Geodesic object proposals: from pixels, through superpixels and level sets, to ranked boxes."""
