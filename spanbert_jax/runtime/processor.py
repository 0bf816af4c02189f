"""What this host's CPU can do."""

import math
import os
from pathlib import Path

import psutil

_DESCRIPTION = Path("/proc/cpuinfo")


def has_any_feature(*names: str) -> bool:
    """As Linux names them. Elsewhere none is known."""
    return _DESCRIPTION.exists() and not set(names).isdisjoint(_DESCRIPTION.read_text().split())


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return int(min(allowed, psutil.cpu_count(logical=False) or 1))
