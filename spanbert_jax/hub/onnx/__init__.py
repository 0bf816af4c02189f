"""Exports a model's programs to ONNX, by translating their JAX primitives.

jax2onnx does this too, but it requires an older Orbax than our checkpoints do.
"""
