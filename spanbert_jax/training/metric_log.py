"""Writing a run's metrics to `metrics.jsonl` and to TensorBoard, and its costs to `costs.jsonl`."""

import json
import os
import time
import uuid
from collections.abc import Callable
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from spanbert_jax.data.tfrecord import frame_record
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import RunError
from spanbert_jax.training.costs import Costs
from spanbert_jax.training.workdir import Workdir, logged_lines

_UPLOAD_INTERVAL_SECONDS = 30


class MetricLog:
    """A run's log of metrics, in which each step appears once however often the run is resumed.

    Args:
      workdir: The run's work directory.
      resumed_step: The step from which the run starts. Anything logged after it is discarded, since
        those steps will run again.
    """

    def __init__(self, workdir: Workdir, resumed_step: int) -> None:
        """Open a run's `metrics.jsonl` and TensorBoard log, dropping steps after `resumed_step`."""
        self._json_lines = _reopen(workdir.metrics, workdir, resumed_step)

        name = f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
        # A START event makes TensorBoard hide the points of older files from that step on.
        first_step = resumed_step + 1 if resumed_step else 0
        header = _encode_event(file_version="brain.Event:2")
        header += _encode_event(step=first_step, session_log={"status": "START"})
        self._events = _AppendOnlyFile(workdir.events / name, header, workdir.confirm_lock)

    def write(self, step: int, split: str, metrics: dict[str, float]) -> None:
        """Append a step's "train" or "valid" metrics to `metrics.jsonl` and to TensorBoard."""
        line = json.dumps({"step": step, "split": split, **metrics})
        self._json_lines.append(line.encode() + b"\n")
        values = [
            {"tag": f"{split}/{name}", "simple_value": value} for name, value in metrics.items()
        ]
        self._events.append(_encode_event(step=step, summary={"value": values}))

    def sync(self) -> None:
        """Flush `metrics.jsonl` and the TensorBoard log, so that they survive a crash."""
        self._json_lines.sync()
        self._events.sync()


class CostLog:
    """A run's `costs.jsonl`, which has its total costs at some steps, each step at most once."""

    def __init__(self, workdir: Workdir, resumed_step: int) -> None:
        """Open the file, and drop the steps after `resumed_step`, since they will run again."""
        self._file = _reopen(workdir.costs, workdir, resumed_step)
        self._last_step = resumed_step
        if not resumed_step:
            self._append(0, Costs())

    def write(self, step: int, totals: Costs) -> None:
        """Append the totals after this step, unless they are already there."""
        if step > self._last_step:
            self._append(step, totals)

    def sync(self) -> None:
        """Flush the file, so that it survives a crash."""
        self._file.sync()

    def _append(self, step: int, totals: Costs) -> None:
        """Append one line to the file."""
        self._file.append(json.dumps({"step": step, **totals._asdict()}).encode() + b"\n")
        self._last_step = step


def _reopen(path: storage.Path, workdir: Workdir, resumed_step: int) -> "_AppendOnlyFile":
    """Open a JSON Lines log for appending, with only its lines up to the step that is resumed."""
    lines = logged_lines(path) if resumed_step else ()
    earlier_lines = b"".join(line for line, record in lines if record["step"] <= resumed_step)
    return _AppendOnlyFile(path, earlier_lines, workdir.confirm_lock)


class _AppendOnlyFile:
    """A file that only grows. Buckets cannot append, so there it is uploaded whole at intervals."""

    def __init__(
        self, path: storage.Path, content: bytes, confirm_lock: Callable[[], None]
    ) -> None:
        """Create or replace a log file, local or in a bucket, that begins with `content`.

        `confirm_lock` is called now and before each upload. It raises if another run has taken over
        the work directory.
        """
        confirm_lock()
        storage.write_bytes(path, content)
        self._confirm_lock = confirm_lock
        self._path = path
        self._remote_content = bytearray(content if storage.is_remote(path) else b"")
        self._uploaded_size = len(content)
        self._uploaded_at = time.monotonic()

    def append(self, content: bytes) -> None:
        """Add bytes to the end of the file."""
        if storage.is_remote(self._path):
            self._remote_content += content
            if time.monotonic() - self._uploaded_at > _UPLOAD_INTERVAL_SECONDS:
                self.sync()
            return
        with (
            storage.explain_failures("write", self._path, RunError),
            open(self._path, "ab") as file,
        ):
            file.write(content)

    def sync(self) -> None:
        """Flush a local file to the disk, or upload a remote file if it has grown."""
        if not storage.is_remote(self._path):
            with (
                storage.explain_failures("write", self._path, RunError),
                open(self._path, "ab") as file,
            ):
                os.fsync(file.fileno())
            return
        self._confirm_lock()
        if len(self._remote_content) > self._uploaded_size:
            storage.write_bytes(self._path, bytes(self._remote_content))
            self._uploaded_size = len(self._remote_content)
            self._uploaded_at = time.monotonic()


def _encode_event(**fields: Any) -> bytes:
    """Return a TensorBoard event with these fields, as the bytes of one record of an event file.

    TensorBoard's own writer is not used because it writes in a thread, where a full disk would go
    unnoticed.
    """
    return frame_record(Event(wall_time=time.time(), **fields).SerializeToString())
