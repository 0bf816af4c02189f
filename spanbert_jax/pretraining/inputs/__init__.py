"""Turns a corpus into the sequences that pre-training masks."""
