"""Resolves a text of any length: detects its mentions chunk by chunk, then links them in order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int8

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Edges
from spanbert_jax.formats.clusters.conventions import nearest, omits_singletons
from spanbert_jax.formats.clusters.mentions import clusters_of
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.runtime.console import progress_bar
from spanbert_jax.tasks.coref.clustering import Clustering
from spanbert_jax.tasks.coref.linking import rows
from spanbert_jax.tasks.coref.linking.cues import (
    Cues,
    compute_cues,
    mention_features,
    mention_spans,
)
from spanbert_jax.tasks.coref.linking.detection import Detection, choose_mentions, likely_spans
from spanbert_jax.tasks.coref.linking.memory import Memory
from spanbert_jax.tasks.coref.linking.pairs import name_agreement, pair_features
from spanbert_jax.tasks.coref.linking.texts import EncodedText
from spanbert_jax.tasks.coref.linking.vectors import WordVectors

# A link's score loses this fraction of the negative log probability of each candidate in it.
_DOUBT_WEIGHT = 0.3


class EncodedMention(NamedTuple):
    """A detected mention, with its vector and the encoder's vector of its head word."""

    detection: Detection
    vector: Float[np.ndarray, " size"]
    head_vector: Int8[np.ndarray, " vector"]

    @property
    def doubt(self) -> float:
        """The penalty on a link's score for the risk that this span is no mention at all.

        It grows as the detector's probability falls. It is 0 unless the span is a tentative
        mention, which is kept only if it gets linked.
        """
        probability, is_candidate = self.detection
        return -_DOUBT_WEIGHT * np.log(probability) if is_candidate else 0.0


