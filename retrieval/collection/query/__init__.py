"""From what a user asks to hits and labels."""
