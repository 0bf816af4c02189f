"""Trains and runs the linker."""

import functools
import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from spanbert_jax.data.batches import own_rows, serve, shuffled_order
from spanbert_jax.inference.runner import Runner
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.coref.linking.model import LinkingModel
from spanbert_jax.tasks.coref.linking.programs import programs_of
from spanbert_jax.tasks.coref.linking.rows import (
    Labelled,
    Row,
    labelled,
    shrinkage_for,
    training_row,
)
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors, layers_of
from spanbert_jax.tasks.finetuning.method import Method, TrainingSet
from spanbert_jax.training.frozen import CachedRunner
from spanbert_jax.training.job import Batch, Mean, Measures
from spanbert_jax.training.mesh import gathered, row_sharding
from spanbert_jax.training.programs import Program
from spanbert_jax.training.step import Trainer, padded_rows


class Linking(Method):
    _encoder: Runner  # Of a run that has begun.

    def begin(self, cache: storage.Path, vocab_size: int, trainer: Trainer, params: Params) -> None:
        weights = gathered(params["encoder"], trainer.mesh)
        runner = super().runner(vocab_size, trainer.mesh, params, "vectors")
        settings = repr((self.config.model, layers_of(self.config)))
        self._encoder = CachedRunner(runner, cache, settings, weights)
        log.info(f"The encoder reads each text once, so the first epoch is slow. Cache: {cache}")

    def training_set(self, inputs: Sequence[Text]) -> TrainingSet:
        texts = [text for text in inputs if len(text)]
        digest = hashlib.sha256()
        for text in texts:
            given = text.sentence_edges.tolist(), text.document.speakers, text.document.clusters
            digest.update(text.ids.astype("<i4").tobytes() + json.dumps(given).encode())
        # A longer text comes more often, so that an epoch could cover all its words.
        shares = [-(-len(text) // self.config.linking.words) for text in texts]
        gold = [x for x, n in zip(map(labelled, texts), shares, strict=True) for _ in range(n)]
        return TrainingSet(len(gold), digest.hexdigest(), functools.partial(self._batches, gold))

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> LinkingModel:
        return LinkingModel(
            self.architecture.encoder(vocab_size, execution, rngs), self.config, rngs
        )

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        keys = None if dropout_keys is None else dropout_keys[:, None]
        losses, words = jax.vmap(model.linker.losses)(batch, keys), batch["is_word"].sum(axis=1)
        return Measures(words, {name: Mean(total, words) for name, total in losses.items()})

    def programs(self, vocab_size: int) -> dict[str, Program]:
        return programs_of(self.config, vocab_size)

    def runner(self, vocab_size: int, mesh: Mesh, params: Params, program: str) -> Runner:
        if program == "vectors":
            return self._encoder
        return super().runner(vocab_size, mesh, params, program)

    def _batches(self, gold: list[Labelled], trainer: Trainer, updates: range) -> Iterator[Batch]:
        config, sharding = trainer.config, row_sharding(trainer.mesh)
        vectors = WordVectors(config, self._encoder)
        size, order = config.train.batch_size, shuffled_order(len(gold), config.seed)
        own = own_rows(sharding, padded_rows(size, config, trainer.mesh))

        def row(number: int, place: int, divisor: int) -> Row:
            position = number * size + min(place, size - 1)
            rng = random.Random(f"{config.seed}/{position}")
            arrays = training_row(gold[order[position]], vectors, config, rng, divisor)
            return arrays if place < size else jax.tree.map(np.zeros_like, arrays)

        def read(number: int) -> Row:
            texts = [gold[order[n]] for n in range(number * size, (number + 1) * size)]
            divisor = shrinkage_for(texts, config)
            return jax.tree.map(
                lambda *x: np.stack(x), *(row(number, int(x), divisor) for x in own)
            )

        return serve(read, updates, sharding)
