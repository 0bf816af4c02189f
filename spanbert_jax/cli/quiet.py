"""Shows each of Orbax's warnings and errors once, as one line, in place of dozens of tracebacks."""

import functools
import logging
import sys
import threading

from spanbert_jax.runtime.console import log


class _OneLineHandler(logging.Handler):
    """Passes each distinct log message on once, shortened to one line."""

    _log_once = staticmethod(functools.cache(log.log))

    def emit(self, record: logging.LogRecord) -> None:
        """Log the record's exception if it has one, and otherwise its message."""
        # With several hosts, the loop hears of a failure only when Orbax's barrier times out.
        if record.exc_info and record.exc_info[1]:
            self._log_once(logging.ERROR, f"While saving: {str(record.exc_info[1]).strip()[:300]}")
        else:
            self._log_once(record.levelno, " ".join(record.getMessage().split())[:300])


def quieten_failed_saves() -> None:
    """Replace the tracebacks that Orbax prints when saving a checkpoint fails by short messages."""
    orbax_log = logging.getLogger("absl")
    orbax_log.handlers, orbax_log.propagate = [_OneLineHandler(logging.WARNING)], False
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    threading.excepthook = _report_thread_failure
    sys.unraisablehook = _report_unraisable


def _report_thread_failure(failure: threading.ExceptHookArgs) -> None:
    """Print a thread's uncaught exception, unless the thread belongs to Orbax."""
    if not type(failure.thread).__module__.startswith("orbax"):
        threading.__excepthook__(failure)


def _report_unraisable(failure: "sys.UnraisableHookArgs") -> None:
    """Print an exception that Python could not raise, except "Event loop is closed".

    That one is a harmless result of abandoning the write of a checkpoint.
    """
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)
