"""Photographs indexed on disk: store, update, search, teach and export."""
