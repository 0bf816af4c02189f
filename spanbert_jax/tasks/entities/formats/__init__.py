"""Each module reads a format into documents, and writes documents back with other spans."""
