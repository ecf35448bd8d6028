"""The page that `retrieval serve` shows, and its JSON API: a thin layer over `Collection`."""
