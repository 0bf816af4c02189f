"""Relations between marked entities. Set init_from, data.train and data.valid.

The rest follows the encoder and the data. relation.py:paper has the paper's settings for TACRED.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    config = load_config(f"finetune/qa:{recipe}")  # The optimiser is the same for every task.
    config.task = "relation"
    config.train.microbatch_size = 32
    if recipe == "paper":
        config.data.max_length = None  # Taken from the texts and the model.
        config.train.epochs = 10
        config.relation.head = "cls"
    return config
