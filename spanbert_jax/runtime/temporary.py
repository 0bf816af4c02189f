"""Temporary local files and folders that do not outlive the command that made them.

They are removed after an exception, Ctrl-C or SIGTERM. SIGKILL cannot be caught, so each name
records the machine and the process that made it, and a later command removes what is abandoned.
"""

import contextlib
import os
import pathlib
import re
import shutil
import signal
import socket
import tempfile
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from typing import NoReturn

NAME_PATTERN = re.compile(r"\.spanbert-([0-9a-f]{8})-(\d{1,7})-[0-9a-f]{12}\.partial")
# We cannot see another machine's processes, so its files count as abandoned after a day unchanged.
_ABANDONED_AFTER_SECONDS = 24 * 3600


class _Terminated(BaseException):
    """Unwinds the stack after SIGTERM, so that temporary files are removed on the way."""


def new_name() -> str:
    """Return a unique name for a hidden temporary file, which encodes this machine and process.

    A later command can thus tell whether the file was left by a process that has ended.
    """
    return f".spanbert-{_machine_id()}-{os.getpid()}-{uuid.uuid4().hex[:12]}.partial"


@contextlib.contextmanager
def path_in(folder: str | os.PathLike[str]) -> Iterator[pathlib.Path]:
    """Yield an unused path in a local folder, and remove whatever is at that path afterwards."""
    path = pathlib.Path(folder, new_name())
    with _unwind_on_sigterm():
        try:
            yield path
        finally:
            _remove(path)


@contextlib.contextmanager
def scratch_folder() -> Iterator[pathlib.Path]:
    """Yield a new private folder in the system's temporary directory, and remove it afterwards."""
    remove_abandoned(tempfile.gettempdir())
    with path_in(tempfile.gettempdir()) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def remove_abandoned(folder: str | os.PathLike[str]) -> None:
    """Remove the temporary files that killed commands have left in a local folder."""
    try:
        names = os.listdir(folder)
    except OSError:
        return  # The write that follows reports what is wrong with the folder.
    for name in names:
        if match := NAME_PATTERN.fullmatch(name):
            path = pathlib.Path(folder, name)
            with contextlib.suppress(OSError):  # It may have gone, or belong to another user.
                if _is_abandoned(path, machine_id=match[1], process_id=int(match[2])):
                    _remove(path)


def _is_abandoned(path: pathlib.Path, machine_id: str, process_id: int) -> bool:
    """Return whether the process that made a temporary file has ended.

    A file from another machine counts as abandoned once it has been unchanged for a day.
    """
    if machine_id != _machine_id():
        return time.time() - path.lstat().st_mtime > _ABANDONED_AFTER_SECONDS
    try:
        os.kill(process_id, 0)  # Signal 0 is never delivered. It only looks the process up.
    except ProcessLookupError:
        return True
    return False


def _machine_id() -> str:
    """Return a checksum of the host name, as eight hexadecimal digits."""
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _remove(path: pathlib.Path) -> None:
    """Remove a file or a whole folder if possible, without hiding an error that is being raised."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextlib.contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Let the block's `finally` clauses run before SIGTERM ends the process.

    A Python handler must wait for a native call to return, so it is installed only while there is
    something to remove. A handler that is already there, such as the training loop's, is kept.
    """

    def raise_terminated(*_: object) -> NoReturn:
        """Handle SIGTERM by raising an exception, so that `finally` clauses run."""
        raise _Terminated

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    try:
        signal.signal(signal.SIGTERM, raise_terminated)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        # A container's first process is immune to the signal's default action.
        raise SystemExit(128 + signal.SIGTERM) from None
