"""Reads what a model keeps of the published model that it starts from.

This is passed on through training and into exports.
"""

import json
import re
from typing import Any

import safetensors.numpy

from spanbert_jax.data.json_files import read_json, required_field
from spanbert_jax.hub import tensor_files
from spanbert_jax.hub.mapping import EXTRAS_KEY
from spanbert_jax.models.weights import Origin
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.hub import NeverFetched
from spanbert_jax.runtime.model_folder import HUB_NAME, ModelFolder

_EMBEDDING_SETTINGS = "sentence_bert_config.json"
_TOP_LEVEL_FILES = ("modules.json", _EMBEDDING_SETTINGS, "config_sentence_transformers.json")


def origin_of(folder: ModelFolder, hf_config: dict[str, Any]) -> Origin:
    """Return what must be passed on from a published model to the models trained from it.

    This is its name on the Hugging Face hub, and any sentence-transformers files that say how it
    embeds a text. `hf_config` is the content of its config.json. A local path is private, so it is
    never kept as the name.
    """
    extras = hf_config.get(EXTRAS_KEY, {})
    base = folder.name if folder.path is None else extras.get("base_model")
    is_hub_name = isinstance(base, str) and HUB_NAME.fullmatch(base)
    origin: Origin = {"base_model": base if is_hub_name else None}
    origin["never_fetched"] = bool(extras.get("never_fetched"))
    try:
        return origin | _read_embedding_files(folder)
    except NeverFetched:  # Only `embed` needs these files, so only `embed` will be refused.
        return origin | {"never_fetched": True}


def _read_embedding_files(folder: ModelFolder) -> Origin:
    """Read the files that tell sentence-transformers how to pool token vectors into a text's."""
    if (path := folder.find("modules.json")) is None:
        return {}
    names = list(_TOP_LEVEL_FILES)
    weights: dict[str, bytes] = {}
    for module in read_json(path):
        module_type, subfolder = (
            required_field(module, name, str, str(path)) for name in ("type", "path")
        )
        if is_embedding_file(f"{subfolder}/config.json"):
            names.append(f"{subfolder}/config.json")
            if not module_type.endswith(("Transformer", "Pooling", "Normalize")):
                weights |= _read_module_weights(folder, subfolder)
    files = {name: text_files.read_text(found) for name in names if (found := folder.find(name))}

    # Newer versions store the maximum length with the tokenizer's settings, which an export
    # replaces. So it is moved to the older file.
    settings = storage.read_json(found) if (found := folder.find(_EMBEDDING_SETTINGS)) else {}
    if not settings.get("max_seq_length") and (found := folder.find("tokenizer_config.json")):
        length = storage.read_json(found).get("model_max_length")
        if isinstance(length, int) and length < 2**31:  # A huge length means no limit.
            files[_EMBEDDING_SETTINGS] = json.dumps(settings | {"max_seq_length": length})
    return {"files": files, "weights": weights}


def _read_module_weights(folder: ModelFolder, subfolder: str) -> dict[str, bytes]:
    """Return the weights of a sentence-transformers module as a safetensors file, by its path."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if path := folder.find(f"{subfolder}/{name}"):
            content = safetensors.numpy.save(tensor_files.read_file(path), {"format": "pt"})
            return {f"{subfolder}/model.safetensors": content}
    return {}


def is_embedding_file(name: str) -> bool:
    """Return whether a relative path is one that a sentence-transformers file may have.

    Only such files are exported, so that no model can make an export write outside its folder.
    """
    return name in _TOP_LEVEL_FILES or bool(
        re.fullmatch(r"\w+/(config\.json|model\.safetensors)", name)
    )
