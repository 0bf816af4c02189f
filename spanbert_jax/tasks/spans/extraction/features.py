"""Adds the gold mentions, and pairs of them, to the inputs that entities are learnt from."""

import dataclasses
import math

import numpy as np
from jaxtyping import Int

from spanbert_jax.data.windows import Window
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.formats.labels.spelling import distinct_labels, known_label
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tasks.spans.entities import features as entities
from spanbert_jax.tasks.spans.entities.features import EntityState, Pieces
from spanbert_jax.tasks.spans.extraction.metrics import symmetric_labels
from spanbert_jax.tasks.spans.extraction.pairs import Mentions, Pairs, sentence_starts
from spanbert_jax.tokenizers.base import Tokenizer

UNTYPED = "(mention)"  # The type of what is in a cluster, but is no entity.
NOT_COUNTED = -1

_MOST_RELATIONS = 200
_COVERED_SHARE = 0.995  # Of the training relations, by the sentences that a pair may lie apart.
_PAIRS_PER_TOKEN = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractionState(EntityState):
    relations: list[str] = dataclasses.field(default_factory=list)
    symmetric: list[str] = dataclasses.field(default_factory=list)
    # Each subject's type, relation and object's type that occurred together.
    signatures: list[list[str]] = dataclasses.field(default_factory=list)
    sentences_apart: int = 0
    has_clusters: bool = False


def learn(
    documents: Documents, context: Context[ExtractionState], tokenizer: Tokenizer
) -> tuple[ExtractionState, Tokenizer]:
    of_entities, _ = entities.learn(list(map(_with_untyped, documents)), context, tokenizer)
    relations = [relation for document in documents for relation in document.relations]
    if len(labels := distinct_labels(x.label for x in relations)) > _MOST_RELATIONS:
        raise UserError(
            f"data.train has {len(labels):,} kinds of relation, and the limit is "
            f"{_MOST_RELATIONS}. Merge the rare ones."
        )
    types, apart = of_entities.labels, [0]
    for document in documents:
        edges = [(x.subject.start, x.object.start) for x in document.relations]
        if edges:
            apart += np.ptp(np.searchsorted(sentence_starts(document), edges, "right"), 1).tolist()
    signatures = {
        (known_label(a.label, types), known_label(label, labels), known_label(b.label, types))
        for a, b, label in relations
    }
    symmetric = symmetric_labels(documents, context)
    for name in symmetric if context.config.extraction.symmetric else ():
        if not known_label(name, labels):
            raise UserError(
                f"extraction.symmetric names {name!r}, but the relations are {', '.join(labels)}."
            )
    state = ExtractionState(
        **vars(of_entities),
        relations=labels,
        symmetric=[x for x in labels if known_label(x, symmetric)],
        signatures=sorted([str(name) for name in names] for names in signatures),
        sentences_apart=int(np.quantile(apart, _COVERED_SHARE, method="higher")),
        has_clusters=any(x.span_clusters for x in documents),
    )
    shown = (f"{x} (symmetric)" if x in state.symmetric else x for x in labels)
    log.info(
        f"With {counted(len(labels), 'relation')}, and {'with' if state.has_clusters else 'no'} "
        f"coreference{': ' if labels else ''}{', '.join(shown)[:300]}."
    )
    return state, tokenizer


def encode(
    documents: Documents,
    context: Context[ExtractionState],
    tokenizer: Tokenizer,
    with_targets: bool,
) -> list[Features]:
    """The layout is that of entities."""
    documents = list(map(_with_untyped, documents)) if context.state.has_clusters else documents
    features = entities.encode(documents, context, tokenizer, with_targets)
    lost: list[str] = []
    for document, (inputs, layout, _) in zip(
        documents, features if with_targets else (), strict=False
    ):
        mentions = mentions_of(document, layout.pieces, context.state)
        pairs = candidate_pairs(mentions, context)
        wanted, missed = _wanted(document, mentions, pairs, context.state)
        lost += [document.location] * missed
        for number, window in enumerate(layout.windows):
            targets = _in_window(window, mentions, pairs, wanted)
            inputs[number] = inputs[number]._replace(
                token_targets={**inputs[number].token_targets, **targets}
            )
    if lost:
        context.warn(
            f"{lost[0]}: a relation is of an unknown kind, or its entities lie too far apart or "
            f"cannot be found ({len(lost):,} in all), so it counts against recall."
        )
    return features


