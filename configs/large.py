"""SpanBERT-large, with the paper's recipe."""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config() -> ConfigDict:
    """Return the paper's config for the large model."""
    config = load_config("base")
    config.model.num_layers = 24
    config.model.hidden_size = 1024
    config.model.num_heads = 16
    config.model.mlp_size = 4096
    config.train.remat = True
    return config
