"""ModernBERT, and so Ettin and mmBERT."""

from spanbert_jax.config.registry import ARCHITECTURES

ARCHITECTURES.add("modernbert", f"{__name__}.model:ModernBert", sections=["modernbert"])
