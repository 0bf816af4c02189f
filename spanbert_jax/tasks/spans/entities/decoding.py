"""From the scores of all candidates to entities that do not clash."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.data.windows import Window
from spanbert_jax.document import Document, Span
from spanbert_jax.formats.entities.spans import in_layers
from spanbert_jax.formats.entities.tags import TAG, chunks_of, tags_for
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.spans.entities.features import (
    NO_CANDIDATE,
    Classes,
    EntityState,
    Layout,
    Pieces,
    may_nest,
)
from spanbert_jax.tasks.spans.nesting import fitting
from spanbert_jax.tasks.thresholds import MIN_THRESHOLD


class Candidate(NamedTuple):
    probability: float
    first: int
    last: int
    type: int
    of_any_type: float = 1.0  # The probability that it is an entity at all.


def decode(
    document: Document, layout: Layout, outputs: Iterator[Any], context: Context[EntityState]
) -> Prediction:
    (pieces, windows, classes), state = layout, context.state
    pairs = zip(windows, outputs, strict=True)
    if state.tags:
        parts = [np.zeros((0, len(state.tags))), *(y[x.own_tokens] for x, y in pairs)]
        return _tagged(document, pieces, np.concatenate(parts), state.tags)
    assert classes is not None
    threshold = context.config.entities.threshold or state.threshold
    least = min(threshold, MIN_THRESHOLD)
    judged = [_likely(output, classes, window, least) for window, output in pairs]
    candidates = [candidate for some, _ in judged for candidate in some]
    loss, words = sum(loss for _, loss in judged), int((pieces.starts >= 0).sum())
    return decide(Prediction(document, loss, words, (pieces, candidates)), threshold, context)


def decide(prediction: Prediction, threshold: float, context: Context[EntityState]) -> Prediction:
    (pieces, candidates), labels = prediction.details, context.state.labels
    likely = [x for x in candidates if x.of_any_type > threshold]
    found = {
        Span(int(pieces.starts[x.first]), int(pieces.ends[x.last]), labels[x.type]): x.probability
        for x in compatible(likely, len(pieces.ids), may_nest(context))
    }
    return prediction._replace(
        document=prediction.document.replace(spans=tuple(found), scores=found)
    )


def _likely(
    log_probs: Float[np.ndarray, "tokens widths classes"],
    classes: Classes,
    window: Window,
    threshold: float,
) -> tuple[list[Candidate], float]:
    """The window's candidates that are an entity with more than that probability, and its loss."""
    wanted, own = classes[window.own], log_probs[window.own_tokens]
    starts, widths = np.nonzero(wanted != NO_CANDIDATE)
    loss = -own[starts, widths, wanted[starts, widths]].sum(dtype=float)
    of_any_type = -np.expm1(own[starts, widths, 0])
    starts, widths, of_any_type = (
        x[of_any_type > threshold] for x in (starts, widths, of_any_type)
    )
    types, firsts = np.exp(own[starts, widths, 1:]), window.own.start + starts
    columns = types.max(axis=1), firsts, firsts + widths, types.argmax(axis=1), of_any_type
    return list(map(Candidate, *(column.tolist() for column in columns))), float(loss)


def compatible(candidates: list[Candidate], pieces: int, nested: bool) -> Iterator[Candidate]:
    """The likeliest go first."""
    ranked = sorted(candidates, reverse=True)
    return itertools.compress(ranked, fitting(((x.first, x.last) for x in ranked), pieces, nested))


def _tagged(
    document: Document,
    pieces: Pieces,
    log_probs: Float[np.ndarray, "pieces tags"],
    names: Sequence[str],
) -> Prediction:
    """An entity's score is the mean of its words'. A name without a scheme continues itself."""
    tags = [name if TAG.fullmatch(name) else f"I-{name}" for name in names]
    own, starts, ends = log_probs[pieces.starts >= 0], pieces.starts, pieces.ends
    words = list(zip(starts[starts >= 0].tolist(), ends[ends >= 0].tolist(), strict=True))
    found, probabilities = {}, np.exp(own.max(axis=1))
    for first, stop, label, _ in chunks_of([tags[index] for index in own.argmax(axis=1)]):
        span = Span(words[first][0], words[stop - 1][1], label)
        if document.text[span.start : span.end].strip():
            found[span] = float(probabilities[first:stop].mean())

    spans = document.spans or ()
    placed = [span for span, place in zip(spans, pieces.place(spans), strict=True) if place]
    scheme = "BIES" if any(tag.startswith("S-") for tag in tags) else "BIIB"
    wanted = tags_for(next(iter(in_layers(placed)), []), words, scheme)
    losses = [-own[word, tags.index(tag)] for word, tag in enumerate(wanted) if tag in tags]
    return Prediction(
        document.replace(spans=tuple(found), scores=found), float(sum(losses)), len(losses)
    )
