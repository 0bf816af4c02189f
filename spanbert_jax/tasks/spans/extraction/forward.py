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
        """Set up the running of an extraction model, and fetch the weights of its pair head.

        That head scores pairs of mentions for relations and coreference. `runners` gives each
        compiled function of the model by its name.
        """
        super().__init__(runners(MAIN_PROGRAM), context.config.data.max_length)
        self._weights = runners(PAIR_WEIGHTS)({})

    def __call__(self, inputs: Sequence[Input]) -> list[Any]:
        """Run the model on each input, and add the pair head's weights to each output dict.

        They are under the key `weights`. Decoding scores pairs of mentions with them, once it has
        found the mentions.
        """
        return [output | {"weights": self._weights} for output in super().__call__(inputs)]
