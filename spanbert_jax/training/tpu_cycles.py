"""Estimating a compiled program's running time from the TPU compiler's cycle counts.

The compiler's own total counts the body of a loop only once, so this module adds up the counts of
the individual operations. The compiler gives no count for custom kernels or for communication.
"""

import functools
import re

_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) \(.*?\{$(.*?)(?=^\}\n\n(?!\})|\Z)", re.M | re.S)
_CYCLES = re.compile(r'"estimated_cycles":"(\d+)"')
_LOOP = re.compile(r" while\(.*condition=(%[^\s,]+), body=(%[^\s,]+)")
_BRANCHES = re.compile(r" conditional\(.*branch_computations=\{(.*?)\}")
_CALL = re.compile(r" call\(.*to_apply=(%[^\s,]+)")
_LOOP_BOUND = re.compile(r"= s32\[\]\S* constant\((\d+)\)")


def estimated_cycles(hlo_text: str) -> int:
    """Return the clock cycles that a TPU needs to run a program, given its optimised HLO as text.

    A loop counts once for each iteration, and a conditional counts as its most expensive branch.
    """
    bodies = {entry or name: body for entry, name, body in _COMPUTATION.findall(hlo_text)}

    @functools.cache
    def count_cycles(computation: str) -> int:
        """Return the TPU cycles of the named HLO computation, including all that it calls."""
        body = bodies[computation]
        total = sum(map(int, _CYCLES.findall(body)))
        total += sum(map(count_cycles, _CALL.findall(body)))
        for condition, loop_body in _LOOP.findall(body):
            # A scan counts from 0 up to a constant in its condition.
            iterations = max(map(int, _LOOP_BOUND.findall(bodies[condition])), default=1)
            total += iterations * count_cycles(loop_body)
        for branches in _BRANCHES.findall(body):
            total += max(map(count_cycles, branches.split(", ")))
        return total

    return count_cycles("ENTRY ")
