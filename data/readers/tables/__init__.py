"""Spreadsheets of labels."""
