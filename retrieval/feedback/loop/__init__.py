"""What a search remembers between rounds, and what it asks next."""
