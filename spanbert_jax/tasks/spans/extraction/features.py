"""Learns the relations from the training data, and adds pairs of mentions to the entity targets."""

import dataclasses
import math

import numpy as np
from jaxtyping import Bool, Int

from spanbert_jax.data.windows import Window
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.entities.coverage import is_in_range
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.formats.labels.spelling import distinct_labels, known_label
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tasks.spans.entities.features import (
    EntityLayout,
    EntityState,
    encode_entities,
    learn_entity_state,
)
from spanbert_jax.tasks.spans.entities.tokens import DocumentTokens, sentence_offsets
from spanbert_jax.tasks.spans.extraction.metrics import symmetric_labels
from spanbert_jax.tasks.spans.extraction.pairs import Mentions, Pairs

UNTYPED = "(mention)"  # The type of a mention that is in a cluster, but is no entity.
NOT_COUNTED = -1  # The label of a pair's output that is left out of the loss.
PairLabels = Int[np.ndarray, "pairs outputs"]  # 0, 1 or NOT_COUNTED for each of `pair_logits`.

_MAX_RELATIONS = 200
# Mentions may be related across as many sentences as this fraction of the training relations need.
_COVERED_FRACTION = 0.995
_PAIRS_PER_TOKEN = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractionState(EntityState):
    """What an extraction model has learnt about its data, besides the entities.

    Attributes:
      relations: The relations' labels.
      symmetric: The relations that have no direction.
      signatures: Each combination of subject type, relation and object type in the training data.
      sentences_apart: The most sentences by which two related mentions may lie apart.
      has_clusters: Whether the training data had coreference clusters.
    """

    relations: list[str] = dataclasses.field(default_factory=list)
    symmetric: list[str] = dataclasses.field(default_factory=list)
    signatures: list[list[str]] = dataclasses.field(default_factory=list)
    sentences_apart: int = 0
    has_clusters: bool = False


def learn_extraction_state(
    documents: Documents, context: Context[ExtractionState]
) -> ExtractionState:
    """Collect the training data's entity types and relations, and whether it has coreference."""
    entity_state = learn_entity_state(list(map(_with_untyped_mentions, documents)), context)
    relations = [relation for document in documents for relation in document.relations]
    labels = distinct_labels(relation.label for relation in relations)
    if len(labels) > _MAX_RELATIONS:
        raise UserError(
            f"data.train has {len(labels):,} kinds of relation, and the limit is "
            f"{_MAX_RELATIONS}. Merge or remove the rare relation labels in those files."
        )
    symmetric = symmetric_labels(documents, context)
    unknown = [name for name in symmetric if not known_label(name, labels)]
    if unknown and context.config.extraction.symmetric:
        raise UserError(
            f"extraction.symmetric names {unknown[0]!r}, but the relations in data.train are "
            f"{', '.join(labels)}. List only relations from among those."
        )
    types = entity_state.labels
    signatures = {
        (
            known_label(relation.subject.label, types),
            known_label(relation.label, labels),
            known_label(relation.object.label, types),
        )
        for relation in relations
    }
    state = ExtractionState(
        **vars(entity_state),
        relations=labels,
        symmetric=[label for label in labels if known_label(label, symmetric)],
        signatures=sorted([str(name) for name in signature] for signature in signatures),
        sentences_apart=_usual_sentence_distance(documents),
        has_clusters=any(document.clusters for document in documents),
    )
    shown = (f"{label} (symmetric)" if label in state.symmetric else label for label in labels)
    log.info(
        f"With {format_count(len(labels), 'relation')}, and "
        f"{'with' if state.has_clusters else 'no'} "
        f"coreference{': ' if labels else ''}{', '.join(shown)[:300]}."
    )
    return state


