"""Faster ways to compute the same model on a GPU. `Execution` says when they are used."""
