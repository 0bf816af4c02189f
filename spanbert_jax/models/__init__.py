"""Layers that encoders share, and a folder for each architecture. That registers itself in its
`__init__.py`, which is read at every start, and so must not import JAX."""
