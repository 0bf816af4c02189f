"""Registers the RoBERTa architecture, which XLM-R also has."""

from spanbert_jax.config.registry import ARCHITECTURES

ARCHITECTURES.add("roberta", f"{__name__}.model:Roberta", sections=["roberta"])
