"""Entities, relations and coreference in one model. Set data.train, and perhaps data.valid.

The other settings follow the encoder and the data. extraction.py:fast trains only the heads, on a
frozen encoder.
"""

from ml_collections import ConfigDict

from spanbert_jax import UserError, load_config


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the config for the recipe "auto" or "fast", which is that of entities otherwise."""
    if recipe not in ("auto", "fast"):
        raise UserError(f"There is no recipe {recipe!r}. Choose auto or fast.")
    config = load_config(f"finetune/entities:{recipe}")
    config.task = "extraction"
    return config
