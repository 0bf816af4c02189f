"""Finds mentions, and links each to an entity as a whole. The encoder is only read."""
