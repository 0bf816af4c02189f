"""Trains and runs the paper's model."""

import functools
import hashlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jaxtyping import Array

from spanbert_jax.data.batches import own_rows, serve, shuffled_order
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.features import has_singletons
from spanbert_jax.tasks.coref.ranking.model import (
    Scores,
    antecedent_losses,
    mention_losses,
    score_documents,
    with_dummy,
)
from spanbert_jax.tasks.coref.ranking.segments import (
    Excerpt,
    Row,
    Segmented,
    shape_for,
    stack_rows,
)
from spanbert_jax.tasks.custom import MAIN_PROGRAM, TrainingSet
from spanbert_jax.tasks.model import EncoderWithHeads
from spanbert_jax.tasks.task import Task
from spanbert_jax.training.job import Batch, Mean, Measures
from spanbert_jax.training.mesh import row_sharding
from spanbert_jax.training.programs import Program
from spanbert_jax.training.step import Trainer, padded_rows


def training_set(inputs: Sequence[Segmented]) -> TrainingSet:
    documents = [x for x in inputs if x.segments]
    digest = hashlib.sha256()
    for each in documents:
        for values in (each.ids, each.sentence_starts, each.speakers, each.mentions):
            digest.update(values.astype("<i4").tobytes())
    return TrainingSet(len(documents), digest.hexdigest(), functools.partial(_batches, documents))


def measure(scores: Scores, batch: Batch, context: Context[Any]) -> Measures:
    is_real = batch["spans_to_keep"] > 0
    losses = {"antecedent_loss": jax.vmap(antecedent_losses)(scores, batch).sum(axis=1)}
    if context.config.coref.mention_loss or has_singletons(context.config, context.state):
        losses["mention_loss"] = jax.vmap(mention_losses)(scores, batch).sum(axis=(1, 2))
    means = {name: Mean(total, is_real) for name, total in losses.items()}
    return Measures(batch["segment_ids"].sum(axis=(1, 2)), means)


def programs(task: Task[Any]) -> dict[str, Program]:
    spans = f"[batch, segments, length, {task.context.config.coref.max_span_length}]"
    inputs = {
        **dict.fromkeys(["tokens", "segment_ids", "speakers"], "int32[batch, segments, length]"),
        "is_candidate": f"bool{spans}",
        "clusters": f"int32{spans}",
        "spans_to_keep": "int32[batch]",
        "slots": "bool[batch, slots]",
        "genre": "int32[batch]",
    }
    build = functools.partial(EncoderWithHeads, task)
    return {
        MAIN_PROGRAM: Program(
            build, inputs, lambda model, x: jax.vmap(_choices)(score_documents(model, x), x)
        )
    }


def _choices(scores: Scores, row: dict[str, Array]) -> dict[str, Array]:
    """The fields of `Choices`."""
    return scores.kept._asdict() | {
        "antecedents": scores.antecedents,
        "probabilities": jax.nn.softmax(with_dummy(scores.links)),
        "mention_scores": scores.candidates[scores.kept.widths, scores.kept.starts],
        "losses": antecedent_losses(scores, row),
    }


def _batches(documents: Sequence[Segmented], trainer: Trainer, updates: range) -> Iterator[Batch]:
    """Each document of a step gives a random run of its segments."""
    config, sharding = trainer.config, row_sharding(trainer.mesh)
    size, most = config.train.batch_size, config.coref.training_segments
    order = shuffled_order(len(documents), config.seed)
    own = own_rows(sharding, padded_rows(size, config, trainer.mesh))

    def window(position: int) -> Excerpt:
        document = documents[order[position]]
        count = min(most, document.segments)
        first = int(
            random.Random(f"{config.seed}/{position}").random() * (document.segments - count + 1)
        )
        return Excerpt(document, range(first, first + count))

    def read(number: int) -> Row:
        windows = [window(n) for n in range(number * size, (number + 1) * size)]
        shape = shape_for(windows, most, config.data.max_length)
        return stack_rows(windows, own, shape, config.coref)

    return serve(read, updates, sharding)
