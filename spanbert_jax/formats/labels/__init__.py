"""The formats of texts with labels: a user's own tables and records, and GLUE's files."""
