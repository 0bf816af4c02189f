"""Keeps two runs out of one work directory, with a lock that a killed run does not keep."""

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
_MISSED_BEATS = 3  # After this many missed heartbeats, another run may take the lease.


@contextlib.contextmanager
def lock_workdir(folder: storage.Path) -> Iterator[Callable[[], None]]:
    """Lock a work directory for the block, or raise a `UserError` if another run is using it.

    Yields:
        A function to call before each write. It raises a `RunError` if another run has taken over.
    """
    path = folder / ".lock"
    if storage.is_remote(path):
        with _Lease(path) as lease:
            yield lease.confirm
        return
    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use_error(path) from None
    with held:
        yield lambda: None


class _Lease(contextlib.AbstractContextManager):
    """A lock in a bucket. The holder keeps rewriting a file, and other runs watch for changes.

    Each write names the generation (version number) of the file that it replaces, so only one of
    two competing writes succeeds.
    """

    def __init__(self, path: storage.Path) -> None:
        """Prepare a lock on the `gs://` file at `path`, without taking it yet."""
        self._path = path
        self._holder = uuid.uuid4().hex.encode()
        self._bucket, self._name = fsspec.core.url_to_fs(str(path))
        self._released = threading.Event()
        self._renewing = threading.Lock()
        self._heartbeat = threading.Thread(target=self._keep_alive, daemon=True)
        self._renewed_at = 0.0

    def __enter__(self) -> "_Lease":
        """Take the lock in the bucket, and start a thread that keeps renewing it.

        Raise a `UserError` if another run is still renewing the lock file.
        """
        with storage.explain_failures("lock", self._path):
            generation, content = self._read()
            if generation:
                seconds = _MISSED_BEATS * HEARTBEAT_SECONDS
                log.info(f"Checking for {seconds:g} s that no other run uses {self._path.parent}")
            for _ in range(4 * _MISSED_BEATS):
                if not generation:
                    break
                time.sleep(HEARTBEAT_SECONDS / 4)
                generation, latest_content = self._read()
                if latest_content not in (content, b""):
                    raise _in_use_error(self._path)
            if not self._write(generation):
                raise _in_use_error(self._path)
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop renewing the lock, and delete its file from the bucket if this run holds it."""
        self._released.set()
        self._heartbeat.join(HEARTBEAT_SECONDS)
        if self._heartbeat.is_alive():
            return
        with contextlib.suppress(Exception):  # A leftover file only delays the next run.
            generation, content = self._read()
            if content.startswith(self._holder):
                bucket, _slash, key = self._name.partition("/")
                self._bucket.call("DELETE", "b/{}/o/{}", bucket, key, ifGenerationMatch=generation)

    def confirm(self) -> None:
        """Check that this run still holds its lock in the bucket, and raise a `RunError` if not.

        The bucket is contacted only if the lock's periodic renewal is overdue.
        """
        # This uses the wall clock, which also runs while the machine is suspended.
        if not 0 <= time.time() - self._renewed_at < 1.5 * HEARTBEAT_SECONDS:
            self._renew()

    def _keep_alive(self) -> None:
        """Rewrite the lock file every few seconds until release, to show that this run is alive."""
        while not self._released.wait(HEARTBEAT_SECONDS):
            # A live run learns of any failure from `confirm`. After the run, a heartbeat that is
            # still retrying fails because gcsfs has closed its session, which needs no message.
            with contextlib.suppress(Exception):
                self._renew()

    def _renew(self) -> None:
        """Rewrite the bucket's lock file, or raise a `RunError` if another run now holds it."""
        with self._renewing, storage.explain_failures("renew", self._path, RunError):
            generation, content = self._read()
            if not (content.startswith(self._holder) and self._write(generation)):
                raise RunError(
                    f"Another run took over {self._path.parent} while this one was stalled, so "
                    "this one stops. Let the other go on, or run this command once it has ended."
                )

    def _read(self) -> tuple[int, bytes]:
        """Return the lock file's generation (the bucket's version number) and its content.

        The result is `(0, b"")` if there is no file. The generation is read first. If the content
        is newer, a write for that generation fails.
        """
        try:
            generation = int(self._bucket.info(self._name)["generation"])
            return generation, self._bucket.cat_file(self._name)
        except FileNotFoundError:
            return 0, b""

    def _write(self, generation: int) -> bool:
        """Claim the bucket's lock file for this run, and return whether that worked.

        The write succeeds only if the file's version number is still `generation`. 0 means no file.
        """
        from gcsfs.retry import GenerationMismatchError

        started = time.time()
        content = self._holder + uuid.uuid4().hex.encode()
        try:
            self._bucket.pipe_file(self._name, content, if_generation_match=generation)
        except (FileExistsError, GenerationMismatchError):
            # A retried request fails its precondition if the first attempt did arrive.
            if self._read()[1] != content:
                return False
        self._renewed_at = started
        return True


def _in_use_error(path: storage.Path) -> UserError:
    """Return the error for a lock file that another run holds."""
    return UserError(
        f"The work directory {path.parent} is in use by another run. Stop that run, or choose "
        "another --workdir."
    )
