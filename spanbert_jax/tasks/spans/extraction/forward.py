"""Runs an extraction model, and passes the pair head's weights on to decoding."""

from collections.abc import Sequence
from typing import Any

from spanbert_jax.inference.packed import PackedForward
from spanbert_jax.inference.runner import Runners
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.custom import MAIN_PROGRAM
from spanbert_jax.tokenizers.template import Input

PAIR_WEIGHTS = "pair_weights"  # The name of the program that returns the pair head's weights.


class ForwardWithPairWeights(PackedForward):
    """Adds the pair head's weights to each output, since decoding is what scores the pairs."""

    def __init__(self, context: Context[Any], runners: Runners) -> None:
        super().__init__(runners(MAIN_PROGRAM), context.config.data.max_length)
        self._weights = runners(PAIR_WEIGHTS)({})

    def __call__(self, inputs: Sequence[Input]) -> list[Any]:
        """Return the heads' outputs for each input, with the weights under the key `weights`."""
        return [output | {"weights": self._weights} for output in super().__call__(inputs)]
