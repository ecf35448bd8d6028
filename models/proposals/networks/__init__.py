"""The small learned models behind the proposals."""
