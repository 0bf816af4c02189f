"""Imports a model from a Hugging Face folder, the hub, or a single file of weights."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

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
from spanbert_jax.migrations import FORMAT_VERSION, migrated_export
from spanbert_jax.models.tensor_names import from_tensors
from spanbert_jax.models.weights import EMBEDDINGS, Metadata, Pretrained, Weights, module_of
from spanbert_jax.pretraining.hub_mapping import TIED_TENSORS, infer_sbo_settings
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import find_tokenizer, load_tokenizer

if TYPE_CHECKING:
    from spanbert_jax.models.architecture import Architecture


def import_model(
    folder: ModelFolder, file: storage.Path | None, tokenizer: Tokenizer | None
) -> Pretrained:
    name = str(file or folder.name)
    theirs = _read_config(folder, required=file is None)
    extras = theirs.get(EXTRAS_KEY) or {}
    if ONNX_KEY in extras and file is None:
        return _onnx_model(folder, theirs, tokenizer)
    architecture_name = _architecture_named(theirs, name)
    architecture = ARCHITECTURES[architecture_name]
    tensors = tensor_files.read_file(file) if file else tensor_files.read_folder(folder)
    tensors = {key: x for key, x in tensors.items() if x.size}  # An export's empty heads.
    own_modules = extras.get("modules", ())
    own = {key: tensors.pop(key) for key in list(tensors) if module_of(key) in own_modules}
    tensors = architecture.read_tensors(
        {architecture.standard_name(k): x for k, x in tensors.items()}
    )
    head = _head_of(architecture, tensors, theirs)
    weights, unused = _weights_from(tensors, architecture, head, name)
    usual = architecture.usual_tokenizers.get(len(weights[EMBEDDINGS]))
    origin = origin_of(folder, theirs)
    own_tokenizer = _own_tokenizer(folder, tokenizer, has_head=bool(head or origin.get("files")))
    tokenizer = tokenizer or own_tokenizer or _usual_tokenizer(folder, usual)
    _fit_vocabulary(weights, len(tokenizer.pieces), own_tokenizer is not None, name)
    sizes = {"model.architecture": architecture_name} | _sizes(architecture, theirs, weights, name)
    settings, metadata, dropped = _describe(head, theirs, weights | own, sizes, name)
    unused += [key for key in weights | own if module_of(key) == dropped]
    model = Pretrained(
        name=name,
        config=keys.to_config(settings | sizes, stored=True),
        tokenizer=tokenizer,
        metadata=metadata,
        weights={key: x for key, x in (weights | own).items() if module_of(key) != dropped},
        origin=origin,
        unused=tuple(unused),
        unfinished=tuple(extras.get("unfinished") or ()) or None,
    )
    _check_shapes(model)
    return model


def _onnx_model(folder: ModelFolder, theirs: dict[str, Any], given: Tokenizer | None) -> Pretrained:
    extras = theirs[EXTRAS_KEY]
    if (tokenizer := _own_tokenizer(folder, given, has_head=True) or given) is None:
        raise folder.lacks("its tokenizer")
    return Pretrained(
        name=folder.name,
        config=keys.to_config(extras["settings"], stored=True),
        tokenizer=tokenizer,
        metadata=extras["head"],
        weights={},
        origin=origin_of(folder, theirs),
        graphs=OnnxGraphs(folder, extras[ONNX_KEY]),
    )


def _weights_from(
    tensors: Weights, architecture: type[Architecture], head: str | None, origin: str
) -> tuple[Weights, list[str]]:
    """Also returns the names of the tensors that are left over."""
    names = tensor_names(architecture, head)
    tied = architecture.tied_tensors | TIED_TENSORS
    for copy in tied.keys() & tensors.keys():  # A file may hold either of the two, or both.
        for original in names.get(tied[copy], ()):
            if not np.array_equal(tensors.setdefault(original, tensors[copy]), tensors.pop(copy)):
                raise UserError(f"{origin}: {copy} is not tied to {original}, as it must be.")
    weights, unused = from_tensors(tensors, names, origin)
    if EMBEDDINGS not in weights:
        raise UserError(
            f"{origin} is not a {architecture.class_prefix.upper()}: its tensors are named like "
            f"{min(tensors, default='')}. Check its config.json's model_type."
        )
    return weights, unused


def _read_config(folder: ModelFolder, required: bool) -> dict[str, Any]:
    if (path := folder.find("config.json")) is None:
        names = ARCHITECTURES[ARCHITECTURES.default].config_files
        path = next(filter(None, map(folder.find, names)), None)
    if path is None and required and not folder.find(tensor_files.AUTHORS_FILE):
        raise folder.lacks("a config.json")
    theirs = storage.read_json(path) if path else {}
    if path and EXTRAS_KEY in theirs:
        storage.check_version(extras := theirs[EXTRAS_KEY], FORMAT_VERSION, path)
        theirs[EXTRAS_KEY] = migrated_export(extras)
    return theirs


def _architecture_named(theirs: dict[str, Any], origin: str) -> str:
    known = {x: name for name in ARCHITECTURES.entries for x in ARCHITECTURES[name].model_types}
    if (model_type := theirs.get("model_type")) is None:
        return ARCHITECTURES.default
    if str(model_type) not in known:
        raise UserError(
            f"{origin}: its model_type is {model_type!r}. Use one of {', '.join(known)}."
        )
    return known[model_type]


def _head_of(
    architecture: type[Architecture], tensors: Weights, theirs: dict[str, Any]
) -> str | None:
    """Several heads may give their last layer one name. Then the config.json's class decides."""
    last_layers = {
        head: names["output.kernel"]
        for head, names in architecture.head_tensors.items()
        if "output.kernel" in names and all(x in tensors for (x,) in names.values())
    }
    every = [names.get("output.kernel") for names in architecture.head_tensors.values()]
    named = (theirs.get("architectures") or [""])[0]
    fitting = (
        head
        for head, layer in last_layers.items()
        if not named or named.endswith(f"For{head}") or every.count(layer) == 1
    )
    return next(fitting, None)


