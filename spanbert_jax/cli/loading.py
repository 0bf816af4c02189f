"""Opens the model that a command line names, with --model or with init_from."""

import argparse
import dataclasses

from spanbert_jax import config_keys
from spanbert_jax.api import open_model
from spanbert_jax.cli.settings import config_from
from spanbert_jax.config import Config
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.data.tokenizer_files import load_tokenizer
from spanbert_jax.errors import UserError
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.interop.reading import read_pretrained
from spanbert_jax.runs import with_architecture

# How inputs are read, cut and masked. The rest belongs to the weights.
_ADJUSTABLE = (
    "data.max_length",
    "data.document_break",
    "data.text_field",
    "data.spacy_model",
    "data.tfds_dir",
    "data.tokenizer",
    "cache_dir",
    "masking.",
    "qa.",
    "coref.max_antecedents",
    "coref.prediction_segments",
    "coref.singletons",
    "coref.spans_per_piece",
    "glue.",
)


def model_from(arguments: argparse.Namespace) -> Pretrained:
    for key in arguments.overrides.keys() & config_keys.KEYS:
        if not key.startswith(_ADJUSTABLE):
            raise UserError(
                f"{key} cannot be changed for a trained model. These can: "
                f"{', '.join(name + '*' * name.endswith('.') for name in _ADJUSTABLE)}."
            )
    model = open_model(arguments.model, arguments.overrides.get("data.tokenizer"))
    # The training corpus's layout and place say nothing of another text's.
    settings = {"data.document_break": "auto", "cache_dir": None}
    if arguments.command == "evaluate":
        settings["masking.scheme"] = "spans"  # So that all models are measured on the same masks.
    settings |= arguments.overrides
    return dataclasses.replace(model, config=config_keys.changed(model.config, settings))


def pretraining_config_from(arguments: argparse.Namespace) -> tuple[Config, Tokenizer | None]:
    """The config as `train` would resolve it, and its tokenizer unless one is to be trained."""
    config = config_from(arguments)
    if config.task != "pretrain":
        raise UserError(
            f"`spanbert {arguments.command}` is for pre-training configs. To check this one, run "
            "`spanbert train` with --trial."
        )
    if config.init_from:
        source = read_pretrained(config.init_from, config.data.tokenizer)
        return with_architecture(config, source), source.tokenizer
    return config, load_tokenizer(config.data.tokenizer) if config.data.tokenizer else None