def encode_with_pairs(
    documents: Documents, context: Context[ExtractionState], with_targets: bool
) -> list[Features]:
    """Tokenise documents for extraction, with one model input for each window of tokens.

    With `with_targets`, an input has the gold class of each span, and also the gold relations and
    coreference links of its pairs of mentions. Gold relations that the model cannot predict cause a
    warning.
    """
    if context.state.has_clusters:
        documents = list(map(_with_untyped_mentions, documents))
    features = encode_entities(documents, context, with_targets)
    if not with_targets:
        return features

    missed_locations: list[str] = []
    for document, document_features in zip(documents, features, strict=True):
        layout: EntityLayout = document_features.layout
        inputs = document_features.inputs
        mentions = mentions_of(document, layout.tokens, context.state)
        pairs = candidate_pairs(mentions, context)
        labels, num_missed = _gold_pair_labels(document, mentions, pairs, context.state)
        missed_locations += [document.location] * num_missed
        for index, window in enumerate(layout.windows):
            targets = _window_targets(window, mentions, pairs, labels)
            inputs[index] = inputs[index]._replace(
                token_targets={**inputs[index].token_targets, **targets}
            )
    if missed_locations:
        context.warn(
            f"{missed_locations[0]}: the model cannot find a relation that is annotated here "
            f"({len(missed_locations):,} in all), so it counts against recall. Either its label is "
            "not in the training data, or the model cannot predict one of its entities, or the two "
            "entities lie too far apart. If there are many, check those annotations, or raise "
            "data.max_length."
        )
    return features


def mentions_of(document: Document, tokens: DocumentTokens, state: ExtractionState) -> Mentions:
    """Return a document's entity spans with their token positions, ready to be paired.

    A span is left out if it is discontinuous, cuts through a word, or has a type that the model
    lacks. Of several spans with the same offsets, only one is kept.
    """
    by_edges = {span[:2]: span for span in outer_first(document.spans or ()) if not span.gaps}
    spans = list(by_edges.values())
    findable, types = [], []
    for span, place in zip(spans, tokens.locate(spans), strict=True):
        if place and (label := known_label(span.label, state.labels)):
            findable.append(span)
            types.append(state.labels.index(label))
    return Mentions.from_spans(document, findable, types, tokens)


def candidate_pairs(mentions: Mentions, context: Context[ExtractionState]) -> Pairs:
    """Return the pairs of mentions that are near enough to be related or to corefer."""
    state = context.state
    if state.has_clusters:
        max_sentences = math.inf
    elif state.relations:
        max_sentences = state.sentences_apart
    else:
        max_sentences = -1  # There is nothing to predict about any pair.
    return mentions.pairs_within(context.config.data.max_length, max_sentences)


def may_be_related(
    mentions: Mentions, pairs: Pairs, state: ExtractionState
) -> Bool[np.ndarray, " pairs"]:
    """Return whether each pair's mentions are few enough sentences apart to have a relation."""
    return np.ptp(mentions.sentences[pairs], axis=1) <= state.sentences_apart


def _usual_sentence_distance(documents: Documents) -> int:
    """Return the 99.5th percentile of how many sentences apart a gold relation's entities are."""
    distances = [0]
    for document in documents:
        if starts := [(link.subject.start, link.object.start) for link in document.relations]:
            sentences = np.searchsorted(sentence_offsets(document), starts, side="right")
            distances += np.ptp(sentences, axis=1).tolist()
    return int(np.quantile(distances, _COVERED_FRACTION, method="higher"))


def _with_untyped_mentions(document: Document) -> Document:
    """Return the document with an entity span added for each coreference mention that lacks one.

    Those spans get the placeholder type `UNTYPED`, so that the entity head learns to find them.
    """
    spans = document.spans or ()
    in_clusters = {mention for cluster in document.clusters or () for mention in cluster}
    untyped = in_clusters - {span[:2] for span in spans}
    if not untyped:
        return document
    return document.replace(spans=(*spans, *(Span(*edges, UNTYPED) for edges in untyped)))


