"""Imports a model from a Hugging Face folder, the hub, or a single file of weights."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.pretraining import ObjectiveConfig
from spanbert_jax.config.registry import ARCHITECTURES, TASKS
from spanbert_jax.hub import tensor_files
from spanbert_jax.hub.mapping import (
    EXTRAS_KEY,
    ONNX_KEY,
    head_digest,
    tasks_with,
    tensor_names,
)
from spanbert_jax.hub.origin import origin_of
from spanbert_jax.inference.onnx_graphs import OnnxGraphs
from spanbert_jax.migrations import FORMAT_VERSION, upgrade_export
from spanbert_jax.models.tensor_names import from_tensors
from spanbert_jax.models.weights import EMBEDDINGS, Metadata, Pretrained, Weights, module_of
from spanbert_jax.pretraining.hub_mapping import TIED_TENSORS, infer_sbo_settings
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import find_tokenizer, load_tokenizer

if TYPE_CHECKING:
    from spanbert_jax.models.architecture import Architecture


class _TaskDescription(NamedTuple):
    """What an imported model was trained for.

    Attributes:
        settings: The config keys that name the task and describe its head.
        metadata: The task's metadata, such as its labels.
        unused_module: The module of a head that the model has but that no task can use.
    """

    settings: Settings
    metadata: Metadata
    unused_module: str | None = None


def import_model(
    folder: ModelFolder, file: storage.Path | None, tokenizer: Tokenizer | None
) -> Pretrained:
    """Read a model that was saved by transformers, by SpanBERT's authors or by `spanbert export`.

    Args:
        folder: The local folder, bucket folder or hub repository with the model's files.
        file: The file of weights in that folder, if the user named one. Then the folder needs no
            config.json.
        tokenizer: The tokenizer that the user named, if any. It must match the model's own.
    """
    name = str(file or folder.name)
    hf_config = _read_config(folder, required=file is None)
    extras = hf_config.get(EXTRAS_KEY) or {}
    if ONNX_KEY in extras and file is None:
        return _import_onnx_export(folder, hf_config, tokenizer)
    architecture_name = _find_architecture(hf_config, name)
    architecture = ARCHITECTURES[architecture_name]

    tensors = tensor_files.read_file(file) if file else tensor_files.read_folder(folder)
    # An export stores an empty tensor for a head that it lacks.
    tensors = {key: tensor for key, tensor in tensors.items() if tensor.size}
    # Modules that transformers has no place for are exported under our own names.
    native_modules = extras.get("modules", ())
    native = {key: tensors.pop(key) for key in list(tensors) if module_of(key) in native_modules}
    tensors = architecture.read_tensors(
        {architecture.standard_name(key): tensor for key, tensor in tensors.items()}
    )
    head = _find_head(architecture, tensors, hf_config)
    weights, unused = _convert_tensors(tensors, architecture, head, name)

    origin = origin_of(folder, hf_config)
    bundled = _bundled_tokenizer(folder, tokenizer, has_head=bool(head or origin.get("files")))
    default_name = architecture.default_tokenizers.get(len(weights[EMBEDDINGS]))
    tokenizer = tokenizer or bundled or _default_tokenizer(folder, default_name)
    _trim_embeddings(weights, len(tokenizer.vocabulary), bundled is not None, name)

    model_settings: Settings = {"model.architecture": architecture_name}
    model_settings |= _read_model_settings(architecture, hf_config, weights, name)
    weights |= native
    task = _describe_task(head, hf_config, weights, model_settings["model.max_positions"], name)
    unused_head = [key for key in weights if module_of(key) == task.unused_module]
    model = Pretrained(
        name=name,
        config=keys.to_config(task.settings | model_settings, stored=True),
        tokenizer=tokenizer,
        metadata=task.metadata,
        weights={key: array for key, array in weights.items() if key not in unused_head},
        origin=origin,
        unused=(*unused, *unused_head),
        unfinished=tuple(extras.get("unfinished") or ()) or None,
    )
    _check_shapes(model)
    return model


def _import_onnx_export(
    folder: ModelFolder, hf_config: dict[str, Any], requested: Tokenizer | None
) -> Pretrained:
    """Open a model that was exported to ONNX, and so has ONNX graphs in place of weights.

    `hf_config` is the content of the folder's config.json, and `requested` is the tokenizer that
    the user named, if any.
    """
    extras = hf_config[EXTRAS_KEY]
    tokenizer = _bundled_tokenizer(folder, requested, has_head=True) or requested
    if tokenizer is None:
        raise folder.missing_file_error("its tokenizer")
    return Pretrained(
        name=folder.name,
        config=keys.to_config(extras["settings"], stored=True),
        tokenizer=tokenizer,
        metadata=extras["head"],
        weights={},
        origin=origin_of(folder, hf_config),
        graphs=OnnxGraphs(folder, extras[ONNX_KEY]),
    )


def _convert_tensors(
    tensors: Weights, architecture: type[Architecture], head: str | None, model_name: str
) -> tuple[Weights, list[str]]:
    """Rename and reshape a transformers checkpoint's tensors into this package's weights.

    `head` is transformers' name for a task head, such as "QuestionAnswering", or None if the
    checkpoint has none. Returns the weights, and the names of the tensors that were not used.
    """
    names = tensor_names(architecture, head)
    tied = architecture.tied_tensors | TIED_TENSORS
    # Of two tied tensors, a file may hold either one or both.
    for copy in tied.keys() & tensors.keys():
        for original in names.get(tied[copy], ()):
            if not np.array_equal(tensors.setdefault(original, tensors[copy]), tensors.pop(copy)):
                raise UserError(
                    f"{model_name}: the tensor {copy} is not tied to {original}, and only models "
                    "in which the two are equal can be loaded. Use a model with tied embeddings."
                )
    weights, unused = from_tensors(tensors, names, model_name)
    if EMBEDDINGS not in weights:
        raise UserError(
            f"{model_name} is not a {architecture.class_prefix.upper()}: its tensors have names "
            f"such as {min(tensors, default='')}, which that architecture does not use. Check that "
            "the model_type in its config.json names the model's true architecture."
        )
    return weights, unused


def _read_config(folder: ModelFolder, required: bool) -> dict[str, Any]:
    """Return a model's config.json, with any `spanbert_jax` section upgraded to the current format.

    A missing file is an error if it is `required`, unless the folder holds the original SpanBERT
    checkpoint, which has no config. Otherwise a missing file gives an empty dict.
    """
    if (path := folder.find("config.json")) is None:
        other_names = ARCHITECTURES[ARCHITECTURES.default].config_files
        path = next(filter(None, map(folder.find, other_names)), None)
    if path is None:
        if required and not folder.find(tensor_files.AUTHORS_FILE):
            raise folder.missing_file_error("a config.json")
        return {}
    hf_config = storage.read_json(path)
    if EXTRAS_KEY in hf_config:
        storage.check_version(hf_config[EXTRAS_KEY], FORMAT_VERSION, path)
        hf_config[EXTRAS_KEY] = upgrade_export(hf_config[EXTRAS_KEY])
    return hf_config


def _find_architecture(hf_config: dict[str, Any], model_name: str) -> str:
    """Return the name of our architecture for the `model_type` in a config.json."""
    model_type = hf_config.get("model_type")
    if model_type is None:
        return ARCHITECTURES.default
    by_model_type: dict[str, str] = {}
    for name in ARCHITECTURES.entries:
        # A subclass inherits its parent's model types, but must not take over published models.
        for known_type in ARCHITECTURES[name].model_types:
            by_model_type.setdefault(known_type, name)
    if str(model_type) not in by_model_type:
        raise UserError(
            f"{model_name}: its model_type is {model_type!r}, which is not supported. Use a model "
            f"of one of these types: {', '.join(by_model_type)}."
        )
    return by_model_type[model_type]


def _find_head(
    architecture: type[Architecture], tensors: Weights, hf_config: dict[str, Any]
) -> str | None:
    """Return transformers' name for the task head in a checkpoint, or None if it has no task head.

    An example is "QuestionAnswering". Several heads may give their last layer the same tensor name.
    Then the class that config.json names decides between them.
    """
    class_name = (hf_config.get("architectures") or [""])[0]
    last_layers = [names.get("output.kernel") for names in architecture.head_tensors.values()]
    for head, names in architecture.head_tensors.items():
        if "output.kernel" in names and all(name in tensors for (name,) in names.values()):
            is_unambiguous = last_layers.count(names["output.kernel"]) == 1
            if is_unambiguous or not class_name or class_name.endswith(f"For{head}"):
                return head
    return None


def _read_model_settings(
    architecture: type[Architecture], hf_config: dict[str, Any], weights: Weights, model_name: str
) -> Settings:
    """Return the model's sizes and options, from its config.json and the shapes of its weights."""
    settings = architecture.read_config(hf_config, weights, model_name)
    layers = settings["model.num_layers"]
    stated_layers = hf_config.get("num_hidden_layers", hf_config.get("n_layers", layers))
    if stated_layers != layers:
        raise UserError(
            f"{model_name} has weights for {layers} layers, but its config.json says "
            f"{stated_layers}. Copy or download the model again."
        )
    settings |= architecture.read_shared_keys(hf_config, model_name)
    return settings | infer_sbo_settings(weights)


