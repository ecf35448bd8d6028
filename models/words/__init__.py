"""Search by any word: codes of an image and its regions, in the space of a text tower."""
