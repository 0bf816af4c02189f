"""Writes `metrics.jsonl` and TensorBoard events, each step once however often a run resumes."""

import json
import os
import time
import uuid
from collections.abc import Callable
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from spanbert_jax.data.tfrecord import framed_record
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import RunError
from spanbert_jax.training.workdir import Workdir, logged_lines

_UPLOAD_SECONDS = 30


class MetricLog:
    def __init__(self, workdir: Workdir, resumed_step: int) -> None:
        """Forgets what was logged after `resumed_step`, since those steps will run again."""
        lines = logged_lines(workdir.metrics) if resumed_step else ()
        kept = b"".join(line for line, record in lines if record["step"] <= resumed_step)
        self._lines = _GrowingFile(workdir.metrics, kept, workdir.confirm_lock)

        name = f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
        # A session's start makes TensorBoard hide older points from that step on.
        restart = _event(step=resumed_step and resumed_step + 1, session_log={"status": "START"})
        header = _event(file_version="brain.Event:2") + restart
        self._events = _GrowingFile(workdir.events / name, header, workdir.confirm_lock)

    def write(self, step: int, split: str, figures: dict[str, float]) -> None:
        self._lines.append(json.dumps({"step": step, "split": split, **figures}).encode() + b"\n")
        values = [{"tag": f"{split}/{name}", "simple_value": x} for name, x in figures.items()]
        self._events.append(_event(step=step, summary={"value": values}))

    def sync(self) -> None:
        self._lines.sync()
        self._events.sync()


class _GrowingFile:
    """Appends to a local file. A bucket cannot append, so it gets the whole file at intervals."""

    def __init__(
        self, path: storage.Path, content: bytes, confirm_lock: Callable[[], None]
    ) -> None:
        confirm_lock()
        storage.write_bytes(path, content)
        self._confirm_lock = confirm_lock
        self._path, self._content = path, bytearray(content if storage.is_remote(path) else b"")
        self._uploaded_size, self._uploaded_at = len(content), time.monotonic()

    def append(self, content: bytes) -> None:
        if storage.is_remote(self._path):
            self._content += content
            if time.monotonic() - self._uploaded_at > _UPLOAD_SECONDS:
                self.sync()
            return
        with storage.failures("write", self._path, RunError), open(self._path, "ab") as file:
            file.write(content)

    def sync(self) -> None:
        if not storage.is_remote(self._path):
            with storage.failures("write", self._path, RunError), open(self._path, "ab") as file:
                os.fsync(file.fileno())
            return
        self._confirm_lock()
        if len(self._content) > self._uploaded_size:
            storage.write_bytes(self._path, bytes(self._content))
            self._uploaded_size, self._uploaded_at = len(self._content), time.monotonic()


def _event(**fields: Any) -> bytes:
    """TensorBoard's own writer works in a thread, where a full disk would go unseen."""
    return framed_record(Event(wall_time=time.time(), **fields).SerializeToString())
