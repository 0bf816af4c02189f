"""From documents to the inputs of the ranker or the linker, and from their clusters back."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Clusters, Document, Documents, Edges
from spanbert_jax.formats.clusters import conventions
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.linking.lexicon import ENGLISH, Lexicon
from spanbert_jax.tasks.coref.linking.texts import text_of
from spanbert_jax.tasks.coref.ranking.segments import segmented
from spanbert_jax.tasks.coref.state import CorefState
from spanbert_jax.tasks.features import Features, Prediction
from spanbert_jax.tokenizers.base import Tokenizer


class Clustering(NamedTuple):
    """What either method gives for a document."""

    clusters: Clusters  # With singletons.
    loss: float
    scores: dict[Edges, float]  # The probability that a mention joins its cluster, or begins it.


def learn(
    documents: Documents, context: Context[CorefState], tokenizer: Tokenizer
) -> tuple[CorefState, Tokenizer]:
    config, whole = context.config, [x for x in documents if not conventions.is_partial(x)]
    sizes = [len(cluster) for document in whole for cluster in document.clusters or []]
    if len(whole) < len(documents) and not (sizes and config.coref.method == "linking"):
        raise UserError(
            "GAP marks too little to find mentions by. Train on it with finetune/coref, beside a "
            "corpus that marks whole clusters."
        )
    if not sizes:
        raise UserError("data.train has no mention at all. Name a labelled corpus.")
    log.info(
        f"data.train: {counted(sum(sizes), 'mention')} in {counted(len(sizes), 'cluster')}, "
        f"with {counted(sizes.count(1), 'singleton')}."
    )
    if context.state.word_lists is not None:  # The run resumes.
        return context.state, tokenizer
    known = sorted({x.convention for x in whole} - {""})
    if known[1:]:
        log.info(f"Mentions are learnt apart for {', and for '.join(known)}.")
    state = CorefState(
        genres=sorted({document.genre for document in documents if document.genre}),
        singletons=not all(map(conventions.omits_singletons, known)),
        conventions=known,
        word_lists=ENGLISH if config.linking.english and config.coref.method == "linking" else {},
    )
    return state, tokenizer


def encode(
    documents: Documents, context: Context[CorefState], tokenizer: Tokenizer, with_targets: bool
) -> list[Features]:
    config, state, longest = context.config, context.state, context.config.coref.max_span_length
    inputs: list[Any]
    if config.coref.method == "linking":
        lexicon = Lexicon(state.word_lists or {})
        inputs = [text_of(document, tokenizer, lexicon, config) for document in documents]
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
    layout: None,
    outputs: Iterator[Clustering],
    context: Context[CorefState],
) -> Prediction:
    clusters, loss, scores = next(outputs)
    keeps_all = has_singletons(context.config, context.state, document.convention)
    kept = [x for x in clusters if len(x) > 1 or keeps_all]
    return Prediction(document.replace(clusters=kept, scores=scores), loss)


def has_singletons(config: Config, state: CorefState, convention: str = "") -> bool:
    if config.coref.singletons is not None:
        return config.coref.singletons
    return state.singletons and not (state.conventions and conventions.omits_singletons(convention))
