"""The command `export`."""

import argparse

from spanbert_jax.cli.models import model_from
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.hub import export as exporting
from spanbert_jax.inference.onnx_graphs import from_onnx_extra
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError


def export(arguments: argparse.Namespace) -> None:
    if arguments.format != "onnx" and (arguments.quantize or arguments.data):
        raise UserError("--quantize and --data are for ONNX. Add --format=onnx.")
    if arguments.quantize and not arguments.data:
        raise UserError(
            "Quantising can ruin a model, so it is checked on your text. Add --data=FILE."
        )
    exporting.check_vacant(folder := storage.as_path(arguments.output))
    if arguments.data:
        files_of(arguments.data, key="--data")
    if arguments.format == "onnx":
        from_onnx_extra("onnx")
        from_onnx_extra("onnxruntime")
    model = model_from(arguments)
    model.check_has_weights("an export")
    if arguments.format == "onnx":
        from spanbert_jax.hub.onnx.export import export_onnx

        export_onnx(model, folder, bool(arguments.quantize), arguments.data)
    else:
        exporting.export(model, folder)
    log.info(f"Wrote {folder}")