def _describe_task(
    head: str | None, hf_config: dict[str, Any], weights: Weights, max_length: int, model_name: str
) -> _TaskDescription:
    """Work out which of our tasks a model was trained for, and that task's settings and metadata.

    An export of ours states them in its config.json. But transformers copies that statement along
    when it gives the model another head or other labels, so it is checked against the weights.

    Args:
        head: The name of the transformers head that the weights hold, if any.
        hf_config: The content of the model's config.json.
        weights: The model's weights, under our names.
        max_length: The longest sequence that the encoder can read.
        model_name: The name of the model, for messages.
    """
    mappings = tasks_with(head)
    settings: Settings = {"task": TASKS.default, "data.max_length": max_length}
    extras = hf_config.get(EXTRAS_KEY)
    for task_name, mapping in mappings.items():
        metadata = mapping.import_metadata(hf_config, weights, model_name)
        if metadata is not None:
            inferred = _TaskDescription(settings | {"task": task_name}, metadata)
            return _merge_stored_task(inferred, extras, mappings, weights) if extras else inferred

    unused_module = next((mapping.output_module for mapping in mappings.values()), None)
    if extras:
        stored_task = extras["settings"]["task"]
        needed_modules = set(extras["modules"] or [stored_task])
        if stored_task == TASKS.default or needed_modules <= set(map(module_of, weights)):
            return _TaskDescription(extras["settings"], extras["head"], unused_module)
    return _TaskDescription(settings, {}, unused_module)


