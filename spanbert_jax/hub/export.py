"""Writes a model as a Hugging Face folder."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from spanbert_jax.config import keys
from spanbert_jax.config.registry import TASKS
from spanbert_jax.hub.card import card
from spanbert_jax.hub.mapping import EXTRAS_KEY, head_digest, mapping_of, state_of, tensor_names
from spanbert_jax.hub.origin import is_own_name
from spanbert_jax.migrations import FORMAT_VERSION
from spanbert_jax.models.architecture import Architecture, architecture_of
from spanbert_jax.models.tensor_names import to_tensors
from spanbert_jax.models.weights import Pretrained, Weights, module_of
from spanbert_jax.pretraining.hub_mapping import HEAD_TENSORS
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tokenizers.base import Framing
from spanbert_jax.tokenizers.export import to_tokenizers
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer

_UNFINISHED = ".unfinished-export"
_LEFTOVERS = ("config.json", "tokenizer.model", "model.safetensors", "*.onnx*", ".*.partial")
_READING_KEYS = ("data.max_length", "data.special_tokens")


def check_vacant(folder: storage.Path) -> None:
    with storage.failures("open", folder):
        is_taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
        if is_taken and not (folder.is_dir() and (folder / _UNFINISHED).exists()):
            raise UserError(f"{folder} is not an empty folder. Choose another --output.")


def export(model: Pretrained, folder: storage.Path) -> None:
    architecture, tokenizer = architecture_of(model.config.model), model.tokenizer
    head = _task_with_head(model)
    kind = head.transformers_head if head else None
    names = tensor_names(type(architecture), kind)
    modules = sorted({module_of(name) for name in model.weights.keys() - names.keys()})
    tensors = architecture.write_tensors(to_tensors(model.weights, names), tokenizer)
    ignored = sorted({*modules, *filter(model.has, map(module_of, HEAD_TENSORS))})
    note = "spanbert-jax reads it"
    note += (
        f", with the heads that transformers ignores ({', '.join(ignored)}):" if ignored else ":"
    )
    if not head and model.config.task != TASKS.default:
        tensors |= _empty_heads(architecture)
        missing = f"transformers has no class for the head of this {model.config.task} model"
        note = f"**{missing}.** Run it with spanbert-jax, which can also export it to ONNX:"
        log.warning(
            f"{missing}, and opens only its encoder. Run it with spanbert_jax.load, or without JAX "
            "from an export with --format=onnx."
        )
    title = architecture.class_prefix + (f"For{kind}" if kind else "Model")
    theirs = {
        "architectures": [title],
        "model_type": architecture.model_type,
        "vocab_size": len(tokenizer.pieces),
        "pad_token_id": tokenizer.special.pad,
        **architecture.write_config(tokenizer),
        **architecture.write_shared_keys(),
        **(head.export_config(state_of(model)) if head else {}),
    }
    files = {
        "model.safetensors": safetensors.numpy.save(tensors, {"format": "pt"}),
        "README.md": card(
            model, title, note, f"AutoModelFor{kind}" if kind else "AutoModel"
        ).encode(),
    }
    extras = {"head_digest": head and head_digest(model.weights, head), "modules": modules}
    write_folder(model, folder, files, theirs, extras)


def write_folder(
    model: Pretrained,
    folder: storage.Path,
    files: Mapping[str, bytes | Iterable[bytes]],
    theirs: dict[str, Any],
    extras: dict[str, Any],
) -> None:
    """Adds what every export has to some files, keys of config.json and keys of our part of it."""
    tokenizer = model.tokenizer
    framing = Framing(*architecture_of(model.config.model).template(tokenizer)[1:])
    files = {**files, "tokenizer.json": to_tokenizers(tokenizer, framing).to_str().encode()}
    if isinstance(tokenizer, SentencePieceTokenizer):
        files[tokenizer.file_name] = tokenizer.serialized
    pooling = {name: text.encode() for name, text in model.origin.get("files", {}).items()}
    pooling |= model.origin.get("weights", {})
    files |= {name: content for name, content in pooling.items() if is_own_name(name)}
    # What using the model depends on. Paths and the training recipe stay private.
    private = {"seed", "init_from", "cache_dir", "data", "train", "checkpoint", "mesh"}
    private |= {model.config.train.optimizer, model.config.train.schedule}
    used = keys.used_settings(model.config)
    settings = {key: x for key, x in used.items() if module_of(key) not in private}
    ours = {
        "format_version": FORMAT_VERSION,
        "settings": settings | {key: used[key] for key in _READING_KEYS},
        "head": model.metadata,
        "base_model": model.origin.get("base_model"),
        "unfinished": model.unfinished,
        "never_fetched": model.origin.get("never_fetched", False),
    }
    _begin(folder)
    for name, content in files.items():
        storage.write_bytes(folder / name, content)
    storage.write_json(folder / "tokenizer_config.json", _tokenizer_settings(model, framing))
    # Last, since nothing loads a folder without it.
    storage.write_json(folder / "config.json", theirs | {EXTRAS_KEY: ours | extras})
    storage.remove(folder / _UNFINISHED)


def _empty_heads(architecture: Architecture) -> Weights:
    """An Auto class would give a head that it lacks random weights, but it refuses an empty one."""
    heads = architecture.head_tensors.values()
    names = [name for tensors in heads for name in tensors.get("output.kernel", ())]
    return dict.fromkeys(names, np.zeros((0, architecture.config.hidden_size), np.float32))


def _begin(folder: storage.Path) -> None:
    """Marks the folder as ours, and clears what an export that failed there has left."""
    with storage.failures("write to", folder):
        if not storage.is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        (folder / _UNFINISHED).write_bytes(b"")
        leftovers = [x for pattern in _LEFTOVERS for x in folder.glob(pattern)]
    for path in leftovers:
        storage.remove(path)


def _tokenizer_settings(model: Pretrained, framing: Framing) -> dict[str, Any]:
    names = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    pieces = [model.tokenizer.pieces[index] for index in model.tokenizer.special]
    return {
        # The generic class takes tokenizer.json as it is; BERT's would rebuild it as WordPiece.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.config.model.max_positions,
        "model_input_names": [
            "input_ids",
            *["token_type_ids"] * framing.token_types,
            "attention_mask",
        ],
        **dict(zip(names, pieces, strict=True)),
    }


def _task_with_head(model: Pretrained) -> HubMapping | None:
    """The model's task, if transformers has its head. A user's own task needs no code for this."""
    if model.config.task not in TASKS.our_names():
        return None
    task = mapping_of(model.config.task)
    return task if task.transformers_head and model.has(str(task.output_module)) else None
