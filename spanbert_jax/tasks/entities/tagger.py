"""Published token classifiers, which give each word the tag of its first piece."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.models.architecture import Architecture, EncoderModel
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense
from spanbert_jax.tasks.entities.candidates import Pieces
from spanbert_jax.tasks.entities.decoding import Prediction
from spanbert_jax.tasks.entities.documents import Document, Span, in_layers
from spanbert_jax.tasks.entities.tags import TAG, chunks_of, tags_for
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.words import CONTINUATION_MARK


class TokenClassifier(EncoderModel):
    def __init__(
        self,
        architecture: Architecture,
        vocab_size: int,
        tags: int,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(architecture, vocab_size, execution, rngs)
        self.pooler = architecture.pooler("TokenClassification", execution, rngs)
        self.tagger = dense(architecture.config.hidden_size, tags, Execution(), rngs)

    def __call__(
        self, rows: dict[str, Any], dropout_keys: DropoutKeys = None
    ) -> Float[Array, "batch length tags"]:
        vectors = super().__call__(rows, dropout_keys)
        vectors = self.pooler(vectors, rows["segment_ids"]) if self.pooler else vectors
        return jax.nn.log_softmax(self.tagger(vectors))


def own_pieces(document: Document, tokenizer: Tokenizer) -> Pieces:
    """Running text gets the tokenizer's own words, as it does in transformers' pipeline."""
    if document.words is not None:
        return _pieces_of_given_words(document, tokenizer)
    ((ids, offsets),) = tokenizer.encode_with_offsets([document.text])
    if tokenizer.style == "wordpiece":
        opens = np.array([not tokenizer.pieces[x].startswith(CONTINUATION_MARK) for x in ids], bool)
    else:
        opens = tokenizer.word_starts(ids)
    opens[:1] = True
    starts, ends = np.where([opens, np.roll(opens, -1)], offsets.T, -1)
    return Pieces(ids, starts, ends, [0, len(ids)])


def _pieces_of_given_words(document: Document, tokenizer: Tokenizer) -> Pieces:
    """Each word is encoded by itself, as with transformers' `is_split_into_words`."""
    edges = document.words or ()
    encoded = tokenizer.encode([document.text[start:end] for start, end in edges])
    words = [ids.tolist() or [tokenizer.special.unknown] for ids in encoded]
    return Pieces.of_words(words, edges, [0] if edges else [])


def tagged(
    document: Document,
    pieces: Pieces,
    log_chances: Float[np.ndarray, "pieces tags"],
    names: Sequence[str],
) -> Prediction:
    """An entity's score is the mean of its words'. A name without a scheme continues itself."""
    tags = [name if TAG.fullmatch(name) else f"I-{name}" for name in names]
    own, starts, ends = log_chances[pieces.starts >= 0], pieces.starts, pieces.ends
    words = list(zip(starts[starts >= 0].tolist(), ends[ends >= 0].tolist(), strict=True))
    found, chances = {}, np.exp(own.max(axis=1))
    for first, stop, label, _ in chunks_of([tags[index] for index in own.argmax(axis=1)]):
        span = Span(words[first][0], words[stop - 1][1], label)
        if document.text[span.start : span.end].strip():
            found[span] = float(chances[first:stop].mean())

    spans = document.spans or ()
    placed = [span for span, place in zip(spans, pieces.place(spans), strict=True) if place]
    scheme = "BIES" if any(tag.startswith("S-") for tag in tags) else "BIIB"
    wanted = tags_for(next(iter(in_layers(placed)), []), words, scheme)
    losses = [-own[word, tags.index(tag)] for word, tag in enumerate(wanted) if tag in tags]
    return Prediction(found, float(sum(losses)), len(losses))
