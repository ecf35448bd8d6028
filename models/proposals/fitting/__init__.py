"""Training of the small models behind learned proposals."""
