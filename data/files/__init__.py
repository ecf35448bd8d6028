"""Which files and folders hold photographs."""
