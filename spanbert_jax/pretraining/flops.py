"""Counts the FLOPs of code that this package has not seen, such as a user's loss."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core


def count_product_flops(function: Callable[..., Any], *shapes: Any) -> int:
    """Return the FLOPs of the matrix products in a function, for arguments of these shapes.

    The function is traced, and neither compiled nor run.
    """
    return _count(jax.make_jaxpr(function)(*shapes).jaxpr)


def _count(program: core.Jaxpr) -> int:
    """Return the FLOPs of the matrix products in a traced program and in those that it calls."""
    flops = 0
    for equation in program.eqns:
        name = equation.primitive.name
        if name == "dot_general":
            (summed_axes, _), _ = equation.params["dimension_numbers"]
            left: Any = equation.invars[0].aval
            result: Any = equation.outvars[0].aval
            flops += 2 * result.size * math.prod(left.shape[axis] for axis in summed_axes)
        # Only one branch of a `cond` runs. Other operations call at most one costly program.
        inner = max(map(_count, core.jaxprs_in_params(equation.params)), default=0)
        flops += inner * (equation.params["length"] if name == "scan" else 1)
    return flops
