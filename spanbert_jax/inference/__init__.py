"""Runs trained models on NumPy arrays. Nothing here imports JAX."""
