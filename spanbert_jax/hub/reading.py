"""Opens a model by whatever names it, and fits its weights to a model that is to be trained."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.hub import tensor_files
from spanbert_jax.hub.importing import import_model
from spanbert_jax.hub.mapping import mapping_of
from spanbert_jax.models.weights import EMBEDDINGS, Pretrained, Weights, module_of
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder, holds_a_run
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training.job import Job


def read_pretrained(name: storage.PathLike, tokenizer_name: str | None = None) -> Pretrained:
    """Takes a work directory, one of its checkpoints, a model's folder or file, or a hub name."""
    path = storage.source_path(name)
    tokenizer = load_tokenizer(tokenizer_name) if tokenizer_name else None
    is_step = path.name.isdigit() and path.parent.name == "checkpoints"
    workdir = path.parent.parent if is_step else path
    with storage.failures("open", path):
        is_file = path.is_file()
    if is_file and path.name.lower().endswith(tensor_files.ARCHIVES):
        with tensor_files.unpacked(path) as folder:
            model = import_model(ModelFolder(folder), None, tokenizer)
        return dataclasses.replace(model, name=str(path))
    if is_file:
        return import_model(ModelFolder(path.parent), path, tokenizer)
    if not holds_a_run(workdir):
        return import_model(ModelFolder(name), None, tokenizer)
    from spanbert_jax.hub.trained import read_run  # It needs JAX, which an ONNX export does not.

    model = read_run(workdir, int(path.name) if is_step else None)
    if tokenizer and tokenizer.pieces != model.tokenizer.pieces:
        raise UserError(f"The vocabulary of {tokenizer_name} does not match that of {name}.")
    return model


def starting_weights(
    source: Pretrained, config: Config, job: Job, shapes: dict[str, Any]
) -> Weights:
    """The weights that are not to start at random. Says what became of each tensor."""
    from spanbert_jax.models.architecture import architecture_of

    label_lists = mapping_of(config.task).label_lists
    resized = (EMBEDDINGS, *(f"{module}." for module in label_lists))
    unfit = [
        f"{module_of(name)}."
        for name in source.weights.keys() & shapes.keys()
        if source.weights[name].shape != shapes[name].shape and not name.startswith(resized)
    ]
    for module, key in label_lists.items():
        unfit += [f"{module}."] * (source.metadata.get(key, ()) != job.metadata.get(key))
    if config.task not in TASKS.our_names() and source.metadata != job.metadata:
        unfit.append(f"{config.task}.")  # What a user's head makes of its metadata is unknown.
    loaded = {
        name: value
        for name, value in source.weights.items()
        if name in shapes and not name.startswith(tuple(unfit))
    }
    report(source, loaded, new=shapes.keys() - loaded.keys())

    tokens = loaded[EMBEDDINGS]
    if added := shapes[EMBEDDINGS].shape[0] - len(tokens):
        log.info(f"  new: {added} rows of encoder.tokens, for the task's own tokens")
        rng = np.random.default_rng(config.seed)
        rows = rng.normal(tokens.mean(0), tokens.std(0), (added, tokens.shape[1]))
        loaded[EMBEDDINGS] = np.concatenate([tokens, rows], dtype=np.float32)
    # A task's head may need a pooler or a second token type, which pre-training leaves out.
    has_task_head = not config.is_pretraining or config.objective.selection_weight
    mended = architecture_of(config.model).for_finetuning(source.weights) if has_task_head else {}
    return {name: x for name, x in (job.new_weights | loaded | mended).items() if name in shapes}


def report(source: Pretrained, loaded: Iterable[str], new: Collection[str] = ()) -> None:
    loaded = set(loaded)
    unused = [*(source.weights.keys() - loaded), *source.unused]
    if not new and not unused:
        log.info(f"Weights from {source.name}: all loaded.")
        return
    log.info(f"Weights from {source.name}:")
    for title, names in [("loaded", loaded), ("new", new), ("unused", unused)]:
        if modules := sorted({".".join(name.split(".")[:-1][:2]) + ".*" for name in names}):
            log.info(f"  {title}: {', '.join(modules)}")
