"""Your own labelled texts or pairs of texts. Set init_from, data.train and data.valid.

The rate suits a base-sized encoder. A small one wants more: 3e-4 for two layers of 128.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("finetune/qa")  # The optimiser is the same for every task.
    config.task = "classification"
    config.data.max_length = None  # Taken from the texts and the model.
    config.train.epochs = 5
    config.train.learning_rate = 3e-5
    config.train.microbatch_size = 32
    return config
