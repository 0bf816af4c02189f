"""Turns Ctrl-C or SIGTERM on any host into a stop, at the same step, on all of them."""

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
from spanbert_jax.training.mesh import replicated, row_sharding

Item = TypeVar("Item")

_REQUESTS: ContextVar["StopRequests | None"] = ContextVar("stop_requests", default=None)


class Interrupted(Exception):
    """Work that is not worth waiting for was given up, since the run must stop."""


class StopRequests:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._signal = 0
        self._previous_handlers: dict[int, Any] = {}
        self._highest = jax.jit(jnp.max, out_shardings=replicated(mesh))
        self._last_vote: Any = 0
        self.agreed = 0  # The signal that all hosts have agreed to stop for.

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._note)
        self._token = _REQUESTS.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _REQUESTS.reset(self._token)
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def poll(self) -> int:
        """The signal to stop for, or 0. All hosts must call this at the same points."""
        if hosts.count() == 1:
            self.agreed = self._signal
            return self.agreed
        # The vote is read at the next call, when it is long finished, so the devices never wait.
        self.agreed = int(self._last_vote)
        votes = np.full(len(self._mesh.local_devices), self._signal, np.int32)
        sharded = jax.make_array_from_process_local_data(row_sharding(self._mesh), votes)
        self._last_vote = self._highest(sharded)
        return self.agreed

    def _note(self, number: int, _: object) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C means now.
        self._signal = number


def interruptible(batches: Iterable[Item]) -> Iterator[Item]:
    """Inside a run, raises `Interrupted` when it must stop. A validation can outlast a notice."""
    requests = _REQUESTS.get()
    for batch in batches:
        if requests and requests.poll():
            raise Interrupted
        yield batch


def leave(signal_number: int, preempted_status: int) -> NoReturn:
    """Ends as the signal asked, once the run is saved."""
    raise KeyboardInterrupt if signal_number == signal.SIGINT else SystemExit(preempted_status)
