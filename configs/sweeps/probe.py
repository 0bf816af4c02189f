"""Did pre-training help? Small heads on the span boundaries of two frozen encoders.

Set --config.variants.before=MODEL and --config.variants.after=MODEL. The data is a clone of
LitBank, in ./litbank or where sweeps/probe:FOLDER says.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(litbank: str = "litbank") -> ConfigDict:
    entities = load_config("finetune/entities")
    entities.data.train = f"{litbank}/entities/tsv"
    entities.train.epochs, entities.train.head_learning_rate = 2, 5e-3
    entities.entities.max_span_length = 12

    # The paper's head, since the linker's rules would hide what the encoder knows.
    coref = load_config("finetune/coref:small")
    coref.data.train = f"{litbank}/coref/conll"
    coref.train.epochs, coref.train.head_learning_rate = 4, 3e-3
    coref.coref.max_span_length, coref.coref.rounds, coref.coref.dropout = 12, 1, 0.0

    sweep = ConfigDict()
    sweep.seeds, sweep.control = [0, 1, 2], "before"
    sweep.variants = ConfigDict({"before": "", "after": ""}, sort_keys=False)
    sweep.tasks = ConfigDict({"entities": entities, "coref": coref}, sort_keys=False)
    sweep.finetune = {
        "data": {"max_length": 128},
        "model": {"dropout": 0.0, "attention_dropout": 0.0},
        "train": {"freeze_encoder": True},
    }
    return sweep
