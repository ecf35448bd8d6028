"""What a collection keeps on disk: the catalogue, the arrays and their checksums."""
