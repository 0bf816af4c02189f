"""Adds up the cycles that the TPU compiler expects of each operation of a compiled program.

The compiler's own total counts a loop's body once. It has no figure for a custom kernel or for
communication.
"""

import functools
import re

_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) \(.*?\{$(.*?)(?=^\}\n\n(?!\})|\Z)", re.M | re.S)
_CYCLES = re.compile(r'"estimated_cycles":"(\d+)"')
_LOOP = re.compile(r" while\(.*condition=(%[^\s,]+), body=(%[^\s,]+)")
_BRANCHES = re.compile(r" conditional\(.*branch_computations=\{(.*?)\}")
_CALL = re.compile(r" call\(.*to_apply=(%[^\s,]+)")
_BOUND = re.compile(r"= s32\[\]\S* constant\((\d+)\)")


def estimated_cycles(program: str) -> int:
    """`program` is the text of the optimised HLO. Of two branches, the dearer one counts."""
    bodies = {entry or name: body for entry, name, body in _COMPUTATION.findall(program)}

    @functools.cache
    def cycles(name: str) -> int:
        body = bodies[name]
        total = sum(map(int, _CYCLES.findall(body))) + sum(map(cycles, _CALL.findall(body)))
        for condition, loop in _LOOP.findall(body):  # A scan counts from 0 up to a constant.
            total += max(map(int, _BOUND.findall(bodies[condition])), default=1) * cycles(loop)
        return total + sum(max(map(cycles, x.split(", "))) for x in _BRANCHES.findall(body))

    return cycles("ENTRY ")
