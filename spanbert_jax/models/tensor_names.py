"""Tables from our weights' names to those of transformers' tensors, and converting by them."""

import math
import re

import numpy as np

from spanbert_jax.models.weights import Weights, module_of
from spanbert_jax.runtime.errors import UserError

# For each weight, the tensors that lie side by side in it. A `{}` stands for the layer's number.
TensorNames = dict[str, tuple[str, ...]]

_ALIGNMENT = 64  # In bytes.


def linear(ours: str, *theirs: str, bias: bool = True) -> TensorNames:
    return _module(ours, "kernel", theirs, bias)


def norm(ours: str, theirs: str, bias: bool = True) -> TensorNames:
    return _module(ours, "scale", (theirs,), bias)


def table(ours: str, theirs: str) -> TensorNames:
    return _module(ours, "embedding", (theirs,), bias=False)


def to_tensors(weights: Weights, names: TensorNames) -> Weights:
    """A weight that the table lacks keeps its own name."""
    tensors = {name: x for name, x in weights.items() if name not in names}
    for name in weights.keys() & names.keys():
        layers = weights[name] if _is_stacked(names[name]) else [weights[name]]
        for number, layer in enumerate(layers):
            parts = np.split(layer, len(names[name]), axis=-1)
            for theirs, part in zip(names[name], parts, strict=True):
                tensors[theirs.format(number)] = np.ascontiguousarray(_turned(name, part))
    return tensors


def from_tensors(tensors: Weights, names: TensorNames, origin: str) -> tuple[Weights, list[str]]:
    """Returns our weights, and the tensors that are left over. A module is whole or absent.

    It takes each tensor out of `tensors` once it is used, so that a model is never held twice.
    """
    stacked = next(theirs[0] for theirs in names.values() if _is_stacked(theirs))
    layer_name = re.compile(re.escape(stacked.partition("{}")[0]) + r"(\d+)\.")
    count = 1 + max((int(x[1]) for name in tensors if (x := layer_name.match(name))), default=0)
    weights, left = {}, set(tensors)
    missing: dict[str, str] = {}
    for name, theirs in names.items():
        layers = [[x.format(n) for x in theirs] for n in range(count if _is_stacked(theirs) else 1)]
        wanted = [each for layer in layers for each in layer]
        if absent := [each for each in wanted if each not in tensors]:
            missing.setdefault(module_of(name), absent[0])
            continue
        left -= set(wanted)
        try:
            joined = [_turned(name, _joined([tensors.pop(x) for x in own])) for own in layers]
            stack = np.stack(joined, out=_aligned((len(joined), *joined[0].shape)))
            weights[name] = stack if _is_stacked(theirs) else stack[0]
        except ValueError as error:
            raise UserError(f"{origin}: {wanted[0]} differs in size between layers.") from error
    for module in sorted(missing.keys() & set(map(module_of, weights))):
        raise UserError(f"{origin} lacks the tensor {missing[module]}. Copy the model again.")
    return weights, sorted(left)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if parts[1:] else parts[0]


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """On a CPU, JAX uses such an array where it lies, instead of a copy."""
    size = 4 * math.prod(shape)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(np.float32).reshape(shape)


def _module(ours: str, leaf: str, theirs: tuple[str, ...], bias: bool) -> TensorNames:
    leaves = {leaf: "weight"} | ({"bias": "bias"} if bias else {})
    return {f"{ours}.{a}": tuple(f"{name}.{b}" for name in theirs) for a, b in leaves.items()}


def _is_stacked(theirs: tuple[str, ...]) -> bool:
    return "{}" in theirs[0]


def _turned(name: str, matrix: np.ndarray) -> np.ndarray:
    """PyTorch stores a dense layer as [outputs, inputs]."""
    return matrix.T if name.endswith(".kernel") else matrix
