"""Relation extraction (TACRED, SemEval-2010 Task 8), with the paper's recipe."""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("finetune/qa")  # The optimiser is the same for every task.
    config.task = "relation"
    config.data.max_length = None  # Taken from the texts and the model.
    config.train.epochs = 10
    config.train.microbatch_size = 32
    return config
