"""From documents to the inputs of the ranker or the linker, and from their clusters back."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from spanbert_jax.config.schema import Config
from spanbert_jax.documents.document import Clusters, Document, Documents, Edges
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref.linking.texts import text_of
from spanbert_jax.tasks.coref.ranking.segments import segmented
from spanbert_jax.tasks.finetuning.parts import Context, Features, Prediction
from spanbert_jax.tokenizers.base import Tokenizer

# A corpus that does not mark singletons may still have a few, by mistake.
_LEAST_SINGLETON_SHARE = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefState:
    genres: list[str] = dataclasses.field(default_factory=list)
    singletons: bool = False
    running_text: bool = True  # Whether words get the pieces that they have in a sentence.


class Clustering(NamedTuple):
    """What either method gives for a document."""

    clusters: Clusters  # With singletons.
    loss: float
    scores: dict[Edges, float]  # The probability that a mention joins its cluster, or begins it.


def learn(
    documents: Documents, context: Context[CorefState], tokenizer: Tokenizer
) -> tuple[CorefState, Tokenizer]:
    sizes = [len(cluster) for document in documents for cluster in document.clusters or []]
    if not sizes:
        raise UserError("data.train has no mention at all. Name a labelled corpus.")
    log.info(
        f"data.train: {counted(sum(sizes), 'mention')} in {counted(len(sizes), 'cluster')}, "
        f"with {counted(sizes.count(1), 'singleton')}."
    )
    genres = sorted({document.genre for document in documents if document.genre})
    singletons = sizes.count(1) >= _LEAST_SINGLETON_SHARE * len(sizes)
    return dataclasses.replace(context.state, genres=genres, singletons=singletons), tokenizer


def encode(
    documents: Documents, context: Context[CorefState], tokenizer: Tokenizer, with_targets: bool
) -> list[Features]:
    config, state, longest = context.config, context.state, context.config.coref.max_span_length
    inputs: list[Any]
    if config.coref.method == "linking":
        inputs = [text_of(document, tokenizer, config) for document in documents]
        unreachable, unit = sum(text.unreachable(longest) for text in inputs), "words"
    else:
        inputs = [
            segmented(x, tokenizer, config, state.genres, state.running_text) for x in documents
        ]
        unreachable, unit = sum(each.unreachable for each in inputs), "pieces"
    if unreachable:
        total = sum(len(cluster) for x in documents for cluster in x.clusters or [])
        context.warn(
            f"{unreachable:,} of {counted(total, 'gold mention')} cannot be candidates: they are "
            f"longer than coref.max_span_length ({longest} {unit}), or cross a sentence or "
            "segment. They count against recall."
        )
    return [Features([each]) for each in inputs]


def decode(
    document: Document,
    features: Features,
    outputs: Iterator[Clustering],
    context: Context[CorefState],
) -> Prediction:
    clusters, loss, scores = next(outputs)
    kept = [x for x in clusters if len(x) > 1 or has_singletons(context.config, context.state)]
    return Prediction(document.replace(clusters=kept, scores=scores), loss)


def has_singletons(config: Config, state: CorefState) -> bool:
    return state.singletons if config.coref.singletons is None else config.coref.singletons
