"""The config keys, the files and flags that set them, and the registries of what they can name."""
