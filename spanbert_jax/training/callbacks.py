"""Calling the user's functions with the metrics that a run logs."""

import inspect
from collections.abc import Callable, Sequence

from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError, UserError
from spanbert_jax.training.job import Metrics
from spanbert_jax.training.stopping import StopRequests

Callback = Callable[[int, str, dict[str, float]], object]


def check_callbacks(callbacks: Sequence[Callback]) -> None:
    """Raise a `UserError` unless `callbacks` is a list of functions that take three arguments."""
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UserError(
            f"callbacks must be a list of functions, not {callbacks!r}. Write callbacks=[f], where "
            "f takes the arguments step, split and metrics."
        )
    for callback in callbacks:
        try:
            inspect.signature(callback).bind(0, "train", {})
        except ValueError:
            continue  # Some built-in functions do not reveal their arguments.
        except TypeError as error:
            raise UserError(
                f"The callback {getattr(callback, '__name__', callback)} cannot be called as "
                f"callback(step, split, metrics): {error}. Give it these three arguments."
            ) from None


class Callbacks:
    """Calls a run's callbacks, and stops the run cleanly if one of them raises an exception.

    The exception is held back until all hosts have stopped at the same step and saved it.
    """

    def __init__(self, callbacks: Sequence[Callback], stop: StopRequests) -> None:
        """Prepare to call these functions, and to ask `stop` to end the run if one fails."""
        self._working = list(callbacks)
        self._stop = stop
        self._error: BaseException | None = None

    def __call__(self, step: int, split: str, metrics: Metrics) -> None:
        """Give each callback that has not failed its own copy of the metrics, as plain floats."""
        for callback in list(self._working):
            try:
                callback(step, split, {name: float(value) for name, value in metrics.items()})
            except (Exception, SystemExit) as error:
                log.warning(f"A callback raised {error!r} at step {step:,}, so the run will stop.")
                self._working.remove(callback)
                self._error = self._error or error
                self._stop.request()

    def raise_any_error(self, step: int) -> None:
        """Raise the first callback's exception on host 0, and a `RunError` on the other hosts.

        All hosts must call this, after saving `step`. It does nothing if no callback has failed.
        """
        if not hosts.on_leader(lambda: self._error is not None):
            return
        log.info(f"Saved step {step:,} and stopped. Call train again to resume.")
        raise self._error or RunError("A callback failed on host 0, whose log shows the cause.")
