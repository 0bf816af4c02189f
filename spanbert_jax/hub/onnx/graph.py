"""Builds an ONNX graph whose sizes may be symbolic."""

import ast
import copy
import functools
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper

# A constant, or the name of what a node gives.
Tensor = np.ndarray | str
Shape = Sequence[Any]  # Of whole numbers and JAX's symbolic sizes.

_SIZE_OPERATORS = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Pow: "Pow",
    ast.USub: "Neg",
    "min": "Min",
    "max": "Max",
    "mod": "Mod",
}


class Graph:
    """A node is made only once for the same inputs. The constants are kept apart from the nodes."""

    def __init__(self) -> None:
        self.constants: dict[str, np.ndarray] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._types: dict[str, onnx.ValueInfoProto] = {}
        self._made: dict[Any, list[str]] = {}
        self._axes: dict[str, tuple[str, int]] = {}  # The input that shows each symbolic size.
        self._numbers, self._root = itertools.count(), self

    def input(self, dtype: Any, shape: Shape, name: str | None = None) -> str:
        name = name or self._new_name()
        self._inputs.append(_described(name, dtype, shape))
        for axis, size in enumerate(shape):
            self._axes.setdefault(str(size), (name, axis))
        return name

    def op(self, kind: str, *inputs: Tensor, **attributes: Any) -> str:
        return self.op_with_outputs(1, kind, *inputs, **attributes)[0]

    def op_with_outputs(
        self, count: int, kind: str, *inputs: Tensor, **attributes: Any
    ) -> list[str]:
        names = [self._name_of(x) for x in inputs]
        node = helper.make_node(kind, names, [], **attributes)
        if (key := (count, node.SerializeToString())) not in self._made:
            self._made[key] = [self._new_name() for _ in range(count)]
            node.output.extend(self._made[key])
            self._nodes.append(node)
        return self._made[key]

    def multiply(self, left: Tensor, right: Tensor) -> str:
        return self.op("MatMul", left, right)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        if isinstance(x, np.ndarray):
            return x.astype(dtype)
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sizes(self, shape: Shape) -> Tensor:
        """A vector of int64."""
        if is_static(shape):
            return np.array(shape, np.int64)
        # JAX prints a size as an expression of Python, but for its powers.
        expressions = (ast.parse(str(size).replace("^", "**"), mode="eval").body for size in shape)
        return self._root.op("Concat", *map(self._root._size, expressions), axis=0)

    def scalar(self, size: Any) -> Tensor:
        return self.op("Squeeze", self.sizes([size]))

    def reshape(self, x: Tensor, shape: Shape) -> str:
        return self.op("Reshape", x, self.sizes(shape), allowzero=1)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        if isinstance(x, np.ndarray):
            return x.transpose(axes)
        return x if list(axes) == sorted(axes) else self.op("Transpose", x, perm=list(axes))

    def iota(self, size: Any, axis: int, rank: int) -> str:
        """Counts along one axis, in int64. All others have the size 1."""
        numbers = self.op("Range", np.array(0), self.scalar(size), np.array(1))
        return self.reshape(numbers, [-1 if each == axis else 1 for each in range(rank)])

    def note_type(self, name: str, dtype: Any, shape: Shape) -> None:
        """ONNX Runtime fuses nodes and shares their memory only where it knows their shapes."""
        self._types.setdefault(name, _described(name, dtype, shape))

    def body(self) -> Self:
        """The graph of a loop, which sees all that has been made so far."""
        inner = copy.copy(self)
        inner._nodes, inner._inputs, inner._types, inner._made = [], [], {}, dict(self._made)
        return inner

    def finished(self, outputs: Sequence[tuple[str | None, Tensor, Any, Shape]]) -> onnx.GraphProto:
        """Takes any name of each output, and its tensor, type and shape."""
        described = []
        for name, x, dtype, shape in outputs:
            described.append(_described(name or self._new_name(), dtype, shape))
            self._nodes.append(
                helper.make_node("Identity", [self._name_of(x)], [described[-1].name])
            )
        made = {name for node in self._nodes for name in node.output}
        types = [x for name, x in self._types.items() if name in made]
        return helper.make_graph(self._nodes, "graph", self._inputs, described, value_info=types)

    def _size(self, node: Any) -> Tensor:
        match node:
            case ast.Constant(value):
                return np.array([value], np.int64)
            case ast.Name(name):
                source, axis = self._axes[name]
                return self.op("Shape", source, start=axis, end=axis + 1)
            case ast.Call(ast.Name("floordiv"), arguments):
                a, b = map(self._size, arguments)
                return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)
            case ast.Call(ast.Name(name), arguments):
                pairwise = functools.partial(self.op, _SIZE_OPERATORS[name])
                return functools.reduce(pairwise, map(self._size, arguments))
            case ast.UnaryOp(operator, operand):
                return self.op(_SIZE_OPERATORS[type(operator)], self._size(operand))
        return self.op(
            _SIZE_OPERATORS[type(node.op)], self._size(node.left), self._size(node.right)
        )

    def _name_of(self, x: Tensor) -> str:
        if isinstance(x, str):
            return x
        digest = hashlib.sha256(f"{x.dtype}{x.shape}".encode())
        digest.update(x.tobytes())
        self.constants.setdefault(name := digest.hexdigest()[:24], x)
        return name

    def _new_name(self) -> str:
        return f"_{next(self._numbers)}"


def is_static(shape: Shape) -> bool:
    return all(isinstance(size, int | np.integer) for size in shape)


def _described(name: str, dtype: Any, shape: Shape) -> onnx.ValueInfoProto:
    sizes = [int(size) if is_static([size]) else str(size) for size in shape]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes
    )