class LinkingForward(Forward):
    """Runs the linker's programs on whole texts.

    Args:
        config: The model's config.
        conventions: The annotation conventions that the model was trained on.
        runners: Gives the runner of each program by its name.
    """

    def __init__(self, config: Config, conventions: list[str], runners: Runners) -> None:
        """Set up coreference prediction with a model that links mentions to clusters.

        `conventions` names the annotation schemes that the model was trained on, and `runners`
        gives each compiled stage of the model by its name.
        """
        self._config = config
        self._conventions = conventions
        self._vectors = WordVectors(config, runners("vectors"))
        self._read = runners("read")
        self._describe = runners("describe")
        self._link = runners("link")

    def __call__(self, texts: Sequence[EncodedText]) -> list[Clustering]:
        """Predict the coreference clusters of each text, with a progress bar."""
        total = sum(map(len, texts))
        with progress_bar(total=total, desc="Resolving", unit="word", leave=False, delay=2) as bar:
            return [self._resolve(text, bar) for text in texts]

    def warm_up(self) -> None:
        """Compile every stage of the coreference model ahead of time, for every input size."""
        self._vectors.warm_up()
        options = self._config.linking
        for divisor in (1, *rows.SIZE_DIVISORS):
            mentions = max(options.mentions // divisor, 1)
            later = mentions // 2
            sizes = {"words": options.words // divisor, "mentions": mentions, "later": later}
            for runner in (self._read, self._describe, self._link):
                runner.warm_up(**sizes, earlier=mentions + 2 * later)

    def _resolve(self, text: EncodedText, bar: Any) -> Clustering:
        """Return one text's coreference clusters, and advance the progress bar by its words."""
        mentions, loss = self._detect_mentions(text, bar)
        cues = compute_cues(text.source, mentions, text.lexicon, self._config.linking)
        spans = mention_spans(cues)
        cluster_ids, link_probabilities = self._link_mentions(
            cues, [mentions[span] for span in spans]
        )
        clusters = [
            cluster
            for cluster in clusters_of(zip(cluster_ids, spans, strict=True), "")
            if len(cluster) > 1 or not mentions[cluster[0]].detection.is_candidate
        ]
        confidences = {}
        for span, link_probability in zip(spans, link_probabilities, strict=True):
            probability, is_candidate = mentions[span].detection
            confidences[span] = link_probability * (1 if is_candidate else probability)
        return Clustering(clusters, loss, confidences)

    def _detect_mentions(
        self, text: EncodedText, bar: Any
    ) -> tuple[dict[Edges, EncodedMention], float]:
        """Detect a text's mentions chunk by chunk, advancing the progress bar `bar`.

        The results are each mention's probability and vectors, keyed by its span of words, and the
        detection loss, which is 0 if the text has no gold clusters.
        """
        options = self._config.linking
        with_singletons, without_singletons = self._detector_outputs(text.source.convention)
        divisor = rows.largest_divisor(lambda divisor: len(text) <= options.words // divisor)
        max_words, max_mentions = options.words // divisor, max(options.mentions // divisor, 1)
        mentions: dict[Edges, EncodedMention] = {}
        loss = 0.0
        for start, stop in self._read.interruptible(text.chunks(options.words)):
            inputs = rows.word_inputs(text, start, stop, self._vectors, max_words)
            outputs = self._read(inputs)
            logits = outputs["logits"][:, :, : stop - start]
            if text.source.clusters is not None:
                convention = (with_singletons or without_singletons)[0]
                loss += _detection_loss(text, start, logits[convention])
            detections = choose_mentions(
                text,
                likely_spans(text, start, logits[with_singletons], options.threshold),
                likely_spans(text, start, logits[without_singletons], options.candidate_threshold),
            )
            words = {"vectors": inputs["vectors"], "read": outputs["words"]}
            for first in range(0, len(detections), max_mentions):
                spans = list(detections)[first : first + max_mentions]
                positions = rows.span_inputs(text, np.array(spans), start, max_mentions)
                vectors = self._describe(positions | words)
                head_vectors = inputs["vectors"][positions["heads"][: len(spans)]]
                for span, vector, head_vector in zip(spans, vectors, head_vectors, strict=False):
                    mentions[span] = EncodedMention(detections[span], vector, head_vector)
            bar.update(stop - start)
        return mentions, loss

    def _detector_outputs(self, convention: str) -> tuple[list[int], list[int]]:
        """Return the indices of the mention detector's outputs that suit a text.

        The detector has an output for each annotation scheme that it was trained on, and
        `convention` is the scheme of the text's corpus. The first list has the outputs whose scheme
        marks singletons, and the second has the others.
        """
        outputs = nearest(convention, self._conventions)
        if not outputs:  # A model that names no convention has one output, for every mention.
            return [0], []
        without_singletons = [n for n in outputs if omits_singletons(self._conventions[n])]
        return [n for n in outputs if n not in without_singletons], without_singletons

    def _link_mentions(
        self, cues: Cues, mentions: list[EncodedMention]
    ) -> tuple[list[int], list[float]]:
        """Assign each mention to a coreference cluster, and return the ids and probabilities.

        `cues` holds the hand-written features of the `mentions`, in the same order. The mentions
        are linked in groups. Each group is compared with itself and with a bounded number of
        earlier mentions, so the time is linear in the length of the text.
        """
        options = self._config.linking
        recent = options.mentions
        divisor = rows.largest_divisor(lambda divisor: 0 < len(cues) <= recent // divisor // 2)
        recent //= divisor
        group_size = recent // 2
        capacity = recent + group_size
        slot_count = capacity + group_size
        memory = Memory(cues, options)
        probabilities = []
        for first in range(0, len(cues), group_size):
            group = range(first, min(first + group_size, len(cues)))
            recalled = memory.recall(group, recent, capacity)
            visible = [*recalled, *group]
            slot_of = {mention: slot for slot, mention in enumerate(visible)}
            clusters = [*(memory.clusters[mention] for mention in recalled), *group]
            # Within the program, a cluster is named by the slot of its first visible mention.
            first_slots: dict[int, int] = {}
            cluster_slots = [first_slots.setdefault(c, slot) for slot, c in enumerate(clusters)]
            by_slot = {
                "mentions": np.array([mentions[n].vector for n in visible]),
                "head_vectors": np.array([mentions[n].head_vector for n in visible]),
                "doubts": np.array([mentions[n].doubt for n in visible], np.float32),
                "own_features": mention_features(cues[visible]),
                "entities": np.array(cluster_slots),
            }
            by_member = {
                "anchors": np.array([slot_of[memory.anchors[mention]] for mention in group]),
                "anchor_strengths": np.array(memory.strengths[first : group.stop], np.float32),
            }
            by_pair = {
                "names": name_agreement(cues[visible], cues[group], options),
                "pair_features": pair_features(cues[visible], cues[group], options),
            }
            outputs = self._link(
                {"slots": np.arange(group_size) + slot_of[first]}
                | {name: rows.pad(array, slot_count) for name, array in by_slot.items()}
                | {name: rows.pad(array, group_size) for name, array in by_member.items()}
                | {name: rows.pad(array, slot_count, group_size) for name, array in by_pair.items()}
            )
            for slot in outputs["entities"][: len(group)].tolist():
                memory.add(clusters[slot])
            probabilities += outputs["probabilities"][: len(group)].tolist()
        return memory.clusters, probabilities


def _detection_loss(
    text: EncodedText, start: int, logits: Float[np.ndarray, "widths words"]
) -> float:
    """Return the summed binary cross-entropy of mention detection on one chunk of a text.

    The chunk begins at word `start`, and `logits` scores each of its spans as a mention.
    """
    max_width, word_count = logits.shape
    targets = rows.detection_targets(text, start, start + word_count, max_width, word_count)
    signed_logits = np.where(targets["is_mention"], -1, 1) * logits
    return float(np.logaddexp(0, signed_logits).sum(where=targets["is_known"]))
