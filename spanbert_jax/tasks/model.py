"""The model of a task: an encoder, and one or more heads that share its output."""

import dataclasses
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
from spanbert_jax.tasks.layers import LayerPlan, Standardizer, check_runs_in_parts
from spanbert_jax.tasks.task import Task
from spanbert_jax.training.programs import Program

# Prediction holds at most about this many of the heads' outputs in memory at a time.
_MAX_OUTPUT_VALUES = 2**24


class EncoderWithHeads(EncoderModel):
    """An encoder with a task's heads. Each head is an attribute, named as the task names it."""

    def __init__(self, task: Task[Any], execution: Execution, rngs: nnx.Rngs) -> None:
        """Build the encoder and the task's heads with random weights."""
        config = task.context.config
        architecture = architecture_of(config.model)
        super().__init__(architecture, len(task.context.tokenizer.vocabulary), execution, rngs)
        self._plan = LayerPlan.of(config)
        if self._plan:
            check_runs_in_parts(self.encoder)
        # A pooler belongs to the top layer of the whole encoder, so it cannot serve other layers.
        chooses_layers, pooler = bool(config.model.head_layers), task.head_input.pooler
        has_pooler = pooler and not chooses_layers
        self.pooler = architecture.pooler(str(pooler), execution, rngs) if has_pooler else None
        self._averages_texts = task.unit == "text"
        size = config.model.head_input_size
        self.standardizer = Standardizer(size, self._averages_texts) if chooses_layers else None
        heads = build_heads(task, execution, rngs)
        for name, head in heads.items():
            setattr(self, name, head)
        self._head_names = tuple(heads)
        usual_rate = config.model.dropout if task.head_input.dropout else 0.0
        rate = config.train.head_dropout
        self._head_dropout = usual_rate if rate is None else rate
        self._forks_keys = task.head_input.dropout or rate is not None
        # A head that is not told the execution's precision may assume float32.
        self._casts_to_float32 = "execution" not in inspect.signature(task.head).parameters

    def __call__(self, batch: dict[str, Any], dropout_keys: DropoutKeys = None) -> Any:
        """Return each head's outputs for a batch of packed sequences, by the head's name."""
        # The encoder and each head get their own stream of dropout keys. A resumed run must draw
        # the same masks as before, so the numbers of these streams cannot change.
        encoder_keys = fork(dropout_keys, 0) if self._forks_keys else dropout_keys
        vectors = self.head_vectors(batch, encoder_keys)
        if self.standardizer:
            vectors = self.standardizer(vectors)

        outputs = {}
        for number, name in enumerate(self._head_names):
            head = getattr(self, name)
            head_input = dropout(vectors, self._head_dropout, fork(dropout_keys, 2 * number + 1))
            head_keys = fork(dropout_keys, 2 * number + 2)
            arrays = accepted_arguments(head, batch)
            outputs[name] = call_with_dropout(head, head_keys, head_input, **arrays)
        return outputs

    def head_vectors(self, batch: dict[str, Any], dropout_keys: DropoutKeys = None) -> Hidden:
        """Return the vectors that the heads read, before they are standardised."""
        if self._plan:
            vectors = self._plan.head_vectors(self.encoder, batch, dropout_keys)
        else:
            vectors = super().__call__(batch, dropout_keys)
        if self.pooler:
            vectors = self.pooler(vectors, batch["segment_ids"])
        if self._casts_to_float32:
            vectors = vectors.astype(jnp.float32)
        if self._averages_texts:
            vectors = _average_each_text(vectors, batch["segment_ids"])
        return vectors

    def frozen_vectors(self, batch: dict[str, Any]) -> Hidden:
        """Return the outputs of the frozen layers that a run caches for a batch."""
        assert self._plan, "No layer is frozen."
        return self._plan.frozen_vectors(self.encoder, batch)


def build_heads(task: Task[Any], execution: Execution, rngs: nnx.Rngs) -> dict[str, nnx.Module]:
    """Build a task's heads, by name. A head that the task does not name gets the task's name."""
    config = task.context.config
    options = accepted_arguments(task.head, {"execution": execution})
    # To a head, several layers' vectors are simply a wider encoder's.
    sizes = dataclasses.replace(config.model, hidden_size=config.model.head_input_size)
    heads = task.head(dataclasses.replace(sizes, head_layers=()), rngs, **options)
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
        vectors = jnp.zeros((1, length, config.model.head_input_size))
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
