"""Registers the BERT architecture, which the paper uses."""

from spanbert_jax.config.registry import ARCHITECTURES

ARCHITECTURES.add("bert", f"{__name__}.model:Bert", is_default=True)
