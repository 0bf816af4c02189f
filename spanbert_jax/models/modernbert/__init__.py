"""Registers the ModernBERT architecture, which Ettin and mmBERT also have."""

from spanbert_jax.config.registry import ARCHITECTURES

ARCHITECTURES.add("modernbert", f"{__name__}.model:ModernBert", sections=["modernbert"])
