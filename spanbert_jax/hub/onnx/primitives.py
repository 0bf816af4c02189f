"""The rules that write each of JAX's primitives in ONNX.

A rule takes the graph, an equation of the trace and the equation's input tensors. It adds nodes to
the graph, and returns the output tensor or a list of output tensors.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spanbert_jax.hub.onnx import indexing
from spanbert_jax.hub.onnx.graph import Graph, Tensor

Rule = Callable[..., Any]


def _operator_rule(operator: str, **attributes: Any) -> Rule:
    """Return a function that translates a JAX primitive into the single ONNX node `operator`."""
    return lambda graph, _, *inputs: graph.op(operator, *inputs, **attributes)


def _in_int32(rule: Rule, is_comparison: bool = False) -> Rule:
    """Wrap a JAX-to-ONNX translation function so that it computes booleans and bytes in int32.

    ONNX Runtime has little arithmetic for these types. The result is cast back to its own dtype,
    unless `is_comparison` says that it is boolean already.
    """

    def widened_rule(graph: Graph, equation: Any, *inputs: Tensor) -> Tensor:
        """Translate a JAX primitive to ONNX, with its boolean and one-byte inputs cast to int32."""
        widened = [
            graph.cast(tensor, "int32") if variable.aval.dtype.itemsize == 1 else tensor
            for tensor, variable in zip(inputs, equation.invars, strict=True)
        ]
        result = rule(graph, equation, *widened)
        dtype = equation.outvars[0].aval.dtype
        return graph.cast(result, dtype) if dtype.itemsize == 1 and not is_comparison else result

    return widened_rule


def _select(graph: Graph, equation: Any, which: Tensor, *cases: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `select_n`, which takes each element from the case `which` names."""
    dtype = equation.outvars[0].aval.dtype
    is_boolean = equation.invars[0].aval.dtype == bool
    chosen, *others = (graph.cast(case, "int32") if dtype.itemsize == 1 else case for case in cases)
    for number, case in enumerate(others, 1):
        is_chosen = which if is_boolean else graph.op("Equal", which, np.array(number, np.int32))
        chosen = graph.op("Where", is_chosen, case, chosen)
    return graph.cast(chosen, dtype) if dtype.itemsize == 1 else chosen


