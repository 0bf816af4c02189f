"""Writes a model as a folder that ONNX Runtime runs, after checking that it still predicts well."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spanbert_jax.config.registry import TASKS
from spanbert_jax.hub.card import model_card
from spanbert_jax.hub.export import write_export
from spanbert_jax.hub.mapping import ONNX_KEY
from spanbert_jax.hub.onnx.calibration import calibrate
from spanbert_jax.hub.onnx.quantization import MAX_WEIGHT_LEVEL, Int8Graph, Trial
from spanbert_jax.hub.onnx.writing import write_graphs
from spanbert_jax.inference.onnx_graphs import OnnxGraphs
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime import storage, temporary
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tasks.creation import metric_of
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.trained import ReadyModel, evaluate, measure_agreement, open_for_input

_MIN_AGREEMENT = 0.98
_MIN_RESULTS = 20
_MAX_POINTS_LOST = 1.0  # The metrics of our tasks are percentages.
_MAX_FRACTION_LOST = 0.01  # For the metric of a user's task, whose scale is unknown.
_CHUNK_BYTES = 2**24
# The relative error up to which a product is quantised. It is lowered until the export passes.
_TOLERANCES = (0.08, 0.04, 0.025)


class _Finding(NamedTuple):
    """The result of comparing an export with its original, and a sentence that reports it."""

    is_acceptable: bool
    sentence: str


def export_onnx(model: Pretrained, folder: storage.Path, in_int8: bool, data: str | None) -> None:
    """Write a model to a folder of ONNX graphs, which can be loaded without JAX.

    Args:
        model: The model.
        folder: Where to write it.
        in_int8: Whether to quantise the matrices of the encoder's layers, which needs `data`.
        data: A file on which to compare the export with the model. Nothing is written unless they
            agree on 98% of their predictions, or the export's main metric on the file's labels is
            at most one point worse. Default predictions, such as "no relation", are not counted.
    """
    assert data or not in_int8, "Quantising needs text to calibrate on."
    trials = calibrate(model, data) if in_int8 and data else {}
    if in_int8 and not trials:
        raise UserError(
            f"No matrix product of {model.name} could be tried in int8 on {data}. Check that the "
            "file has text, or leave out --quantize."
        )
    with temporary.scratch_folder() as scratch:
        for tolerance in _TOLERANCES if trials else (None,):
            manifest = _write_graphs(model, scratch, trials, tolerance)
            note = f"It runs in ONNX Runtime, in {manifest['precision']}, and needs no JAX."
            if not data:
                break
            graphs = OnnxGraphs(ModelFolder(scratch), manifest)
            exported = dataclasses.replace(model, weights={}, graphs=graphs)
            is_last = tolerance in (None, _TOLERANCES[-1])
            if report := _check_quality(model, exported, data, in_int8, is_last):
                note += f" {report}"
                break
        files: dict[str, Any] = {
            path.name: _read_chunks(path) for path in sorted(scratch.iterdir())
        }
        title = f"An ONNX {model.config.task} model"
        files["README.md"] = model_card(model, title, note, auto_class=None).encode()
        write_export(model, folder, files, {}, {ONNX_KEY: manifest})


def _write_graphs(
    model: Pretrained, folder: Path, trials: dict[str, Trial], tolerance: float | None
) -> dict[str, Any]:
    """Write the graphs, in int8 if there is a `tolerance`, and return their description."""
    with storage.explain_failures("write to", folder):
        if tolerance is None:
            return write_graphs(model, folder)
        count = sum(min(x.plain_error, x.smoothed_error) <= tolerance for x in trials.values())
        log.info(
            f"Quantising the {count} of {len(trials)} matrix products whose error in int8 is at "
            f"most {tolerance:.1%}."
        )
        manifest = write_graphs(model, folder, lambda: Int8Graph(model.weights, trials, tolerance))
    return manifest | {"precision": "int8", "weight_level": MAX_WEIGHT_LEVEL}


def _check_quality(
    model: Pretrained, exported: Pretrained, data: str, in_int8: bool, is_last: bool
) -> str | None:
    """Compare an ONNX export with its original model on the file `data`, and return a text report.

    They must make nearly the same predictions, or score nearly the same on the file's labels.
    Otherwise the result is None or, if this `is_last` attempt, a `UserError` is raised. `in_int8`
    says whether the export is quantised, for the advice in that error.
    """
    original, copy = open_for_input(model, data), open_for_input(exported, data)
    findings = [_compare_predictions(original, copy, data)]
    if not findings[0].is_acceptable and (on_labels := _compare_metric(original, copy, data)):
        findings.append(on_labels)
    report = " ".join(finding.sentence for finding in findings)
    if any(finding.is_acceptable for finding in findings):
        log.info(report)
        return report
    if not is_last:
        log.info(f"{report} Trying again with more products in floating point.")
        return None
    remedy = "Leave out --quantize." if in_int8 else "Leave out --format=onnx, and serve it in JAX."
    if len(findings) == 1 and isinstance(original, Predictor):
        remedy += (
            " Or give labelled examples as --data: an export is also accepted if it scores at most "
            "one point worse on them."
        )
    raise UserError(f"{report} The export was not written. {remedy}")


def _compare_predictions(original: ReadyModel, exported: ReadyModel, data: str) -> _Finding:
    """Measure how often an export predicts the same as the original model on the file `data`.

    Returns whether they agree often enough, and a sentence that reports the rate.
    """
    matches, unit = measure_agreement(original, exported, data)
    count = format_count(len(matches), unit)
    if len(matches) < _MIN_RESULTS:
        raise UserError(
            f"{data} gives only {count} on which to compare the export with the model. Default "
            f"predictions, such as no entity, do not count. Give --data a file with at least "
            f"{_MIN_RESULTS} other predictions."
        )
    fraction = sum(matches) / len(matches)
    sentence = f"The export agrees with the original model on {fraction:.1%} of {count}"
    if fraction >= _MIN_AGREEMENT:
        return _Finding(True, f"{sentence}.")
    return _Finding(False, f"{sentence}, which is less than {_MIN_AGREEMENT:.0%}.")


def _compare_metric(original: ReadyModel, exported: ReadyModel, data: str) -> _Finding | None:
    """Compare the task's main metric for an export and its original model on the file `data`.

    Returns whether the export's loss is small enough, and a sentence with both scores. Returns None
    if the file has no labels to score against.
    """
    if not isinstance(original, Predictor) or original.files.plain_documents(data):
        return None
    metric = metric_of(original.task)
    try:
        before = evaluate(original, data).get(metric.name)
    except UserError:  # The file has already been read as input, so what it lacks is labels.
        return None
    if before is None:  # It lacks the kind of label that this metric needs.
        return None
    after = evaluate(exported, data)[metric.name]
    is_built_in = original.task.context.config.task in TASKS.built_in_names()
    tolerance = _MAX_POINTS_LOST if is_built_in else _MAX_FRACTION_LOST * abs(before)
    sentence = f"On the labels, its {metric.name} is {after:.4g} and the original's {before:.4g}"
    if metric.higher_is_better and abs(before) <= tolerance:
        return _Finding(False, f"{sentence}, which is too low to show any loss.")
    lost = before - after if metric.higher_is_better else after - before
    if lost <= tolerance:
        return _Finding(True, f"{sentence}.")
    return _Finding(False, f"{sentence}, so it loses more than the permitted {tolerance:.2g}.")


def _read_chunks(path: Path) -> Iterator[bytes]:
    """Yield a file's content in parts, so that a large file is never in memory as a whole."""
    with open(path, "rb") as file:
        yield from iter(functools.partial(file.read, _CHUNK_BYTES), b"")
