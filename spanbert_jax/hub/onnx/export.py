"""Writes a model as a folder that ONNX Runtime runs, once it has seen that the model survives."""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spanbert_jax.hub.card import card
from spanbert_jax.hub.export import write_folder
from spanbert_jax.hub.mapping import ONNX_KEY
from spanbert_jax.hub.onnx.writing import write_graphs
from spanbert_jax.inference.onnx_graphs import OnnxGraphs
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.trained import measure_agreement, open_for_input

_LEAST_AGREEMENT, _LEAST_RESULTS = 0.8, 20
_BYTES_AT_A_TIME = 2**24


def export_onnx(model: Pretrained, folder: storage.Path, in_int8: bool, data: str | None) -> None:
    """With `data`, the export's results on it are compared with the model's own."""
    with tempfile.TemporaryDirectory() as scratch:
        with storage.failures("write to", scratch):
            manifest = write_graphs(model, Path(scratch), in_int8)
        note = f"It runs in ONNX Runtime, in {manifest['precision']}, and needs no JAX."
        if data:
            note += " " + _checked_agreement(model, ModelFolder(scratch), manifest, data)
        files: dict[str, Any] = {x.name: _content_of(x) for x in sorted(Path(scratch).iterdir())}
        files["README.md"] = card(model, f"An ONNX {model.config.task} model", note, None).encode()
        write_folder(model, folder, files, {}, {ONNX_KEY: manifest})


def _checked_agreement(
    model: Pretrained, folder: ModelFolder, manifest: dict[str, Any], data: str
) -> str:
    exported = dataclasses.replace(model, weights={}, graphs=OnnxGraphs(folder, manifest))
    own, other = (open_for_input(each, data) for each in (model, exported))
    results, unit = measure_agreement(own, other, data)
    if len(results) < _LEAST_RESULTS:
        raise UserError(
            f"{data} gives only {counted(len(results), unit)} to compare the export by. Name "
            f"data that gives at least {_LEAST_RESULTS}."
        )
    share = sum(results) / len(results)
    finding = f"It agrees with the original model on {share:.1%} of {counted(len(results), unit)}."
    if share < _LEAST_AGREEMENT:
        remedy = "Leave out --quantize." if manifest["precision"] == "int8" else "Serve it in JAX."
        raise UserError(f"The export was not written. {finding} {remedy}")
    log.info(finding.replace("It", "The export", 1))
    return finding


def _content_of(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(functools.partial(file.read, _BYTES_AT_A_TIME), b"")
