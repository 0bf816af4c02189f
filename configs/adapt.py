"""Continues pre-training an encoder on your own text. Set init_from and data.train.

The other settings follow the encoder and the text. docs/guides/adapting.md has the rules.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    """Return the config for adapting an encoder."""
    config = ConfigDict()
    config.task = "pretrain"

    config.objective = objective = ConfigDict()
    objective.selection_weight = 0.5
    objective.negatives = 512

    config.train = train = ConfigDict()
    train.auto = True
    train.encoder_delay = 0.03
    train.warmup_share = 0.05
    train.weight_decay = 0.0
    train.adam_beta2 = 0.98
    train.patience = 3
    train.microbatch_size = None  # Take as many sequences at a time as fit in memory.
    train.valid_every = None

    config.checkpoint = checkpoint = ConfigDict()
    checkpoint.every = 500
    checkpoint.keep = 2
    return config
