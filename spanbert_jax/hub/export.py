"""Writes a model as a Hugging Face folder."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from spanbert_jax.config import keys
from spanbert_jax.config.registry import TASKS
from spanbert_jax.hub.card import model_card
from spanbert_jax.hub.mapping import EXTRAS_KEY, head_digest, mapping_of, state_of, tensor_names
from spanbert_jax.hub.origin import is_embedding_file
from spanbert_jax.hub.verification import check_same_function
from spanbert_jax.migrations import FORMAT_VERSION
from spanbert_jax.models.architecture import Architecture, architecture_of
from spanbert_jax.models.tensor_names import to_tensors
from spanbert_jax.models.weights import Pretrained, Weights, module_of
from spanbert_jax.pretraining.hub_mapping import HEAD_TENSORS
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tokenizers.base import Framing
from spanbert_jax.tokenizers.export import to_tokenizers
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer

Files = Mapping[str, bytes | Iterable[bytes]]

# These keys and sections hold paths and the training recipe, which an export does not reveal.
_PRIVATE_SETTINGS = ("seed", "init_from", "cache_dir", "data", "train", "checkpoint", "mesh")
# These keys of a private section are exported all the same, since predicting depends on them.
_INPUT_SETTINGS = ("data.max_length", "data.special_tokens")


def export(model: Pretrained, folder: storage.Path) -> None:
    """Write a model to a folder that both transformers and this package can load.

    Raises:
        UserError: transformers would compute something else from the model's weights.
    """
    architecture = architecture_of(model.config.model)
    if architecture.user_part:
        raise UserError(
            f"{model.name} has your own architecture {model.config.model.architecture}, which "
            f"transformers would wrongly compute as a plain {architecture.class_prefix}. Export it "
            "with --format=onnx, which runs without your code."
        )
    tokenizer = model.tokenizer
    mapping = _head_mapping(model)
    head = mapping.transformers_head if mapping else None
    names = tensor_names(type(architecture), head)
    tensors = architecture.write_tensors(to_tensors(model.weights, names), tokenizer)
    class_name = architecture.class_prefix + (f"For{head}" if head else "Model")
    hf_config = {
        "architectures": [class_name],
        "model_type": architecture.model_type,
        "vocab_size": len(tokenizer.vocabulary),
        "pad_token_id": tokenizer.special.pad,
        **architecture.write_config(tokenizer),
        **architecture.write_shared_keys(),
        **(mapping.export_config(state_of(model)) if mapping else {}),
    }
    check_same_function(model, tensors, hf_config, head)

    # The tensors of these modules keep our names, as transformers has none for them.
    modules = sorted({module_of(name) for name in model.weights.keys() - names.keys()})
    ignored = sorted({*modules, *filter(model.has_module, map(module_of, HEAD_TENSORS))})
    if not mapping and not model.config.is_pretraining:
        tensors |= _empty_heads(architecture)
        missing = f"transformers has no class for the head of this {model.config.task} model"
        note = f"**{missing}.** Run it with spanbert-jax, which can also export it to ONNX:"
        log.warning(
            f"{missing}, and opens only its encoder. Run it with spanbert_jax.load, or without JAX "
            "from an export with --format=onnx."
        )
    elif ignored:
        note = (
            "spanbert-jax loads it together with the heads that transformers ignores "
            f"({', '.join(ignored)}):"
        )
    else:
        note = "spanbert-jax loads it like this:"
    auto_class = f"AutoModelFor{head}" if head else "AutoModel"
    files = {
        "model.safetensors": safetensors.numpy.save(tensors, {"format": "pt"}),
        "README.md": model_card(model, class_name, note, auto_class).encode(),
    }
    extras = {"head_digest": mapping and head_digest(model.weights, mapping), "modules": modules}
    write_export(model, folder, files, hf_config, extras)


def write_export(
    model: Pretrained,
    folder: storage.Path,
    files: Files,
    hf_config: dict[str, Any],
    extras: dict[str, Any],
) -> None:
    """Write an export folder: the given files, plus the tokenizer's files and a config.json.

    Args:
        model: The model that is being exported.
        folder: Where to write it.
        files: The content of the format's own files, by their names.
        hf_config: The format's entries at the top level of config.json.
        extras: Its entries in the part of config.json that only this package reads.
    """
    common_extras = {
        "format_version": FORMAT_VERSION,
        "settings": _public_settings(model),
        "head": model.metadata,
        "base_model": model.origin.get("base_model"),
        "unfinished": model.unfinished,
        "never_fetched": model.origin.get("never_fetched", False),
    }
    all_files = {
        **files,
        **_tokenizer_files(model),
        **_embedding_files(model),
        # This is written last, because nothing loads a folder that lacks it.
        "config.json": _json_bytes(hf_config | {EXTRAS_KEY: common_extras | extras}),
    }
    outputs.write_folder(folder, all_files, is_model=True)


def _head_mapping(model: Pretrained) -> HubMapping | None:
    """Return how the model's task head maps to a head class of transformers, or None if none fits.

    None fits the head of a task that a user has defined, so such a model can be exported without
    the task's code. Nor does any class of transformers read standardised or inner layers.
    """
    if model.config.task not in TASKS.built_in_names() or model.config.model.head_layers:
        return None
    mapping = mapping_of(model.config.task)
    return (
        mapping
        if mapping.transformers_head and model.has_module(str(mapping.output_module))
        else None
    )


def _empty_heads(architecture: Architecture) -> Weights:
    """Return a tensor with no rows for the last layer of each of transformers' task heads, by name.

    These go into the export of a model whose head transformers cannot run. An Auto class would
    silently fill a missing head with random weights, but it refuses an empty one.
    """
    heads = architecture.head_tensors.values()
    names = [name for tensors in heads for name in tensors.get("output.kernel", ())]
    return dict.fromkeys(names, np.zeros((0, architecture.config.hidden_size), np.float32))


def _public_settings(model: Pretrained) -> dict[str, Any]:
    """Return the settings that using the model depends on, without paths or the training recipe."""
    private = {*_PRIVATE_SETTINGS, model.config.train.optimizer, model.config.train.schedule}
    used = keys.used_settings(model.config)
    public = {key: value for key, value in used.items() if module_of(key) not in private}
    return public | {key: used[key] for key in _INPUT_SETTINGS}


def _tokenizer_files(model: Pretrained) -> Files:
    """Return the files from which transformers and this package load the model's tokenizer."""
    tokenizer = model.tokenizer
    template = architecture_of(model.config.model).template(tokenizer)
    framing = Framing(template.separators, template.token_types)
    roles = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    special_tokens = [tokenizer.vocabulary[index] for index in tokenizer.special]
    type_inputs = ["token_type_ids"] if framing.token_types else []
    settings = {
        # The generic class takes tokenizer.json as it is. BERT's would rebuild it as WordPiece.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.config.model.max_positions,
        "model_input_names": ["input_ids", *type_inputs, "attention_mask"],
        **dict(zip(roles, special_tokens, strict=True)),
    }
    files = {
        "tokenizer.json": to_tokenizers(tokenizer, framing).to_str().encode(),
        "tokenizer_config.json": _json_bytes(settings),
    }
    if isinstance(tokenizer, SentencePieceTokenizer):
        files[tokenizer.file_name] = tokenizer.serialized
    return files


def _embedding_files(model: Pretrained) -> Files:
    """Return the sentence-transformers files of the published model that this one started from."""
    files = {name: text.encode() for name, text in model.origin.get("files", {}).items()}
    files |= model.origin.get("weights", {})
    return {name: content for name, content in files.items() if is_embedding_file(name)}


def _json_bytes(value: Any) -> bytes:
    """Return the content of an indented JSON file that holds `value`."""
    return (json.dumps(value, indent=2) + "\n").encode()
