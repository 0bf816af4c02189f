"""Relations between marked entities. Set data.train, and data.valid if you have it.

The other settings follow the encoder and the data. relation.py:paper has the paper's settings for
TACRED.
relation.py:fast trains only the head, on a frozen encoder.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the config for the recipe "auto", "fast" or "paper"."""
    config = load_config(f"finetune/common:{recipe}")
    config.task = "relation"
    if recipe == "paper":
        config.train.epochs = 10
        config.relation.head = "cls"
    return config
