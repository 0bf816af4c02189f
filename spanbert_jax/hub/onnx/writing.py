"""Writes a graph for each of a model's programs, and one file with the weights that they share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spanbert_jax.hub.onnx.graph import Graph
from spanbert_jax.hub.onnx.translation import translate
from spanbert_jax.inference.onnx_graphs import WEIGHTS_FILE
from spanbert_jax.models.weights import Pretrained, module_of
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.loading import template_of
from spanbert_jax.trained import all_programs

_OPERATOR_SETS = {"": 23, "com.microsoft": 1}  # The version of each domain of operators.
_IR_VERSION = 11
_MAX_INLINE_BYTES = 1024  # A larger constant is stored in the shared file, and not in its graph.
_ALIGNMENT_BYTES = 64


def write_graphs(
    model: Pretrained, folder: Path, new_graph: Callable[[], Graph] = Graph
) -> dict[str, Any]:
    """Write an .onnx file for each of a model's computations, and one file of shared weights.

    `new_graph` returns an empty graph, whose class decides how matrices are multiplied. Returns a
    JSON-compatible description of the graphs, which is needed to load them.
    """
    programs = all_programs(model)
    offsets: dict[str, int] = {}
    with open(folder / WEIGHTS_FILE, "wb") as weights:
        for name, program in programs.items():
            graph = new_graph()
            try:
                finished = translate(program, model.weights, graph)
            except NotImplementedError as error:
                raise UserError(
                    f"{model.name} uses the JAX operation {error}, which cannot be translated to "
                    "ONNX. Write that layer with other operations, or leave out --format=onnx."
                ) from error
            for key, array in graph.constants.items():
                if array.nbytes > _MAX_INLINE_BYTES and key not in offsets:
                    aligned = math.ceil(weights.tell() / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
                    offsets[key] = weights.seek(aligned)
                    weights.write(array.tobytes())
                finished.initializer.append(_initializer(key, array, offsets.get(key)))
            (folder / f"{name}.onnx").write_bytes(_serialize(finished))
    template = template_of(model)
    return {
        "programs": {name: program.options for name, program in programs.items()},
        "modules": sorted(set(map(module_of, model.weights))),
        "framing": {"separators": template.separators, "token_types": template.token_types},
        "precision": "float32",
    }


def _serialize(graph: onnx.GraphProto) -> bytes:
    """Return the content of the .onnx file for a graph."""
    domains = sorted({"", *(node.domain for node in graph.node)})
    versions = [helper.make_opsetid(domain, _OPERATOR_SETS[domain]) for domain in domains]
    model = helper.make_model(graph, opset_imports=versions, ir_version=_IR_VERSION)
    return model.SerializeToString()


def _initializer(name: str, array: np.ndarray, offset: int | None) -> onnx.TensorProto:
    """Return the ONNX initializer for a constant array.

    It refers to the byte `offset` in the export's weights file, or holds the values itself if
    `offset` is None.
    """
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
