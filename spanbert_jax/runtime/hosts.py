"""Joins the processes of a multi-host job, and lets them succeed or fail together."""

import json
import logging
import os
import socket
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from spanbert_jax.runtime import storage, temporary
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError, UserError

# How long the other hosts wait for a silent one before they stop with an error.
HEARTBEAT_SECONDS = 60
# Slices are installed and started one after another, which takes longer than JAX's five minutes.
_START_SECONDS = 3600
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_MESSAGE_BYTES = 2**14


def connect(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Join the multi-host job that the arguments, Cloud TPU or Slurm describe, if there is one.

    The arguments are those of `jax.distributed.initialize`: the HOST:PORT of process 0, the number
    of hosts and this host's index. Leave all three None to take them from the environment.
    """
    options = cluster_options(coordinator_address, num_processes, process_id)
    if options is None:
        return
    # JAX's own SIGTERM handler would swallow the signal until the loop installs ours.
    jax.config.update("jax_enable_preemption_service", False)
    log.info(f"Waiting for the job's other hosts, for up to {_START_SECONDS // 60} minutes.")
    jax.distributed.initialize(
        **options,
        initialization_timeout=_START_SECONDS,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )
    # A TPU numbers its hosts by their place in the slice, so host 0 need not be worker 0.
    log.info(
        f"This is host {index()} of {count()}. Progress is logged by host 0, which is "
        f"{on_leader(socket.gethostname)}, and in the work directory's metrics.jsonl."
    )
    if not is_leader():
        log.setLevel(logging.ERROR)


def check_connected() -> None:
    """Raise a `UserError` if JAX sees several hosts but `jax.distributed` is not initialised.

    A TPU pod finds its chips without that, and every host would then act as host 0.
    """
    if jax.process_count() != count():
        raise UserError(
            f"This is one of {jax.process_count()} hosts, which have not been joined into one job. "
            "Call jax.distributed.initialize() on every host, before any other use of JAX."
        )


def cluster_options(
    coordinator_address: str | None, num_processes: int | None, process_id: int | None
) -> dict[str, Any] | None:
    """Return the arguments for `jax.distributed.initialize`, or None for a single host.

    They come from the flags or else from the environment. The network is not touched.
    """
    if (coordinator_address, num_processes, process_id) == (None, None, None):
        if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
            return {"cluster_detection_method": "slurm", "local_device_ids": _slurm_task_gpus()}
        return {} if _may_be_tpu_pod() else None
    if coordinator_address is None or num_processes is None or process_id is None:
        raise UserError(
            "A job on several hosts needs all three flags. Give --coordinator_address, "
            "--num_processes and --process_id together, or none of them."
        )
    host, _, port = coordinator_address.rpartition(":")
    if not (host and port.isdigit()):
        raise UserError(f"--coordinator_address must be HOST:PORT, not {coordinator_address}.")
    if not 0 <= process_id < num_processes:
        raise UserError(f"--process_id must be from 0 to {num_processes - 1}, not {process_id}.")
    return {
        "coordinator_address": coordinator_address,
        "coordinator_bind_address": coordinator_address if host in _LOOPBACK else None,
        "num_processes": num_processes,
        "process_id": process_id,
        "cluster_detection_method": "deactivate",
    }


def index() -> int:
    """Return this host's index in the job, which is 0 on a single machine."""
    # Asking JAX starts its backend. A process that only prepares a corpus would then take the TPU.
    return jax.process_index() if jax.distributed.is_initialized() else 0


def count() -> int:
    """Return the number of hosts in the job, which is 1 on a single machine."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_leader() -> bool:
    """Return whether this is host 0, which writes the logs and results for all hosts."""
    return index() == 0


def on_all_hosts(work: Callable[[], Any]) -> list[Any]:
    """Call `work` on every host, and return the results of all hosts in order.

    The results must be JSON values. If any host raises a `UserError` or `RunError`, all hosts do.
    """
    if count() == 1:
        return [work()]
    try:
        outcome = {"result": work()}
    except (UserError, RunError) as error:
        outcome = {"error": str(error)[:2000], "by_user": isinstance(error, UserError)}
    outcomes = list(map(json.loads, _exchange(json.dumps(outcome).encode())))
    for outcome in outcomes:
        if "error" in outcome:
            raise (UserError if outcome["by_user"] else RunError)(outcome["error"])
    return [outcome["result"] for outcome in outcomes]


def on_leader(work: Callable[[], Any]) -> Any:
    """Call `work` on host 0 only, and return its result or raise its error on every host."""
    return on_all_hosts(lambda: work() if is_leader() else None)[0]


def check_shared(folder: storage.Path, remedy: str) -> None:
    """Check that every host can write to a folder, and sees the files that host 0 writes there.

    Args:
        folder: The folder, which is created if it is missing.
        remedy: How the error's advice begins, such as "Set cache_dir to".
    """
    on_all_hosts(lambda: storage.check_writable(folder))
    if count() == 1:
        return
    probe = folder / on_leader(temporary.new_name)
    try:
        on_leader(lambda: storage.write_bytes(probe, b"shared"))
        seen = on_all_hosts(probe.exists)
    finally:
        if is_leader():
            storage.remove(probe)
    if not all(seen):
        raise UserError(
            f"The hosts do not share {folder}: a file that host 0 wrote there is not visible to "
            f"all the others. {remedy} a gs:// path or a shared disk."
        )


def cache_folder(cache_dir: str | None, workdir: storage.Path | None = None) -> storage.Path:
    """Return the folder for prepared corpora, trained tokenizers and compiled programs.

    That is `cache_dir` if it is set. Otherwise a single host uses its default cache, and several
    hosts use a folder in the work directory, since all of them must see it.
    """
    if cache_dir:
        return storage.as_path(cache_dir)
    if count() == 1:
        return storage.local_cache()
    if workdir is None:
        raise UserError(
            "Several hosts need a cache folder that all of them see. Set cache_dir to a gs:// path "
            "or a folder on a shared disk."
        )
    return workdir / "cache"


def _exchange(message: bytes) -> list[bytes]:
    """Send a message to all hosts, and return every host's message, padded with spaces.

    If any message is longer than the usual buffer, a second round uses a larger one.
    """
    framed = len(message).to_bytes(8, "little") + message
    size = _MESSAGE_BYTES
    while True:
        rows = multihost_utils.process_allgather(np.frombuffer(framed[:size].ljust(size), np.uint8))
        longest = 8 + max(int.from_bytes(row[:8].tobytes(), "little") for row in rows)
        if longest <= size:
            return [row[8:].tobytes() for row in rows]
        size = 1 << longest.bit_length()


def _slurm_task_gpus() -> list[int] | None:
    """Return the ids of the GPUs that Slurm reserved for this task, or None to let JAX choose.

    JAX picks a GPU by the task's rank, but a task with reserved GPUs sees them numbered from 0.
    """
    visible = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    are_exclusive = len(visible) == 1 or "SLURM_GPUS_PER_TASK" in os.environ
    if not visible or not are_exclusive or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    return list(range(len(visible)))


def _may_be_tpu_pod() -> bool:
    """Return whether this machine has TPU chips and may be one of several hosts."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not _has_tpu_chips():
        return False
    # Colab, Kaggle and GKE list the workers; a TPU VM leaves that to its metadata server.
    workers = os.environ.get("TPU_WORKER_HOSTNAMES")
    return workers is None or "," in workers or int(os.environ.get("MEGASCALE_NUM_SLICES", 1)) > 1


def _has_tpu_chips() -> bool:
    """Return whether TPU chips are attached to this machine."""
    # JAX's public detection asks the metadata server wherever libtpu is installed. This reads /sys.
    from jax._src import hardware_utils

    return hardware_utils.num_available_tpu_chips_and_device_id()[0] > 0
