"""Registers the DistilBERT architecture."""

from spanbert_jax.config.registry import ARCHITECTURES

ARCHITECTURES.add("distilbert", f"{__name__}.model:DistilBert")
