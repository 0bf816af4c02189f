"""A small head on the span boundaries of a frozen encoder: probe:entities or probe:coref.

Set init_from and data.train. The scores serve only to compare encoders.
"""

from ml_collections import ConfigDict

from spanbert_jax import UserError, load_config


def get_config(task: str = "entities") -> ConfigDict:
    """Return the config of the probe for "entities" or "coref"."""
    if task == "entities":
        config = load_config("finetune/entities:paper")
        config.train.epochs, config.train.head_learning_rate = 2, 5e-3
        config.entities.max_span_length = 12
    elif task == "coref":
        # The paper's head, since the linker's rules would hide what the encoder knows.
        config = load_config("finetune/coref:small")
        config.train.epochs, config.train.head_learning_rate = 4, 3e-3
        config.coref.max_span_length, config.coref.rounds, config.coref.dropout = 12, 1, 0.0
    else:
        raise UserError(f"There is no probe {task!r}. Choose entities or coref.")
    config.data.max_length = 128
    config.model.dropout = config.model.attention_dropout = 0.0
    config.train.freeze_encoder = True
    return config