def _merge_stored_task(
    inferred: _TaskDescription,
    extras: dict[str, Any],
    mappings: dict[str, HubMapping],
    weights: Weights,
) -> _TaskDescription:
    """Return the task, settings and metadata of an export that may since have been retrained.

    Our exports record their task in config.json. That record is used whole if the head's weights
    are unchanged. If the head was trained further, only the metadata that still holds is kept, and
    if it has another kind or other labels, the result is `inferred`.

    Args:
        inferred: The task as transformers' own part of config.json describes it.
        extras: Our part of config.json.
        mappings: The mapping of each task that can use the model's head, by name.
        weights: The model's weights, under our names.
    """
    settings, metadata = extras["settings"], extras["head"]
    mapping = mappings.get(settings["task"])
    if mapping is None or any(
        inferred.metadata.get(key) != metadata.get(key) for key in mapping.label_lists.values()
    ):
        return inferred
    if extras.get("head_digest") in (None, head_digest(weights, mapping)):
        return _TaskDescription(settings, metadata)
    # The head was trained further elsewhere, on data that we know nothing about.
    state = create_task(keys.to_config(settings, stored=True), metadata).context.state
    return _TaskDescription(
        inferred.settings | {"task": settings["task"]},
        mapping.metadata_after_retraining(state) | inferred.metadata,
    )