def _gold_pair_labels(
    document: Document, mentions: Mentions, pairs: Pairs, state: ExtractionState
) -> tuple[PairLabels, int]:
    """Return the training targets of pairs of mentions, and the number of gold relations missed.

    A pair has a target for each relation in each direction, and one for coreference. Each is 1, 0
    or NOT_COUNTED, which the loss ignores. A gold relation is missed if its label is unknown or its
    entities are not among the pairs that may be related.
    """
    num_relations = len(state.relations)
    labels = np.full((len(pairs), 2 * num_relations + 1), NOT_COUNTED, np.int8)
    labels[may_be_related(mentions, pairs, state), :-1] = 0
    mention_at = {span[:2]: index for index, span in enumerate(mentions.spans)}
    pair_index = {(earlier, later): index for index, (earlier, later) in enumerate(pairs.tolist())}

    num_missed = 0
    for relation in document.relations:
        source = mention_at.get(relation.subject[:2], -1)
        target = mention_at.get(relation.object[:2], -1)
        pair = pair_index.get((min(source, target), max(source, target)))
        name = known_label(relation.label, state.relations)
        if pair is None or name is None or labels[pair, 0] == NOT_COUNTED:
            num_missed += 1
            continue
        output = state.relations.index(name)
        if source < target or name in state.symmetric:
            labels[pair, output] = 1
        if source > target or name in state.symmetric:
            labels[pair, num_relations + output] = 1

    if state.has_clusters and (clusters := document.clusters) is not None:
        cluster_at = {edges: index for index, cluster in enumerate(clusters) for edges in cluster}
        # A mention outside all clusters gets a negative id that no other mention has.
        cluster_ids = np.array(
            [cluster_at.get(span[:2], -1 - index) for index, span in enumerate(mentions.spans)], int
        )
        labels[:, -1] = cluster_ids[pairs[:, 0]] == cluster_ids[pairs[:, 1]]
    if document.coverage:  # Outside the annotated ranges, a missing link proves nothing.
        is_covered = np.array(
            [is_in_range(document.coverage, span) for span in mentions.spans], bool
        )
        labels[~is_covered[pairs].all(axis=1)[:, None] & (labels == 0)] = NOT_COUNTED
    return labels, num_missed


def _window_targets(
    window: Window, mentions: Mentions, pairs: Pairs, labels: PairLabels
) -> dict[str, np.ndarray]:
    """Return the relation and coreference targets of one window, as arrays indexed by token.

    Each token stores at most one mention and `_PAIRS_PER_TOKEN` pairs. Indices are relative to the
    token that stores them, so they stay valid when inputs are packed into one sequence. If there
    are too many pairs, the unrelated ones that lie farthest apart are left out.
    """
    start, stop = window.tokens.start, window.tokens.stop
    length = stop - start + 2  # With the two special tokens.
    max_pairs = _PAIRS_PER_TOKEN * length

    inside = np.flatnonzero((start <= mentions.firsts) & (mentions.lasts < stop))[:length]
    slots = np.full(len(mentions.spans), -1)  # The token that stores each mention.
    slots[inside] = np.arange(len(inside))
    starts_in_core = (window.core.start <= mentions.firsts) & (mentions.firsts < window.core.stop)
    chosen = np.flatnonzero((slots[pairs] >= 0).all(axis=1) & starts_in_core[pairs[:, 1]])
    is_unrelated = ~(labels[chosen] == 1).any(axis=1)
    chosen = chosen[np.lexsort([np.ptp(pairs[chosen], axis=1), is_unrelated])[:max_pairs]]

    def spread_over_tokens(values: np.ndarray, fill: int = 0) -> np.ndarray:
        """Pad an array with a row for each pair, and reshape it to [tokens, pairs, values]."""
        padded = np.pad(values, [(0, max_pairs - len(values)), (0, 0)], constant_values=fill)
        return padded.reshape(length, _PAIRS_PER_TOKEN, -1)

    boundaries = mentions.boundaries[inside].clip(start, stop - 1) - start + 1 - slots[inside, None]
    pair_slots = np.arange(len(chosen)) // _PAIRS_PER_TOKEN
    unused = length - len(inside)
    return {
        "boundaries": np.pad(boundaries, [(0, unused), (0, 0)]).astype(np.int32),
        "types": np.pad(mentions.types[inside], (0, unused)).astype(np.int32),
        "pairs": spread_over_tokens(slots[pairs[chosen]] - pair_slots[:, None]).astype(np.int32),
        "cues": spread_over_tokens(mentions.cues(pairs[chosen])).astype(np.int32),
        "pair_labels": spread_over_tokens(labels[chosen], NOT_COUNTED),
    }
