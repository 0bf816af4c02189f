"""Extractive question answering (SQuAD, MRQA). Set init_from, data.train and data.valid.

The other settings follow the encoder and the data. qa.py:paper has the paper's fixed settings.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the config for the recipe "auto" or "paper"."""
    config = load_config(f"finetune/common:{recipe}")
    config.task = "qa"
    config.train.microbatch_size = 8  # Passages are longer than the texts of other tasks.
    if recipe == "paper":
        config.data.max_length = 512
        config.train.epochs = 4
        config.qa.max_question_length = 64
        config.qa.max_answer_length = 30
    return config
