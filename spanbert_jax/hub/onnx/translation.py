"""Traces a program with JAX, and adds each equation of the trace to an ONNX graph.

Whatever depends only on the weights is computed during the translation. A short loop, such as the
one over the layers, is unrolled. Each of its products then has a constant matrix, which ONNX
Runtime can lay out in advance for speed.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from spanbert_jax import models
from spanbert_jax.hub.onnx.graph import Graph, Shape, Tensor, is_static
from spanbert_jax.hub.onnx.primitives import ELEMENTWISE_RULES, FUNCTION_RULES, OTHER_RULES
from spanbert_jax.inference.onnx_graphs import OUTPUTS
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Weights
from spanbert_jax.training.programs import Program

_MAX_UNROLLED_STEPS = 64
# The primitives that only call an inner trace.
_CALLS = ("jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call")


class Value(NamedTuple):
    """The ONNX tensor that stands for a variable of the trace, and that tensor's actual shape.

    Broadcasting is put off until it is needed, so an axis may have size 1 here although it is
    longer in the trace.
    """

    tensor: Tensor
    shape: Shape


def translate(program: Program, weights: Weights, graph: Graph) -> Any:
    """Trace a model's JAX computation, add it to `graph`, and return the finished ONNX graph.

    `program` describes the computation and its inputs, and `weights` become constants of the graph.
    Each output is named by its path in the program's nested dict of outputs. An operation that has
    no translation raises a `NotImplementedError` which names it.
    """
    model = AbstractModel(functools.partial(program.build, Execution()))
    scope = jax.export.SymbolicScope()
    inputs = program.input_shapes(lambda name: jax.export.symbolic_shape(name, scope=scope)[0])
    params = model.select_params(weights)
    param_shapes = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), params
    )
    trace, outputs = jax.make_jaxpr(
        lambda params, inputs: program.apply(model.bind(params), inputs), return_shape=True
    )(param_shapes, inputs)

    arguments = [_constant(array) for array in jax.tree.leaves(params)]
    for name, aval in sorted(inputs.items()):
        arguments.append(Value(graph.input(aval.dtype, aval.shape, name), aval.shape))
    results = _translate_trace(graph, trace, arguments)
    declared = []
    for (path, aval), value in zip(jax.tree.leaves_with_path(outputs), results, strict=True):
        name = ".".join([OUTPUTS, *(part.key for part in path)])
        declared.append((name, _expand(graph, value, aval.shape), aval.dtype, aval.shape))
    return graph.finish(declared)


def _translate_trace(graph: Graph, trace: Any, inputs: Sequence[Value]) -> list[Value]:
    """Add all the equations of a jaxpr to an ONNX graph, and return the tensors of its outputs."""
    jaxpr, constants = getattr(trace, "jaxpr", trace), getattr(trace, "consts", ())
    arguments = [*map(_constant, constants), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

    def read(variable: Any) -> Value:
        """Return the ONNX tensor that stands for a variable or a literal of the jaxpr."""
        if hasattr(variable, "val"):  # It is a literal.
            return _constant(np.asarray(variable.val, variable.aval.dtype))
        return values[variable]

    for equation in jaxpr.eqns:
        results = _translate_equation(graph, equation, list(map(read, equation.invars)))
        for variable, value in zip(equation.outvars, results, strict=True):
            values[variable] = value
            if isinstance(value.tensor, str):
                graph.note_type(value.tensor, variable.aval.dtype, value.shape)
    return list(map(read, jaxpr.outvars))


def _translate_equation(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    """Add one equation of a jaxpr to an ONNX graph, and return the tensors of its outputs.

    An equation whose inputs are all constants is usually computed at once, without adding nodes.
    """
    name, params = equation.primitive.name, equation.params
    shapes = [variable.aval.shape for variable in equation.outvars]
    function_rule = None
    if name == "jit" and _is_defined_in_models(params["jaxpr"]):
        function_rule = FUNCTION_RULES.get(params["name"])
    if name in _CALLS and not function_rule:
        return _translate_trace(graph, params.get("jaxpr") or params["call_jaxpr"], inputs)
    if name == "scan":
        return _translate_scan(graph, equation, inputs)
    # A layer such as nnx.Dropout holds PRNG keys, but does not draw from them when predicting.
    if all(map(_is_prng_key, equation.outvars)):
        return [_constant(np.zeros(shape, np.uint32)) for shape in shapes]
    if any(map(_is_prng_key, equation.invars)):
        raise NotImplementedError(f"{name} (which draws random numbers)")
    if name == "broadcast_in_dim":
        return [_add_axes(graph, inputs[0], params["broadcast_dimensions"], len(shapes[0]))]
    is_constant = [isinstance(value.tensor, np.ndarray) for value in inputs]
    if name == "select_n" and is_constant[0] and np.size(inputs[0].tensor) == 1:
        return [inputs[1 + int(np.asarray(inputs[0].tensor).item())]]
    if name in ELEMENTWISE_RULES and not (all(is_constant) and is_static(shapes[0])):
        sizes_by_axis = zip(*(value.shape for value in inputs if value.shape), strict=True)
        shape = [next((size for size in sizes if size != 1), 1) for sizes in sizes_by_axis]
        tensors = [_flatten_bias(value, inputs) for value in inputs]
        return [Value(ELEMENTWISE_RULES[name](graph, equation, *tensors), shape)]

    tensors = _expand_all(graph, inputs, [variable.aval for variable in equation.invars])
    is_known = all(isinstance(tensor, np.ndarray) for tensor in tensors) and name != "dim_as_value"
    if is_known and all(map(is_static, shapes)):
        results = equation.primitive.bind(*tensors, **params)
        return list(map(_constant, results if equation.primitive.multiple_results else [results]))
    if not (rule := function_rule or OTHER_RULES.get(name)):
        raise NotImplementedError(name)
    results = rule(graph, equation, *tensors)
    return list(map(Value, results if isinstance(results, list) else [results], shapes))


def _is_prng_key(variable: Any) -> bool:
    """Return whether a variable of a jaxpr holds PRNG keys."""
    return jax.dtypes.issubdtype(variable.aval.dtype, jax.dtypes.prng_key)


def _is_defined_in_models(trace: Any) -> bool:
    """Return whether the function behind a jaxpr is defined in the package `spanbert_jax.models`.

    This tells our `gelu`, for example, from a user's function with the same name.
    """
    return models.__path__[0] in trace.jaxpr.debug_info.func_src_info


def _translate_scan(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    """Add a `jax.lax.scan` to the graph: unrolled if it is short, or else as an ONNX `Loop`."""
    if equation.params["reverse"]:
        raise NotImplementedError("a scan in reverse")
    trace, length = equation.params["jaxpr"], equation.params["length"]
    # The inputs are the constants, the carry and the stacks that are scanned. Versions of JAX
    # record these counts differently, but only a stack has one more axis than in the loop's body.
    carry_count = _count_unstacked(equation.outvars, trace.out_avals)
    first_stack = _count_unstacked(equation.invars, trace.in_avals)
    constants = inputs[: first_stack - carry_count]
    carry = inputs[first_stack - carry_count : first_stack]
    stacks = [
        Value(_expand(graph, value, variable.aval.shape), variable.aval.shape)
        for value, variable in zip(inputs[first_stack:], equation.invars[first_stack:], strict=True)
    ]
    avals = trace.out_avals
    carry_avals, stacked_avals = avals[:carry_count], avals[carry_count:]

    def add_step(graph: Graph, carry: list[Value], index: Tensor) -> list[Value]:
        """Add one iteration of a scan to an ONNX graph, and return its carry and outputs."""
        slices = [_index_stack(graph, stack, index) for stack in stacks]
        return _translate_trace(graph, trace, [*constants, *carry, *slices])

    outputs: list[Any]
    if is_static([length]) and length <= _MAX_UNROLLED_STEPS:
        outputs_by_step = []
        for number in range(length):
            results = add_step(graph, carry, np.array(number))
            carry = results[:carry_count]
            tensors = _expand_all(graph, results[carry_count:], stacked_avals)
            outputs_by_step.append([graph.op("Unsqueeze", part, np.array([0])) for part in tensors])
        outputs = _expand_all(graph, carry, carry_avals)
        for parts in zip(*outputs_by_step, strict=True):
            outputs.append(graph.op("Concat", *parts, axis=0))
    else:
        first_carry = _expand_all(graph, carry, carry_avals)
        body = graph.loop_body()
        index, condition = body.input("int64", ()), body.input("bool", ())
        carry = [Value(body.input(aval.dtype, aval.shape), aval.shape) for aval in carry_avals]
        tensors = _expand_all(body, add_step(body, carry, index), avals)
        declared = [
            (None, tensor, aval.dtype, aval.shape)
            for tensor, aval in zip(tensors, avals, strict=True)
        ]
        loop = body.finish([(None, condition, "bool", ()), *declared])
        loop_inputs = graph.scalar(length), np.array(True), *first_carry
        outputs = graph.op_with_outputs(len(avals), "Loop", *loop_inputs, body=loop)
    return [
        Value(tensor, variable.aval.shape)
        for tensor, variable in zip(outputs, equation.outvars, strict=True)
    ]


def _count_unstacked(variables: Sequence[Any], body_avals: Sequence[Any]) -> int:
    """Count a `jax.lax.scan`'s constants and carries among its input or output `variables`.

    These have as many axes as their counterparts `body_avals` in the loop's body, whereas an array
    that is scanned over, or stacked from the steps, has one more.
    """
    pairs = zip(variables, body_avals, strict=True)
    return sum(variable.aval.ndim == aval.ndim for variable, aval in pairs)


def _index_stack(graph: Graph, stack: Value, index: Tensor) -> Value:
    """Return the ONNX tensor for `stack[index]`, which is a constant if both are constants."""
    if isinstance(stack.tensor, np.ndarray) and isinstance(index, np.ndarray):
        return _constant(stack.tensor[int(index)])
    return Value(graph.op("Gather", stack.tensor, index), stack.shape[1:])


def _constant(array: Any) -> Value:
    """Wrap an array or a number as a constant tensor for an ONNX graph, together with its shape."""
    return Value(np.asarray(array), np.shape(array))


def _add_axes(graph: Graph, value: Value, axes: Sequence[int], rank: int) -> Value:
    """Insert axes of size 1 into a value, so that it has `rank` axes and its own are at `axes`."""
    sizes = dict(zip(axes, value.shape, strict=True))
    shape = [sizes.get(axis, 1) for axis in range(rank)]
    if isinstance(value.tensor, np.ndarray):
        return Value(value.tensor.reshape(shape), shape)
    if new_axes := [axis for axis in range(rank) if axis not in axes]:
        return Value(graph.op("Unsqueeze", value.tensor, np.array(new_axes)), shape)
    return Value(value.tensor, shape)


def _expand(graph: Graph, value: Value, shape: Shape) -> Tensor:
    """Broadcast a value's ONNX tensor to `shape`, adding a node to the graph only if necessary."""
    if tuple(value.shape) == tuple(shape):
        return value.tensor
    if isinstance(value.tensor, np.ndarray) and is_static(shape):
        return np.broadcast_to(value.tensor, shape)
    return graph.op("Expand", value.tensor, graph.sizes(shape))


def _expand_all(graph: Graph, values: Sequence[Value], avals: Sequence[Any]) -> list[Tensor]:
    """Return each value's tensor, broadcast to the shape of the corresponding abstract value."""
    return [_expand(graph, value, aval.shape) for value, aval in zip(values, avals, strict=True)]


def _flatten_bias(value: Value, operands: list[Value]) -> Tensor:
    """Return the ONNX tensor of an elementwise operand, flattened to a vector if it is a bias.

    A bias here is a constant whose axes all have size 1 except the last. ONNX Runtime fuses it with
    the matrix product before it only if it is a vector. It is flattened only if another of the
    operation's `operands` still gives the result its number of axes.
    """
    tensor = value.tensor
    keeps_rank = any(isinstance(other.tensor, str) and other.shape for other in operands)
    if isinstance(tensor, np.ndarray) and keeps_rank and tensor.size in tensor.shape[-1:]:
        return tensor.ravel()
    return tensor
