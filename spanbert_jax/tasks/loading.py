"""Connects a trained model's weights, or its ONNX graphs, with its task."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from spanbert_jax.config.registry import ARCHITECTURES, TASKS
from spanbert_jax.inference.runner import Runner, Runners
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.task import Task
from spanbert_jax.tokenizers.template import Template

if TYPE_CHECKING:
    from spanbert_jax.training.programs import Program


def task_of(model: Pretrained) -> Task[Any]:
    """Return a fine-tuned model's task, with the model's metadata and tokenizer."""
    if model.config.task not in TASKS.entries:
        raise UserError(
            f"{model.name} was trained for the task {model.config.task}, whose code is never run "
            "unless you name it. Add --config=FILE, or in Python call load(..., config=FILE), with "
            "the config file that defines the task."
        )
    return create_task(model.config, model.metadata, model.tokenizer, lambda _: template_of(model))


def load_predictor(model: Pretrained) -> Predictor[Any]:
    """Return the object that runs a fine-tuned model on documents, in JAX or ONNX Runtime."""
    task = task_of(model)

    def programs() -> dict[str, Program]:
        """Return the computations that the task needs in order to predict, importing JAX."""
        from spanbert_jax.tasks.model import programs_of

        return programs_of(task)

    return Predictor(task, runners_of(model, programs))


def template_of(model: Pretrained) -> Template:
    """Return the template that adds a model's special tokens around its texts."""
    sizes = model.config.model
    return (model.graphs or ARCHITECTURES[sizes.architecture](sizes)).template(model.tokenizer)


def runners_of(model: Pretrained, build_programs: Callable[[], dict[str, Program]]) -> Runners:
    """Return a function that gives any of a model's computations by name, ready to run.

    Args:
      model: The model.
      build_programs: Returns the model's programs. For an ONNX export, it is never called, and JAX
        is never imported.
    """
    if model.graphs:
        return model.graphs.runner
    programs = functools.cache(build_programs)

    def runner(name: str) -> Runner:
        """Return the named computation as a JAX function with the model's weights."""
        from spanbert_jax.training.hardware import enable_compilation_cache
        from spanbert_jax.training.programs import JaxRunner

        enable_compilation_cache(storage.local_cache())
        return JaxRunner(programs()[name], precision=model.precision).with_weights(model.weights)

    return runner
