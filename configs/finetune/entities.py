"""Typed spans, flat or nested. Set init_from, data.train and data.valid.

The rate suits a base-sized encoder. A small one wants more: 5e-4 for two layers of 128.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("finetune/qa")  # The optimiser is the same for every task.
    config.task = "entities"
    config.data.max_length = 128
    config.train.epochs = 5
    config.train.learning_rate = 5e-5
    config.train.head_learning_rate = 1e-3
    config.train.microbatch_size = 32
    return config
