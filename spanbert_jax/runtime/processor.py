"""Describes this host's CPU: its instruction sets, and how many threads are worth starting."""

import ctypes
import os
import platform
from pathlib import Path

import psutil

_CPU_INFO = Path("/proc/cpuinfo")
# Many threads would wait for each other if they all allocated from one heap.
_MAX_CORES_FOR_ONE_HEAP = 16
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # The options' numbers in <malloc.h>.


def has_any_feature(*names: str) -> bool:
    """Return whether the CPU has at least one of the named instruction sets.

    The names are those in Linux's `/proc/cpuinfo`. On other systems the answer is always False.
    """
    return _CPU_INFO.exists() and not set(names).isdisjoint(_CPU_INFO.read_text().split())


def usable_cores(*, physical: bool = False) -> int:
    """Return how many CPU cores this process can use, which is the size for a thread pool.

    The count respects the process's CPU affinity and a container's CPU quota (cgroup v1 or v2).

    Args:
        physical: Whether to count no more than the physical cores. Matrix products gain nothing
            from a core's second hardware thread.
    """
    import joblib  # Importing it sets an environment variable, which our own import must not do.

    count = joblib.cpu_count()
    return min(count, psutil.cpu_count(logical=False) or 1) if physical else count


def limit_xla_threads() -> None:
    """Make XLA start no more CPU threads than `usable_cores`, unless the user has set a number.

    XLA respects the CPU affinity but not a container's quota. It reads the number when JAX first
    computes something, so a later call has no effect.
    """
    if "NPROC" not in os.environ:  # XLA reads both variables, and prefers PJRT_NPROC.
        os.environ.setdefault("PJRT_NPROC", str(usable_cores()))


def reuse_freed_memory() -> None:
    """Make glibc keep the memory that this process frees, instead of returning it to the system.

    XLA allocates a step's buffers anew at every step. glibc would map fresh pages for them each
    time, and on a CPU the page faults take a sixth of a small model's step. This must be called
    before any thread starts, and it changes the whole process, so only the command line calls it.
    """
    if platform.libc_ver()[0] != "glibc" or usable_cores() > _MAX_CORES_FOR_ONE_HEAP:
        return
    set_option = ctypes.CDLL(None).mallopt
    set_option(_M_ARENA_MAX, 1)  # The heap of any other thread would map its large blocks anyway.
    set_option(_M_MMAP_MAX, 0)
    set_option(_M_TRIM_THRESHOLD, -1)
