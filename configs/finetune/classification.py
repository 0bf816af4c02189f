"""Your own labelled texts or pairs of texts. Set data.train, and data.valid if you have it.

The other settings follow the encoder and the data. classification.py:paper has fixed settings that
suit a base encoder.
classification.py:fast trains only the head, on a frozen encoder.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the config for the recipe "auto", "fast" or "paper"."""
    config = load_config(f"finetune/common:{recipe}")
    config.task = "classification"
    if recipe == "paper":
        config.train.epochs = 5
        config.train.learning_rate = 3e-5
    return config
