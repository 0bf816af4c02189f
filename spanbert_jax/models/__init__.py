"""The layers that all encoders share, and a folder for each architecture.

An architecture registers itself in its `__init__.py`. That file is read whenever a command starts,
so it must not import JAX.
"""
