"""Typed spans, flat or nested. Set data.train, and data.valid if you have it.

The other settings follow the encoder and the data. entities.py:paper has fixed settings that suit a
base encoder.
entities.py:fast trains only the head, on a frozen encoder.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the config for the recipe "auto", "fast" or "paper"."""
    config = load_config(f"finetune/common:{recipe}")
    config.task = "entities"
    if recipe == "paper":
        config.data.max_length = 128
        config.train.epochs = 5
        config.train.learning_rate = 5e-5
        config.train.head_learning_rate = 1e-3
    return config
