"""Scoring predictions with a task's metrics, and estimating the scores' confidence intervals."""

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.reading import all_documents
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.creation import compute_metrics
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.predict import mean_loss
from spanbert_jax.tasks.task import Task
from spanbert_jax.training.intervals import resample, summarize_intervals


def score_files(
    task: Task[Any], gold_by_file: Mapping[str, list[Document]], predictions: list[Prediction]
) -> Metrics:
    """Return the loss and the metrics over all files, and with several files also for each one."""
    predicted = [prediction.document for prediction in predictions]
    metrics = {"loss": mean_loss(task, predictions)}
    metrics |= compute_metrics(task, all_documents(gold_by_file), predicted)
    if len(gold_by_file) > 1:
        remaining = iter(predicted)
        for name, gold in zip(_short_names(list(gold_by_file)), gold_by_file.values(), strict=True):
            of_file = compute_metrics(task, gold, list(itertools.islice(remaining, len(gold))))
            metrics |= {f"{name}/{metric}": value for metric, value in of_file.items()}
    return metrics


def resample_scores(task: Task[Any], gold: Documents, predicted: Documents) -> Metrics:
    """Return the jackknife scores on subsets of the examples, for confidence intervals."""

    def score_subset(indices: Sequence[int]) -> Metrics:
        """Return the metrics on the examples at the indices, or nothing if they have none."""
        # A subset may lack what the metrics need, such as a label that the config names.
        with contextlib.suppress(UserError, ArithmeticError, ValueError):
            return compute_metrics(
                task, [gold[index] for index in indices], [predicted[index] for index in indices]
            )
        return {}

    groups = [document.group for document in gold]
    return resample(groups, [repr(document.annotation) for document in gold], score_subset)


def add_intervals(
    task: Task[Any], metrics: Metrics, gold: Documents, predicted: Documents
) -> Metrics:
    """Return the metrics with their 95% confidence intervals under the key `intervals`."""
    summary = summarize_intervals(metrics | resample_scores(task, gold, predicted))
    ends = {name: {"low": entry["low"], "high": entry["high"]} for name, entry in summary.items()}
    return metrics | {"intervals": ends}


def _short_names(paths: list[str]) -> list[str]:
    """Return the files' names without folder and suffix, or the paths if those names collide."""
    stems = [os.path.basename(path).rpartition("@")[2].partition(".")[0] for path in paths]
    return stems if len(set(stems)) == len(stems) else paths
