"""Span masking, as pure functions of a random key."""
