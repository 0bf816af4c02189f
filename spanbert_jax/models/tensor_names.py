"""Converts between our weights and transformers' tensors, by tables of their names."""

import math
import re

import numpy as np

from spanbert_jax.models.weights import Weights, module_of
from spanbert_jax.runtime.errors import UserError

# Maps each of our weights to the tensors that are concatenated in it. In a tensor's name, `{}`
# stands for the number of a layer.
TensorNames = dict[str, tuple[str, ...]]

_ALIGNMENT_BYTES = 64


def dense_names(module: str, *hf_modules: str, bias: bool = True) -> TensorNames:
    """Map the kernel and bias of our dense layer `module` to their tensor names in transformers.

    Several `hf_modules` mean that our layer concatenates them, as for query, key and value. With
    `bias=False` the layer has only a kernel.
    """
    return _module_names(module, "kernel", hf_modules, bias)


def norm_names(module: str, hf_module: str, bias: bool = True) -> TensorNames:
    """Map the scale and any bias of our layer norm `module` to transformers' tensor names."""
    return _module_names(module, "scale", (hf_module,), bias)


def embedding_names(module: str, hf_module: str) -> TensorNames:
    """Map the weight of our embedding layer `module` to its tensor name in transformers."""
    return _module_names(module, "embedding", (hf_module,), bias=False)


def to_tensors(weights: Weights, names: TensorNames) -> Weights:
    """Rename, split and transpose our weights into the tensors of a transformers checkpoint.

    `names` gives the tensor names for each weight. A weight that it does not list is kept
    unchanged.
    """
    tensors = {name: weight for name, weight in weights.items() if name not in names}
    for name in weights.keys() & names.keys():
        layers = weights[name] if _is_stacked(names[name]) else [weights[name]]
        for number, layer in enumerate(layers):
            parts = np.split(layer, len(names[name]), axis=-1)
            for hf_name, part in zip(names[name], parts, strict=True):
                tensors[hf_name.format(number)] = np.ascontiguousarray(_swap_layout(name, part))
    return tensors


def from_tensors(tensors: Weights, names: TensorNames, origin: str) -> tuple[Weights, list[str]]:
    """Convert transformers' tensors to our weights. Each module must be complete or absent.

    Args:
        tensors: The tensors of a file. Each is removed from this dict once it has been converted,
            so that a model is never in memory twice.
        names: The tensors that make up each of our weights.
        origin: The model's name, for messages.

    Returns:
        Our weights, and the names of the tensors that were not used.
    """
    layer_count = _count_layers(tensors, names)
    weights = {}
    unused = set(tensors)
    missing_by_module: dict[str, str] = {}
    for name, patterns in names.items():
        numbers = range(layer_count if _is_stacked(patterns) else 1)
        names_by_layer = [[pattern.format(number) for pattern in patterns] for number in numbers]
        required = [hf_name for layer in names_by_layer for hf_name in layer]
        if missing := [hf_name for hf_name in required if hf_name not in tensors]:
            missing_by_module.setdefault(module_of(name), missing[0])
            continue
        unused -= set(required)
        try:
            layers = [
                _swap_layout(name, _concatenate([tensors.pop(hf_name) for hf_name in layer]))
                for layer in names_by_layer
            ]
            stack = np.stack(layers, out=_empty_aligned((len(layers), *layers[0].shape)))
        except ValueError as error:
            raise UserError(
                f"In {origin}, the tensor {required[0]} differs in size between layers, which is "
                "not supported. Use a model whose layers all have the same size."
            ) from error
        weights[name] = stack if _is_stacked(patterns) else stack[0]
    if incomplete := missing_by_module.keys() & set(map(module_of, weights)):
        raise UserError(
            f"{origin} lacks the tensor {missing_by_module[min(incomplete)]}, so its weights are "
            "incomplete. Copy or download the model again."
        )
    return weights, sorted(unused)


def _count_layers(tensors: Weights, names: TensorNames) -> int:
    """Return the number of encoder layers, from the highest layer number in the tensors' names."""
    stacked = next(patterns[0] for patterns in names.values() if _is_stacked(patterns))
    layer_prefix = re.compile(re.escape(stacked.partition("{}")[0]) + r"(\d+)\.")
    numbers = (int(match[1]) for name in tensors if (match := layer_prefix.match(name)))
    return 1 + max(numbers, default=0)


def _concatenate(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate arrays along their first axis. If there is only one, return it without a copy."""
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _empty_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Allocate a float32 array that is aligned so that JAX can use it on a CPU without a copy."""
    size = 4 * math.prod(shape)
    memory = np.empty(size + _ALIGNMENT_BYTES, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT_BYTES
    return memory[start : start + size].view(np.float32).reshape(shape)


def _module_names(module: str, leaf: str, hf_modules: tuple[str, ...], bias: bool) -> TensorNames:
    """Map the weight names of our layer `module` to the tensor names of transformers' `hf_modules`.

    `leaf` is our name for the layer's main weight, such as "kernel", which transformers calls
    "weight". With `bias`, the layer's bias is mapped too.
    """
    leaves = {leaf: "weight"} | ({"bias": "bias"} if bias else {})
    return {
        f"{module}.{our_leaf}": tuple(f"{name}.{hf_leaf}" for name in hf_modules)
        for our_leaf, hf_leaf in leaves.items()
    }


def _is_stacked(patterns: tuple[str, ...]) -> bool:
    """Return whether these tensor names have a `{}` for a layer number, as per-layer ones do."""
    return "{}" in patterns[0]


def _swap_layout(name: str, weight: np.ndarray) -> np.ndarray:
    """Transpose the weight if it is a dense kernel, which PyTorch stores as [outputs, inputs]."""
    return weight.T if name.endswith(".kernel") else weight
