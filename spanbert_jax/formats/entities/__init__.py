"""Texts with typed spans: tagged columns, brat, records, and a table of predictions."""
