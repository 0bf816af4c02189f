"""What a model keeps of where it came from, through training and into its export."""

import json
import re
from typing import Any

import safetensors.numpy

from spanbert_jax.data.json_files import field, read_json
from spanbert_jax.hub import tensor_files
from spanbert_jax.hub.mapping import EXTRAS_KEY
from spanbert_jax.models.weights import Origin
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.hub import NeverFetched
from spanbert_jax.runtime.model_folder import HUB_NAME, ModelFolder

_SETTINGS = "sentence_bert_config.json"
_TOP_FILES = ("modules.json", _SETTINGS, "config_sentence_transformers.json")


def origin_of(folder: ModelFolder, theirs: dict[str, Any]) -> Origin:
    """A local path is private, so only a name on the hub is kept as the base model."""
    extras = theirs.get(EXTRAS_KEY, {})
    base = folder.name if folder.path is None else extras.get("base_model")
    is_name = isinstance(base, str) and HUB_NAME.fullmatch(base)
    origin: Origin = {"base_model": base if is_name else None}
    origin["never_fetched"] = bool(extras.get("never_fetched"))
    try:
        return origin | _embedding_files(folder)
    except NeverFetched:  # Only `embed` needs them, so only that is refused.
        return origin | {"never_fetched": True}


def _embedding_files(folder: ModelFolder) -> Origin:
    """Those by which sentence-transformers turns the tokens' vectors into a text's."""
    if (path := folder.find("modules.json")) is None:
        return {}
    names = list(_TOP_FILES)
    weights: dict[str, bytes] = {}
    for module in read_json(path):
        kind, place = (field(module, name, str, str(path)) for name in ("type", "path"))
        if is_own_name(f"{place}/config.json"):
            names.append(f"{place}/config.json")
            if not kind.endswith(("Transformer", "Pooling", "Normalize")):
                weights |= _weights_of(folder, place)
    files = {name: text_files.read_text(found) for name in names if (found := folder.find(name))}

    # Newer versions keep the length with the tokenizer, whose settings an export writes anew.
    settings = storage.read_json(found) if (found := folder.find(_SETTINGS)) else {}
    if not settings.get("max_seq_length") and (found := folder.find("tokenizer_config.json")):
        length = storage.read_json(found).get("model_max_length")
        if isinstance(length, int) and length < 2**31:  # A huge one stands for no limit.
            files[_SETTINGS] = json.dumps(settings | {"max_seq_length": length})
    return {"files": files, "weights": weights}


def _weights_of(folder: ModelFolder, place: str) -> dict[str, bytes]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if path := folder.find(f"{place}/{name}"):
            content = safetensors.numpy.save(tensor_files.read_file(path), {"format": "pt"})
            return {f"{place}/model.safetensors": content}
    return {}


def is_own_name(name: str) -> bool:
    """So that no model can have its export written outside the folder."""
    return name in _TOP_FILES or bool(re.fullmatch(r"\w+/(config\.json|model\.safetensors)", name))
