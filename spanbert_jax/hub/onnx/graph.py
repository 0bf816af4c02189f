"""Builds an ONNX graph whose axis sizes may be symbolic."""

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

Tensor = np.ndarray | str  # A constant, or the name of a graph's input or of a node's output.
Shape = Sequence[Any]  # Each size is an integer or one of JAX's symbolic sizes.

# The ONNX operator for each operation that may occur in a symbolic size.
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
    """An ONNX graph under construction, in which equal nodes are created only once.

    Attributes:
        constants: The arrays that the nodes refer to, by name. They are not part of the finished
            graph, so that the caller can store them in a file that several graphs share.
    """

    def __init__(self) -> None:
        """Start an empty ONNX graph, to which inputs and nodes can be added."""
        self.constants: dict[str, np.ndarray] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._types: dict[str, onnx.ValueInfoProto] = {}
        self._outputs_by_node: dict[Any, list[str]] = {}
        # For each symbolic size, the name of an input and the axis of it that has this size.
        self._size_sources: dict[str, tuple[str, int]] = {}
        self._name_counter = itertools.count()
        self._root = self  # In the body of a loop, this stays the outermost graph.

    def input(self, dtype: Any, shape: Shape, name: str | None = None) -> str:
        """Declare an input of the graph, and return its name."""
        name = name or self._new_name()
        self._inputs.append(_value_info(name, dtype, shape))
        for axis, size in enumerate(shape):
            self._size_sources.setdefault(str(size), (name, axis))
        return name

    def op(self, operator: str, *inputs: Tensor, **attributes: Any) -> str:
        """Add a node that applies an ONNX operator, and return the name of its only output."""
        return self.op_with_outputs(1, operator, *inputs, **attributes)[0]

    def op_with_outputs(
        self, count: int, operator: str, *inputs: Tensor, **attributes: Any
    ) -> list[str]:
        """Add a node that applies an ONNX operator, and return the names of its `count` outputs."""
        node = helper.make_node(operator, list(map(self._name_of, inputs)), [], **attributes)
        key = count, node.SerializeToString()
        if key not in self._outputs_by_node:
            self._outputs_by_node[key] = [self._new_name() for _ in range(count)]
            node.output.extend(self._outputs_by_node[key])
            self._nodes.append(node)
        return self._outputs_by_node[key]

    def multiply(self, left: Tensor, right: Tensor) -> str:
        """Add an ONNX node for the matrix product `left @ right`, and return its output's name."""
        return self.op("MatMul", left, right)

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        """Convert a tensor to another dtype. A constant is converted at once, without a node."""
        if isinstance(tensor, np.ndarray):
            return tensor.astype(dtype)
        return self.op("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sizes(self, shape: Shape) -> Tensor:
        """Return an ONNX int64 vector that holds the sizes in `shape`.

        Fixed sizes give a constant. For a symbolic size, such as the batch size, nodes are added
        that compute it from the shapes of the graph's inputs.
        """
        if is_static(shape):
            return np.array(shape, np.int64)
        # JAX prints a symbolic size as a Python expression, except that it writes powers with ^.
        expressions = (ast.parse(str(size).replace("^", "**"), mode="eval").body for size in shape)
        return self._root.op("Concat", *map(self._root._evaluate_size, expressions), axis=0)

    def scalar(self, size: Any) -> Tensor:
        """Return an ONNX int64 scalar for an axis size, which may be known only at run time."""
        return self.op("Squeeze", self.sizes([size]))

    def reshape(self, tensor: Tensor, shape: Shape) -> str:
        """Add a node that gives a tensor a new shape, and return the name of its result."""
        return self.op("Reshape", tensor, self.sizes(shape), allowzero=1)

    def transpose(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        """Permute a tensor's axes. No node is added for a constant, or if nothing moves."""
        if isinstance(tensor, np.ndarray):
            return tensor.transpose(axes)
        if list(axes) == sorted(axes):
            return tensor
        return self.op("Transpose", tensor, perm=list(axes))

    def iota(self, size: Any, axis: int, rank: int) -> str:
        """Add ONNX nodes for `arange(size)` in int64, and return the name of the result.

        The result has `rank` axes. The numbers run along `axis`, and all other axes have size 1.
        """
        numbers = self.op("Range", np.array(0), self.scalar(size), np.array(1))
        return self.reshape(numbers, [-1 if index == axis else 1 for index in range(rank)])

    def note_type(self, name: str, dtype: Any, shape: Shape) -> None:
        """Record a tensor's dtype and shape, so ONNX Runtime can fuse nodes and reuse memory."""
        self._types.setdefault(name, _value_info(name, dtype, shape))

    def loop_body(self) -> Self:
        """Return a new graph for the body of an ONNX `Loop`, which can use this graph's tensors."""
        body = copy.copy(self)
        body._nodes = []
        body._inputs = []
        body._types = {}
        body._outputs_by_node = dict(self._outputs_by_node)
        return body

    def finish(self, outputs: Sequence[tuple[str | None, Tensor, Any, Shape]]) -> onnx.GraphProto:
        """Declare the outputs, and return the graph as an ONNX protocol buffer.

        Args:
            outputs: For each output, its name (None for any name), tensor, dtype and shape.
        """
        declared = []
        for name, tensor, dtype, shape in outputs:
            info = _value_info(name or self._new_name(), dtype, shape)
            declared.append(info)
            self._nodes.append(helper.make_node("Identity", [self._name_of(tensor)], [info.name]))
        computed = {name for node in self._nodes for name in node.output}
        types = [info for name, info in self._types.items() if name in computed]
        return helper.make_graph(self._nodes, "graph", self._inputs, declared, value_info=types)

    def _evaluate_size(self, expression: Any) -> Tensor:
        """Add ONNX nodes that compute an axis size at run time, as a vector of length 1.

        `expression` is the Python syntax tree of a symbolic size, such as `2 * length + 1`.
        """
        evaluate = self._evaluate_size
        match expression:
            case ast.Constant(value):
                return np.array([value], np.int64)
            case ast.Name(name):
                source, axis = self._size_sources[name]
                return self.op("Shape", source, start=axis, end=axis + 1)
            case ast.Call(ast.Name("floordiv"), arguments):
                dividend, divisor = map(evaluate, arguments)
                multiple = self.op("Sub", dividend, self.op("Mod", dividend, divisor))
                return self.op("Div", multiple, divisor)
            case ast.Call(ast.Name(name), arguments):
                pairwise = functools.partial(self.op, _SIZE_OPERATORS[name])
                return functools.reduce(pairwise, map(evaluate, arguments))
            case ast.UnaryOp(operator, operand):
                return self.op(_SIZE_OPERATORS[type(operator)], evaluate(operand))
        binary_operator = _SIZE_OPERATORS[type(expression.op)]
        return self.op(binary_operator, evaluate(expression.left), evaluate(expression.right))

    def _name_of(self, tensor: Tensor) -> str:
        """Return the name by which ONNX nodes refer to a tensor.

        A string already is such a name. A NumPy array is named by a hash of its content, and is
        recorded among the graph's constants.
        """
        if isinstance(tensor, str):
            return tensor
        digest = hashlib.sha256(f"{tensor.dtype}{tensor.shape}".encode())
        digest.update(tensor.tobytes())
        name = digest.hexdigest()[:24]
        self.constants.setdefault(name, tensor)
        return name

    def _new_name(self) -> str:
        """Return a name that no other tensor in this graph or in its loops has."""
        return f"_{next(self._name_counter)}"


def is_static(shape: Shape) -> bool:
    """Return whether a shape has only integers, and no symbolic size."""
    return all(isinstance(size, int | np.integer) for size in shape)


def _value_info(name: str, dtype: Any, shape: Shape) -> onnx.ValueInfoProto:
    """Return ONNX's description of a tensor's name, dtype and shape."""
    sizes = [int(size) if is_static([size]) else str(size) for size in shape]
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, sizes)
