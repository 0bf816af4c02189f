"""Cuts the manual's training runs down to two steps."""

import copy
import re

import spanbert_jax
from spanbert_jax.config import keys

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
_SHORT = ["--config.train.steps=2", "--config.train.batch_size=4"]
_SMALL_MODEL = [
    *("--config.model.num_layers=1", "--config.model.hidden_size=48"),
    *("--config.data.max_length=32", "--config.data.vocab_size=600"),
]


def shorten_command(words, flags=None):
    """Return the words after `spanbert`, with `flags` or else the usual ones for a short run."""
    command = words[0] if words else None
    config = next((x.removeprefix("--config=") for x in words if x.startswith("--config=")), "")
    trains = command in ("train", "sweep", "distil") or (command == "compare" and config)
    if not trains or {"--trial", "--help", "--list"} & {*words}:
        return words
    if flags is None:
        flags = _usual_flags(command, config, words)
    replaced = {flag.split("=")[0] for flag in flags}
    replaced |= {x.replace(".steps", ".epochs") for x in replaced}
    return [x for x in words if x.split("=")[0] not in replaced] + flags


def _usual_flags(command, config, words):
    if command == "sweep":
        kinds = ("pretrain", "finetune")
        return ["--config.seeds=0", *(f"--config.{kind}.train.steps=2" for kind in kinds)]
    if command == "compare":
        return [*_SHORT, "--seeds=1"]
    has_start = any(x.startswith("--config.init_from=") for x in words)
    if re.fullmatch(r"(configs/)?base(\.py)?", config) and not has_start:
        return _SHORT + _SMALL_MODEL
    if config in ("finetune/coref", "finetune/extraction") or (":fast" in config and not has_start):
        return [*_SHORT, f"--config.init_from={BERT_TINY}"]
    return _SHORT


def shorten_config(config, flags=None):
    """Return a copy of what `spanbert_jax.train` was given, with the same changes as a command."""
    is_loaded = hasattr(config, "to_dict")
    config = copy.deepcopy(config) if is_loaded else spanbert_jax.load_config(config)
    pairs = (flag.removeprefix("--config.").split("=", 1) for flag in flags or _SHORT)
    changes = {key: keys.check_value(key, value) for key, value in pairs}
    settings = keys.overlay_settings(keys.flatten(config.to_dict()), changes)
    with config.ignore_type():
        config.update(keys.unflatten(settings))
    return config
