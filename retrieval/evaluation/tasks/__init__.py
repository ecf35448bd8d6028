"""One module for each task in configs/task, and what only that task needs."""
