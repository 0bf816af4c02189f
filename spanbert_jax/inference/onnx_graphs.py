"""Runs the programs of an ONNX export in ONNX Runtime."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import nest_params
from spanbert_jax.runtime import processor, storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Template

WEIGHTS_FILE = "weights.onnx_data"  # All the graphs of an export share this file.
# The name of a graph's output is this prefix, followed by its path in the program's nested dict.
OUTPUTS = "outputs"

_OTHER_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "README.md",
    "config.json",
)
_LOG_ERRORS_ONLY = 3
_MIN_VERSION_WITHOUT_VNNI = (1, 32)
_SLOWER_FUSIONS = {"SkipLayerNormFusion"}


class OnnxGraphs:
    """The graphs of an ONNX export, which a loaded model has in place of weights.

    Args:
        folder: The export.
        manifest: The description of its graphs, from its config.json.
    """

    def __init__(self, folder: ModelFolder, manifest: Mapping[str, Any]) -> None:
        """Store an ONNX export's folder and the description of its graphs, opening nothing."""
        self._folder = folder
        self._manifest = manifest
        self.modules = manifest["modules"]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the export's location, so that another process opens the files itself."""
        return _reopen, (os.fspath(self._folder.path or self._folder.name), self._manifest)

    def template(self, tokenizer: Tokenizer) -> Template:
        """Return the template that puts special tokens around this model's inputs."""
        return Template(tokenizer.special, **self._manifest["framing"])

    def copy_to(self, folder: storage.Path) -> None:
        """Copy the export's graphs, weights, tokenizer and config into a new local folder."""
        folder.mkdir(parents=True)
        graphs = (f"{program}.onnx" for program in self._manifest["programs"])
        for name in (*graphs, WEIGHTS_FILE, *_OTHER_FILES):
            if path := self._folder.find(name):
                path.copy(folder / name)

    def digest(self) -> str:
        """Return a digest of all the export's graphs and of their weights."""
        names = [*(f"{program}.onnx" for program in self._manifest["programs"]), WEIGHTS_FILE]
        return "".join(storage.file_digest(self._find(name)) for name in names)

    def runner(self, program: str) -> Runner:
        """Open the export's graph `<program>.onnx` in ONNX Runtime, as a callable."""
        if self._manifest["precision"] == "int8":
            self._check_runtime_supports_int8()
        graph, weights = self._find(f"{program}.onnx"), self._find(WEIGHTS_FILE)
        # Before format 4, the weights of an int8 export used all eight bits.
        may_overflow = (
            self._manifest["precision"] == "int8" and "weight_level" not in self._manifest
        )
        session = _open_session(graph, weights, may_overflow)
        return OnnxRunner(session, self._manifest["programs"][program])

    def _check_runtime_supports_int8(self) -> None:
        """Refuse an ONNX Runtime that would abort the process while it opens an int8 graph.

        The `onnx` extra requires a later version, but an older one may have been installed apart.
        """
        version = import_from_onnx_extra("onnxruntime").__version__
        is_old = tuple(map(int, version.split(".")[:2])) < _MIN_VERSION_WITHOUT_VNNI
        if is_old and not _has_vnni():
            raise UserError(
                f"{self._folder.name} is an int8 export, and ONNX Runtime {version} may crash on "
                "it because this CPU lacks the VNNI instructions. Run pip install --upgrade "
                "onnxruntime."
            )

    def _find(self, name: str) -> storage.Path:
        """Return the path of one of the export's files, or raise a `UserError` if it is missing."""
        if (path := self._folder.find(name)) is None:
            raise self._folder.missing_file_error(name)
        return path


class OnnxRunner(Runner):
    """A runner that evaluates one graph in ONNX Runtime, on the CPU."""

    def __init__(self, session: Any, options: Mapping[str, Any]) -> None:
        """Wrap a session of ONNX Runtime.

        `options` are settings that the export stored to tell callers how to use the graph.
        """
        self.options, self._session = options, session
        self._input_types = {arg.name: _numpy_type(arg.type) for arg in self._session.get_inputs()}
        self._output_names = [arg.name for arg in self._session.get_outputs()]

    def __call__(self, inputs: Arrays) -> Any:
        """Run the ONNX graph on a batch of named arrays, and return an array or a dict of them."""
        return self.all_outputs(inputs)[OUTPUTS]

    def all_outputs(self, inputs: Arrays) -> dict[str, Any]:
        """Run the graph on a batch, and return its outputs in dicts that follow their names."""
        typed = {name: np.asarray(inputs[name], dtype) for name, dtype in self._input_types.items()}
        outputs = dict(zip(self._output_names, self._session.run(None, typed), strict=True))
        return nest_params(outputs)


def import_from_onnx_extra(module: str) -> Any:
    """Import a module of the optional `onnx` extra, or tell the user how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(
            f"ONNX needs the onnx extra, and {module} is not installed. Run pip install {module}."
        ) from None


def _open_session(graph: storage.Path, weights: storage.Path, may_overflow: bool) -> Any:
    """Create an ONNX Runtime session from a graph's file and the file of its weights.

    `may_overflow` says that its int8 weights are so large that two products may exceed 16 bits.
    """
    runtime = import_from_onnx_extra("onnxruntime")
    settings = runtime.SessionOptions()
    settings.log_severity_level = _LOG_ERRORS_ONLY
    # By default it starts a thread for every core of the machine, even those that we may not use.
    settings.intra_op_num_threads = processor.usable_cores(physical=True)
    if may_overflow and not _has_vnni():
        # Without these instructions, the fastest way to add up int8 products would overflow.
        settings.add_session_config_entry("session.x64quantprecision", "1")
    source: str | bytes = os.fspath(graph)
    # ONNX Runtime cannot read a bucket. It also refuses weights whose real path is outside the
    # graph's folder, as in the hub's cache when it links large files to a shared store.
    real_folders = {os.path.dirname(storage.real_path(path)) for path in (graph, weights)}
    if storage.is_remote(graph) or len(real_folders) > 1:
        with storage.explain_failures("read", graph):
            source, content = graph.read_bytes(), weights.read_bytes()
        settings.add_external_initializers_from_files_in_memory(
            [WEIGHTS_FILE], [content], [len(content)]
        )
    try:
        return runtime.InferenceSession(
            source, settings, ["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSIONS
        )
    except Exception as error:  # Its exceptions have no common base class.
        raise UserError(
            f"ONNX Runtime cannot open {graph} ({str(error)[:200]}). Copy the export again."
        ) from error


def _has_vnni() -> bool:
    """Return whether the CPU has x86's instructions for exact sums of int8 products."""
    return processor.has_any_feature("avx512_vnni", "avx_vnni")


def _reopen(location: str, manifest: Mapping[str, Any]) -> OnnxGraphs:
    """Recreate the handle to an ONNX export's graphs when it is unpickled in another process.

    `location` is the export's folder or hub name, and `manifest` describes its graphs.
    """
    return OnnxGraphs(ModelFolder(location), manifest)


def _numpy_type(onnx_type: str) -> str:
    """Convert an ONNX type name such as "tensor(int32)" to the name of a NumPy dtype."""
    return onnx_type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
