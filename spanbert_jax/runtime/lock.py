"""Keeps two runs out of one work directory, without outliving a run that was killed."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock
import fsspec

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError, UserError

HEARTBEAT_SECONDS = 4.0
_MISSED_BEATS = 3  # After these, a newcomer takes the lease.


@contextlib.contextmanager
def exclusive(folder: storage.Path) -> Iterator[Callable[[], None]]:
    """Gives a function to call before writing, which raises if another run has taken over."""
    path = folder / ".lock"
    if storage.is_remote(path):
        with _Lease(path) as lease:
            yield lease.confirm
        return
    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(path) from None
    with held:
        yield lambda: None


class _Lease(contextlib.AbstractContextManager):
    """A bucket has no locks. The holder keeps rewriting a file, and a newcomer watches it.

    Each write names the generation that it replaces, so of two rivals only one succeeds.
    """

    def __init__(self, path: storage.Path) -> None:
        self._path, self._holder = path, uuid.uuid4().hex.encode()
        self._bucket, self._name = fsspec.core.url_to_fs(str(path))
        self._released, self._renewing = threading.Event(), threading.Lock()
        self._heartbeat = threading.Thread(target=self._keep_alive, daemon=True)
        self._renewed_at = 0.0

    def __enter__(self) -> "_Lease":
        with storage.failures("lock", self._path):
            generation, content = self._read()
            if generation:
                seconds = _MISSED_BEATS * HEARTBEAT_SECONDS
                log.info(f"Checking for {seconds:g} s that no other run uses {self._path.parent}")
            for _ in range(4 * _MISSED_BEATS):
                if not generation:
                    break
                time.sleep(HEARTBEAT_SECONDS / 4)
                generation, now = self._read()
                if now not in (content, b""):
                    raise _in_use(self._path)
            if not self._write(generation):
                raise _in_use(self._path)
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heartbeat.join(HEARTBEAT_SECONDS)
        if self._heartbeat.is_alive():
            return
        with contextlib.suppress(Exception):  # Left behind, the file only delays the next run.
            generation, content = self._read()
            if content.startswith(self._holder):
                bucket, _slash, key = self._name.partition("/")
                self._bucket.call("DELETE", "b/{}/o/{}", bucket, key, ifGenerationMatch=generation)

    def confirm(self) -> None:
        # By the wall clock, which also runs while the machine is suspended.
        if not 0 <= time.time() - self._renewed_at < 1.5 * HEARTBEAT_SECONDS:
            self._renew()

    def _keep_alive(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            # A live run hears of any failure from `confirm`. After the run, a beat that is still
            # retrying fails because gcsfs has closed its session, which is no news.
            with contextlib.suppress(Exception):
                self._renew()

    def _renew(self) -> None:
        with self._renewing, storage.failures("renew", self._path, RunError):
            generation, content = self._read()
            if not (content.startswith(self._holder) and self._write(generation)):
                raise RunError(
                    f"Another run took over {self._path.parent} while this one was stalled, so "
                    "this one stops. Let the other go on, or run this command once it has ended."
                )

    def _read(self) -> tuple[int, bytes]:
        """The generation comes first: should the content be newer, a write that names it fails."""
        try:
            generation = int(self._bucket.info(self._name)["generation"])
            return generation, self._bucket.cat_file(self._name)
        except FileNotFoundError:
            return 0, b""

    def _write(self, generation: int) -> bool:
        from gcsfs.retry import GenerationMismatchError

        started, content = time.time(), self._holder + uuid.uuid4().hex.encode()
        try:
            self._bucket.pipe_file(self._name, content, if_generation_match=generation)
        except (FileExistsError, GenerationMismatchError):
            if self._read()[1] != content:  # A request that is sent again loses to itself.
                return False
        self._renewed_at = started
        return True


def _in_use(path: storage.Path) -> UserError:
    return UserError(
        f"The work directory {path.parent} is in use by another run. Stop that run, or choose "
        "another --workdir."
    )
