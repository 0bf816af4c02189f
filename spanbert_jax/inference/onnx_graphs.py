"""Runs an export's programs in ONNX Runtime."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import nested
from spanbert_jax.runtime import processor, storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Template

WEIGHTS_FILE = "weights.onnx_data"  # All the graphs refer to it.
OUTPUTS = "outputs"  # An output's name is this, and then its path in a program's dict of them.

_ERRORS_ONLY = 3
_SLOWER_FUSIONS = {"SkipLayerNormFusion"}


class OnnxGraphs:
    """What stands for a model's weights in an ONNX export. `manifest` is kept in config.json."""

    def __init__(self, folder: ModelFolder, manifest: Mapping[str, Any]) -> None:
        self._folder, self._manifest, self.modules = folder, manifest, manifest["modules"]

    def template(self, tokenizer: Tokenizer) -> Template:
        return Template(tokenizer.special, **self._manifest["framing"])

    def runner(self, program: str) -> Runner:
        graph, weights = (self._file(name) for name in (f"{program}.onnx", WEIGHTS_FILE))
        return OnnxRunner(graph, weights, self._manifest["programs"][program])

    def _file(self, name: str) -> storage.Path:
        if (path := self._folder.find(name)) is None:
            raise self._folder.lacks(name)
        return path


class OnnxRunner(Runner):
    def __init__(
        self, graph: storage.Path, weights: storage.Path, options: Mapping[str, Any]
    ) -> None:
        runtime = from_onnx_extra("onnxruntime")
        settings = runtime.SessionOptions()
        settings.log_severity_level = _ERRORS_ONLY
        # Left alone, it takes every core of the machine, even those that are not ours.
        settings.intra_op_num_threads = processor.usable_cores(physical=True)
        if not processor.has_any_feature("avx512_vnni", "avx_vnni"):
            # Without those instructions, the quickest sums of int8 products would overflow.
            settings.add_session_config_entry("session.x64quantprecision", "1")
        source: str | bytes = os.fspath(graph)
        if storage.is_remote(graph):
            with storage.failures("read", graph):
                source, content = graph.read_bytes(), weights.read_bytes()
            settings.add_external_initializers_from_files_in_memory(
                [WEIGHTS_FILE], [content], [len(content)]
            )
        try:
            self._session = runtime.InferenceSession(
                source, settings, ["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSIONS
            )
        except Exception as error:  # Its errors have no common class.
            raise UserError(
                f"ONNX Runtime cannot open {graph} ({str(error)[:200]}). Copy the export again."
            ) from error
        self.options = options
        self._types = {x.name: _dtype_of(x.type) for x in self._session.get_inputs()}
        self._outputs = [x.name for x in self._session.get_outputs()]

    def __call__(self, inputs: Arrays) -> Any:
        typed = {name: np.asarray(inputs[name], dtype) for name, dtype in self._types.items()}
        return nested(dict(zip(self._outputs, self._session.run(None, typed), strict=True)))[
            OUTPUTS
        ]


def from_onnx_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f"ONNX needs the onnx extra: pip install {module}.") from None


def _dtype_of(name: str) -> str:
    """Such as "tensor(int32)"."""
    return name.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
