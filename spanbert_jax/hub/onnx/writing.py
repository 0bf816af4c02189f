"""Writes a graph for each of a model's programs, and one file with the weights that they share."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spanbert_jax.hub.onnx.graph import Graph
from spanbert_jax.hub.onnx.quantization import Int8Graph
from spanbert_jax.hub.onnx.translation import translate
from spanbert_jax.inference.onnx_graphs import WEIGHTS_FILE
from spanbert_jax.models.weights import Pretrained, module_of
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.loading import template_of
from spanbert_jax.trained import all_programs

_OPERATOR_SETS, _IR_VERSION = {"": 23, "com.microsoft": 1}, 11
_LARGEST_INLINE, _ALIGNMENT = 1024, 64  # In bytes.


def write_graphs(model: Pretrained, folder: Path, in_int8: bool) -> dict[str, Any]:
    """Gives the manifest that `OnnxGraphs` reads them by."""
    programs = all_programs(model)
    offsets: dict[str, int] = {}
    with open(folder / WEIGHTS_FILE, "wb") as weights:
        for name, program in programs.items():
            graph = Int8Graph(model.weights) if in_int8 else Graph()
            try:
                finished = translate(program, model.weights, graph)
            except NotImplementedError as error:
                raise UserError(
                    f"The head of {model.name} uses JAX's {error}, which has no translation into "
                    "ONNX here. Write it another way, or export without --format=onnx."
                ) from error
            for key, array in graph.constants.items():
                if array.nbytes > _LARGEST_INLINE and key not in offsets:
                    offsets[key] = weights.seek(-(-weights.tell() // _ALIGNMENT) * _ALIGNMENT)
                    weights.write(array.tobytes())
                finished.initializer.append(_initializer(key, array, offsets.get(key)))
            domains = {"", *(node.domain for node in finished.node)}
            versions = [helper.make_opsetid(x, _OPERATOR_SETS[x]) for x in sorted(domains)]
            whole = helper.make_model(finished, opset_imports=versions, ir_version=_IR_VERSION)
            (folder / f"{name}.onnx").write_bytes(whole.SerializeToString())
    template = template_of(model)
    return {
        "programs": {name: program.options for name, program in programs.items()},
        "modules": sorted(set(map(module_of, model.weights))),
        "framing": {"separators": template.separators, "token_types": template.token_types},
        "precision": "int8" if in_int8 else "float32",
    }


def _initializer(name: str, array: np.ndarray, offset: int | None) -> onnx.TensorProto:
    if offset is None:
        return numpy_helper.from_array(array, name)
    tensor = onnx.TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
    )
    for key, value in {"location": WEIGHTS_FILE, "offset": offset, "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
