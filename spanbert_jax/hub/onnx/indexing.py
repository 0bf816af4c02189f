"""The rules for slicing, gathering and scattering."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spanbert_jax.hub.onnx.graph import Graph, Shape, Tensor

_FAR = np.iinfo(np.int64).max


def static_slice(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    starts, stops, steps = (
        equation.params[x] for x in ("start_indices", "limit_indices", "strides")
    )
    axes = range(len(starts))
    return graph.op("Slice", x, *map(graph.sizes, (starts, stops, axes, steps or [1] * len(axes))))


def dynamic_slice(graph: Graph, equation: Any, x: Tensor, *starts: Tensor) -> Tensor:
    shape, sizes = equation.invars[0].aval.shape, equation.params["slice_sizes"]
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=False)):
        if size != shape[axis]:
            first = _clipped(graph, graph.cast(start, "int64"), shape[axis] - size)
            first = graph.reshape(first, [1])
            x = graph.op(
                "Slice", x, first, graph.op("Add", first, graph.sizes([size])), np.array([axis])
            )
    return x


def reverse(graph: Graph, equation: Any, x: Tensor) -> Tensor:
    axes = np.array(equation.params["dimensions"])
    backwards = np.full_like(axes, -1)
    return graph.op("Slice", x, backwards, np.full_like(axes, -_FAR), axes, backwards)


def pad(graph: Graph, equation: Any, x: Tensor, filler: Tensor) -> Tensor:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return graph.op("Pad", x, graph.sizes([*before, *after]), filler)


def gather(graph: Graph, equation: Any, x: Tensor, indices: Tensor) -> Tensor:
    """An index beyond an edge reads the edge."""
    numbers, shape = equation.params["dimension_numbers"], equation.invars[0].aval.shape
    layout = _Layout(equation, equation.outvars[0].aval.shape, *numbers)
    rows, _ = layout.rows(graph, indices)
    table = x if layout.leading == 1 else graph.reshape(x, [-1, *shape[layout.leading :]])
    return graph.op("Gather", table, rows)


def scatter(
    reduction: str, graph: Graph, equation: Any, x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    """An update beyond an edge is dropped, into a spare row."""
    shape, _, given = (each.aval.shape for each in equation.invars)
    layout = _Layout(equation, given, *equation.params["dimension_numbers"])
    count, width = math.prod(shape[: layout.leading]), math.prod(shape[layout.leading :])
    rows, is_inside = layout.rows(graph, indices)
    if equation.params["mode"].name != "CLIP":
        rows = graph.op("Where", is_inside, rows, graph.scalar(count))
    table = graph.op("Pad", graph.reshape(x, [count, width]), np.array([0, 0, 1, 0]))
    # ScatterND would be simpler, but its threads may race where an index is repeated.
    places = graph.op("Expand", graph.reshape(rows, [-1, 1]), graph.sizes([1, width]))
    updates = graph.reshape(updates, [-1, width])
    table = graph.op("ScatterElements", table, places, updates, reduction=reduction)
    return graph.reshape(graph.op("Slice", table, np.array([0]), np.array([-1])), shape)


class _Layout:
    """Where the windows of a gather or a scatter lie in its operand.

    The operand is seen as a table. Its last axes, which every window takes whole, are one row.
    """

    def __init__(
        self,
        equation: Any,
        windows: Shape,
        window_axes: Sequence[int],
        collapsed: Sequence[int],
        indexed: Sequence[int],
        batched: Sequence[int],
        batched_in_indices: Sequence[int],
    ) -> None:
        self._shape, self._indexed = equation.invars[0].aval.shape, list(indexed)
        others = [axis for axis in range(len(windows)) if axis not in window_axes]
        kept = [axis for axis in range(len(self._shape)) if axis not in (*collapsed, *batched)]
        # For each of the operand's axes that the windows run along, that axis of the windows.
        self._sizes = {axis: windows[own] for axis, own in zip(kept, window_axes, strict=True)}
        self._along = dict(zip(kept, window_axes, strict=True))
        self._along |= {x: others[y] for x, y in zip(batched, batched_in_indices, strict=True)}
        self.leading, rank = len(self._shape), len(windows)
        while (
            (last := self.leading - 1) > 0
            and last in kept
            and last not in indexed
            and (self._along[last], self._sizes[last]) == (rank - 1, self._shape[last])
        ):
            self.leading, rank = last, rank - 1
        self._windows = windows[:rank]
        self._index_shape = [
            size if axis in others else 1 for axis, size in enumerate(windows[:rank])
        ]

    def rows(self, graph: Graph, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The row of each element of the windows, and whether its window is inside the operand."""
        add = functools.partial(graph.op, "Add")
        rows: Tensor = np.array(0)
        is_inside: Tensor = np.array(True)
        for axis, size in enumerate(self._shape[: self.leading]):
            rows = graph.op("Mul", rows, graph.scalar(size))
            if axis in self._indexed:
                given = graph.op("Gather", indices, np.array(self._indexed.index(axis)), axis=-1)
                given = graph.reshape(graph.cast(given, "int64"), self._index_shape)
                start = _clipped(graph, given, size - self._sizes.get(axis, 1))
                rows, is_inside = (
                    add(rows, start),
                    graph.op("And", is_inside, graph.op("Equal", start, given)),
                )
            if (own := self._along.get(axis)) is not None:
                rows = add(rows, graph.iota(self._windows[own], own, len(self._windows)))
        return graph.op("Expand", rows, graph.sizes(self._windows)), is_inside


def _clipped(graph: Graph, x: Tensor, most: Any) -> Tensor:
    return graph.op("Clip", x, np.array(0), graph.scalar(most))
