"""Bringing a collection up to date: scan, encode, plan, commit."""
