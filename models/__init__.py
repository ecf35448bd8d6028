"""Proposals, the network, its losses and trained models."""
