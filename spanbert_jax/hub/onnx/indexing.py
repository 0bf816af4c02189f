"""The rules that write JAX's slicing, gathering and scattering primitives in ONNX."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spanbert_jax.hub.onnx.graph import Graph, Shape, Tensor

_MAX_INDEX = np.iinfo(np.int64).max


def static_slice(graph: Graph, equation: Any, operand: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `slice`, whose bounds depend only on shapes."""
    starts, stops = equation.params["start_indices"], equation.params["limit_indices"]
    axes = range(len(starts))
    steps = equation.params["strides"] or [1] * len(axes)
    return graph.op("Slice", operand, *map(graph.sizes, (starts, stops, axes, steps)))


def dynamic_slice(graph: Graph, equation: Any, operand: Tensor, *starts: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `dynamic_slice`, and return the result.

    As in JAX, a slice that would cross an edge of the operand is moved inside it.
    """
    shape, sizes = equation.invars[0].aval.shape, equation.params["slice_sizes"]
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=False)):
        if size != shape[axis]:
            first = _clip(graph, graph.cast(start, "int64"), shape[axis] - size)
            first = graph.reshape(first, [1])
            stop = graph.op("Add", first, graph.sizes([size]))
            operand = graph.op("Slice", operand, first, stop, np.array([axis]))
    return operand


def reverse(graph: Graph, equation: Any, operand: Tensor) -> Tensor:
    """Add an ONNX node for JAX's `rev`, which reverses some axes, and return the result."""
    axes = np.array(equation.params["dimensions"])
    minus_ones = np.full_like(axes, -1)
    return graph.op("Slice", operand, minus_ones, np.full_like(axes, -_MAX_INDEX), axes, minus_ones)


def pad(graph: Graph, equation: Any, operand: Tensor, filler: Tensor) -> Tensor:
    """Add an ONNX node for JAX's `pad`. Padding between elements is not supported."""
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return graph.op("Pad", operand, graph.sizes([*before, *after]), filler)


def gather(graph: Graph, equation: Any, operand: Tensor, indices: Tensor) -> Tensor:
    """Add ONNX nodes for JAX's `gather`. Indices that are out of bounds are clipped."""
    shape = equation.invars[0].aval.shape
    result_shape = equation.outvars[0].aval.shape
    windows = _Windows(equation, result_shape, *equation.params["dimension_numbers"])
    rows, _ = windows.find_rows(graph, indices)
    if windows.leading_axes != 1:
        operand = graph.reshape(operand, [-1, *shape[windows.leading_axes :]])
    return graph.op("Gather", operand, rows)


def scatter(
    reduction: str, graph: Graph, equation: Any, operand: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    """Add ONNX nodes for JAX's `scatter`, and return the updated operand.

    `reduction` says how an update is combined with the old value: "add", "max", "min", or "none" to
    replace it.

    Unless the equation asks for clipping, an update that is out of bounds is dropped, by writing
    it to a spare row.
    """
    shape, _, updates_shape = (variable.aval.shape for variable in equation.invars)
    windows = _Windows(equation, updates_shape, *equation.params["dimension_numbers"])
    row_count = math.prod(shape[: windows.leading_axes])
    width = math.prod(shape[windows.leading_axes :])
    rows, is_inside = windows.find_rows(graph, indices)
    if equation.params["mode"].name != "CLIP":
        rows = graph.op("Where", is_inside, rows, graph.scalar(row_count))
    table = graph.op("Pad", graph.reshape(operand, [row_count, width]), np.array([0, 0, 1, 0]))
    # ScatterND would be simpler, but its threads may race where an index is repeated.
    targets = graph.op("Expand", graph.reshape(rows, [-1, 1]), graph.sizes([1, width]))
    updates = graph.reshape(updates, [-1, width])
    table = graph.op("ScatterElements", table, targets, updates, reduction=reduction)
    return graph.reshape(graph.op("Slice", table, np.array([0]), np.array([-1])), shape)


class _Windows:
    """Locates in an operand the windows that a gather reads or a scatter writes.

    The operand is treated as a table. The last axes, which every window covers in full, make up
    one row, and the `leading_axes` before them number the rows.

    Args:
        equation: The gather or the scatter.
        windows_shape: The shape of the gather's result, or of the scatter's updates.
        window_axes: The axes of that shape that run within a window. This argument and the
            following ones are the equation's dimension numbers.
        collapsed: The operand's axes along which a window has size 1 and no axis.
        indexed: The operand's axis for each component of an index.
        batched: The operand's batch axes.
        batched_in_indices: The corresponding batch axes of the indices.
    """

    def __init__(
        self,
        equation: Any,
        windows_shape: Shape,
        window_axes: Sequence[int],
        collapsed: Sequence[int],
        indexed: Sequence[int],
        batched: Sequence[int],
        batched_in_indices: Sequence[int],
    ) -> None:
        """Work out how a JAX gather or scatter can be done on whole rows of a flattened operand.

        A window is the slice of the operand that one index selects. `windows_shape` is the shape of
        the gather's result or of the scatter's updates, and the further arguments are the fields of
        the equation's dimension numbers.
        """
        self._shape = equation.invars[0].aval.shape
        self._indexed = list(indexed)
        index_axes = [axis for axis in range(len(windows_shape)) if axis not in window_axes]
        kept = [axis for axis in range(len(self._shape)) if axis not in (*collapsed, *batched)]
        # For each axis of the operand that the windows run along, that axis of `windows_shape`.
        self._window_axis = dict(zip(kept, window_axes, strict=True))
        self._window_size = {axis: windows_shape[self._window_axis[axis]] for axis in kept}
        for axis, axis_of_indices in zip(batched, batched_in_indices, strict=True):
            self._window_axis[axis] = index_axes[axis_of_indices]

        self.leading_axes = len(self._shape)
        rank = len(windows_shape)
        while (
            (last := self.leading_axes - 1) > 0
            and last in kept
            and last not in indexed
            and self._window_axis[last] == rank - 1
            and self._window_size[last] == self._shape[last]
        ):
            self.leading_axes -= 1
            rank -= 1
        self._rows_shape = windows_shape[:rank]
        self._index_shape = [
            size if axis in index_axes else 1 for axis, size in enumerate(self._rows_shape)
        ]

    def find_rows(self, graph: Graph, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Add ONNX nodes that turn the indices of a JAX gather or scatter into plain row numbers.

        The operand is viewed as a table whose leading axes are flattened into rows. Returns the
        rows to read or write, clipped to the table, and whether each index was in bounds before
        clipping.
        """
        rows: Tensor = np.array(0)
        is_inside: Tensor = np.array(True)
        for axis, size in enumerate(self._shape[: self.leading_axes]):
            rows = graph.op("Mul", rows, graph.scalar(size))
            if axis in self._indexed:
                index = graph.op("Gather", indices, np.array(self._indexed.index(axis)), axis=-1)
                index = graph.reshape(graph.cast(index, "int64"), self._index_shape)
                start = _clip(graph, index, size - self._window_size.get(axis, 1))
                rows = graph.op("Add", rows, start)
                is_inside = graph.op("And", is_inside, graph.op("Equal", start, index))
            if (window_axis := self._window_axis.get(axis)) is not None:
                count = self._rows_shape[window_axis]
                rows = graph.op("Add", rows, graph.iota(count, window_axis, len(self._rows_shape)))
        return graph.op("Expand", rows, graph.sizes(self._rows_shape)), is_inside


def _clip(graph: Graph, indices: Tensor, maximum: Any) -> Tensor:
    """Limit int64 indices to the range from 0 to `maximum`, which may be a symbolic size."""
    return graph.op("Clip", indices, np.array(0), graph.scalar(maximum))
