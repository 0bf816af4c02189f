"""Turns text into tokens, finds where words start, and adds the special tokens of an input."""
