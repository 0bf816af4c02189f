"""Exports a model's programs to ONNX, by translating the JAX primitives that they are made of.

The jax2onnx package does this too, but it requires an older Orbax than our checkpoints do.
"""
