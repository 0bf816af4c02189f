"""Messages and progress bars, all on stderr."""

import logging
import re
import sys
from typing import Any

from tqdm import tqdm

# A terminal would obey these, and the last two ranges would reorder the text around them.
_CONTROLS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Labels, names and paths come from files, and must stay text on a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(printable(prefix + record.getMessage()), file=sys.stderr)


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
