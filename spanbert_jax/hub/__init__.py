"""Reads and writes models: work directories, Hugging Face folders and the authors' checkpoints."""
