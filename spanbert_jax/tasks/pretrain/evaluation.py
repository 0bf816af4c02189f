"""A pre-trained model's loss and accuracy on a corpus, overall and by span length."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spanbert_jax import caches
from spanbert_jax.config import MeshConfig, ObjectiveConfig
from spanbert_jax.data.corpus import layout_for, masking_vocabulary, open_rows
from spanbert_jax.data.sources import find_sources
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.model.blueprint import by_name, nested
from spanbert_jax.model.dropout import DropoutKeys
from spanbert_jax.model.layers import cross_entropy
from spanbert_jax.tasks.pretrain.job import measure_rows
from spanbert_jax.tasks.pretrain.objective import MaskedRows, Pretraining, PretrainingModel
from spanbert_jax.training.mesh import local_mesh, replicated
from spanbert_jax.training.step import Means, Programs
from spanbert_jax.training.task import Mean

_LONGEST_LISTED = 10  # In pieces. Longer spans are counted with these.
_ROWS_PER_DEVICE = 4


class _BySpanLength(Pretraining):
    def measure(
        self, model: PretrainingModel, batch: MaskedRows, dropout_keys: DropoutKeys
    ) -> dict[str, Mean]:
        spans, logits = batch.spans, model(batch).pieces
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
        return means


def evaluate_on_corpus(model: Pretrained, data: str) -> dict[str, Any]:
    heads, mesh = model.pretraining_heads(), local_mesh()
    train = dataclasses.replace(
        model.config.train, batch_size=_ROWS_PER_DEVICE * mesh.size, precision="float32"
    )
    objective = ObjectiveConfig(sbo="sbo" in heads)
    config = dataclasses.replace(model.config, train=train, mesh=MeshConfig(), objective=objective)
    sources = find_sources([data], config.data, "--data")
    cache = caches.cache_folder(config)
    rows = open_rows(sources, model.tokenizer, layout_for(config), cache, "--data")
    programs = Programs(_BySpanLength(config, masking_vocabulary(rows)), config, mesh)

    # An MLM head that the model lacks is computed with zeros, and left out of the figures.
    shapes = by_name(programs.abstract_state.params)
    weights = {
        name: model.weights.get(name, np.zeros(x.shape, x.dtype)) for name, x in shapes.items()
    }
    means = measure_rows(programs, jax.device_put(nested(weights), replicated(mesh)), rows)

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


def _figures(means: Means, heads: list[str], lengths: list[int]) -> dict[str, float]:
    def pooled(name: str) -> Mean:
        parts = (means[f"{name}/{length}"] for length in lengths)
        return functools.reduce(functools.partial(jax.tree.map, np.add), parts)

    names = [f"{head}_{figure}" for head in heads for figure in ("loss", "accuracy")]
    figures = {name: float(pooled(name).value()) for name in names}
    return {**figures, "targets": int(pooled("mlm_loss").count)}
