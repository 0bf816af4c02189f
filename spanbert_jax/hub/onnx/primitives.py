"""How each of JAX's primitives is written in ONNX. A rule takes the graph, the equation of the
trace and its inputs, and gives its output or a list of them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spanbert_jax.hub.onnx import indexing
from spanbert_jax.hub.onnx.graph import Graph, Tensor

Rule = Callable[..., Any]


def _one_operator(kind: str, **attributes: Any) -> Rule:
    return lambda graph, _, *inputs: graph.op(kind, *inputs, **attributes)


def _in_int32(rule: Rule, is_comparison: bool = False) -> Rule:
    """ONNX Runtime has little arithmetic for booleans and bytes."""

    def widened(graph: Graph, equation: Any, *inputs: Tensor) -> Tensor:
        pairs = zip(inputs, equation.invars, strict=True)
        wide = [graph.cast(x, "int32") if own.aval.dtype.itemsize == 1 else x for x, own in pairs]
        result, dtype = rule(graph, equation, *wide), equation.outvars[0].aval.dtype
        return graph.cast(result, dtype) if dtype.itemsize == 1 and not is_comparison else result

    return widened


def _select(graph: Graph, equation: Any, which: Tensor, *cases: Tensor) -> Tensor:
    dtype, is_flag = equation.outvars[0].aval.dtype, equation.invars[0].aval.dtype == bool
    chosen, *others = (graph.cast(x, "int32") if dtype.itemsize == 1 else x for x in cases)
    for number, case in enumerate(others, 1):
        is_chosen = which if is_flag else graph.op("Equal", which, np.array(number, np.int32))
        chosen = graph.op("Where", is_chosen, case, chosen)
    return graph.cast(chosen, dtype) if dtype.itemsize == 1 else chosen


def _power(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    return graph.op("Pow", x, np.array(equation.params["y"], equation.outvars[0].aval.dtype))


def _is_finite(graph: Graph, _: Any, x: Tensor) -> Tensor:
    return graph.op("Less", graph.op("Abs", x), np.array(np.inf, np.float32))


_ONE = np.array(1, np.float32)
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_ARITHMETIC = "abs add cos div erf exp log max min mul neg pow round sign sin sqrt sub tanh"

# These broadcast their inputs, as their operators do.
ELEMENTWISE: dict[str, Rule] = {
    **{name: _in_int32(_one_operator(name.title())) for name in _ARITHMETIC.split()},
    **{name: _in_int32(_one_operator(kind), True) for name, kind in _COMPARISONS.items()},
    **{name: _one_operator(name.title()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(["copy", "name", "stop_gradient"], lambda _, __, x: x),
    "clamp": lambda graph, _, low, x, high: graph.op("Min", graph.op("Max", x, low), high),
    "convert_element_type": lambda graph, own, x: graph.cast(x, own.params["new_dtype"]),
    "erfc": lambda graph, _, x: graph.op("Sub", _ONE, graph.op("Erf", x)),
    "expm1": lambda graph, _, x: graph.op("Sub", graph.op("Exp", x), _ONE),
    "integer_pow": _power,
    "is_finite": _is_finite,
    "log1p": lambda graph, _, x: graph.op("Log", graph.op("Add", x, _ONE)),
    "logistic": _one_operator("Sigmoid"),
    "ne": _in_int32(lambda graph, _, a, b: graph.op("Not", graph.op("Equal", a, b)), True),
    "rem": _one_operator("Mod", fmod=1),
    "rsqrt": lambda graph, _, x: graph.op("Reciprocal", graph.op("Sqrt", x)),
    "select_n": _select,
    "square": lambda graph, _, x: graph.op("Mul", x, x),
}


def _reduction(kind: str) -> Rule:
    def reduce(graph: Graph, equation: Any, x: Tensor) -> Tensor:
        axes = np.array(equation.params["axes"], np.int64)
        return graph.op(kind, x, axes, keepdims=0, noop_with_empty_axes=1)

    return _in_int32(reduce)


def _place_of(kind: str) -> Rule:
    def find(graph: Graph, equation: Any, x: Tensor) -> Tensor:
        found = graph.op(kind, x, axis=equation.params["axes"][0], keepdims=0)
        return graph.cast(found, equation.params["index_dtype"])

    return _in_int32(find)


def _product(graph: Graph, equation: Any, left: Tensor, right: Tensor) -> Tensor:
    """Lays the operands out as `[*batch, rows, inner]` and `[*batch, inner, columns]`."""
    inner, batch = equation.params["dimension_numbers"]
    shapes, result = [x.aval.shape for x in equation.invars], equation.outvars[0].aval
    free = [
        [axis for axis in range(len(shapes[side])) if axis not in (*inner[side], *batch[side])]
        for side in (0, 1)
    ]

    def matrices(side: int, x: Tensor, *groups: Any) -> Tensor:
        x = graph.transpose(x, [*batch[side], *groups[0], *groups[1]])
        x = x if equation.invars[side].aval.dtype == result.dtype else graph.cast(x, result.dtype)
        if is_plain:
            return x
        sizes = [math.prod(shapes[side][axis] for axis in group) for group in groups]
        return graph.reshape(x, [*(shapes[side][axis] for axis in batch[side]), *sizes])

    # Without a batch, the left operand may keep any number of leading axes.
    is_plain = len(inner[0]) == len(free[1]) == 1 and (len(free[0]) == 1 or not batch[0])
    left, right = matrices(0, left, free[0], inner[0]), matrices(1, right, inner[1], free[1])
    product = graph.multiply(left, right)
    return product if is_plain else graph.reshape(product, result.shape)


def _reshape(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    x = graph.transpose(x, axes) if (axes := equation.params.get("dimensions")) else x
    return graph.reshape(x, equation.outvars[0].aval.shape)


def _stack(graph: Graph, equation: Any, *parts: Tensor) -> Tensor:
    axis = equation.params["axis"]
    parts = tuple(graph.op("Unsqueeze", x, np.array([axis])) for x in parts)
    return graph.op("Concat", *parts, axis=axis)


def _split(graph: Graph, equation: Any, x: Tensor) -> list[str]:
    sizes, axis = equation.params["sizes"], int(equation.params["axis"])
    return graph.op_with_outputs(len(sizes), "Split", x, graph.sizes(sizes), axis=axis)


def _unstack(graph: Graph, equation: Any, x: Tensor) -> list[str]:
    numbers, axis = range(len(equation.outvars)), equation.params["axis"]
    return [graph.op("Gather", x, np.array(number), axis=axis) for number in numbers]


def _iota(graph: Graph, equation: Any) -> Tensor:
    shape, axis = equation.params["shape"], equation.params["dimension"]
    numbers = graph.cast(graph.iota(shape[axis], axis, len(shape)), equation.params["dtype"])
    return graph.op("Expand", numbers, graph.sizes(shape))


def _running_max(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    """ONNX has no such operator, so each place looks at all the places before it."""
    aval, axis = equation.invars[0].aval, equation.params["axis"]
    own, other = (graph.iota(aval.shape[axis], axis + n, aval.ndim + 1) for n in (0, 1))
    is_seen = graph.op(
        "GreaterOrEqual" if equation.params["reverse"] else "LessOrEqual", other, own
    )
    others, itself = (graph.op("Unsqueeze", x, np.array([axis + n])) for n in (0, 1))
    seen = graph.op("Where", is_seen, others, itself)
    return graph.op("ReduceMax", seen, np.array([axis + 1]), keepdims=0)


def _top(graph: Graph, equation: Any, x: Tensor) -> list[Tensor]:
    count, axis = graph.sizes([equation.params["k"]]), equation.params.get("axis", -1)
    values, places = graph.op_with_outputs(2, "TopK", x, count, axis=axis)
    return [values, graph.cast(places, "int32")]


def _sort(graph: Graph, equation: Any, *operands: Tensor) -> list[str]:
    if equation.params["num_keys"] != 1:
        raise NotImplementedError("sort by several keys")
    axis, shape = equation.params["dimension"], equation.invars[0].aval.shape
    _, order = graph.op_with_outputs(
        2, "TopK", operands[0], graph.sizes([shape[axis]]), axis=axis, largest=0
    )
    return [graph.op("GatherElements", x, order, axis=axis) for x in operands]


OTHERS: dict[str, Rule] = {
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "concatenate": lambda graph, own, *x: graph.op("Concat", *x, axis=own.params["dimension"]),
    "cummax": _running_max,
    "cumsum": lambda graph, own, x: graph.op(
        "CumSum", x, np.array(own.params["axis"]), reverse=int(own.params["reverse"])
    ),
    "dim_as_value": lambda graph, own: graph.cast(
        graph.scalar(own.params["dim"]), own.outvars[0].aval.dtype
    ),
    "dot_general": _product,
    "dynamic_slice": indexing.dynamic_slice,
    "gather": indexing.gather,
    "iota": _iota,
    "pad": _in_int32(indexing.pad),
    "reduce_and": _reduction("ReduceMin"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reshape": _reshape,
    "rev": indexing.reverse,
    **{
        f"scatter{suffix}": _in_int32(functools.partial(indexing.scatter, reduction))
        for suffix, reduction in {"": "none", "-add": "add", "-max": "max", "-min": "min"}.items()
    },
    "slice": indexing.static_slice,
    "sort": _sort,
    "split": _split,
    "squeeze": lambda graph, own, x: graph.op("Squeeze", x, np.array(own.params["dimensions"])),
    "stack": _stack,
    "top_k": _top,
    "transpose": lambda graph, own, x: graph.transpose(x, own.params["permutation"]),
    "unstack": _unstack,
}

# Functions of `models` that are one operator each, by the name that a trace gives them.
FUNCTIONS: dict[str, Rule] = {
    "gelu": _one_operator("Gelu"),
    "plain_attention": _one_operator("Attention"),
    "normalize": lambda graph, _, x, epsilon, *weights: graph.op(
        "LayerNormalization", x, *weights, epsilon=float(epsilon)
    ),
}
