"""Runs a model over inputs of any lengths, by packing them into rows of a few shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spanbert_jax.data.sequences import arrange, fill_rows
from spanbert_jax.inference.runner import Arrays, Forward, Runner, map_arrays
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.template import Input

PACKED_INPUTS = dict.fromkeys(("tokens", "token_types", "segment_ids"), "int32[batch, length]")

# Inputs that fit into one of these together, such as a single text, take the shortest that does.
_SHORT_LENGTHS = (16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256)
_LENGTH_STEP = 128
_ROWS_PER_DEVICE = 8
_LONG = 512


class PackedForward(Forward):
    """For a program from packed rows to `[batch, length, outputs]`. An input gets its tokens'.

    Of the outputs that the program's option `per_input` names, it gets only its first token's.
    """

    def __init__(self, runner: Runner, max_length: int) -> None:
        self._runner, self._max_length = runner, max_length
        self._per_input = runner.options.get("per_input", ())
        self.inputs_at_a_time = runner.options.get("inputs_at_a_time", self.inputs_at_a_time)

    def __call__(self, inputs: Sequence[Input]) -> list[Any]:
        # Short inputs should not pay for long rows.
        is_long = [len(each.ids) > _LONG for each in inputs]
        results = {
            kind: iter(self._run([x for x in inputs if (len(x.ids) > _LONG) == kind]))
            for kind in sorted(set(is_long))
        }
        return [next(results[own]) for own in is_long]

    def _run(self, inputs: Sequence[Input]) -> list[Any]:
        # A canonical order makes even the rounding independent of the order of the inputs.
        order = sorted(range(len(inputs)), key=lambda index: inputs[index].ids.tobytes())
        ordered = [inputs[index]._replace(targets=(), token_targets={}) for index in order]
        length = self._row_length([len(each.ids) for each in inputs])
        arrangement = arrange(ordered, length)
        rows = self._most_rows(length)
        if self._runner.compiles and len(arrangement) < rows:
            rows = self._runner.devices
        groups = [arrangement[first : first + rows] for first in range(0, len(arrangement), rows)]

        def batch_of(group: list[list[int]]) -> Arrays:
            batch = fill_rows(ordered, group, rows if self._runner.compiles else len(group), length)
            return {name: batch[name] for name in PACKED_INPUTS}

        outputs, batches = {}, self._runner.on_batches(map(batch_of, groups), len(groups))
        for group, batch in zip(groups, batches, strict=True):
            for row, indices in enumerate(group):
                start = 0
                for index in indices:
                    size = len(ordered[index].ids)
                    outputs[order[index]] = self._of_input(batch, row, start, size)
                    start += size
        return [outputs[index] for index in range(len(inputs))]

    def warm_up(self) -> None:
        steps = range(_LENGTH_STEP, min(self._max_length, _LONG) + _LENGTH_STEP, _LENGTH_STEP)
        shapes = {(self._runner.devices, x) for x in (*_SHORT_LENGTHS, *steps)}
        shapes |= {(self._most_rows(min(x, self._max_length)), x) for x in steps}
        for rows, length in sorted(shapes):
            self._runner.warm_up(batch=rows, length=min(length, self._max_length))

    def _of_input(self, batch: Any, row: int, start: int, size: int) -> Any:
        def part(outputs: np.ndarray, size: int) -> np.ndarray:
            return outputs[row, start : start + size].copy()

        if not isinstance(batch, dict):
            return part(batch, size)
        return {
            name: map_arrays(part, x, 1 if name in self._per_input else size)
            for name, x in batch.items()
        }

    def _row_length(self, sizes: list[int]) -> int:
        if not self._runner.compiles and (len(sizes) == 1 or sum(sizes) <= _SHORT_LENGTHS[-1]):
            return min(sum(sizes), self._max_length)
        fitting = [length for length in _SHORT_LENGTHS if length >= sum(sizes)]
        length = fitting[0] if fitting else -(-max(sizes) // _LENGTH_STEP) * _LENGTH_STEP
        return min(length, self._max_length)

    def _most_rows(self, length: int) -> int:
        return self._runner.devices * max(1, _ROWS_PER_DEVICE * _LONG // max(length, _LONG))


class EncoderForward(PackedForward):
    """A trained model's encoder alone, which takes each text whole."""

    def __init__(self, runner: Runner, max_positions: int, trained_length: int) -> None:
        super().__init__(runner, max_positions)
        self._trained_length = trained_length

    def __call__(self, inputs: Sequence[Input]) -> list[np.ndarray]:
        for index, each in enumerate(inputs):
            if len(each.ids) > self._max_length:
                raise UserError(
                    f"Text {index} has {len(each.ids):,} tokens, and the model's limit is "
                    f"{self._max_length}. Split it into shorter texts."
                )
        if any(len(each.ids) > self._trained_length for each in inputs):
            log.warning(
                f"The model was last trained on {self._trained_length} tokens, and a text has more."
            )
        return super().__call__(inputs)
