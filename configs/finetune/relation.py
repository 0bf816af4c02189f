"""Relations between marked entities. Set init_from, data.train and data.valid.

The other settings follow the encoder and the data. relation.py:paper has the paper's settings for
TACRED.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the config for the recipe "auto" or "paper"."""
    config = load_config(f"finetune/common:{recipe}")
    config.task = "relation"
    if recipe == "paper":
        config.train.epochs = 10
        config.relation.head = "cls"
    return config
