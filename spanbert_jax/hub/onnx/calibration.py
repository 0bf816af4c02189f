"""Runs a model on the user's text, and tries each of its matrix products in int8 on real inputs."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from spanbert_jax.hub.onnx.graph import Graph, Shape, Tensor
from spanbert_jax.hub.onnx.quantization import (
    Matrix,
    Trial,
    key_of,
    layer_matrix_shapes,
    try_in_int8,
)
from spanbert_jax.hub.onnx.writing import write_graphs
from spanbert_jax.inference.onnx_graphs import OUTPUTS, OnnxGraphs, OnnxRunner
from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime import storage, temporary
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.trained import measure_agreement, open_for_input

_ACTIVATIONS = "activations"  # The extra outputs of a graph are named `activations.KEY`.
_TOKENS = 1024  # Each product is tried on the vectors of about this many tokens.


class _Enough(Exception):
    """Stops the model once it has read enough text."""


def calibrate(model: Pretrained, data: str) -> dict[str, Trial]:
    """Return each product's errors in int8 on the text in the file `data`, by its matrix's key."""
    matrices: dict[str, Matrix] = {}
    samples: dict[str, list[np.ndarray]] = collections.defaultdict(list)

    class RecordingGraphs(OnnxGraphs):
        """Graphs whose runners add to `samples`."""

        def runner(self, program: str) -> Runner:
            """Return the runner of the graph with this name."""
            runner = super().runner(program)
            assert isinstance(runner, OnnxRunner)
            return _RecordingRunner(runner, samples)

    with temporary.scratch_folder() as scratch:
        with storage.explain_failures("write to", scratch):
            manifest = write_graphs(model, scratch, lambda: _RevealingGraph(model, matrices))
        graphs = RecordingGraphs(ModelFolder(scratch), manifest)
        recording = open_for_input(dataclasses.replace(model, weights={}, graphs=graphs), data)
        with contextlib.suppress(_Enough):  # This is just a way to run any model on any file.
            measure_agreement(recording, recording, data)
    return {
        key: try_in_int8(np.concatenate(parts)[:_TOKENS], matrices[key])
        for key, parts in samples.items()
    }


class _RevealingGraph(Graph):
    """A float graph that also outputs the input of each product with a layer's matrix."""

    def __init__(self, model: Pretrained, matrices: dict[str, Matrix]) -> None:
        """Start an empty graph, which will add each of those matrices to `matrices`."""
        super().__init__()
        self._layer_shapes, self._matrices = layer_matrix_shapes(model.weights), matrices
        self._revealed: dict[str, Tensor] = {}

    def multiply(self, left: Tensor, right: Tensor) -> str:
        """Add the product, and note its input unless that exists only in the body of a loop."""
        if (
            isinstance(right, np.ndarray)
            and right.shape in self._layer_shapes
            and self._root is self
        ):
            self._matrices[key := key_of(right)] = right
            self._revealed.setdefault(key, left)
        return super().multiply(left, right)

    def finish(self, outputs: Sequence[tuple[str | None, Tensor, Any, Shape]]) -> onnx.GraphProto:
        """Declare the program's outputs and the products' inputs, and return the graph."""
        extra = []
        for key, tensor in self._revealed.items() if self._root is self else ():
            size = len(self._matrices[key])
            rows = self.reshape(tensor, [-1, size])
            extra.append((f"{_ACTIVATIONS}.{key}", rows, np.float32, [f"rows_{key}", size]))
        return super().finish([*outputs, *extra])


class _RecordingRunner(Runner):
    """Runs a `_RevealingGraph`, and adds the inputs of its products to `samples`."""

    def __init__(self, runner: OnnxRunner, samples: dict[str, list[np.ndarray]]) -> None:
        """Wrap the graph's runner."""
        self._runner, self._samples, self.options = runner, samples, runner.options

    def __call__(self, inputs: Arrays) -> Any:
        """Return the program's outputs for a batch, or raise `_Enough`."""
        outputs = self._runner.all_outputs(inputs)
        is_text = inputs["segment_ids"].ravel() > 0 if "segment_ids" in inputs else ()
        for key, rows in outputs.get(_ACTIVATIONS, {}).items():
            rows = rows[is_text] if len(rows) == len(is_text) else rows
            # A batch gives only a part of the sample, so that the sample covers several.
            self._samples[key].append(
                np.random.default_rng(0).permutation(rows)[: _TOKENS // 3].copy()
            )
        sizes = [sum(map(len, parts)) for parts in self._samples.values()]
        if sizes and max(sizes) >= _TOKENS - 3:
            raise _Enough
        return outputs[OUTPUTS]
