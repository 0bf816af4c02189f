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
    """The module prints its figures as JSON on its last line."""
    command = [python, "-m", module, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def peak_memory() -> int:
    """This process's peak resident bytes. `getrusage` would include its parent's (Linux only)."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def seconds_for(*words: str) -> float:
    """A module's whole process by the wall clock, with an empty compilation cache."""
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