def _integer_power(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    """Add an ONNX node for JAX's `integer_pow`, which raises `x` to a fixed power."""
    return graph.op("Pow", x, np.array(equation.params["y"], equation.outvars[0].aval.dtype))


def _is_finite(graph: Graph, _: Any, x: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `is_finite`, which is false for infinities and NaN."""
    return graph.op("Less", graph.op("Abs", x), np.array(np.inf, np.float32))


def _convert(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    """Translate JAX's `convert_element_type`, which changes the dtype, into an ONNX cast."""
    return graph.cast(x, equation.params["new_dtype"])


_ONE = np.array(1, np.float32)
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
# ONNX has an operator with the same name for each of these.
_ARITHMETIC = "abs add cos div erf exp log max min mul neg pow round sign sin sqrt sub tanh"

# The operators of these rules broadcast their inputs, so the inputs need not be expanded first.
ELEMENTWISE_RULES: dict[str, Rule] = {
    **{name: _in_int32(_operator_rule(name.title())) for name in _ARITHMETIC.split()},
    **{
        name: _in_int32(_operator_rule(operator), is_comparison=True)
        for name, operator in _COMPARISONS.items()
    },
    **{name: _operator_rule(name.title()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(["copy", "name", "stop_gradient"], lambda _, __, x: x),
    "clamp": lambda graph, _, low, x, high: graph.op("Min", graph.op("Max", x, low), high),
    "convert_element_type": _convert,
    "erfc": lambda graph, _, x: graph.op("Sub", _ONE, graph.op("Erf", x)),
    "expm1": lambda graph, _, x: graph.op("Sub", graph.op("Exp", x), _ONE),
    "integer_pow": _integer_power,
    "is_finite": _is_finite,
    "log1p": lambda graph, _, x: graph.op("Log", graph.op("Add", x, _ONE)),
    "logistic": _operator_rule("Sigmoid"),
    "ne": _in_int32(
        lambda graph, _, a, b: graph.op("Not", graph.op("Equal", a, b)), is_comparison=True
    ),
    "rem": _operator_rule("Mod", fmod=1),
    "rsqrt": lambda graph, _, x: graph.op("Reciprocal", graph.op("Sqrt", x)),
    "select_n": _select,
    "square": lambda graph, _, x: graph.op("Mul", x, x),
}


def _reduction_rule(operator: str) -> Rule:
    """Return a function that translates a JAX reduction into the ONNX reduction `operator`."""

    def reduce(graph: Graph, equation: Any, x: Tensor) -> Tensor:
        """Add an ONNX node that reduces `x` over the axes which a JAX reduction names."""
        axes = np.array(equation.params["axes"], np.int64)
        return graph.op(operator, x, axes, keepdims=0, noop_with_empty_axes=1)

    return _in_int32(reduce)


def _arg_reduction_rule(operator: str) -> Rule:
    """Return a function that translates JAX's `argmax` or `argmin` into the ONNX `operator`."""

    def find_index(graph: Graph, equation: Any, x: Tensor) -> Tensor:
        """Add ONNX nodes that give the index of the largest or smallest value along an axis."""
        index = graph.op(operator, x, axis=equation.params["axes"][0], keepdims=0)
        return graph.cast(index, equation.params["index_dtype"])

    return _in_int32(find_index)


def _dot_general(graph: Graph, equation: Any, left: Tensor, right: Tensor) -> Tensor:
    """Translate JAX's `dot_general` into an ONNX matrix product, and return the result.

    The operands are laid out as `[*batch, rows, inner]` and `[*batch, inner, columns]`.
    """
    # Each of these pairs has the axes of the left operand, and then those of the right one.
    inner, batch = equation.params["dimension_numbers"]
    shapes = [variable.aval.shape for variable in equation.invars]
    free = [
        [axis for axis in range(len(shapes[side])) if axis not in (*inner[side], *batch[side])]
        for side in (0, 1)
    ]
    result = equation.outvars[0].aval
    # Without batch axes, the left operand may keep any number of leading axes.
    needs_no_reshape = len(inner[0]) == len(free[1]) == 1 and (len(free[0]) == 1 or not batch[0])

    def as_matrices(side: int, operand: Tensor, row_axes: Any, column_axes: Any) -> Tensor:
        """Transpose and reshape an ONNX tensor to `[*batch, rows, columns]` for a matrix product.

        `side` is 0 for the product's left operand, and 1 for its right one.
        """
        operand = graph.transpose(operand, [*batch[side], *row_axes, *column_axes])
        if equation.invars[side].aval.dtype != result.dtype:
            operand = graph.cast(operand, result.dtype)
        if needs_no_reshape:
            return operand
        sizes = [math.prod(shapes[side][axis] for axis in axes) for axes in (row_axes, column_axes)]
        return graph.reshape(operand, [*(shapes[side][axis] for axis in batch[side]), *sizes])

    left = as_matrices(0, left, free[0], inner[0])
    right = as_matrices(1, right, inner[1], free[1])
    product = graph.multiply(left, right)
    return product if needs_no_reshape else graph.reshape(product, result.shape)


def _reshape(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `reshape`, which may permute the axes first."""
    if axes := equation.params.get("dimensions"):
        x = graph.transpose(x, axes)
    return graph.reshape(x, equation.outvars[0].aval.shape)


def _stack(graph: Graph, equation: Any, *parts: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `stack`, which joins tensors along a new axis."""
    axis = equation.params["axis"]
    slices = [graph.op("Unsqueeze", part, np.array([axis])) for part in parts]
    return graph.op("Concat", *slices, axis=axis)


def _split(graph: Graph, equation: Any, x: Tensor) -> list[str]:
    """Add an ONNX node for JAX's `split` along an axis, and return the names of the parts."""
    sizes, axis = equation.params["sizes"], int(equation.params["axis"])
    return graph.op_with_outputs(len(sizes), "Split", x, graph.sizes(sizes), axis=axis)


def _unstack(graph: Graph, equation: Any, x: Tensor) -> list[str]:
    """Add ONNX nodes for JAX's `unstack`, and return the name of each slice along the axis."""
    indices = range(len(equation.outvars))
    return [graph.op("Gather", x, np.array(i), axis=equation.params["axis"]) for i in indices]


def _iota(graph: Graph, equation: Any) -> Tensor:
    """Add ONNX nodes for JAX's `iota`, whose every element is its own index along one axis."""
    shape, axis = equation.params["shape"], equation.params["dimension"]
    numbers = graph.cast(graph.iota(shape[axis], axis, len(shape)), equation.params["dtype"])
    return graph.op("Expand", numbers, graph.sizes(shape))


def _cumulative_max(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `cummax`, the running maximum along an axis.

    ONNX has no such operator, so each position is compared with all those before it.
    """
    aval, axis = equation.invars[0].aval, equation.params["axis"]
    position = graph.iota(aval.shape[axis], axis, aval.ndim + 1)
    other_position = graph.iota(aval.shape[axis], axis + 1, aval.ndim + 1)
    comparison = "GreaterOrEqual" if equation.params["reverse"] else "LessOrEqual"
    is_included = graph.op(comparison, other_position, position)
    other_value = graph.op("Unsqueeze", x, np.array([axis]))
    value = graph.op("Unsqueeze", x, np.array([axis + 1]))
    included = graph.op("Where", is_included, other_value, value)
    return graph.op("ReduceMax", included, np.array([axis + 1]), keepdims=0)


def _cumulative_sum(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    """Add an ONNX node for JAX's `cumsum`, the running sum along an axis in either direction."""
    axis, reverse = equation.params["axis"], equation.params["reverse"]
    return graph.op("CumSum", x, np.array(axis), reverse=int(reverse))


def _size_as_value(graph: Graph, equation: Any) -> Tensor:
    """Add ONNX nodes for JAX's `dim_as_value`, which turns a symbolic axis size into a scalar."""
    return graph.cast(graph.scalar(equation.params["dim"]), equation.outvars[0].aval.dtype)


def _top_k(graph: Graph, equation: Any, x: Tensor) -> list[Tensor]:
    """Add an ONNX node for JAX's `top_k`, and return the largest values and their indices."""
    count, axis = graph.sizes([equation.params["k"]]), equation.params.get("axis", -1)
    values, indices = graph.op_with_outputs(2, "TopK", x, count, axis=axis)
    return [values, graph.cast(indices, "int32")]


def _sort(graph: Graph, equation: Any, *operands: Tensor) -> list[str]:
    """Add ONNX nodes for JAX's `sort`, which orders all the operands by the first one."""
    if equation.params["num_keys"] != 1:
        raise NotImplementedError("sort by several keys")
    axis, shape = equation.params["dimension"], equation.invars[0].aval.shape
    _, order = graph.op_with_outputs(
        2, "TopK", operands[0], graph.sizes([shape[axis]]), axis=axis, largest=0
    )
    return [graph.op("GatherElements", operand, order, axis=axis) for operand in operands]


# The inputs of these rules have their full shapes.
OTHER_RULES: dict[str, Rule] = {
    "argmax": _arg_reduction_rule("ArgMax"),
    "argmin": _arg_reduction_rule("ArgMin"),
    "concatenate": lambda graph, equation, *parts: graph.op(
        "Concat", *parts, axis=equation.params["dimension"]
    ),
    "cummax": _cumulative_max,
    "cumsum": _cumulative_sum,
    "dim_as_value": _size_as_value,
    "dot_general": _dot_general,
    "dynamic_slice": indexing.dynamic_slice,
    "gather": indexing.gather,
    "iota": _iota,
    "pad": _in_int32(indexing.pad),
    "reduce_and": _reduction_rule("ReduceMin"),
    "reduce_max": _reduction_rule("ReduceMax"),
    "reduce_min": _reduction_rule("ReduceMin"),
    "reduce_or": _reduction_rule("ReduceMax"),
    "reduce_sum": _reduction_rule("ReduceSum"),
    "reshape": _reshape,
    "rev": indexing.reverse,
    **{
        f"scatter{suffix}": _in_int32(functools.partial(indexing.scatter, reduction))
        for suffix, reduction in {"": "none", "-add": "add", "-max": "max", "-min": "min"}.items()
    },
    "slice": indexing.static_slice,
    "sort": _sort,
    "split": _split,
    "squeeze": lambda graph, equation, x: graph.op(
        "Squeeze", x, np.array(equation.params["dimensions"])
    ),
    "stack": _stack,
    "top_k": _top_k,
    "transpose": lambda graph, equation, x: graph.transpose(x, equation.params["permutation"]),
    "unstack": _unstack,
}

# The jitted functions of `spanbert_jax.models` that become one operator each, by their names.
FUNCTION_RULES: dict[str, Rule] = {
    "gelu": _operator_rule("Gelu"),
    "plain_attention": _operator_rule("Attention"),
    "normalize": lambda graph, _, x, epsilon, *weights: graph.op(
        "LayerNormalization", x, *weights, epsilon=float(epsilon)
    ),
}
