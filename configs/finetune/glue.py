"""GLUE. For your own labels, see classification.py.

Name the task as in glue.py:stsb (cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte or wnli).
Without a name, the task is recognised from the training file. The settings follow the encoder and
the data; glue.py:paper and glue.py:stsb:paper have the paper's.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(arguments: str = "auto") -> ConfigDict:
    name, _, recipe = ("auto:paper" if arguments == "paper" else arguments).partition(":")
    config = load_config(f"finetune/qa:{recipe or 'auto'}")  # Every task has this optimiser.
    config.task = "glue"
    config.glue.name = name.lower().replace("-", "")
    config.data.max_length = 128
    config.train.microbatch_size = 32
    if recipe == "paper":
        config.train.epochs = 4 if config.glue.name == "cola" else 10
    return config
