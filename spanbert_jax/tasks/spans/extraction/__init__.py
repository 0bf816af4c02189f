"""Entities, relations and coreference from one pass of the encoder."""
