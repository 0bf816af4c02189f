"""Reads and writes labelled files. Nothing in this package needs JAX.

Each format has one module, in the folder for its kind of annotation. `table.py` lists the formats,
`detection.py` recognises a file's format, and `reading.py` reads a task's files into documents.
"""
