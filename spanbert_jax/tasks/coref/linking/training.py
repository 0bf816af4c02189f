"""Turns labelled texts into the linker's training batches."""

import hashlib
import json
import math
import random
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from spanbert_jax.config.schema import Config
from spanbert_jax.data.batches import local_batch_indices, prefetch_batches, shuffled_order
from spanbert_jax.formats.clusters.conventions import omits_singletons
from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.coref.linking import rows
from spanbert_jax.tasks.coref.linking.proposals import propose_distractors
from spanbert_jax.tasks.coref.linking.texts import EncodedText
from spanbert_jax.tasks.coref.linking.vectors import WordVectors, encoder_layers
from spanbert_jax.training.encoder_cache import CachedRunner
from spanbert_jax.training.job import Batch
from spanbert_jax.training.mesh import batch_sharding, gather_to_host
from spanbert_jax.training.sharded_step import Trainer, round_up_batch_size


class TrainingData:
    """The linker's training texts. Call `cache_encoder` before asking for `batches`.

    Args:
        texts: The labelled texts. Empty ones are left out.
        config: The run's config.
        conventions: The annotation conventions of the model.
    """

    _vectors: WordVectors

    def __init__(
        self, texts: Sequence[EncodedText], config: Config, conventions: list[str]
    ) -> None:
        """Store the non-empty coreference training texts, and plan one epoch's examples.

        `conventions` names the annotation schemes of the training corpora.
        """
        self._texts = [text for text in texts if len(text)]
        self._config = config
        self._conventions = conventions
        self._examples = self._plan_epoch()

    @property
    def epoch_size(self) -> int:
        """The number of examples in one epoch."""
        return len(self._examples)

    def digest(self) -> str:
        """Return a hash of the texts and their labels, by which a resumed run notices changes."""
        digest = hashlib.sha256()
        for text in self._texts:
            labels = text.sentence_edges.tolist(), text.source.speakers, text.source.clusters
            digest.update(text.ids.astype("<i4").tobytes() + json.dumps(labels).encode())
        return digest.hexdigest()

    def cache_encoder(
        self, encoder: Runner, cache: storage.Path, trainer: Trainer, params: Params
    ) -> Runner:
        """Return a wrapper of the frozen `encoder` that caches its outputs in the folder `cache`.

        The training batches get their word vectors from that wrapper from now on. The cache is
        keyed by the encoder's settings and its weights in `params`.
        """
        weights = gather_to_host(params["encoder"], trainer.mesh)
        settings = repr((self._config.model, encoder_layers(self._config)))
        cached = CachedRunner(encoder, cache, settings, weights)
        self._vectors = WordVectors(self._config, cached)
        log.info(f"The encoder reads each text once, so the first epoch is slow. Cache: {cache}")
        return cached

    def batches(self, trainer: Trainer, steps: range) -> Iterator[Batch]:
        """Yield the training batch of each step. It depends only on the seed and the step."""
        if not steps:
            return
        config, sharding = trainer.config, batch_sharding(trainer.mesh)
        labelled = self._label_texts(trainer)
        examples = [[labelled[index] for index in example] for example in self._examples]
        batch_size, order = config.train.batch_size, shuffled_order(len(examples), config.seed)
        local_indices = local_batch_indices(
            sharding, round_up_batch_size(batch_size, config, trainer.mesh)
        ).tolist()

        def build_example(step: int, index: int, divisor: int) -> Arrays:
            """Return the arrays of example `index` of a step's batch, or zeros for padding.

            The arrays are `divisor` times smaller than their full size.
            """
            position = step * batch_size + min(index, batch_size - 1)
            rng = random.Random(f"{config.seed}/{position}")
            texts = examples[order[position]]
            arrays = rows.training_example(texts, self._vectors, config, rng, divisor)
            is_padding = index >= batch_size
            return jax.tree.map(np.zeros_like, arrays) if is_padding else arrays

        def build_batch(step: int) -> Arrays:
            """Return this host's part of the batch of one training step."""
            positions = range(step * batch_size, (step + 1) * batch_size)
            divisor = rows.batch_divisor([examples[order[n]] for n in positions], config)
            local_examples = [build_example(step, index, divisor) for index in local_indices]
            return jax.tree.map(lambda *arrays: np.stack(arrays), *local_examples)

        yield from prefetch_batches(build_batch, steps, sharding)

    def _plan_epoch(self) -> list[list[int]]:
        """Return, for each example of an epoch, the indices of the texts that it is drawn from."""
        examples: list[list[int]] = []
        groups: list[dict[int, rows.LabelledText]] = [{}]
        for index, text in enumerate(self._texts):
            if text.source.is_partial:
                # These are grouped, since one alone would spend a whole update on one decision.
                gold = rows.label_text(text, self._config)
                together = [*groups[-1].values(), gold]
                if not rows.fit_in_one_example(together, self._config, divisor=2):
                    groups.append({})
                groups[-1][index] = gold
            else:
                # A longer text occurs more often, so that an epoch could cover all its words.
                examples += [[index]] * math.ceil(len(text) / self._config.linking.words)
        return examples + [list(group) for group in groups if group]

    def _label_texts(self, trainer: Trainer) -> list[rows.LabelledText]:
        """Return each training text with its mentions' features and gold clusters.

        If a text's corpus does not mark singletons, spans that merely look like mentions are added
        as negative examples, each in a cluster by itself.
        """
        index_of = {convention: index for index, convention in enumerate(self._conventions)}
        without_singletons = [
            text
            for text in self._texts
            if text.source.convention in index_of and omits_singletons(text.source.convention)
        ]
        distractors = {}
        if without_singletons:
            spans = propose_distractors(
                without_singletons, self._vectors, trainer.config, trainer.execution
            )
            distractors = dict(zip(without_singletons, spans, strict=True))
        return [
            rows.label_text(
                text,
                trainer.config,
                index_of.get(text.source.convention, 0),
                distractors.get(text, ()),
            )
            for text in self._texts
        ]
