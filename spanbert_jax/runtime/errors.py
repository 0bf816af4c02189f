"""The two errors that reach a user as a message, and ways to classify the errors of libraries."""

import re

# These packages' exceptions share no base class, but all mean that storage or the network failed.
_IO_PACKAGES = ("aiohttp", "gcsfs", "google", "httpcore", "httpx", "huggingface_hub")
# These are matched by name, because importing those packages would slow every start.
_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError", "TransportError"),
    *("ClientConnectionError", "ClientPayloadError"),
}
_HTTP_STATUS_ATTRIBUTES = ("status_code", "code", "status")
_STATUS_PREFIX = re.compile(r"([A-Z][A-Z_]+): ")


class UserError(Exception):
    """A mistake in a config, flag or file. The message names the place and the remedy."""


class RunError(Exception):
    """A valid run cannot go on: the loss diverged, or storage or the network failed."""


def is_io_error(error: BaseException) -> bool:
    """Return whether an error comes from storage or the network, and not from a bug."""
    modules = [base.__module__ for base in type(error).__mro__]
    # For "Bad Request", gcsfs raises a plain ValueError, which only its origin gives away.
    if type(error) is ValueError and (frame := error.__traceback__):
        while frame.tb_next:
            frame = frame.tb_next
        modules.append(frame.tb_frame.f_globals.get("__name__", ""))
    return isinstance(error, OSError) or any(name.startswith(_IO_PACKAGES) for name in modules)


def is_transient(error: BaseException | None) -> bool:
    """Return whether the network or a server failed, so that the same command may work later."""
    if error is None:
        return False
    if status := http_status(error):
        return status >= 500 or status in (408, 429)
    names = {base.__name__ for base in type(error).__mro__}
    return bool(names & _NETWORK_ERRORS) or is_transient(error.__cause__)


def http_status(error: BaseException | None) -> int | None:
    """Return the failing HTTP status behind an error or its causes, or None if there is none.

    The hub's client keeps it in a `response`, gcsfs in `code`, and aiohttp in `status`.
    """
    if error is None:
        return None
    response = getattr(error, "response", None)
    for holder in (response, error):
        for name in _HTTP_STATUS_ATTRIBUTES:
            status = getattr(holder, name, None)
            if type(status) is int and status >= 400:
                return status
    return http_status(error.__cause__)


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, shortened, or else its type's name."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def status_code_of(error: BaseException) -> str | None:
    """Return the status code of an XLA or TensorStore error, such as "NOT_FOUND", or None.

    These libraries raise one type for every failure, and begin its message with the code.
    """
    match = (
        _STATUS_PREFIX.match(str(error)) if isinstance(error, RuntimeError | ValueError) else None
    )
    return match[1] if match else None


def errno_of(error: BaseException) -> int | None:
    """Return an error's operating-system error number, or None if it has none.

    TensorStore gives the number only in its message, so it is also looked for there.
    """
    match = re.search(r"os_error_code='(\d+)'", str(error))
    return int(match[1]) if match else getattr(error, "errno", None)
