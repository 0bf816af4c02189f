"""The training loop and everything that it needs. No module here refers to a particular task."""
