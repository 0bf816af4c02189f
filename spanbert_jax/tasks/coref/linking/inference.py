"""Resolves a text of any length: detects its mentions part by part, then links them in order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int8

from spanbert_jax.document import Edges
from spanbert_jax.formats.clusters.conventions import nearest, omits_singletons
from spanbert_jax.formats.clusters.mentions import clusters_of
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.runtime.console import progress_bar
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.features import Clustering
from spanbert_jax.tasks.coref.linking import rows
from spanbert_jax.tasks.coref.linking.cues import Cues, cues_of, own_features
from spanbert_jax.tasks.coref.linking.detection import Found, chosen_mentions, likely_spans
from spanbert_jax.tasks.coref.linking.memory import Memory
from spanbert_jax.tasks.coref.linking.pairs import name_agreement, pair_features
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors
from spanbert_jax.tasks.coref.state import CorefState

_DOUBT = 0.3  # A link loses this share of the log probability of either side's mention.


class Described(NamedTuple):
    """A mention as the linker reads it."""

    found: Found
    vector: Float[np.ndarray, " size"]
    head_vector: Int8[np.ndarray, " inputs"]


class LinkingForward(Forward):
    def __init__(self, context: Context[CorefState], runners: Runners) -> None:
        self._config, self._conventions = context.config, context.state.conventions
        self._vectors = WordVectors(context.config, runners("vectors"))
        self._read, self._describe, self._choose = map(runners, ("read", "describe", "link"))

    def __call__(self, texts: Sequence[Text]) -> list[Clustering]:
        total = sum(map(len, texts))
        with progress_bar(total=total, desc="Resolving", unit="word", leave=False, delay=2) as bar:
            return [self._resolve(text, bar) for text in texts]

    def warm_up(self) -> None:
        self._vectors.warm_up()
        options = self._config.linking
        for divisor in (1, *rows.DIVISORS):
            slots = max(options.mentions // divisor, 1)
            sizes = {"words": options.words // divisor, "mentions": slots, "later": slots // 2}
            for runner in (self._read, self._describe, self._choose):
                runner.warm_up(**sizes, earlier=slots + slots // 2 * 2)

    def _resolve(self, text: Text, bar: Any) -> Clustering:
        mentions, loss = self._detect(text, bar)
        cues = cues_of(text.document, mentions, text.lexicon, self._config.linking.cue_set)
        spans = list(zip(cues.start.tolist(), cues.stop.tolist(), strict=True))
        entities, probabilities = self._link(cues, [mentions[span] for span in spans])
        found = {span: mentions[span].found for span in spans}
        clusters = clusters_of(zip(entities, spans, strict=True), "")
        clusters = [x for x in clusters if x[1:] or not found[x[0]].is_candidate]
        scores = {
            span: linked * (1 if x.is_candidate else x.probability)
            for (span, x), linked in zip(found.items(), probabilities, strict=True)
        }
        return Clustering(clusters, loss, scores)

    def _detect(self, text: Text, bar: Any) -> tuple[dict[Edges, Described], float]:
        """Also gives the loss of detection."""
        options, loss, mentions = self._config.linking, 0.0, dict[Edges, Described]()
        followed = nearest(text.document.convention, self._conventions)
        sparse = [n for n in followed if omits_singletons(self._conventions[n])]
        dense = [n for n in followed if n not in sparse] if followed else [0]
        divisor = rows.shrinkage(lambda n: len(text) <= options.words // n)
        words, slots = options.words // divisor, max(options.mentions // divisor, 1)
        for start, stop in self._read.interruptible(text.parts(options.words)):
            row = rows.word_row(text, start, stop, self._vectors, words)
            read = self._read(row)
            logits = read["logits"][:, :, : stop - start]
            if text.document.clusters is not None:
                targets = rows.detection_targets(text, start, stop, *logits.shape[1:])
                signed = np.where(targets["is_mention"], -1, 1) * logits[(dense or sparse)[0]]
                loss += float(np.logaddexp(0, signed).sum(where=targets["is_known"]))
            found = chosen_mentions(
                text,
                likely_spans(text, start, logits[dense], options.threshold),
                likely_spans(text, start, logits[sparse], options.candidate_threshold),
            )
            for first in range(0, len(found), slots):
                some = list(found)[first : first + slots]
                places = rows.span_row(text, np.array(some), start, slots)
                vectors = self._describe(
                    places | {"vectors": row["vectors"], "read": read["words"]}
                )
                heads = row["vectors"][places["heads"][: len(some)]]
                mentions |= {
                    x: Described(found[x], vectors[n], heads[n]) for n, x in enumerate(some)
                }
            bar.update(stop - start)
        return mentions, loss

    def _link(self, cues: Cues, mentions: list[Described]) -> tuple[list[int], list[float]]:
        """Each mention's entity, and the probability of that choice."""
        options = self._config.linking
        recent, memory, probabilities = options.mentions, Memory(cues, options.cue_set), []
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
            found, vectors, head_vectors = zip(*(mentions[n] for n in seen), strict=True)
            doubts = [-_DOUBT * np.log(x.probability) * x.is_candidate for x in found]
            earlier = {
                "mentions": np.array(vectors),
                "head_vectors": np.array(head_vectors),
                "doubts": np.array(doubts, np.float32),
                "own_features": own_features(cues[seen]),
                "entities": np.array(entities),
            }
            pair = cues[seen], cues[coming], options.cue_set
            strengths = np.array(memory.strengths[first : coming.stop], np.float32)
            row = {name: rows.padded(x, room + step) for name, x in earlier.items()} | {
                "slots": np.arange(step) + slots[first],
                "anchors": rows.padded(np.array([slots[memory.anchors[x]] for x in coming]), step),
                "anchor_strengths": rows.padded(strengths, step),
                "names": rows.padded(name_agreement(*pair), room + step, step),
                "pair_features": rows.padded(pair_features(*pair), room + step, step),
            }
            chosen = self._choose(row)
            for slot in chosen["entities"][: len(coming)].tolist():
                memory.add(owners[slot])
            probabilities += chosen["probabilities"][: len(coming)].tolist()
        return memory.entities, probabilities
