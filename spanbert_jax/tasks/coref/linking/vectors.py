"""Computes a vector for each word from several layers of a frozen encoder.

Because the encoder is not trained, a run encodes each text only once and caches the vectors.
"""

import itertools

import numpy as np
from jaxtyping import Int8

from spanbert_jax.config.schema import Config
from spanbert_jax.inference.runner import Runner
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref.linking.texts import EncodedText

# A vector is scaled to this mean absolute value and clipped to int8. That also tames the few huge
# components that RoBERTa and ModernBERT have.
VECTOR_SCALE = 24
# The inputs of the program that encodes one segment. `words` has the word of each token, or -1.
SEGMENT_INPUTS = dict.fromkeys(("tokens", "segment_ids", "words"), "int32[length]")
_LENGTH_MULTIPLE = 128  # Segments are padded to a multiple of this, so that few shapes compile.


def encoder_layers(config: Config) -> tuple[int, ...]:
    """Return the encoder layers, counted from 1, whose outputs the coreference head reads.

    By default they lie at a quarter, a half and three quarters of the encoder's depth, because the
    last layers specialise in predicting words rather than in their meaning.
    """
    count = config.model.num_layers
    default = sorted({-(-count * quarters // 4) for quarters in (1, 2, 3)})
    layers = config.linking.layers or tuple(default)
    if not 1 <= min(layers) <= max(layers) <= count:
        raise UserError(
            f"linking.layers is {','.join(map(str, layers))}, but the encoder has {count} layers. "
            f"Choose linking.layers from 1 to {count}."
        )
    return layers


def vector_size(config: Config) -> int:
    """Return the size of a word vector, which concatenates the encoder layers that are read."""
    return len(encoder_layers(config)) * config.model.hidden_size


class WordVectors:
    """Gives the vectors of any stretch of words, by running the encoder on its segments."""

    def __init__(self, config: Config, runner: Runner) -> None:
        """Set up the computing of word vectors. `runner` runs the encoder on one segment."""
        self._runner = runner
        self._max_length = config.data.max_length

    def __call__(
        self, text: EncodedText, start: int, stop: int
    ) -> Int8[np.ndarray, "words vector"]:
        """Return the encoder's quantised vector for each word of a text in `[start, stop)`."""
        edges = text.segment_edges
        edges = edges[np.searchsorted(edges, start, "right") - 1 : np.searchsorted(edges, stop) + 1]
        vectors = [self._encode_segment(text, *segment) for segment in itertools.pairwise(edges)]
        return np.concatenate(vectors)[start - edges[0] : stop - edges[0]]

    def warm_up(self) -> None:
        """Compile the encoder for every length to which a segment can be padded."""
        for length in range(0, self._max_length, _LENGTH_MULTIPLE):
            self._runner.warm_up(length=self._padded_length(length + 1))

    def _encode_segment(
        self, text: EncodedText, start: int, stop: int
    ) -> Int8[np.ndarray, "words vector"]:
        """Run the encoder on the words in `[start, stop)`, and return a vector for each word."""
        word_starts = text.word_starts[start : stop + 1]
        ids = [text.special.cls, *text.ids[word_starts[0] : word_starts[-1]], text.special.sep]
        length = self._padded_length(len(ids))
        inputs = {
            "tokens": np.zeros(length, np.int32),
            "segment_ids": np.zeros(length, np.int32),
            "words": np.full(length, -1, np.int32),
        }
        inputs["tokens"][: len(ids)] = ids
        inputs["segment_ids"][: len(ids)] = 1
        inputs["words"][1 : len(ids) - 1] = np.arange(stop - start).repeat(np.diff(word_starts))
        return self._runner(inputs)[: stop - start]

    def _padded_length(self, length: int) -> int:
        """Round a number of tokens up to a multiple of 128, but at most to `data.max_length`."""
        return min(-(-length // _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE, self._max_length)
