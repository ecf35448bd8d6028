"""Relevance feedback: LSH, the kernel SVM and the active-learning loop."""
