"""Typed spans, flat or nested. Set init_from, data.train and data.valid.

The rest follows the encoder and the data. entities.py:paper is fixed, for a base encoder.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    config = load_config(f"finetune/qa:{recipe}")  # The optimiser is the same for every task.
    config.task = "entities"
    config.train.microbatch_size = 32
    if recipe == "paper":
        config.data.max_length = 128
        config.train.epochs = 5
        config.train.learning_rate = 5e-5
        config.train.head_learning_rate = 1e-3
    return config
