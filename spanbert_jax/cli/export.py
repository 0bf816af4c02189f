"""The command `export`."""

import argparse

from spanbert_jax.cli.models import open_model_from_flags
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.hub import export as exporting
from spanbert_jax.inference.onnx_graphs import import_from_onnx_extra
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError


def export(arguments: argparse.Namespace) -> None:
    """Run `spanbert export`: write a model as a folder for transformers or for ONNX Runtime."""
    if arguments.format != "onnx" and (arguments.quantize or arguments.data):
        raise UserError(
            "--quantize and --data are for ONNX exports. Add --format=onnx, or leave them out."
        )
    if arguments.quantize and not arguments.data:
        raise UserError(
            "Quantising can ruin a model, so the export is checked on your text. Add --data=FILE "
            "with texts like those that the model will see."
        )
    folder = storage.as_path(arguments.output)
    outputs.check_folder(folder, is_model=True)
    # Missing files and packages are reported before the model is opened, which can be slow.
    if arguments.data:
        files_of(arguments.data, key="--data")
    if arguments.format == "onnx":
        import_from_onnx_extra("onnx")
        import_from_onnx_extra("onnxruntime")
    model = open_model_from_flags(arguments)
    model.check_has_weights("an export")
    if arguments.format == "onnx":
        from spanbert_jax.hub.onnx.export import export_onnx

        export_onnx(model, folder, bool(arguments.quantize), arguments.data)
    else:
        exporting.export(model, folder)
    log.info(f"Wrote {folder}")
