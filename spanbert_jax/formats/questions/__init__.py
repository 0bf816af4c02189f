"""The formats of questions about a passage, with their answers."""
