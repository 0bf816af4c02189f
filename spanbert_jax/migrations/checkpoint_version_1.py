"""Reads the optimiser's state from a checkpoint of format version 1, which release 0.1.0 wrote.

That format stores only AdamW's two moments, each as a tree with the shape of the parameters.
"""

import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

Tree = dict[str, Any]

_MOMENT_NAMES = {"mu": "first_moments", "nu": "second_moments"}


def read_upgraded(
    read: Callable[[Tree], Tree],
    step_shape: Any,
    param_shapes: Tree,
    optimizer_names: Iterable[str],
) -> Tree:
    """Read a version 1 checkpoint, and return its arrays in the layout of the current version.

    Args:
      read: Reads the arrays that a tree of shapes describes from the checkpoint.
      step_shape: The shape of the step counter.
      param_shapes: The shapes of the model's parameters.
      optimizer_names: The names of the optimiser's arrays, such as "mu.encoder.tokens.embedding".
    """
    moment_shapes = dict.fromkeys(_MOMENT_NAMES.values(), param_shapes)
    saved = read({"step": step_shape, "params": param_shapes, **moment_shapes})
    optimizer = {}
    for name in optimizer_names:
        if moment := re.search(r"(?:^|\.)(mu|nu)\.(.+)", name):
            tree = saved[_MOMENT_NAMES[moment[1]]]
            optimizer[name] = functools.reduce(operator.getitem, moment[2].split("."), tree)
        else:  # Every other array of AdamW is a counter that equals the step.
            optimizer[name] = saved["step"].copy()
    return {"step": saved["step"], "params": saved["params"], "optimizer": optimizer}
