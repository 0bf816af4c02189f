"""Shows each of Orbax's warnings and errors once, as one line, in place of dozens of tracebacks."""

import functools
import logging
import sys
import threading

from spanbert_jax.runtime.console import log


class _OneLineEach(logging.Handler):
    _say_once = staticmethod(functools.cache(log.log))

    def emit(self, record: logging.LogRecord) -> None:
        # With several hosts, the loop hears of a failure only when Orbax's barrier times out.
        if record.exc_info and record.exc_info[1]:
            self._say_once(logging.ERROR, f"While saving: {str(record.exc_info[1]).strip()[:300]}")
        else:
            self._say_once(record.levelno, " ".join(record.getMessage().split())[:300])


def quieten_failed_saves() -> None:
    orbax_log = logging.getLogger("absl")
    orbax_log.handlers, orbax_log.propagate = [_OneLineEach(logging.WARNING)], False
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    threading.excepthook = _unless_from_orbax
    sys.unraisablehook = _unless_from_an_abandoned_write


def _unless_from_orbax(failure: threading.ExceptHookArgs) -> None:
    if not type(failure.thread).__module__.startswith("orbax"):
        threading.__excepthook__(failure)


def _unless_from_an_abandoned_write(failure: "sys.UnraisableHookArgs") -> None:
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)
