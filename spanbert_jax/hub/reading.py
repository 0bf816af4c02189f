"""Opens a trained model from any source, and chooses which of its weights a new run starts from."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from spanbert_jax.config.registry import ARCHITECTURES, TASKS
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
    """Read a trained model into memory.

    Args:
        name: A work directory, one of its checkpoints, a model's folder, a file of weights, a tar
            archive, or a name on the Hugging Face hub.
        tokenizer_name: The path or hub name of a tokenizer, for a model that comes without one.
    """
    path = storage.source_path(name)
    tokenizer = load_tokenizer(tokenizer_name) if tokenizer_name else None
    is_checkpoint = path.name.isdigit() and path.parent.name == "checkpoints"
    workdir = path.parent.parent if is_checkpoint else path
    with storage.explain_failures("open", path):
        is_file = path.is_file()
    if is_file and path.name.lower().endswith(tensor_files.ARCHIVES):
        with tensor_files.unpack_archive(path) as folder:
            model = import_model(ModelFolder(folder), None, tokenizer)
        if model.graphs:  # Its files are opened only when they are needed, and are gone by then.
            raise UserError(
                f"{path} holds an ONNX export, which cannot be run from an archive. Unpack it, and "
                "give the path of its folder."
            )
        return dataclasses.replace(model, name=str(path))
    if is_file:
        return import_model(ModelFolder(path.parent), path, tokenizer)
    if not holds_a_run(workdir):
        return import_model(ModelFolder(name), None, tokenizer)
    from spanbert_jax.hub.trained import read_run  # It needs JAX, which an ONNX export does not.

    model = read_run(workdir, int(path.name) if is_checkpoint else None)
    if tokenizer and tokenizer.vocabulary != model.tokenizer.vocabulary:
        raise UserError(
            f"The vocabulary of the tokenizer {tokenizer_name} does not match that of the model "
            f"{name}. Do not name a tokenizer, since the model has its own."
        )
    return model


def read_for_loss(config: Config, name: str) -> Pretrained:
    """Read a trained model that one of a run's pre-training losses loads, such as a teacher."""
    model = read_pretrained(name, config.data.tokenizer if name == config.init_from else None)
    if not model.graphs:
        model.check_architecture_is_defined()
    return model


def check_can_run(model: Pretrained) -> None:
    """Refuse a model of a user's architecture if its code is missing or no longer fits it.

    An ONNX export needs no code.
    """
    if model.graphs:
        return
    model.check_architecture_is_defined()
    if ARCHITECTURES[model.config.model.architecture].user_part:
        from spanbert_jax.models import user_checks

        user_checks.check_weights_match_code(model)
        user_checks.check_keeps_texts_apart(model.config.model)


def starting_weights(
    source: Pretrained, config: Config, job: Job, shapes: dict[str, Any]
) -> Weights:
    """Return the initial weights that a run takes from a trained model, and log which they are.

    A head is taken only if it still fits: its shapes, and any labels, must be unchanged. Of a
    changed encoder, each weight is taken that has kept its name and its shape.

    Args:
        source: The model that `init_from` names.
        config: The new run's config.
        job: The new run's job, with its metadata and any initial weights of its own.
        shapes: The shape of each weight of the new model.

    Returns:
        The weights that are not to be initialised at random.
    """
    from spanbert_jax.models.architecture import architecture_of

    label_lists = mapping_of(config.task).label_lists
    resizable = (EMBEDDINGS, *(f"{module}." for module in label_lists))
    unfit_prefixes = [
        name if module_of(name) == "encoder" else f"{module_of(name)}."
        for name in source.weights.keys() & shapes.keys()
        if source.weights[name].shape != shapes[name].shape and not name.startswith(resizable)
    ]
    for module, key in label_lists.items():
        if source.metadata.get(key, ()) != job.metadata.get(key):
            unfit_prefixes.append(f"{module}.")
    if config.task not in TASKS.built_in_names() and source.metadata != job.metadata:
        unfit_prefixes.append(
            f"{config.task}."
        )  # A user's head may depend on any part of its metadata.
    loaded = {
        name: value
        for name, value in source.weights.items()
        if name in shapes and not name.startswith(tuple(unfit_prefixes))
    }
    report(source, loaded, new=shapes.keys() - loaded.keys())

    embeddings = loaded[EMBEDDINGS]
    if added := shapes[EMBEDDINGS].shape[0] - len(embeddings):
        log.info(f"  new: {added} rows of encoder.tokens, for the task's own tokens")
        rng = np.random.default_rng(config.seed)
        rows = rng.normal(embeddings.mean(0), embeddings.std(0), (added, embeddings.shape[1]))
        loaded[EMBEDDINGS] = np.concatenate([embeddings, rows], dtype=np.float32)
    # A task's head may need a pooler or a second token type, which pre-training leaves out.
    has_task_head = not config.is_pretraining or config.objective.selection_weight
    weights = job.new_weights | loaded
    if has_task_head:
        weights |= architecture_of(config.model).initial_finetuning_weights(source.weights)
    return {name: weight for name, weight in weights.items() if name in shapes}


def report(source: Pretrained, loaded: Iterable[str], new: Collection[str] = ()) -> None:
    """Log which modules were loaded from a trained model, which are new, and which were not used.

    Args:
        source: The trained model.
        loaded: The names of its weights that are used.
        new: The names of the weights that it does not provide.
    """
    loaded = set(loaded)
    unused = [*(source.weights.keys() - loaded), *source.unused]
    if not new and not unused:
        log.info(f"Weights from {source.name}: all loaded.")
        return
    log.info(f"Weights from {source.name}:")
    for title, names in [("loaded", loaded), ("newly initialised", new), ("not used", unused)]:
        others = () if names is loaded else loaded
        if modules := sorted({_pattern_for(name, others) for name in names}):
            log.info(f"  {title}: {', '.join(modules)}")


def _pattern_for(name: str, others: Collection[str]) -> str:
    """Abbreviate a weight's name, as in "encoder.layers.*", but keep it apart from the `others`."""
    modules = name.split(".")[:-1]
    for depth in range(2, max(len(modules), 2) + 1):
        prefix = ".".join(modules[:depth]) + "."
        if not any(other.startswith(prefix) for other in others):
            return f"{prefix}*"
    return name