def mentions_of(document: Document, pieces: Pieces, state: ExtractionState) -> Mentions:
    """The spans that a model could find. Of two with the same edges, one is kept."""
    spans = list({x[:2]: x for x in outer_first(document.spans or ()) if not x.gaps}.values())
    types = [known_label(span.label, state.labels) for span in spans]
    kept = [
        (span, state.labels.index(label))
        for span, label, place in zip(spans, types, pieces.place(spans), strict=True)
        if label and place
    ]
    return Mentions.of(document, [x for x, _ in kept], [x for _, x in kept], pieces)


def candidate_pairs(mentions: Mentions, context: Context[ExtractionState]) -> Pairs:
    state = context.state
    apart = math.inf if state.has_clusters else state.sentences_apart if state.relations else -1
    return mentions.pairs(context.config.data.max_length, apart)


def may_be_related(mentions: Mentions, pairs: Pairs, state: ExtractionState) -> np.ndarray:
    return np.ptp(mentions.sentences[pairs], axis=1) <= state.sentences_apart


def _with_untyped(document: Document) -> Document:
    edges = {edge for cluster in document.span_clusters or () for edge in cluster}
    if not (untyped := edges - {span[:2] for span in document.spans or ()}):
        return document
    return document.replace(spans=(*(document.spans or ()), *(Span(*x, UNTYPED) for x in untyped)))


def _wanted(
    document: Document, mentions: Mentions, pairs: Pairs, state: ExtractionState
) -> tuple[Int[np.ndarray, "pairs outputs"], int]:
    """Also counts the relations that are not among the pairs."""
    count, missed = len(state.relations), 0
    wanted = np.full((len(pairs), 2 * count + 1), NOT_COUNTED, np.int8)
    wanted[may_be_related(mentions, pairs, state), :-1] = 0
    numbers = {span[:2]: number for number, span in enumerate(mentions.spans)}
    rows = {(a, b): row for row, (a, b) in enumerate(pairs.tolist())}
    for subject, target, name in document.relations:
        a, b = numbers.get(subject[:2], -1), numbers.get(target[:2], -1)
        row, label = rows.get((min(a, b), max(a, b))), known_label(name, state.relations)
        if row is None or label is None or wanted[row, 0] == NOT_COUNTED:
            missed += 1
            continue
        backwards = [False, True] if label in state.symmetric else [a > b]
        wanted[row, state.relations.index(label) + count * np.array(backwards)] = 1
    if state.has_clusters and document.span_clusters is not None:
        owners = {x: n for n, cluster in enumerate(document.span_clusters) for x in cluster}
        clusters = np.array([owners.get(x[:2], -1 - n) for n, x in enumerate(mentions.spans)], int)
        wanted[:, -1] = clusters[pairs[:, 0]] == clusters[pairs[:, 1]]
    return wanted, missed


def _in_window(
    window: Window, mentions: Mentions, pairs: Pairs, wanted: np.ndarray
) -> dict[str, np.ndarray]:
    """Lists a mention and a few pairs at each token. They count from there, as inputs are packed.

    Where the pairs are too many, the farthest of the unrelated ones are left out.
    """
    start, stop = window.pieces.start, window.pieces.stop
    size, firsts = stop - start + 2, mentions.places[:, 1]
    inside = np.flatnonzero((start <= firsts) & (mentions.places[:, 2] < stop))[:size]
    slots = np.full(len(firsts), -1)
    slots[inside] = np.arange(len(inside))
    is_own = (window.own.start <= firsts) & (firsts < window.own.stop)
    chosen = np.flatnonzero((slots[pairs] >= 0).all(axis=1) & is_own[pairs[:, 1]])
    order = np.lexsort([np.ptp(pairs[chosen], axis=1), ~(wanted[chosen] == 1).any(axis=1)])
    chosen = chosen[order[: _PAIRS_PER_TOKEN * size]]

    def by_token(values: np.ndarray, fill: int = 0) -> np.ndarray:
        padding = [(0, _PAIRS_PER_TOKEN * size - len(values)), (0, 0)]
        return np.pad(values, padding, constant_values=fill).reshape(size, _PAIRS_PER_TOKEN, -1)

    places = mentions.places[inside].clip(start, stop - 1) - start + 1
    unused, holders = size - len(inside), np.arange(len(chosen)) // _PAIRS_PER_TOKEN
    return {
        "places": np.pad(places - slots[inside, None], [(0, unused), (0, 0)]).astype(np.int32),
        "types": np.pad(mentions.types[inside], (0, unused)).astype(np.int32),
        "pairs": by_token(slots[pairs[chosen]] - holders[:, None]).astype(np.int32),
        "cues": by_token(mentions.cues(pairs[chosen])).astype(np.int32),
        "wanted": by_token(wanted[chosen], NOT_COUNTED),
    }
