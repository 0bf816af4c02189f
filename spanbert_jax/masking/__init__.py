"""Span masking (section 3.1 of the paper), as pure functions of a random key.

`schemes.py` draws the spans, and `masker.py` merges them and replaces their tokens.
"""
