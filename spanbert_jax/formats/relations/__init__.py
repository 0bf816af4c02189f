"""The formats in which each example marks one pair of entities, whose relation is its label."""
