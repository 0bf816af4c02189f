"""Messages and progress bars, all on stderr."""

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("spanbert")


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


log.addHandler(_AboveProgressBar())
log.setLevel(log.level or logging.INFO)  # The user's program may have chosen already.
log.propagate = False


def is_interactive() -> bool:
    return sys.stderr.isatty() and log.isEnabledFor(logging.INFO)


def progress_bar(**options: Any) -> "tqdm[Any]":
    """A bar that draws itself only on a terminal."""
    return tqdm(file=sys.stderr, disable=not is_interactive(), dynamic_ncols=True, **options)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
