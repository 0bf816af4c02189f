"""Reads a vector for each word off several layers of an encoder that is not trained.

So training needs the encoder only once for each text, and keeps what it gave in the cache.
"""

import itertools

import numpy as np
from jaxtyping import Int8

from spanbert_jax.config.schema import Config
from spanbert_jax.inference.runner import Runner
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref.linking.texts import Text

# A vector is scaled to this mean size and clipped to a byte. That also tames the few huge
# components that RoBERTa and ModernBERT have.
USUAL_SIZE = 24
SEGMENT_INPUTS = dict.fromkeys(("tokens", "segment_ids", "words"), "int32[length]")
_LENGTH_STEP = 128


def layers_of(config: Config) -> tuple[int, ...]:
    """Counted from 1. The last layers serve the guessing of words more than their meaning."""
    count = config.model.num_layers
    layers = config.linking.layers or tuple(sorted({-(-count * n // 4) for n in (1, 2, 3)}))
    if not 1 <= min(layers) <= max(layers) <= count:
        raise UserError(f"The encoder has {count} layers. Choose linking.layers from 1 to {count}.")
    return layers


class WordVectors:
    def __init__(self, config: Config, runner: Runner) -> None:
        self._runner, self._length = runner, config.data.max_length

    def __call__(self, text: Text, start: int, stop: int) -> Int8[np.ndarray, "words inputs"]:
        edges = text.segment_edges
        edges = edges[np.searchsorted(edges, start, "right") - 1 : np.searchsorted(edges, stop) + 1]
        parts = [self._of_segment(text, *own) for own in itertools.pairwise(edges)]
        return np.concatenate(parts)[start - edges[0] : stop - edges[0]]

    def _of_segment(self, text: Text, start: int, stop: int) -> Int8[np.ndarray, "words inputs"]:
        starts, special = text.word_starts[start : stop + 1], text.tokenizer.special
        ids = [special.cls, *text.ids[starts[0] : starts[-1]], special.sep]
        length = min(-(-len(ids) // _LENGTH_STEP) * _LENGTH_STEP, self._length)
        row = np.zeros((3, length), np.int32)
        row[0, : len(ids)], row[1, : len(ids)], row[2] = ids, 1, -1
        row[2, 1 : len(ids) - 1] = np.arange(stop - start).repeat(np.diff(starts))
        return self._runner(dict(zip(SEGMENT_INPUTS, row, strict=True)))[: stop - start]

    def warm_up(self) -> None:
        for length in range(_LENGTH_STEP, self._length + _LENGTH_STEP, _LENGTH_STEP):
            self._runner.warm_up(length=min(length, self._length))
