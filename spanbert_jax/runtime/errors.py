"""The two failures that reach a user as a message, and how those of libraries are told apart."""

import re

# Their exceptions share no base class, and all mean that storage or the network has failed.
_IO_PACKAGES = ("aiohttp", "gcsfs", "google", "httpcore", "httpx", "huggingface_hub")
# By name, as importing those packages would slow every start.
_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError", "TransportError"),
    *("ClientConnectionError", "ClientPayloadError"),
}
_STATUS_NAMES = ("status_code", "code", "status")
_STATUS = re.compile(r"([A-Z][A-Z_]+): ")


class UserError(Exception):
    """A mistake in a config, flag or file. The message names the place and the remedy."""


class RunError(Exception):
    """A sound run that cannot go on: the loss diverged, or storage or the network failed."""


def is_io_error(error: BaseException) -> bool:
    """As opposed to a mistake in the program, which must keep its traceback."""
    modules = [kind.__module__ for kind in type(error).__mro__]
    if type(error) is ValueError and (frame := error.__traceback__):  # gcsfs's "Bad Request".
        while frame.tb_next:
            frame = frame.tb_next
        modules.append(frame.tb_frame.f_globals.get("__name__", ""))
    return isinstance(error, OSError) or any(name.startswith(_IO_PACKAGES) for name in modules)


def is_transient(error: BaseException | None) -> bool:
    """Whether the network or a server has failed, so that the same command may work later."""
    if error is None:
        return False
    if status := http_status(error):
        return status >= 500 or status in (408, 429)
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & _NETWORK_ERRORS) or is_transient(error.__cause__)


def http_status(error: BaseException | None) -> int | None:
    """The hub's client keeps it in a `response`, gcsfs as `code` and aiohttp as `status`."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    found = [getattr(x, name, None) for x in (response, error) for name in _STATUS_NAMES]
    return next((x for x in found if type(x) is int and x >= 400), http_status(error.__cause__))


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def status_of(error: BaseException) -> str | None:
    """XLA and TensorStore raise one type for everything, and put a status code before the text."""
    found = _STATUS.match(str(error)) if isinstance(error, RuntimeError | ValueError) else None
    return found[1] if found else None


def system_error_in(error: BaseException) -> int | None:
    """The `errno`, which TensorStore appends to its message."""
    found = re.search(r"os_error_code='(\d+)'", str(error))
    return int(found[1]) if found else getattr(error, "errno", None)
