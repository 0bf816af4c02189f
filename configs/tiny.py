"""A two-layer model that learns the built-in corpus in about a minute on a laptop."""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config() -> ConfigDict:
    """Return the config of the tiny model."""
    config = load_config("base")
    config.model.num_layers = 2
    config.model.hidden_size = 128
    config.model.num_heads = 2
    config.model.mlp_size = 512

    config.data.train = "builtin:pydoc"
    config.data.vocab_size = 4000
    config.data.max_length = 128

    config.train.batch_size = 16
    config.train.microbatch_size = 16
    config.train.steps = 300
    config.train.learning_rate = 2e-3
    config.train.warmup_steps = 30
    config.train.log_every = 20
    config.train.valid_every = 100
    config.checkpoint.every = 100
    return config
