"""Exact and approximate nearest neighbours, with one vocabulary: add, remove, search and len."""
