"""Walks the trace of a program, and adds its equations to a graph.

What depends on the weights alone is computed at once. So a short loop, such as that over the
layers, is unrolled, and each of its products has a constant matrix, which ONNX Runtime packs.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from spanbert_jax import models
from spanbert_jax.hub.onnx.graph import Graph, Shape, Tensor, is_static
from spanbert_jax.hub.onnx.primitives import ELEMENTWISE, FUNCTIONS, OTHERS
from spanbert_jax.inference.onnx_graphs import OUTPUTS
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Weights
from spanbert_jax.training.programs import Program

_MOST_UNROLLED = 64
_CALLS = ("jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call")


class Value(NamedTuple):
    """It is broadcast only when it must be, so its shape may have a 1 where the trace's has not."""

    tensor: Tensor
    shape: Shape


def translate(program: Program, weights: Weights, graph: Graph) -> Any:
    """Gives the finished graph. An output is named by its path among the program's outputs."""
    model = AbstractModel(functools.partial(program.build, Execution()))
    scope = jax.export.SymbolicScope()
    inputs = program.input_shapes(lambda name: jax.export.symbolic_shape(name, scope=scope)[0])
    params = model.pick(weights)
    trace, outputs = jax.make_jaxpr(
        lambda params, inputs: program.apply(model.bind(params), inputs), return_shape=True
    )(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), params), inputs)
    given = [_constant(x) for x in jax.tree.leaves(params)]
    given += [
        Value(graph.input(x.dtype, x.shape, name), x.shape) for name, x in sorted(inputs.items())
    ]
    results = zip(jax.tree.leaves_with_path(outputs), _walk(graph, trace, given), strict=True)
    return graph.finished(
        [
            (
                ".".join([OUTPUTS, *(x.key for x in path)]),
                _whole(graph, value, own.shape),
                own.dtype,
                own.shape,
            )
            for (path, own), value in results
        ]
    )


