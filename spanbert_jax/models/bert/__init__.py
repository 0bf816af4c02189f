"""BERT, as the paper uses it."""

from spanbert_jax.config.registry import ARCHITECTURES

ARCHITECTURES.add("bert", f"{__name__}.model:Bert", is_default=True)
