"""Did pre-training help? Small heads on the span boundaries of two frozen encoders.

Set --config.variants.before=MODEL and --config.variants.after=MODEL. The data is a clone of
LitBank, in ./litbank or where sweeps/probe:FOLDER says.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(litbank: str = "litbank") -> ConfigDict:
    """Return the sweep, given the folder that holds a clone of LitBank."""
    sweep = ConfigDict()
    sweep.seeds, sweep.control = [0, 1, 2], "before"
    sweep.variants = ConfigDict({"before": "", "after": ""}, sort_keys=False)
    sweep.tasks = ConfigDict(sort_keys=False)
    for task, folder in {"entities": "entities/tsv", "coref": "coref/conll"}.items():
        sweep.tasks[task] = load_config(f"finetune/probe:{task}")
        sweep.tasks[task].data.train = f"{litbank}/{folder}"
    return sweep
