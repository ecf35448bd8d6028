"""Checking a dataset's pictures, and showing what it holds."""
