"""Entities, relations and coreference in one model. Set init_from, data.train and data.valid.

The other settings follow the encoder and the data.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config() -> ConfigDict:
    """Return the config, which is that of entities with another task."""
    config = load_config("finetune/entities")
    config.task = "extraction"
    return config
