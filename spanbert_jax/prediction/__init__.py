"""Predicts for inputs of any size, in flat memory and in parts that survive a kill."""
