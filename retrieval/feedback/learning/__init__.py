"""From labels to scores and chances."""
