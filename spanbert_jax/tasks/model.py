"""The model of a task: an encoder, and one or more heads that share its output."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from spanbert_jax.inference.packed import PACKED_INPUTS
from spanbert_jax.models.architecture import EncoderModel, architecture_of
from spanbert_jax.models.dropout import DropoutKeys, call_with_dropout, dropout, fork
from spanbert_jax.models.encoder import Hidden, Ids
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.custom import MAIN_PROGRAM, CustomPrograms
from spanbert_jax.tasks.task import Task
from spanbert_jax.training.programs import Program

# Prediction holds at most about this many of the heads' outputs in memory at a time.
_MAX_OUTPUT_VALUES = 2**24


class EncoderWithHeads(EncoderModel):
    """An encoder with a task's heads. Each head is an attribute, named as the task names it."""

    def __init__(self, task: Task[Any], execution: Execution, rngs: nnx.Rngs) -> None:
        """Build the encoder and the task's heads with random weights."""
        architecture = architecture_of(task.context.config.model)
        super().__init__(architecture, len(task.context.tokenizer.vocabulary), execution, rngs)
        pooler = task.head_input.pooler
        self.pooler = architecture.pooler(pooler, execution, rngs) if pooler else None
        heads = build_heads(task, execution, rngs)
        for name, head in heads.items():
            setattr(self, name, head)
        self._head_names = tuple(heads)
        self._has_head_dropout = task.head_input.dropout
        self._averages_texts = task.unit == "text"
        # A head that is not told the execution's precision may assume float32.
        self._casts_to_float32 = "execution" not in inspect.signature(task.head).parameters

    def __call__(self, batch: dict[str, Any], dropout_keys: DropoutKeys = None) -> Any:
        """Return each head's outputs for a batch of packed sequences, by the head's name."""
        # The encoder and each head get their own stream of dropout keys. A resumed run must draw
        # the same masks as before, so the numbers of these streams cannot change.
        encoder_keys = fork(dropout_keys, 0) if self._has_head_dropout else dropout_keys
        vectors = super().__call__(batch, encoder_keys)
        if self.pooler:
            vectors = self.pooler(vectors, batch["segment_ids"])
        if self._casts_to_float32:
            vectors = vectors.astype(jnp.float32)
        if self._averages_texts:
            vectors = _average_each_text(vectors, batch["segment_ids"])

        rate = self.encoder.config.dropout if self._has_head_dropout else 0.0
        outputs = {}
        for number, name in enumerate(self._head_names):
            head = getattr(self, name)
            head_input = dropout(vectors, rate, fork(dropout_keys, 2 * number + 1))
            head_keys = fork(dropout_keys, 2 * number + 2)
            arrays = accepted_arguments(head, batch)
            outputs[name] = call_with_dropout(head, head_keys, head_input, **arrays)
        return outputs


def build_heads(task: Task[Any], execution: Execution, rngs: nnx.Rngs) -> dict[str, nnx.Module]:
    """Build a task's heads, by name. A head that the task does not name gets the task's name."""
    config = task.context.config
    options = accepted_arguments(task.head, {"execution": execution})
    heads = task.head(config.model, rngs, **options)
    return heads if isinstance(heads, dict) else {config.task: heads}


def accepted_arguments(
    function: Callable[..., Any], available: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the available values that a function asks for by name, after its first argument."""
    _, *names = inspect.signature(function).parameters
    return {name: available[name] for name in names if name in available}


def programs_of(task: Task[Any]) -> dict[str, Program]:
    """Return the computations that a task needs in order to predict, by name."""
    if isinstance(task, CustomPrograms):
        return task.programs()
    return {MAIN_PROGRAM: packed_program(task)}


def packed_program(task: Task[Any]) -> Program:
    """Describe the forward pass of the encoder and a task's heads, for compiling or export."""
    values_per_token = _count_outputs_per_token(task)
    values_per_input = task.context.config.data.max_length * sum(values_per_token.values())
    options = {
        "per_input": [] if task.unit == "token" else list(values_per_token),
        "inputs_at_a_time": 1 + _MAX_OUTPUT_VALUES // values_per_input,
    }
    return Program(functools.partial(EncoderWithHeads, task), PACKED_INPUTS, options=options)


def _count_outputs_per_token(task: Task[Any]) -> dict[str, int]:
    """Return how many values each head outputs for a token. Only shapes are computed."""
    config = task.context.config
    length = config.data.max_length

    def run_heads() -> dict[str, Any]:
        """Build the heads and apply them to one dummy sequence."""
        vectors = jnp.zeros((1, length, config.model.hidden_size))
        batch = dict.fromkeys(PACKED_INPUTS, jnp.ones((1, length), jnp.int32))
        return {
            name: call_with_dropout(head, None, vectors, **accepted_arguments(head, batch))
            for name, head in build_heads(task, Execution(), nnx.Rngs(0)).items()
        }

    return {
        name: max(sum(array.size for array in jax.tree.leaves(outputs)) // length, 1)
        for name, outputs in jax.eval_shape(run_heads).items()
    }


def _average_each_text(vectors: Hidden, segment_ids: Ids) -> Hidden:
    """Replace each token's vector by the mean of the vectors of its text."""
    is_same_text = segment_ids[:, :, None] == segment_ids[:, None, :]
    return is_same_text / is_same_text.sum(axis=2, keepdims=True) @ vectors
