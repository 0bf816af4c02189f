"""A sweep that compares seven pre-training recipes on a tiny model, at equal compute.

    spanbert sweep --config=benchmarks/recipes.py --workdir=runs/recipes \
      --config.pretrain.data.train=books/train --config.pretrain.data.valid=books/valid \
      --config.tasks.entities.data.train=litbank/entities/tsv

Each recipe gets as many steps as cost 7.3e12 floating-point operations. The sweep's table shows
what each really cost. Every pre-trained model is then fine-tuned to find entities.
"""

import math
from pathlib import Path

from ml_collections import ConfigDict

from spanbert_jax import load_config

EXAMPLES = Path(__file__).parents[1] / "examples"
# The recipe that the others vary: modern:tiny, with the paper's span lengths.
MODERN = {"masking.geometric_p": 0.2, "masking.rate": 0.3, "train.phases": None}

# For each recipe: the config that it starts from, its number of steps, and what it changes.
RECIPES = {
    "paper": ("tiny", 385, {"data.vocab_size": 8000, "train.batch_size": 32}),
    "modern": ("modern:tiny", 250, MODERN),
    "falling_rate": (
        "modern:tiny",
        288,
        MODERN | {"train.phases": "share=0.33; share=0.33 masking_rate=0.225; masking_rate=0.15"},
    ),
    "short_then_long": (
        "modern:tiny",
        508,
        MODERN | {"train.phases": "share=0.5 max_length=32; share=0.25 max_length=64"},
    ),
    "pmi": (f"{EXAMPLES}/pmi_masking.py:modern:tiny", 250, MODERN),
    "short_spans": ("modern:tiny", 250, MODERN | {"masking.geometric_p": 0.6}),
    "electra": (f"{EXAMPLES}/electra.py:modern:tiny", 381, MODERN | {"masking.rate": 0.15}),
}


def get_config() -> ConfigDict:
    """Return the sweep."""
    sweep = ConfigDict()
    sweep.seeds, sweep.control = [0, 1, 2], "modern"
    sweep.variants = ConfigDict(sort_keys=False)
    for name, (base, steps, changes) in RECIPES.items():
        config = sweep.variants[name] = load_config(base)
        config.train.steps, config.train.valid_every = steps, math.ceil(steps / 3)
        config.checkpoint.every = steps
        config.update_from_flattened_dict(changes)

    entities = load_config("finetune/entities:paper")
    entities.entities.max_span_length = 12
    entities.train.epochs, entities.train.learning_rate = 2, 5e-4
    entities.train.head_learning_rate = 5e-3
    sweep.tasks = ConfigDict({"entities": entities})
    return sweep
