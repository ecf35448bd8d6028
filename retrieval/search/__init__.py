"""Classes, and the ways of searching an encoding. None of it imports torch, except on a GPU."""
