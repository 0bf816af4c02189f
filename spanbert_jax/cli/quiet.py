"""Shows each of Orbax's warnings and errors once, as one line, in place of dozens of tracebacks."""

import functools
import logging
import sys
import threading

from spanbert_jax.console import log

_say_once = functools.cache(log.log)


def quieten_failed_saves() -> None:
    logging.getLogger("absl").addFilter(_as_one_line)
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    threading.excepthook = _unless_from_orbax
    sys.unraisablehook = _unless_from_an_abandoned_write


def _as_one_line(record: logging.LogRecord) -> bool:
    # With several hosts, the loop hears of a failure only when Orbax's barrier times out.
    if record.exc_info and record.exc_info[1]:
        _say_once(logging.ERROR, f"While saving: {str(record.exc_info[1]).strip()[:300]}")
    elif record.levelno >= logging.WARNING:
        _say_once(record.levelno, " ".join(record.getMessage().split())[:300])
    return False


def _unless_from_orbax(failure: threading.ExceptHookArgs) -> None:
    if not type(failure.thread).__module__.startswith("orbax"):
        threading.__excepthook__(failure)


def _unless_from_an_abandoned_write(failure: "sys.UnraisableHookArgs") -> None:
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)
