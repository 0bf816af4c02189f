"""Measures a pre-trained model's loss and accuracy on a corpus, overall and by span length."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spanbert_jax.config.pretraining import ObjectiveConfig
from spanbert_jax.config.schema import MeshConfig, TrainConfig
from spanbert_jax.data.batches import SequenceDataset, validation_batches
from spanbert_jax.data.sources import find_sources
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.layers import cross_entropy
from spanbert_jax.models.weights import Params, Pretrained, flatten_params, nest_params
from spanbert_jax.pretraining.inference.fill import pretraining_heads
from spanbert_jax.pretraining.inputs.corpus import layout_for, masking_vocabulary, open_sequences
from spanbert_jax.pretraining.inputs.labelled import without_labels
from spanbert_jax.pretraining.inputs.statistics import scheme_statistics
from spanbert_jax.pretraining.loss import MaskedBatch
from spanbert_jax.pretraining.model import PretrainingModel
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import hosts
from spanbert_jax.training.job import Mean, Measures
from spanbert_jax.training.mesh import batch_sharding, local_mesh, replicated_sharding
from spanbert_jax.training.sharded_step import Trainer, count_microbatches
from spanbert_jax.training.stopping import interruptible

_MAX_SPAN_LENGTH = 10  # In tokens. Longer spans are reported together with those of this length.
_SPAN_LENGTHS = range(1, _MAX_SPAN_LENGTH + 1)
_SEQUENCES_PER_DEVICE = 4


class _MetricsBySpanLength(SpanObjective):
    """An objective that trains nothing, and reports MLM and SBO for each length of span."""

    def measure(
        self, model: PretrainingModel, batch: MaskedBatch, dropout_keys: DropoutKeys
    ) -> Measures:
        """Return each head's loss and accuracy by span length, under keys like "mlm_loss/3"."""
        spans = batch.spans
        predictions = model.apply_losses(model.encode(batch), batch)
        logits = model.tied_softmax(predictions).logits()
        lengths = jnp.minimum(spans.span_ends - spans.span_starts, _MAX_SPAN_LENGTH)
        means = {}
        for index, (head, prediction) in enumerate(predictions.items()):
            metrics = {
                "loss": cross_entropy(logits[:, index], spans.labels),
                "accuracy": 100.0 * (logits[:, index].argmax(axis=-1) == spans.labels),
            }
            for length in _SPAN_LENGTHS:
                is_counted = prediction.is_counted & (lengths == length)
                for name, values in metrics.items():
                    total = values.sum(axis=1, where=is_counted)
                    means[f"{head}_{name}/{length}"] = Mean(total, is_counted.sum(axis=1))
        return Measures((batch.segment_ids > 0).sum(axis=1), {}, means)


def measure_dataset(trainer: Trainer, params: Params, dataset: SequenceDataset) -> Measures:
    """Sum the pre-training losses and metrics over a data set, masking it the same way each time.

    Every sequence counts exactly once, on any number of devices.
    """
    batch_size = trainer.config.train.batch_size
    batch_size //= count_microbatches(batch_size, trainer.config, trainer.mesh)
    batches = validation_batches(dataset, batch_size, batch_sharding(trainer.mesh))
    return _sum_trees(
        jax.tree.map(np.float64, jax.device_get(trainer.validate(params, *batch)))
        for batch in interruptible(batches)
    )


def evaluate_on_corpus(model: Pretrained, data: str) -> dict[str, Any]:
    """Return the loss and accuracy of a model's MLM and SBO heads on the corpus at `data`.

    SBO, the span boundary objective, predicts a masked token from the two tokens around its span.

    The result's `by_span_length` has the same metrics for each length of masked span.
    """
    heads, mesh = pretraining_heads(model), local_mesh()
    train = TrainConfig(batch_size=_SEQUENCES_PER_DEVICE * mesh.size, precision="float32")
    objective = ObjectiveConfig(sbo="sbo" in heads)
    config = dataclasses.replace(model.config, train=train, mesh=MeshConfig(), objective=objective)
    sources = without_labels(find_sources([data], config.data, "--data"), config)
    cache, layout = hosts.cache_folder(config.cache_dir), layout_for(config, model.tokenizer)
    sequences = open_sequences(sources, model.tokenizer, layout, cache, "--data")
    statistics = scheme_statistics(config, [sequences], cache)
    by_length = _MetricsBySpanLength(config, masking_vocabulary(sequences), statistics=statistics)
    trainer = Trainer(by_length, config, mesh)

    # If the model has no MLM head, one is computed with zeros and left out of the result.
    weights = {
        name: model.weights.get(name, np.zeros(shape.shape, shape.dtype))
        for name, shape in flatten_params(trainer.abstract_state.params).items()
    }
    params = jax.device_put(nest_params(weights), replicated_sharding(mesh))
    means = measure_dataset(trainer, params, sequences).others

    by_span_length = {}
    for length in _SPAN_LENGTHS:
        metrics = _metrics_over_lengths(means, heads, [length])
        if metrics["targets"]:
            by_span_length[f"{length}+" if length == _MAX_SPAN_LENGTH else str(length)] = metrics
    overall = _metrics_over_lengths(means, heads, _SPAN_LENGTHS)
    loss = sum(overall[f"{head}_loss"] for head in heads)
    return {"loss": loss, **overall, "by_span_length": by_span_length}


def _metrics_over_lengths(
    means: Mapping[str, Mean], heads: list[str], lengths: Sequence[int]
) -> dict[str, float]:
    """Return each head's loss and accuracy over the masked spans that have one of these lengths.

    `means` holds the totals and counts under keys such as "mlm_loss/3". The result also has the
    number of masked tokens, as "targets".
    """

    def combine(name: str) -> Mean:
        """Add up the named metric's totals and counts over the chosen lengths of masked span."""
        return _sum_trees(means[f"{name}/{length}"] for length in lengths)

    names = [f"{head}_{metric}" for head in heads for metric in ("loss", "accuracy")]
    metrics = {name: float(combine(name).value()) for name in names}
    return {**metrics, "targets": int(combine("mlm_loss").count)}


def _sum_trees(trees: Iterable[Any]) -> Any:
    """Add up trees of NumPy values that have the same structure, leaf by leaf."""
    return functools.reduce(functools.partial(jax.tree.map, np.add), trees)
