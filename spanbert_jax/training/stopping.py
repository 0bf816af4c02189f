"""Stopping a run cleanly: Ctrl-C or SIGTERM on any host stops all hosts at the same step."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from spanbert_jax.runtime import hosts
from spanbert_jax.training.mesh import batch_sharding, replicated_sharding

Item = TypeVar("Item")

_ACTIVE_REQUESTS: ContextVar["StopRequests | None"] = ContextVar("stop_requests", default=None)


class Interrupted(Exception):
    """Raised to abandon a validation because the run has been asked to stop."""


class StopRequests:
    """A context manager that catches SIGINT and SIGTERM, so that the loop can save before exiting.

    Attributes:
      agreed: The number of the signal for which all hosts have agreed to stop, or 0.
    """

    def __init__(self, mesh: Mesh) -> None:
        """Prepare to catch Ctrl-C and SIGTERM, and to share them among the hosts of `mesh`."""
        self.agreed = 0
        self._mesh = mesh
        self._received_signal = 0
        self._previous_handlers: dict[int, Any] = {}
        self._max_over_devices = jax.jit(jnp.max, out_shardings=replicated_sharding(mesh))
        self._last_vote: Any = 0

    def __enter__(self) -> Self:
        """Install handlers that note SIGINT and SIGTERM instead of ending the process."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        self._token = _ACTIVE_REQUESTS.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        """Restore the handlers that SIGINT and SIGTERM had before."""
        _ACTIVE_REQUESTS.reset(self._token)
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def poll(self) -> int:
        """Return the number of a stop signal (SIGINT or SIGTERM) that any host received, or 0.

        All hosts must call this together.
        """
        if hosts.count() == 1:
            self.agreed = self._received_signal
            return self.agreed
        # Each vote is read at the next call, when it is long finished, so the devices never wait.
        self.agreed = int(self._last_vote)
        votes = np.full(len(self._mesh.local_devices), self._received_signal, np.int32)
        all_votes = jax.make_array_from_process_local_data(batch_sharding(self._mesh), votes)
        self._last_vote = self._max_over_devices(all_votes)
        return self.agreed

    def request(self) -> None:
        """Ask all hosts to save and stop, as if this one had received SIGTERM."""
        self._received_signal = self._received_signal or signal.SIGTERM

    def _handle_signal(self, number: int, _: object) -> None:
        """Note a signal, so that training can save and stop. A second Ctrl-C stops it at once."""
        if number == self._received_signal == signal.SIGINT:
            raise KeyboardInterrupt
        self._received_signal = number


def interruptible(batches: Iterable[Item]) -> Iterator[Item]:
    """Yield the batches, but raise `Interrupted` if the surrounding training run has to stop.

    A full validation can take longer than the notice that a preempted machine gets.
    """
    requests = _ACTIVE_REQUESTS.get()
    for batch in batches:
        if requests and requests.poll():
            raise Interrupted
        yield batch


def exit_for_signal(signal_number: int, preempted_status: int) -> NoReturn:
    """Raise `KeyboardInterrupt` for SIGINT, or exit with `preempted_status` for another signal."""
    if signal_number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(preempted_status)
