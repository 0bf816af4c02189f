"""Runs trained models on NumPy arrays. Nothing in this package imports JAX."""