def _bundled_tokenizer(
    folder: ModelFolder, requested: Tokenizer | None, has_head: bool
) -> Tokenizer | None:
    """Return the tokenizer among a model's files, or None if there is no usable one.

    Args:
        folder: The model's files.
        requested: The tokenizer that the user named, if any. It must have the same vocabulary.
        has_head: Whether the model has a trained head, which depends on the exact tokenisation.
    """
    try:
        bundled = find_tokenizer(folder, has_head)
    except UserError:
        if requested is None:
            raise
        return None  # The user's tokenizer replaces one that cannot be used.
    if bundled and requested and bundled.vocabulary != requested.vocabulary:
        raise UserError(
            f"The vocabulary of the tokenizer that you named does not match that of {folder.name}. "
            "Leave data.tokenizer unset, since the model comes with its own tokenizer."
        )
    return bundled


def _default_tokenizer(folder: ModelFolder, name: str | None) -> Tokenizer:
    """Load the published tokenizer `name` for a model without one, or refuse if `name` is None."""
    if name is None:
        raise UserError(
            f"{folder.name} has no tokenizer. Put the tokenizer's files beside the weights, or "
            "name one in data.tokenizer (in Python, in the tokenizer argument of load)."
        )
    log.info(f"{folder.name} has no tokenizer. Using {name}'s, as SpanBERT does.")
    return load_tokenizer(name)


def _trim_embeddings(weights: Weights, vocab_size: int, is_bundled: bool, model_name: str) -> None:
    """Cut the token embeddings and output biases in `weights` to `vocab_size` rows, in place.

    Models often have spare rows, but too few rows or far too many raise a `UserError`. `is_bundled`
    says that the tokenizer came with the model. If it did not, fewer spare rows are accepted, since
    they may mean that it is the wrong tokenizer.
    """
    rows = len(weights[EMBEDDINGS])
    if rows == vocab_size:
        return
    max_rows = 2 * vocab_size if is_bundled else vocab_size + 127
    if not vocab_size < rows <= max_rows:
        raise UserError(
            f"The vocabulary does not match the weights of {model_name}: the tokenizer has "
            f"{vocab_size:,} tokens, but the embedding matrix has {rows:,} rows. Use the tokenizer "
            "that the model was trained with."
        )
    log.info(f"Leaving out the {rows - vocab_size} rows of the embeddings that no token uses.")
    for key in {EMBEDDINGS, "mlm.bias", "sbo.bias"} & weights.keys():
        weights[key] = weights[key][:vocab_size]


def _check_shapes(model: Pretrained) -> None:
    """Raise a `UserError` if a weight's shape is not the one that the model's config implies."""
    from spanbert_jax.models.abstract import AbstractModel
    from spanbert_jax.models.execution import Execution
    from spanbert_jax.pretraining.model import PretrainingModel
    from spanbert_jax.tasks.model import EncoderWithHeads

    # The objective is reset, because it may name a user's loss whose code is not loaded.
    config = dataclasses.replace(model.config, objective=ObjectiveConfig())
    builders: list[Any] = [
        functools.partial(PretrainingModel, config, len(model.tokenizer.vocabulary), Execution())
    ]
    if not config.is_pretraining and config.task in TASKS.built_in_names():
        task = create_task(config, model.metadata, model.tokenizer)
        builders.append(functools.partial(EncoderWithHeads, task, Execution()))
    for build in builders:
        for key, expected in AbstractModel(build).shapes.items():
            if (found := model.weights.get(key, expected).shape) != expected.shape:
                raise UserError(
                    f"{model.name} does not match its config.json: the weight {key} has the shape "
                    f"{found}, not {expected.shape}. Copy or download the model again."
                )
