"""RoBERTa and XLM-R."""

from spanbert_jax.config.registry import ARCHITECTURES

ARCHITECTURES.add("roberta", f"{__name__}.model:Roberta", sections=["roberta"])
