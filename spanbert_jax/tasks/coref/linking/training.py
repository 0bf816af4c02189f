"""Trains and runs the linker."""

import functools
import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from spanbert_jax.data.batches import own_rows, serve, shuffled_order
from spanbert_jax.formats.clusters.conventions import is_partial, omits_singletons
from spanbert_jax.inference.runner import Runner
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.linking.proposals import proposals
from spanbert_jax.tasks.coref.linking.rows import (
    Labelled,
    Row,
    fits_row,
    labelled,
    shrinkage_for,
    training_row,
)
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors, layers_of
from spanbert_jax.tasks.custom import TrainingSet
from spanbert_jax.training.frozen import CachedRunner
from spanbert_jax.training.job import Batch
from spanbert_jax.training.mesh import gathered, row_sharding
from spanbert_jax.training.step import Trainer, padded_rows


class LinkerData:
    _encoder: Runner  # Of a run that has begun.

    def __init__(self, context: Context[Any]) -> None:
        self.config, self.state = context.config, context.state

    def begin(
        self, runner: Runner, cache: storage.Path, trainer: Trainer, params: Params
    ) -> Runner:
        weights = gathered(params["encoder"], trainer.mesh)
        settings = repr((self.config.model, layers_of(self.config)))
        self._encoder = CachedRunner(runner, cache, settings, weights)
        log.info(f"The encoder reads each text once, so the first epoch is slow. Cache: {cache}")
        return self._encoder

    def training_set(self, inputs: Sequence[Text]) -> TrainingSet:
        texts = [text for text in inputs if len(text)]
        digest = hashlib.sha256()
        for text in texts:
            given = text.sentence_edges.tolist(), text.document.speakers, text.document.clusters
            digest.update(text.ids.astype("<i4").tobytes() + json.dumps(given).encode())
        examples = self._examples(texts)
        batches = functools.partial(self._batches, texts, examples)
        return TrainingSet(len(examples), digest.hexdigest(), batches)

    def _examples(self, texts: Sequence[Text]) -> list[list[int]]:
        """The numbers of the texts in each row of an epoch."""
        examples: list[list[int]] = []
        groups: list[dict[int, Labelled]] = [{}]
        for number, text in enumerate(texts):
            if not is_partial(text.document):
                # A longer text comes more often, so that an epoch could cover all its words.
                examples += [[number]] * -(-len(text) // self.config.linking.words)
                continue
            # Alone, such a passage would cost a whole update for one decision.
            gold = labelled(text, 0, self.config.linking.cue_set)
            if not fits_row([*groups[-1].values(), gold], self.config, divisor=2):
                groups.append({})
            groups[-1][number] = gold
        return examples + [list(group) for group in groups if group]

    def _labelled(
        self, texts: Sequence[Text], vectors: WordVectors, trainer: Trainer
    ) -> list[Labelled]:
        config, known = trainer.config, self.state.conventions
        sparse = [x for x in texts if known and omits_singletons(x.document.convention)]
        found = proposals(sparse, vectors, config, trainer.execution) if sparse else []
        others, numbers = dict(zip(sparse, found, strict=True)), {x: n for n, x in enumerate(known)}
        label = functools.partial(labelled, cue_set=config.linking.cue_set)
        return [
            label(x, numbers.get(x.document.convention, 0), others=others.get(x, ())) for x in texts
        ]

    def _batches(
        self, texts: Sequence[Text], examples: list[list[int]], trainer: Trainer, updates: range
    ) -> Iterator[Batch]:
        if not updates:
            return
        config, sharding = trainer.config, row_sharding(trainer.mesh)
        vectors = WordVectors(config, self._encoder)
        each = self._labelled(texts, vectors, trainer)
        gold = [[each[number] for number in example] for example in examples]
        size, order = config.train.batch_size, shuffled_order(len(gold), config.seed)
        own = own_rows(sharding, padded_rows(size, config, trainer.mesh))

        def row(number: int, place: int, divisor: int) -> Row:
            position = number * size + min(place, size - 1)
            rng = random.Random(f"{config.seed}/{position}")
            arrays = training_row(gold[order[position]], vectors, config, rng, divisor)
            return arrays if place < size else jax.tree.map(np.zeros_like, arrays)

        def read(number: int) -> Row:
            batch = [gold[order[n]] for n in range(number * size, (number + 1) * size)]
            divisor = shrinkage_for(batch, config)
            return jax.tree.map(
                lambda *x: np.stack(x), *(row(number, int(x), divisor) for x in own)
            )

        yield from serve(read, updates, sharding)
