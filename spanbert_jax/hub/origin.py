"""What a model keeps of where it came from, through training and into its export."""

import re
from typing import Any

from spanbert_jax.data.json_files import field, read_json
from spanbert_jax.hub.mapping import EXTRAS_KEY
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.model_folder import HUB_NAME, ModelFolder

_POOLING_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")
_WITHOUT_WEIGHTS = ("Transformer", "Pooling", "Normalize")


def origin_of(folder: ModelFolder, theirs: dict[str, Any]) -> dict[str, Any]:
    """A local path is private, so only a name on the hub is kept as the base model."""
    base = folder.name if folder.path is None else theirs.get(EXTRAS_KEY, {}).get("base_model")
    is_name = isinstance(base, str) and HUB_NAME.fullmatch(base)
    return {"base_model": base if is_name else None, "files": _pooling_files(folder)}


def _pooling_files(folder: ModelFolder) -> dict[str, str]:
    """Those by which sentence-transformers turns the tokens' vectors into a text's."""
    if (path := folder.find("modules.json")) is None:
        return {}
    modules = read_json(path)
    kinds = [field(x, "type", str, str(path)).rpartition(".")[2] for x in modules]
    if others := sorted(set(kinds) - set(_WITHOUT_WEIGHTS)):
        log.warning(f"{folder.name} has a {others[0]} module, which is neither used nor exported.")
        return {}
    own = [f"{x.get('path')}/config.json" for x in modules]
    found = {x: folder.find(x) for x in ("modules.json", *_POOLING_FILES, *own) if is_own_name(x)}
    return {name: text_files.read_text(path) for name, path in found.items() if path}


def is_own_name(name: str) -> bool:
    """So that no model can have its export written outside the folder."""
    return name in ("modules.json", *_POOLING_FILES) or bool(
        re.fullmatch(r"\w+/config\.json", name)
    )
