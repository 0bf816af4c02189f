"""GLUE. For your own labels, see classification.py.

Name the task as in glue.py:stsb (cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte or wnli).
Without a name, the task is recognised from the training file. The settings follow the encoder and
the data; glue.py:paper and glue.py:stsb:paper have the paper's.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(arguments: str = "auto") -> ConfigDict:
    """Return the config for an argument such as "rte", "paper" or "rte:paper"."""
    name, _, recipe = ("auto:paper" if arguments == "paper" else arguments).partition(":")
    config = load_config(f"finetune/common:{recipe or 'auto'}")
    config.task = "glue"
    config.glue.name = name.lower().replace("-", "")
    if recipe == "paper":
        config.data.max_length = 128
        config.train.epochs = 4 if config.glue.name == "cola" else 10
    return config
