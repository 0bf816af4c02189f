"""The code that builds the manual: its generated pages, and hooks for MkDocs."""
