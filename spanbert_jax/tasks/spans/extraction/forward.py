"""Decoding scores the pairs, once it has chosen the mentions, so it is handed their weights."""

from collections.abc import Sequence
from typing import Any

from spanbert_jax.inference.packed import PackedForward
from spanbert_jax.inference.runner import Runners
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.custom import MAIN_PROGRAM
from spanbert_jax.tokenizers.template import Input

PAIR_WEIGHTS = "pair_weights"  # The program that gives them.


class WithPairWeights(PackedForward):
    def __init__(self, context: Context[Any], runners: Runners) -> None:
        super().__init__(runners(MAIN_PROGRAM), context.config.data.max_length)
        self._weights = runners(PAIR_WEIGHTS)({})

    def __call__(self, inputs: Sequence[Input]) -> list[Any]:
        return [x | {"weights": self._weights} for x in super().__call__(inputs)]
