"""Taught searches: their files, their steps, and what they make of each image."""
