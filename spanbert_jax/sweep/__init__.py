"""Sweeps and comparisons: planning a grid of runs, carrying it out, and reporting its scores."""
