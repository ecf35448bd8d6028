"""A collection's codes, in the formats of other tools."""
