"""From a pile of unlabelled text to a small model: the commands `suggest` and `distil`."""
