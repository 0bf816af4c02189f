"""Counts the records of a long job, shows its rate, and stops it if most records are bad."""

import datetime
import time
from collections.abc import Sequence

from spanbert_jax.runtime.console import format_count, is_interactive, log, progress_bar
from spanbert_jax.runtime.errors import UserError

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """Shows a job's rate and the time left: as a bar in a terminal, and otherwise as log lines.

    Args:
      total: About how many records there are, or None if that is unknown.
    """

    def __init__(self, total: int | None) -> None:
        """Start the clock."""
        self._total, self._done, self._skipped = total, 0, 0
        self._started = self._last_line = time.monotonic()
        self._bar = progress_bar(total=total, unit=" records", leave=False, delay=2)

    def skip(self, count: int) -> None:
        """Count records that need no work, and so say nothing about the rate."""
        self._skipped += count
        if self._bar.total:
            self._bar.total -= count

    def advance(self, count: int) -> None:
        """Count records that the model has finished."""
        self._done += count
        self._bar.update(count)
        now = time.monotonic()
        if is_interactive() or now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line, rate = now, self._done / (now - self._started)
        line = f"{format_count(self._done + self._skipped, 'record')} done, {rate:,.0f} a second"
        if self._total:
            left = max(self._total - self._done - self._skipped, 0) / rate
            line += f", {datetime.timedelta(seconds=round(left))} left"
        log.info(f"{line}.")

    def close(self) -> None:
        """Remove the bar."""
        self._bar.close()


class BadRecords:
    """Counts records, and how many of them are bad.

    Attributes:
      total: The number of records so far.
      count: The number of bad ones.
      first_error: The error of the first bad one.
    """

    def __init__(self) -> None:
        """Start with no records."""
        self.total, self.count, self.first_error = 0, 0, ""

    def add(self, total: int, errors: Sequence[str]) -> None:
        """Count some more records, and raise a `UserError` if most of all so far are bad."""
        self.total += total
        self.count += len(errors)
        self.first_error = self.first_error or next(iter(errors), "")
        if 2 * self.count > self.total:
            raise UserError(
                f"{self.count:,} of the first {format_count(self.total, 'record')} cannot be used, "
                f"so the command has stopped. The first is {self.first_error}"
            )

    def warn(self, fate: str) -> None:
        """Log how many records were bad, if any were, and what became of them."""
        if self.count:
            log.warning(
                f"{self.count:,} of {format_count(self.total, 'record')} could not be used, and "
                f"{fate}. The first is {self.first_error}"
            )
