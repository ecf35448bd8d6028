"""A writer for each format that leaves a collection."""
