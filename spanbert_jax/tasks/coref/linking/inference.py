"""Resolves a text of any length: detects its mentions part by part, then links them in order."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit

from spanbert_jax.config.schema import Config
from spanbert_jax.documents.clusters.mentions import clusters_of
from spanbert_jax.documents.document import Edges
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.runtime.console import progress_bar
from spanbert_jax.tasks.coref.features import Clustering
from spanbert_jax.tasks.coref.linking import rows
from spanbert_jax.tasks.coref.linking.cues import (
    Cues,
    cues_of,
    name_agreement,
    own_features,
    pair_features,
)
from spanbert_jax.tasks.coref.linking.memory import Memory
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors
from spanbert_jax.tasks.nesting import fitting


class LinkingForward(Forward):
    def __init__(self, config: Config, runners: Runners) -> None:
        self._config, self._vectors = config, WordVectors(config, runners("vectors"))
        self._read, self._describe, self._choose = map(runners, ("read", "describe", "link"))

    def __call__(self, texts: Sequence[Text]) -> list[Clustering]:
        predictions = []
        total = sum(map(len, texts))
        with progress_bar(total=total, desc="Resolving", unit="word", leave=False, delay=2) as bar:
            for text in texts:
                found, described, loss = self._detect(text, bar)
                cues = cues_of(text.document, found)
                spans = list(zip(cues.start.tolist(), cues.stop.tolist(), strict=True))
                entities, probabilities = self._link(cues, [described[span] for span in spans])
                clusters = clusters_of(zip(entities, spans, strict=True), "")
                sure = {span: found[span] * x for span, x in zip(spans, probabilities, strict=True)}
                predictions.append(Clustering(clusters, loss, sure))
        return predictions

    def warm_up(self) -> None:
        self._vectors.warm_up()
        options = self._config.linking
        for divisor in (1, *rows.DIVISORS):
            slots = max(options.mentions // divisor, 1)
            sizes = {"words": options.words // divisor, "mentions": slots, "later": slots // 2}
            for runner in (self._read, self._describe, self._choose):
                runner.warm_up(**sizes, earlier=slots + slots // 2 * 2)

    def _detect(
        self, text: Text, bar: Any
    ) -> tuple[dict[Edges, float], dict[Edges, np.ndarray], float]:
        """The mentions with their probabilities and their vectors, and the loss of detection."""
        options, loss, clusters = self._config.linking, 0.0, text.document.clusters or []
        found: dict[Edges, float] = {}
        described: dict[Edges, np.ndarray] = {}
        gold = np.array(list(itertools.chain(*clusters)), int).reshape(-1, 2)
        divisor = rows.shrinkage(lambda n: len(text) <= options.words // n)
        words, slots = options.words // divisor, max(options.mentions // divisor, 1)
        for start, stop in self._read.interruptible(_parts(text, options.words)):
            row = rows.word_row(text, start, stop, self._vectors, words)
            read = self._read(row)
            logits = read["logits"][:, : stop - start]
            allowed = rows.candidates(text, start, stop, len(logits))
            signs = np.where(rows.gold_among(gold, start, logits.shape), -1, 1)
            loss += float(np.logaddexp(0, signs * logits).sum(where=allowed))
            own = dict(_nesting(logits, allowed & (logits > logit(options.threshold)), start))
            found |= own
            spans = np.array(list(own), int).reshape(-1, 2)
            for first in range(0, len(spans), slots):
                some = spans[first : first + slots]
                places = rows.span_row(text, some, start, slots)
                outputs = self._describe(
                    places | {"vectors": row["vectors"], "read": read["words"]}
                )
                described |= dict(zip(list(own)[first:], outputs, strict=False))
            bar.update(stop - start)
        return found, described, loss

    def _link(self, cues: Cues, described: list[np.ndarray]) -> tuple[list[int], list[float]]:
        """Each mention's entity, and the probability of that choice."""
        recent, memory, probabilities = self._config.linking.mentions, Memory(cues), []
        recent //= rows.shrinkage(lambda n: 0 < len(cues) <= recent // n // 2)
        step, room = recent // 2, recent + recent // 2
        for first in range(0, len(cues), step):
            coming = range(first, min(first + step, len(cues)))
            seen = [*memory.recall(coming, recent, room), *coming]
            slots = {mention: slot for slot, mention in enumerate(seen)}
            # In the row, an entity is known by the slot of its first mention there.
            owners = [*(memory.entities[x] for x in seen[: -len(coming)]), *coming]
            names: dict[int, int] = {}
            entities = [names.setdefault(entity, slot) for slot, entity in enumerate(owners)]
            vectors = np.array([described[mention] for mention in seen])
            row = {
                "mentions": rows.padded(vectors, room + step),
                "own_features": rows.padded(own_features(cues[seen]), room + step),
                "entities": rows.padded(np.array(entities), room + step),
                "slots": np.arange(step) + slots[first],
                "anchors": rows.padded(np.array([slots[memory.anchors[x]] for x in coming]), step),
                "names": rows.padded(name_agreement(cues[seen], cues[coming]), room + step, step),
                "pair_features": rows.padded(
                    pair_features(cues[seen], cues[coming]), room + step, step
                ),
            }
            chosen = self._choose(row)
            for slot in chosen["entities"][: len(coming)].tolist():
                memory.add(owners[slot])
            probabilities += chosen["probabilities"][: len(coming)].tolist()
        return memory.entities, probabilities


def _parts(text: Text, words: int) -> Iterator[Edges]:
    """Whole segments, so that the encoder reads each just once."""
    edges, start = text.segment_edges, 0
    while start < len(text):
        stop = int(edges[np.searchsorted(edges, start + words, "right") - 1])
        yield start, stop
        start = stop


def _nesting(
    logits: Float[np.ndarray, "widths words"], is_likely: Bool[np.ndarray, "widths words"], at: int
) -> Iterator[tuple[Edges, float]]:
    """The likeliest first, without those that would cross one of them."""
    ranked = np.argwhere(is_likely)[np.argsort(-logits[is_likely], kind="stable")].tolist()
    kept = fitting(((start, start + width) for width, start in ranked), logits.shape[1], True)
    for width, start in itertools.compress(ranked, kept):
        yield (at + start, at + start + width + 1), float(expit(logits[width, start]))
