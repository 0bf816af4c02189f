"""Extractive question answering (SQuAD, MRQA). Set init_from, data.train and data.valid.

The rest follows the encoder and the data. qa.py:paper has the paper's fixed settings instead.
"""

from ml_collections import ConfigDict

from spanbert_jax import UserError


def get_config(recipe: str = "auto") -> ConfigDict:
    if recipe not in ("auto", "paper"):
        raise UserError(f"There is no recipe {recipe!r}. Choose auto or paper.")
    config = ConfigDict()
    config.task = "qa"

    config.train = train = ConfigDict()
    train.auto = recipe == "auto"
    train.warmup_share = 0.1
    train.weight_decay = 0.01
    train.valid_every = None  # Unless it is chosen, this is after each epoch.

    config.checkpoint = checkpoint = ConfigDict()
    checkpoint.every = 500
    checkpoint.keep = 2

    if recipe == "paper":
        config.data = ConfigDict({"max_length": 512})
        train.batch_size = 32
        train.epochs = 4.0
        train.learning_rate = 2e-5
        train.log_every = 50
    return config
