"""Text to pieces: the back ends, where words start, and the special tokens around an input."""
