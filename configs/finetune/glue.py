"""GLUE with the paper's recipe. For your own labels, see classification.py.

Name the task as in glue.py:stsb (cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte or wnli).
Without a name, the task is recognised from the training file.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(name: str = "auto") -> ConfigDict:
    config = load_config("finetune/qa")  # The optimiser is the same for every task.
    config.task = "glue"
    config.glue.name = name.lower().replace("-", "")
    config.data.max_length = 128
    config.train.epochs = 4 if config.glue.name == "cola" else 10
    config.train.microbatch_size = 32
    return config
