"""Writes a model as a Hugging Face folder."""

from typing import Any

import safetensors.numpy

from spanbert_jax import config_keys, storage
from spanbert_jax.data.tokenizer import SentencePieceTokenizer
from spanbert_jax.errors import UserError
from spanbert_jax.interop.bert import EXTRAS_KEY, EXTRAS_VERSION, head_digest
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.interop.tensor_names import to_transformers
from spanbert_jax.interop.tokenizer_export import to_tokenizers

# By head: transformers' class, and the Auto class that loads it.
_CLASSES = {
    "qa": ("BertForQuestionAnswering", "AutoModelForQuestionAnswering"),
    "classifier": ("BertForSequenceClassification", "AutoModelForSequenceClassification"),
    "mlm": ("BertForMaskedLM", "AutoModelForMaskedLM"),
    "encoder": ("BertModel", "AutoModel"),
}
# What using the model depends on. Paths and the training recipe stay private.
_KEPT_KEYS = ("task", "data.max_length", "model.", "masking.", "qa.", "coref.", "glue.")
_UNFINISHED = ".unfinished-export"

_CARD = """---
library_name: transformers
tags:
- spanbert
---

# {architecture}

A BERT encoder with {model.num_layers} layers, {model.hidden_size} wide,
for {pieces:,} pieces and up to {model.max_positions} tokens.
Exported by spanbert-jax, an implementation of [SpanBERT](https://arxiv.org/abs/1907.10529).

```python
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER)
model = {auto_class}.from_pretrained(FOLDER)
```

`spanbert_jax.load(FOLDER)` reads it too{ignored}.

The licences of the training data, and of any weights that it started from, apply to this model.
"""


def check_vacant(folder: storage.Path) -> None:
    with storage.failures(f"open {folder}"):
        is_taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
        if is_taken and not (folder.is_dir() and (folder / _UNFINISHED).exists()):
            raise UserError(f"{folder} is not an empty folder. Choose another --output.")


def export(model: Pretrained, folder: storage.Path) -> None:
    architecture, auto_class = next(names for head, names in _CLASSES.items() if model.has(head))
    tokenizer = model.tokenizer
    titles = {"sbo": "span boundary", "coref": "coreference"}
    ours_alone = [title for head, title in titles.items() if model.has(head)]
    files = {
        "tokenizer.json": to_tokenizers(tokenizer).to_str().encode(),
        "model.safetensors": safetensors.numpy.save(
            to_transformers(model.weights), {"format": "pt"}
        ),
        "README.md": _CARD.format(
            architecture=architecture,
            auto_class=auto_class,
            model=model.config.model,
            pieces=len(tokenizer.pieces),
            ignored="".join(f", with the {x} head that transformers ignores" for x in ours_alone),
        ).encode(),
    }
    if isinstance(tokenizer, SentencePieceTokenizer):
        files[tokenizer.file_name] = tokenizer.serialized
    _begin(folder)
    for name, content in files.items():
        storage.write_bytes(folder / name, content)
    storage.write_json(folder / "tokenizer_config.json", _tokenizer_settings(model))
    # Last, since nothing loads a folder without it.
    storage.write_json(folder / "config.json", _model_settings(model, architecture))
    storage.remove(folder / _UNFINISHED)


def _begin(folder: storage.Path) -> None:
    """Marks the folder as ours, and clears what an export that failed there has left."""
    with storage.failures(f"write to {folder}"):
        if not storage.is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        (folder / _UNFINISHED).write_bytes(b"")
        leftovers = [folder / "config.json", folder / "tokenizer.model", *folder.glob(".*.partial")]
    for path in leftovers:
        storage.remove(path)


def _tokenizer_settings(model: Pretrained) -> dict[str, Any]:
    names = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    pieces = [model.tokenizer.pieces[index] for index in model.tokenizer.special]
    return {
        # The generic class takes tokenizer.json as it is; BERT's would rebuild it as WordPiece.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.config.model.max_positions,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        **dict(zip(names, pieces, strict=True)),
    }


def _model_settings(model: Pretrained, architecture: str) -> dict[str, Any]:
    config = model.config.model
    ours = config_keys.to_settings(model.config)
    settings = {
        "architectures": [architecture],
        "model_type": "bert",
        "vocab_size": len(model.tokenizer.pieces),
        "hidden_size": config.hidden_size,
        "num_hidden_layers": config.num_layers,
        "num_attention_heads": config.num_heads,
        "intermediate_size": config.mlp_size,
        "max_position_embeddings": config.max_positions,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": config.dropout,
        "attention_probs_dropout_prob": config.attention_dropout,
        "pad_token_id": model.tokenizer.special.pad,
        EXTRAS_KEY: {
            "format_version": EXTRAS_VERSION,
            "settings": {key: value for key, value in ours.items() if key.startswith(_KEPT_KEYS)},
            "head": model.head,
            "head_digest": head_digest(model.weights),
        },
    }
    if model.has("classifier"):
        labels = model.head["labels"] or ["score"]
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
        settings["problem_type"] = "single_label_classification" if labels[1:] else "regression"
    return settings
