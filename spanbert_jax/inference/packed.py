"""Runs a model on inputs of any lengths, by packing them into batches of a few fixed shapes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spanbert_jax.data.sequences import pack_inputs, packed_arrays
from spanbert_jax.inference.runner import Arrays, Forward, Runner, map_arrays
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.template import Input

PACKED_INPUTS = dict.fromkeys(("tokens", "token_types", "segment_ids"), "int32[batch, length]")

# Inputs that together fit into one of these lengths, as a single text usually does, are packed
# into the shortest one that holds them.
_SHORT_LENGTHS = (16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256)
_LENGTH_STEP = 128  # Any other sequence length is a multiple of this.
_SEQUENCES_PER_DEVICE = 8
_USUAL_MAX_LENGTH = 512  # Longer inputs are run apart from the others, in smaller batches.


class PackedForward(Forward):
    """The forward pass of a program that maps packed sequences to `[batch, length, outputs]`.

    Each input gets the outputs at its own tokens. The program's option `per_input` may name
    outputs that describe a whole input, and for these an input gets only its first token's.
    """

    def __init__(self, runner: Runner, max_length: int) -> None:
        """Wrap a model that takes fixed-shape batches, so that it takes inputs of any lengths.

        `runner` runs the model on one batch. The inputs are packed into sequences of at most
        `max_length` tokens.
        """
        self._runner = runner
        self._max_length = max_length
        self._per_input = runner.options.get("per_input", ())
        self.inputs_at_a_time = runner.options.get("inputs_at_a_time", self.inputs_at_a_time)

    def __call__(self, inputs: Sequence[Input]) -> list[Any]:
        """Run the model on tokenised inputs of any lengths, and return their outputs in order."""
        # Short inputs are run separately, so that they do not pay for long sequences.
        short = [item for item in inputs if not _is_long(item)]
        long = [item for item in inputs if _is_long(item)]
        short_outputs, long_outputs = iter(self._run(short)), iter(self._run(long))
        return [next(long_outputs if _is_long(item) else short_outputs) for item in inputs]

    def warm_up(self) -> None:
        """Compile the model for every batch shape that inputs of up to 512 tokens can lead to."""
        longest = min(self._max_length, _USUAL_MAX_LENGTH)
        lengths = range(_LENGTH_STEP, longest + _LENGTH_STEP, _LENGTH_STEP)
        shapes = {(self._runner.devices, length) for length in (*_SHORT_LENGTHS, *lengths)}
        for length in lengths:
            shapes.add((self._max_batch_size(min(length, self._max_length)), length))
        for batch_size, length in sorted(shapes):
            self._runner.warm_up(batch=batch_size, length=min(length, self._max_length))

    def _run(self, inputs: Sequence[Input]) -> list[Any]:
        """Pack inputs into sequences of one length, run them, and unpack each input's output."""
        if not inputs:
            return []
        # A canonical order makes even the rounding independent of the order of the inputs.
        order = sorted(range(len(inputs)), key=lambda index: inputs[index].ids.tobytes())
        ordered = [inputs[index]._replace(targets=(), token_targets={}) for index in order]
        length = self._sequence_length([len(item.ids) for item in inputs])
        sequences = pack_inputs(ordered, length)  # Each is a list of indices into `ordered`.
        batch_size = self._max_batch_size(length)
        if self._runner.compiles and len(sequences) < batch_size:
            batch_size = self._runner.devices
        groups = [
            sequences[first : first + batch_size] for first in range(0, len(sequences), batch_size)
        ]

        def build_batch(group: list[list[int]]) -> Arrays:
            """Return the model's input arrays for one batch of packed sequences.

            `group` lists, for each sequence, the indices of the inputs that are packed into it.
            """
            padded_size = batch_size if self._runner.compiles else len(group)
            batch = packed_arrays(ordered, group, padded_size, length)
            return {name: batch[name] for name in PACKED_INPUTS}

        outputs = {}
        results = self._runner.map_batches(map(build_batch, groups), len(groups))
        for group, result in zip(groups, results, strict=True):
            for sequence, indices in enumerate(group):
                start = 0
                for index in indices:
                    size = len(ordered[index].ids)
                    outputs[order[index]] = self._unpack(result, sequence, start, size)
                    start += size
        return [outputs[index] for index in range(len(inputs))]

    def _unpack(self, outputs: Any, sequence: int, start: int, size: int) -> Any:
        """Copy one input's part out of the model's outputs for a batch of packed sequences.

        The input has `size` tokens, from position `start` of the sequence with index `sequence`. An
        output that describes a whole input is taken at its first token only.
        """

        def copy_tokens(array: np.ndarray, count: int) -> np.ndarray:
            """Copy the values at the current input's first `count` tokens from a batch."""
            return array[sequence, start : start + count].copy()

        if not isinstance(outputs, dict):
            return copy_tokens(outputs, size)
        return {
            name: map_arrays(copy_tokens, value, 1 if name in self._per_input else size)
            for name, value in outputs.items()
        }

    def _sequence_length(self, sizes: list[int]) -> int:
        """Choose the length of the packed sequences for inputs with these token counts."""
        total = sum(sizes)
        if not self._runner.compiles and (len(sizes) == 1 or total <= _SHORT_LENGTHS[-1]):
            return min(total, self._max_length)
        fitting = [length for length in _SHORT_LENGTHS if length >= total]
        length = fitting[0] if fitting else math.ceil(max(sizes) / _LENGTH_STEP) * _LENGTH_STEP
        return min(length, self._max_length)

    def _max_batch_size(self, length: int) -> int:
        """Return how many sequences of this length make a full batch on all the devices."""
        tokens_per_device = _SEQUENCES_PER_DEVICE * _USUAL_MAX_LENGTH
        return self._runner.devices * max(1, tokens_per_device // max(length, _USUAL_MAX_LENGTH))


class EncoderForward(PackedForward):
    """The forward pass of a trained model's encoder alone, which never splits a text."""

    def __init__(self, runner: Runner, max_positions: int, trained_length: int) -> None:
        """Wrap an encoder's `runner`, so that it returns token vectors for inputs of any lengths.

        An input with more than `max_positions` tokens will be refused, and one with more than
        `trained_length` will cause a warning.
        """
        super().__init__(runner, max_positions)
        self._trained_length = trained_length

    def __call__(self, inputs: Sequence[Input]) -> list[np.ndarray]:
        """Return a vector for each token of each input. An input that is too long is refused."""
        for index, item in enumerate(inputs):
            if len(item.ids) > self._max_length:
                raise UserError(
                    f"Text {index} has {len(item.ids):,} tokens, and the model's limit is "
                    f"{self._max_length}. Split it into shorter texts."
                )
        if any(len(item.ids) > self._trained_length for item in inputs):
            log.warning(
                f"The model was last trained on {self._trained_length} tokens at a time, and a "
                "text has more. Its vectors may be worse than those of shorter texts."
            )
        return super().__call__(inputs)


def _is_long(item: Input) -> bool:
    """Return whether an input has over 512 tokens, and so is batched apart from shorter ones."""
    return len(item.ids) > _USUAL_MAX_LENGTH
