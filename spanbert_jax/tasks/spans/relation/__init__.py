"""Relation extraction: the relation between two marked entities."""
