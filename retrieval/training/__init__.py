"""A training run and its folder."""

from retrieval.training.run import train

__all__ = ["train"]
