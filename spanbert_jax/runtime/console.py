"""Messages and progress bars, all on stderr."""

import logging
import sys
from typing import Any

from tqdm import tqdm


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class _Log(logging.LoggerAdapter):
    """Sets its logger up at the first message, so that an import changes nothing."""

    _is_set_up = False

    def isEnabledFor(self, level: int) -> bool:
        if not self._is_set_up:
            self._is_set_up, self.logger.propagate = True, False
            self.logger.addHandler(_AboveProgressBar())
            self.setLevel(self.logger.level or logging.INFO)  # The user may have chosen already.
        return super().isEnabledFor(level)


log = _Log(logging.getLogger("spanbert"))


def is_interactive() -> bool:
    return sys.stderr.isatty() and log.isEnabledFor(logging.INFO)


def progress_bar(**options: Any) -> "tqdm[Any]":
    """A bar that draws itself only on a terminal."""
    return tqdm(file=sys.stderr, disable=not is_interactive(), dynamic_ncols=True, **options)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
