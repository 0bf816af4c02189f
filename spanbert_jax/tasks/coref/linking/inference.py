"""Resolves a text of any length: detects its mentions part by part, then links them in order."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int
from scipy.special import expit, logit

from spanbert_jax.config.schema import Config
from spanbert_jax.documents.clusters.mentions import clusters_of
from spanbert_jax.documents.document import Edges
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Params, Weights, nested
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
from spanbert_jax.tasks.coref.linking.model import Linker, Pairs, with_new_entity
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors
from spanbert_jax.tasks.nesting import fitting
from spanbert_jax.training.inference import Forward, Inference
from spanbert_jax.training.mesh import gathered, one_device
from spanbert_jax.training.stopping import interruptible


class LinkerAlone(nnx.Module):
    def __init__(self, config: Config, execution: Execution, rngs: nnx.Rngs) -> None:
        self.linker = Linker(config, execution, rngs)


class LinkingInference(Inference):
    """Each step needs the one before, so every host works alone, on one device."""

    def __init__(self, config: Config, mesh: Mesh, vectors: WordVectors | None) -> None:
        super().__init__(functools.partial(LinkerAlone, config), one_device())
        self._config, self._training_mesh, self._vectors = config, mesh, vectors

    def __call__(self, params: Params, inputs: Sequence[Text]) -> list[Clustering]:
        assert self._vectors, "A run has begun."
        own = gathered({"linker": params["linker"]}, self._training_mesh)
        return self._resolve(jax.device_put(own), self._vectors, inputs)

    def with_weights(self, weights: Weights) -> Forward:
        vectors = WordVectors(self._config, nested(weights)["encoder"])
        return functools.partial(self._resolve, jax.device_put(self._model.pick(weights)), vectors)

    def outputs(self, model: Any, rows: dict[str, Array]) -> Any:
        """What the row holds says which of the three steps is meant."""
        if "anchors" in rows:
            return link_in_order(model.linker, rows, self._config.linking.margin)
        if "read" in rows:
            return model.linker.describe(rows["read"], rows)
        read = model.linker.read(rows)
        return read, model.linker.detector(read)

    def _resolve(
        self, params: Params, vectors: WordVectors, texts: Sequence[Text]
    ) -> list[Clustering]:
        run, predictions = functools.partial(self._compiled, params), []
        total = sum(map(len, texts))
        with progress_bar(total=total, desc="Resolving", unit="word", leave=False, delay=2) as bar:
            for text in texts:
                found, described, loss = self._detect(run, vectors, text, bar)
                cues = cues_of(text.document, found)
                spans = list(zip(cues.start.tolist(), cues.stop.tolist(), strict=True))
                entities, chances = self._link(run, cues, [described[span] for span in spans])
                clusters = clusters_of(zip(entities, spans, strict=True), "")
                sure = {span: found[span] * x for span, x in zip(spans, chances, strict=True)}
                predictions.append(Clustering(clusters, loss, sure))
        return predictions

    def _detect(
        self, run: Any, vectors: WordVectors, text: Text, bar: Any
    ) -> tuple[dict[Edges, float], dict[Edges, np.ndarray], float]:
        """The mentions with their probabilities and their vectors, and the loss of detection."""
        options, loss, clusters = self._config.linking, 0.0, text.document.clusters or []
        found: dict[Edges, float] = {}
        described: dict[Edges, np.ndarray] = {}
        gold = np.array(list(itertools.chain(*clusters)), int).reshape(-1, 2)
        divisor = rows.shrinkage(lambda n: len(text) <= options.words // n)
        words, slots = options.words // divisor, max(options.mentions // divisor, 1)
        for start, stop in interruptible(_parts(text, options.words)):
            row = rows.word_row(text, start, stop, vectors, words)
            read, logits = run(row)
            logits = np.asarray(logits)[:, : stop - start]
            allowed = rows.candidates(text, start, stop, len(logits))
            signs = np.where(rows.gold_among(gold, start, logits.shape), -1, 1)
            loss += float(np.logaddexp(0, signs * logits).sum(where=allowed))
            own = dict(_nesting(logits, allowed & (logits > logit(options.threshold)), start))
            found |= own
            spans = np.array(list(own), int).reshape(-1, 2)
            for first in range(0, len(spans), slots):
                some = spans[first : first + slots]
                places = rows.span_row(text, some, start, slots)
                outputs = np.asarray(run(row | places | {"read": read}))
                described |= dict(zip(list(own)[first:], outputs, strict=False))
            bar.update(stop - start)
        return found, described, loss

    def _link(
        self, run: Any, cues: Cues, described: list[np.ndarray]
    ) -> tuple[list[int], list[float]]:
        """Each mention's entity, and the probability of that choice."""
        recent, memory, chances = self._config.linking.mentions, Memory(cues), []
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
            chosen, own = jax.device_get(run(row))
            for slot in chosen[: len(coming)].tolist():
                memory.add(owners[slot])
            chances += own[: len(coming)].tolist()
        return memory.entities, chances


def link_in_order(
    linker: Linker, row: dict[str, Array], margin: float
) -> tuple[Int[Array, " later"], Float[Array, " later"]]:
    """Gives the mentions at `slots` their entities, each in the light of those before it."""
    mentions = linker.with_cues(row["mentions"], row["own_features"])
    pairs = linker.compare(mentions, mentions[row["slots"]], row["pair_features"])

    def link(entities: Array, mention: tuple[Pairs, Array, Array, Array]) -> tuple[Array, Any]:
        own, names, slot, anchor = mention
        is_before, count = jnp.arange(len(entities)) < slot, len(entities)
        # A name's later mentions all follow its first, so one slip there would merge two people.
        agrees, differs = (
            jnp.zeros(count, bool).at[entities].max(is_before & (names == x)) for x in (1, -1)
        )
        scores = linker.judge(own, is_before, entities, count)
        scores = jnp.where(differs & ~agrees, -jnp.inf, scores)
        chances = jax.nn.softmax(with_new_entity(scores))
        # A wrong link spreads, as later mentions follow it, while a missed one stays small.
        best, is_anchored = with_new_entity(scores - margin).argmax(), anchor < slot
        entity = jnp.select([is_anchored, best > 0], [entities[anchor], best - 1], slot)
        return entities.at[slot].set(entity), (entity, jnp.where(is_anchored, 1, chances[best]))

    pairs, names = jax.tree.map(lambda x: x.swapaxes(0, 1), (pairs, row["names"]))
    return jax.lax.scan(link, row["entities"], (pairs, names, row["slots"], row["anchors"]))[1]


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