def _walk(graph: Graph, trace: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr, constants = getattr(trace, "jaxpr", trace), getattr(trace, "consts", ())
    given = [*map(_constant, constants), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(x: Any) -> Value:
        return _constant(np.asarray(x.val, x.aval.dtype)) if hasattr(x, "val") else values[x]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, list(map(read, equation.invars)))
        for variable, value in zip(equation.outvars, results, strict=True):
            values[variable] = value
            if isinstance(value.tensor, str):
                graph.note_type(value.tensor, variable.aval.dtype, value.shape)
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    name, params = equation.primitive.name, equation.params
    shapes = [x.aval.shape for x in equation.outvars]
    function = FUNCTIONS.get(params["name"]) if name == "jit" and _is_ours(params) else None
    if name in _CALLS and not function:
        return _walk(graph, params.get("jaxpr") or params["call_jaxpr"], inputs)
    if name == "scan":
        return _scan(graph, equation, inputs)
    if name == "broadcast_in_dim":
        return [_broadcast(graph, inputs[0], params["broadcast_dimensions"], len(shapes[0]))]
    is_constant = [isinstance(x.tensor, np.ndarray) for x in inputs]
    if name == "select_n" and is_constant[0] and np.size(inputs[0].tensor) == 1:
        return [inputs[1 + int(np.asarray(inputs[0].tensor).item())]]
    if name in ELEMENTWISE and not (all(is_constant) and is_static(shapes[0])):
        axes = zip(*(x.shape for x in inputs if x.shape), strict=True)
        shape = [next((size for size in sizes if size != 1), 1) for sizes in axes]
        tensors = [x.tensor if all(is_constant) else _unpadded(x, inputs) for x in inputs]
        return [Value(ELEMENTWISE[name](graph, equation, *tensors), shape)]

    tensors = [
        _whole(graph, x, own.aval.shape) for x, own in zip(inputs, equation.invars, strict=True)
    ]
    is_known = all(isinstance(x, np.ndarray) for x in tensors) and name != "dim_as_value"
    if is_known and all(map(is_static, shapes)):
        results = equation.primitive.bind(*tensors, **params)
        return list(map(_constant, results if equation.primitive.multiple_results else [results]))
    if not (rule := function or OTHERS.get(name)):
        raise NotImplementedError(name)
    results = rule(graph, equation, *tensors)
    return list(map(Value, results if isinstance(results, list) else [results], shapes))


def _is_ours(params: dict[str, Any]) -> bool:
    """A user's function may have the same name as one of ours."""
    return models.__path__[0] in params["jaxpr"].jaxpr.debug_info.func_src_info


def _scan(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    params, length = equation.params, equation.params["length"]
    trace = params["jaxpr"]
    # Versions of JAX count these differently, but only what is stacked has a further axis.
    carried = _count_alike(equation.outvars, trace.out_avals)
    fixed = _count_alike(equation.invars, trace.in_avals) - carried
    constants, carry = inputs[:fixed], inputs[fixed : fixed + carried]
    pairs = list(zip(inputs, equation.invars, strict=True))[fixed + carried :]
    stacks = [Value(_whole(graph, x, own.aval.shape), own.aval.shape) for x, own in pairs]
    avals = trace.out_avals
    if params["reverse"]:
        raise NotImplementedError("a scan in reverse")

    def step(graph: Graph, carry: list[Value], index: Tensor) -> list[Value]:
        return _walk(graph, trace, [*constants, *carry, *(_row(graph, x, index) for x in stacks)])

    def wholes(graph: Graph, values: list[Value], avals: Sequence[Any]) -> list[Tensor]:
        return [_whole(graph, x, own.shape) for x, own in zip(values, avals, strict=False)]

    outputs: list[Any]
    if is_static([length]) and length <= _MOST_UNROLLED:
        given = []
        for number in range(length):
            results = step(graph, carry, np.array(number))
            carry, own = results[:carried], wholes(graph, results[carried:], avals[carried:])
            given.append([graph.op("Unsqueeze", x, np.array([0])) for x in own])
        outputs = wholes(graph, carry, avals)
        outputs += [graph.op("Concat", *parts, axis=0) for parts in zip(*given, strict=True)]
    else:
        first, body = wholes(graph, carry, avals), graph.body()
        index, goes_on = body.input("int64", ()), body.input("bool", ())
        carry = [Value(body.input(x.dtype, x.shape), x.shape) for x in avals[:carried]]
        tensors = wholes(body, step(body, carry, index), avals)
        described = [(None, x, own.dtype, own.shape) for x, own in zip(tensors, avals, strict=True)]
        loop = body.finished([(None, goes_on, "bool", ()), *described])
        starts = graph.scalar(length), np.array(True), *first
        outputs = graph.op_with_outputs(len(avals), "Loop", *starts, body=loop)
    return [Value(x, own.aval.shape) for x, own in zip(outputs, equation.outvars, strict=True)]


def _count_alike(variables: Sequence[Any], avals: Sequence[Any]) -> int:
    return sum(x.aval.ndim == own.ndim for x, own in zip(variables, avals, strict=True))


def _row(graph: Graph, stack: Value, index: Tensor) -> Value:
    if isinstance(stack.tensor, np.ndarray) and isinstance(index, np.ndarray):
        return _constant(stack.tensor[int(index)])
    return Value(graph.op("Gather", stack.tensor, index), stack.shape[1:])


def _constant(x: Any) -> Value:
    return Value(np.asarray(x), np.shape(x))


def _broadcast(graph: Graph, x: Value, axes: Sequence[int], rank: int) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    shape, new = (
        [sizes.get(axis, 1) for axis in range(rank)],
        [n for n in range(rank) if n not in axes],
    )
    if isinstance(x.tensor, np.ndarray):
        return Value(x.tensor.reshape(shape), shape)
    return Value(graph.op("Unsqueeze", x.tensor, np.array(new)) if new else x.tensor, shape)


def _whole(graph: Graph, x: Value, shape: Shape) -> Tensor:
    if tuple(x.shape) == tuple(shape):
        return x.tensor
    if isinstance(x.tensor, np.ndarray) and is_static(shape):
        return np.broadcast_to(x.tensor, shape)
    return graph.op("Expand", x.tensor, graph.sizes(shape))


def _unpadded(x: Value, inputs: list[Value]) -> Tensor:
    """A bias loses its leading axes, or ONNX Runtime would not fuse it with what comes before."""
    keeps_rank = any(isinstance(other.tensor, str) and other.shape for other in inputs)
    if isinstance(x.tensor, np.ndarray) and keeps_rank and x.tensor.size in x.tensor.shape[-1:]:
        return x.tensor.ravel()
    return x.tensor
