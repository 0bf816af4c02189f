"""Writes a model as a Hugging Face folder."""

from typing import Any

import safetensors.numpy

from spanbert_jax.config import keys
from spanbert_jax.config.registry import TASKS
from spanbert_jax.hub.mapping import EXTRAS_KEY, head_digest, tensor_names
from spanbert_jax.hub.origin import is_own_name
from spanbert_jax.migrations import FORMAT_VERSION
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.tensor_names import to_tensors
from spanbert_jax.models.weights import Pretrained, module_of
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import BaseTask, task_of
from spanbert_jax.tokenizers.base import Framing
from spanbert_jax.tokenizers.export import to_tokenizers
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer

_UNFINISHED = ".unfinished-export"
_READING_KEYS = ("data.max_length", "data.special_tokens")

_CARD = """---
library_name: transformers{base_field}
tags:
- spanbert
---

# {title}
{unfinished}
An encoder with {model.num_layers} layers, {model.hidden_size} wide,
for {pieces:,} pieces and up to {model.max_positions} tokens{based_on}.
Exported by spanbert-jax, an implementation of [SpanBERT](https://arxiv.org/abs/1907.10529).

```python
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER)
model = {auto_class}.from_pretrained(FOLDER)
```

`spanbert_jax.load(FOLDER)` reads it too{ignored}.

The licences of the training data, and of any weights that it started from, apply to this model.
"""
_UNFINISHED_RUN = """
**This model's training is not finished.** It is from step {:,} of a run of {:,} steps.
"""


def check_vacant(folder: storage.Path) -> None:
    with storage.failures("open", folder):
        is_taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
        if is_taken and not (folder.is_dir() and (folder / _UNFINISHED).exists()):
            raise UserError(f"{folder} is not an empty folder. Choose another --output.")


def export(model: Pretrained, folder: storage.Path) -> None:
    architecture, tokenizer = architecture_of(model.config.model), model.tokenizer
    framing, base = Framing(*architecture.template(tokenizer)[1:]), model.origin.get("base_model")
    head = _task_with_head(model)
    kind = head.transformers_head if head else None
    names = tensor_names(type(architecture), kind)
    modules = sorted({module_of(name) for name in model.weights.keys() - names.keys()})
    ignored = sorted({*modules, *filter(model.has, map(module_of, TASKS[TASKS.default].tensors))})
    title = architecture.class_prefix + (f"For{kind}" if kind else "Model")
    files = {
        "tokenizer.json": to_tokenizers(tokenizer, framing).to_str().encode(),
        "model.safetensors": safetensors.numpy.save(
            architecture.write_tensors(to_tensors(model.weights, names), tokenizer),
            {"format": "pt"},
        ),
        "README.md": _CARD.format(
            title=title,
            unfinished=_UNFINISHED_RUN.format(*model.unfinished) if model.unfinished else "",
            base_field=f"\nbase_model: {base}" * bool(base),
            based_on=f", based on `{base}`" * bool(base),
            auto_class=f"AutoModelFor{kind}" if kind else "AutoModel",
            model=model.config.model,
            pieces=len(tokenizer.pieces),
            ignored=f", with the heads that transformers ignores: {', '.join(ignored)}"
            * bool(ignored),
        ).encode(),
    }
    # What using the model depends on. Paths and the training recipe stay private.
    private = {"seed", "init_from", "cache_dir", "data", "train", "checkpoint", "mesh"}
    private |= {model.config.train.optimizer, model.config.train.schedule}
    used = keys.used_settings(model.config)
    settings = {key: x for key, x in used.items() if module_of(key) not in private}
    theirs = {
        "architectures": [title],
        "model_type": architecture.model_type,
        "vocab_size": len(tokenizer.pieces),
        "pad_token_id": tokenizer.special.pad,
        **architecture.write_config(tokenizer),
        **architecture.write_shared_keys(),
        **(head.exported_config() if head else {}),
        EXTRAS_KEY: {
            "format_version": FORMAT_VERSION,
            "settings": settings | {key: used[key] for key in _READING_KEYS},
            "head": model.metadata,
            "head_digest": head and head_digest(model.weights, type(head)),
            "modules": modules,
            "base_model": base,
            "unfinished": model.unfinished,
            "never_fetched": model.origin.get("never_fetched", False),
        },
    }
    if isinstance(tokenizer, SentencePieceTokenizer):
        files[tokenizer.file_name] = tokenizer.serialized
    pooling = {name: text.encode() for name, text in model.origin.get("files", {}).items()}
    pooling |= model.origin.get("weights", {})
    files |= {name: content for name, content in pooling.items() if is_own_name(name)}
    _begin(folder)
    for name, content in files.items():
        storage.write_bytes(folder / name, content)
    storage.write_json(folder / "tokenizer_config.json", _tokenizer_settings(model, framing))
    # Last, since nothing loads a folder without it.
    storage.write_json(folder / "config.json", theirs)
    storage.remove(folder / _UNFINISHED)


def _begin(folder: storage.Path) -> None:
    """Marks the folder as ours, and clears what an export that failed there has left."""
    with storage.failures("write to", folder):
        if not storage.is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        (folder / _UNFINISHED).write_bytes(b"")
        leftovers = [folder / "config.json", folder / "tokenizer.model", *folder.glob(".*.partial")]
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


def _task_with_head(model: Pretrained) -> BaseTask | None:
    """The model's task, if transformers has its head. A user's own task needs no code for this."""
    if model.config.task not in TASKS.our_names():
        return None
    task = task_of(model)
    return task if task.transformers_head and model.has(task.output_module) else None
