"""The tasks. Each folder registers its task and config section in its `__init__.py`, which is
read at every start, and so must not import JAX."""
