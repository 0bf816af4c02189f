"""Models in and out: work directories, Hugging Face folders and the authors' checkpoints."""
