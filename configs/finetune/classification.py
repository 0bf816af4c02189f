"""Your own labelled texts or pairs of texts. Set init_from, data.train and data.valid.

The other settings follow the encoder and the data. classification.py:paper has fixed settings that
suit a base encoder.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the config for the recipe "auto" or "paper"."""
    config = load_config(f"finetune/common:{recipe}")
    config.task = "classification"
    if recipe == "paper":
        config.train.epochs = 5
        config.train.learning_rate = 3e-5
    return config