def _sizes(
    architecture: type[Architecture], theirs: dict[str, Any], weights: Weights, origin: str
) -> Settings:
    sizes = architecture.read_config(theirs, weights, origin)
    layers = sizes["model.num_layers"]
    if (stated := theirs.get("num_hidden_layers", theirs.get("n_layers", layers))) != layers:
        raise UserError(
            f"{origin} has weights for {layers} layers, but its config.json says "
            f"{stated}. Copy the model again."
        )
    sizes |= architecture.read_shared_keys(theirs, origin)
    return sizes | infer_sbo_settings(weights)


def _describe(
    head: str | None, theirs: dict[str, Any], weights: Weights, sizes: Settings, origin: str
) -> tuple[Settings, Metadata, str | None]:
    """The model's settings and metadata, and the module of a head that no task will take."""
    settings = {"task": TASKS.default, "data.max_length": sizes["model.max_positions"]}
    found, takers = None, tasks_with(head)
    for name, taker in takers.items():
        if found is None and (found := taker.import_metadata(theirs, weights, origin)) is not None:
            settings["task"] = name
    dropped = next((x.output_module for x in takers.values() if found is None), None)

    # transformers copies our key along when it gives the model another head, or other labels.
    if not (extras := theirs.get(EXTRAS_KEY)):
        return settings, found or {}, dropped
    stored, metadata = extras["settings"], extras["head"]
    if found is None:
        needed = set(extras["modules"] or [stored["task"]])
        is_whole = stored["task"] == TASKS.default or needed <= set(map(module_of, weights))
        return (stored, metadata, dropped) if is_whole else (settings, {}, dropped)
    task = takers.get(stored["task"])
    if not task or any(found.get(key) != metadata.get(key) for key in task.label_lists.values()):
        return settings, found, None
    if extras.get("head_digest") in (None, head_digest(weights, task)):
        return stored, metadata, None
    # It was trained further elsewhere, on data that we know nothing of.
    state = create_task(keys.to_config(stored, stored=True), metadata).context.state
    lasting = task.metadata_after_retraining(state)
    return settings | {"task": stored["task"]}, lasting | found, None


def _own_tokenizer(
    folder: ModelFolder, given: Tokenizer | None, has_head: bool
) -> Tokenizer | None:
    try:
        own = find_tokenizer(folder, has_head)
    except UserError:
        if given is None:
            raise
        return None  # The user's choice stands in for one that cannot be used.
    if own and given and own.pieces != given.pieces:
        raise UserError(
            f"The given tokenizer's vocabulary does not match that of {folder.name}. Leave "
            "data.tokenizer unset, since the model brings its own."
        )
    return own


def _usual_tokenizer(folder: ModelFolder, usual: str | None) -> Tokenizer:
    if usual is None:
        raise UserError(
            f"{folder.name} has no tokenizer. Put its files beside the weights, or name one "
            "with data.tokenizer (in Python, load's tokenizer argument)."
        )
    log.info(f"{folder.name} has no tokenizer. Using {usual}'s, as SpanBERT does.")
    return load_tokenizer(usual)


def _fit_vocabulary(weights: Weights, pieces: int, is_own: bool, name: str) -> None:
    """Models often have spare rows. With a tokenizer from elsewhere, only a few are credible."""
    rows = len(weights[EMBEDDINGS])
    if rows == pieces:
        return
    if not pieces < rows <= (2 * pieces if is_own else pieces + 127):
        raise UserError(
            f"The vocabulary does not match the weights of {name}: the tokenizer has {pieces:,} "
            f"pieces and the embeddings {rows:,} rows. Use the tokenizer that it was trained with."
        )
    log.info(f"Leaving out the {rows - pieces} rows of the embeddings that no piece has.")
    for key in {EMBEDDINGS, "mlm.bias", "sbo.bias"} & weights.keys():
        weights[key] = weights[key][:pieces]


def _check_shapes(model: Pretrained) -> None:
    """Of the encoder and the pre-training heads, and of the head of a task of ours."""
    from spanbert_jax.models.abstract import AbstractModel
    from spanbert_jax.models.execution import Execution
    from spanbert_jax.pretraining.model import PretrainingModel
    from spanbert_jax.tasks.model import EncoderWithHeads

    # Pre-training's sections are left out, as they may name a user's loss whose code is absent.
    config = dataclasses.replace(model.config, objective=ObjectiveConfig())
    builders: list[Any] = [
        functools.partial(PretrainingModel, config, len(model.tokenizer.pieces), Execution())
    ]
    if not config.is_pretraining and config.task in TASKS.our_names():
        task = create_task(config, model.metadata, model.tokenizer)
        builders.append(functools.partial(EncoderWithHeads, task, Execution()))
    for build in builders:
        for key, expected in AbstractModel(build).shapes.items():
            if (found := model.weights.get(key, expected).shape) != expected.shape:
                raise UserError(
                    f"{model.name} does not have the architecture that it names: {key} has the "
                    f"shape {found}, not {expected.shape}. Copy the model again."
                )
