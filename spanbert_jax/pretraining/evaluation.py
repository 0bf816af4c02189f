"""A pre-trained model's loss and accuracy on a corpus, overall and by span length."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spanbert_jax.config.pretraining import ObjectiveConfig
from spanbert_jax.config.schema import MeshConfig, TrainConfig
from spanbert_jax.data.batches import Rows, each_row_once
from spanbert_jax.data.sources import find_sources
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.layers import cross_entropy
from spanbert_jax.models.weights import Params, Pretrained, by_name, nested
from spanbert_jax.pretraining.corpus import layout_for, masking_vocabulary, open_rows
from spanbert_jax.pretraining.fill import pretraining_heads
from spanbert_jax.pretraining.labelled import without_labels
from spanbert_jax.pretraining.model import MaskedRows, PretrainingModel
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import hosts
from spanbert_jax.training.job import Mean, Measures
from spanbert_jax.training.mesh import local_mesh, replicated, row_sharding
from spanbert_jax.training.step import Trainer, count_microbatches
from spanbert_jax.training.stopping import interruptible

_LONGEST_LISTED = 10  # In pieces. Longer spans are counted with these.
_ROWS_PER_DEVICE = 4


class _BySpanLength(SpanObjective):
    def measure(
        self, model: PretrainingModel, batch: MaskedRows, dropout_keys: DropoutKeys
    ) -> Measures:
        spans, logits = batch.spans, model(batch)
        lengths = jnp.minimum(spans.span_ends - spans.span_starts, _LONGEST_LISTED)
        means = {}
        for index, (head, counted) in enumerate(self.targets_of_heads(spans).items()):
            scores = logits[:, index]
            figures = {
                "loss": cross_entropy(scores, spans.labels),
                "accuracy": 100.0 * (scores.argmax(axis=-1) == spans.labels),
            }
            for length in range(1, _LONGEST_LISTED + 1):
                chosen = counted & (lengths == length)
                for name, values in figures.items():
                    means[f"{head}_{name}/{length}"] = Mean(
                        values.sum(1, where=chosen), chosen.sum(1)
                    )
        return Measures((batch.segment_ids > 0).sum(axis=1), {}, means)


def measure_rows(trainer: Trainer, params: Params, rows: Rows) -> Measures:
    """Counts every row exactly once, on any number of devices, with masks that never change."""
    size = trainer.config.train.batch_size
    size //= count_microbatches(size, trainer.config, trainer.mesh)
    parts = (
        jax.tree.map(np.float64, jax.device_get(trainer.validate(params, *batch)))
        for batch in interruptible(each_row_once(rows, size, row_sharding(trainer.mesh)))
    )
    return functools.reduce(functools.partial(jax.tree.map, np.add), parts)


def evaluate_on_corpus(model: Pretrained, data: str) -> dict[str, Any]:
    heads, mesh = pretraining_heads(model), local_mesh()
    train = TrainConfig(batch_size=_ROWS_PER_DEVICE * mesh.size, precision="float32")
    objective = ObjectiveConfig(sbo="sbo" in heads)
    config = dataclasses.replace(model.config, train=train, mesh=MeshConfig(), objective=objective)
    sources = without_labels(find_sources([data], config.data, "--data"), config)
    cache = hosts.cache_folder(config.cache_dir)
    rows = open_rows(sources, model.tokenizer, layout_for(config, model.tokenizer), cache, "--data")
    trainer = Trainer(_BySpanLength(config, masking_vocabulary(rows)), config, mesh)

    # An MLM head that the model lacks is computed with zeros, and left out of the figures.
    shapes = by_name(trainer.abstract_state.params)
    weights = {
        name: model.weights.get(name, np.zeros(x.shape, x.dtype)) for name, x in shapes.items()
    }
    means = measure_rows(trainer, jax.device_put(nested(weights), replicated(mesh)), rows).others

    lengths = range(1, _LONGEST_LISTED + 1)
    by_length = {f"{n}{'+' * (n == _LONGEST_LISTED)}": _figures(means, heads, [n]) for n in lengths}
    overall = _figures(means, heads, list(lengths))
    return {
        "loss": sum(overall[f"{head}_loss"] for head in heads),
        **overall,
        "by_span_length": {
            name: figures for name, figures in by_length.items() if figures["targets"]
        },
    }


def _figures(means: Mapping[str, Mean], heads: list[str], lengths: list[int]) -> dict[str, float]:
    def pooled(name: str) -> Mean:
        parts = (means[f"{name}/{length}"] for length in lengths)
        return functools.reduce(functools.partial(jax.tree.map, np.add), parts)

    names = [f"{head}_{figure}" for head in heads for figure in ("loss", "accuracy")]
    figures = {name: float(pooled(name).value()) for name in names}
    return {**figures, "targets": int(pooled("mlm_loss").count)}
