"""Runs a model over inputs of any lengths, in a few shapes that compile once each."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from spanbert_jax.data.batches import Indices, own_rows, serve
from spanbert_jax.data.sequences import arrange, fill_rows
from spanbert_jax.models.architecture import EncoderModel, architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import AbstractModel, Params, Pretrained, Weights
from spanbert_jax.runtime.console import log, progress_bar
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.hardware import inference_execution
from spanbert_jax.training.mesh import local_mesh, replicated, row_sharding
from spanbert_jax.training.stopping import interruptible

BuildModel = Callable[[Execution, nnx.Rngs], nnx.Module]
# A model with its weights. It gives one output for each input.
Forward = Callable[[Sequence[Any]], list[Any]]

_SHORT_LENGTHS = (32, 64)
_LENGTH_STEP = 128
_ROWS_PER_DEVICE = 8
_LONG = 512


class Inference(abc.ABC):
    """A subclass says how inputs become rows. Every host gets all the outputs."""

    def __init__(self, build_model: BuildModel, mesh: Mesh) -> None:
        self.mesh = mesh
        self._execution = inference_execution(mesh)
        self._model = AbstractModel(functools.partial(build_model, self._execution))
        self._compiled = jax.jit(self._apply, out_shardings=replicated(mesh))

    @abc.abstractmethod
    def __call__(self, params: Params, inputs: Sequence[Any]) -> list[Any]: ...

    def with_weights(self, weights: Weights) -> Forward:
        params = jax.device_put(self._model.pick(weights), replicated(self.mesh))
        return functools.partial(self, params)

    def outputs(self, model: Any, rows: dict[str, jax.Array]) -> Any:
        return model(rows)

    def run(
        self, params: Params, groups: Sequence[Any], read: Callable[[Any, Indices], Any], rows: int
    ) -> Iterator[Any]:
        """Each group is a batch of `rows` rows, of which `read` gives those at some places."""
        sharding = row_sharding(self.mesh)
        own = own_rows(sharding, rows)
        with progress_bar(total=len(groups), desc="Predicting", leave=False, delay=2) as bar:
            batches = serve(lambda n: read(groups[n], own), range(len(groups)), sharding)
            for batch in interruptible(batches):
                yield jax.device_get(self._compiled(params, batch))
                bar.update()

    def _apply(self, params: Params, rows: dict[str, jax.Array]) -> Any:
        with self._execution.precision():
            return self.outputs(self._model.bind(params), rows)


class PackedInference(Inference):
    """For a model from packed rows to `[batch, length, outputs]`. An input gets its tokens'.

    The outputs may be a tree. Where `per_input` is true, an input gets only its first token's.
    """

    def __init__(
        self, build_model: BuildModel, max_length: int, mesh: Mesh, per_input: Any = False
    ) -> None:
        super().__init__(build_model, mesh)
        self._max_length, self._per_input = max_length, per_input

    def __call__(self, params: Params, inputs: Sequence[Input]) -> list[Any]:
        if not inputs:
            return []
        is_long = [len(each.ids) > _LONG for each in inputs]
        if any(is_long) and not all(is_long):  # Short inputs should not pay for long rows.
            kinds = [
                [x for x, own in zip(inputs, is_long, strict=True) if own == kind]
                for kind in (False, True)
            ]
            results = [iter(self(params, kind)) for kind in kinds]
            return [next(results[own]) for own in is_long]
        # A canonical order makes even the rounding independent of the order of the inputs.
        order = sorted(range(len(inputs)), key=lambda index: inputs[index].ids.tobytes())
        ordered = [inputs[index]._replace(targets=(), token_targets={}) for index in order]
        length = self._row_length([len(each.ids) for each in inputs])
        arrangement, devices = arrange(ordered, length), self.mesh.size
        most = max(1, _ROWS_PER_DEVICE * _LONG // max(length, _LONG))
        rows = devices * (most if len(arrangement) >= most * devices else 1)
        groups = [arrangement[first : first + rows] for first in range(0, len(arrangement), rows)]

        def read(group: list[list[int]], own: Indices) -> dict[str, np.ndarray]:
            batch = fill_rows(ordered, group, rows, length)
            return {name: batch[name][own] for name in ("tokens", "token_types", "segment_ids")}

        outputs = {}
        for group, batch in zip(groups, self.run(params, groups, read, rows), strict=True):
            for row, indices in enumerate(group):
                start = 0
                for index in indices:
                    size = len(ordered[index].ids)
                    outputs[order[index]] = self._of_input(batch, row, start, size)
                    start += size
        return [outputs[index] for index in range(len(inputs))]

    def _of_input(self, batch: Any, row: int, start: int, size: int) -> Any:
        def part(outputs: np.ndarray, is_first_alone: bool) -> np.ndarray:
            return outputs[row, start : start + (1 if is_first_alone else size)].copy()

        return jax.tree.map(part, batch, self._per_input)

    def _row_length(self, sizes: list[int]) -> int:
        fitting = [length for length in _SHORT_LENGTHS if length >= sum(sizes)]
        length = fitting[0] if fitting else -(-max(sizes) // _LENGTH_STEP) * _LENGTH_STEP
        return min(length, self._max_length)


def encoder_forward(model: Pretrained) -> Forward:
    """A trained model's encoder alone, on this host's devices."""
    sizes, trained = model.config.model, model.config.data.max_length
    build = functools.partial(EncoderModel, architecture_of(sizes), len(model.tokenizer.pieces))
    forward = PackedInference(build, sizes.max_positions, local_mesh()).with_weights(model.weights)

    def checked(inputs: Sequence[Input]) -> list[np.ndarray]:
        for index, each in enumerate(inputs):
            if len(each.ids) > sizes.max_positions:
                raise UserError(
                    f"Text {index} has {len(each.ids):,} tokens, and the model's limit is "
                    f"{sizes.max_positions}. Split it into shorter texts."
                )
        if any(len(each.ids) > trained for each in inputs):
            log.warning(f"The model was last trained on {trained} tokens, and a text has more.")
        return forward(inputs)

    return checked
