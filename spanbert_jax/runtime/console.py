"""Messages and progress bars, all on stderr."""

import functools
import logging
import re
import sys
from typing import Any

from tqdm import tqdm

# A terminal would obey these characters. The last two ranges would reorder the text around them.
_CONTROL_CHARACTERS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that labels and paths from files cannot steer a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class _AboveProgressBarHandler(logging.Handler):
    """Prints log messages to stderr without breaking up a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print one message, with its control characters escaped."""
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(escape_control_characters(prefix + record.getMessage()), file=sys.stderr)


class _LazyLogger(logging.LoggerAdapter):
    """Configures its logger at the first message, so that importing the package changes nothing."""

    _is_set_up = False

    def isEnabledFor(self, level: int) -> bool:
        """Configure the logger on the first call, and return whether it shows this level."""
        if not self._is_set_up:
            self._is_set_up = True
            self.logger.propagate = False
            self.logger.addHandler(_AboveProgressBarHandler())
            self.setLevel(self.logger.level or logging.INFO)  # The user may have chosen a level.
        return super().isEnabledFor(level)


log = _LazyLogger(logging.getLogger("spanbert"))


@functools.cache
def warn_once(message: str) -> None:
    """Log a warning, unless this process has logged the same one before."""
    log.warning(message)


def is_interactive() -> bool:
    """Return whether stderr is a terminal and progress messages are switched on."""
    return sys.stderr.isatty() and log.isEnabledFor(logging.INFO)


def progress_bar(**options: Any) -> "tqdm[Any]":
    """Return a tqdm progress bar with these options, which is drawn only on a terminal."""
    return tqdm(file=sys.stderr, disable=not is_interactive(), dynamic_ncols=True, **options)


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun in the singular or plural, as in "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
