"""Runs one measurement in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def measure_apart(
    module: str, *arguments: str, python: str = sys.executable, seconds: int | None = None
) -> dict[str, Any]:
    """Run a module in a new process, and return the JSON that it prints on its last line."""
    command = [python, "-m", module, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def peak_memory() -> int:
    """Return this process's peak resident bytes on Linux. `getrusage` would count its parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def seconds_for(*words: str) -> float:
    """Run a module in a new process with an empty compilation cache, and return its wall time."""
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", *words],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        return time.perf_counter() - started


def has_bfloat16() -> bool:
    """Return whether this machine's processor has instructions for bfloat16."""
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
