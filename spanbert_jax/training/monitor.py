"""Monitoring a run: checking and reporting each step's metrics and speed, and profiling."""

import contextlib
import datetime
import math
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self

import jax

from spanbert_jax.config.schema import TrainConfig
from spanbert_jax.runtime import console, hosts, storage, temporary
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError
from spanbert_jax.training.callbacks import Callback
from spanbert_jax.training.costs import CostCounter, Costs, read_costs
from spanbert_jax.training.hardware import chip_of
from spanbert_jax.training.job import Metrics
from spanbert_jax.training.metric_log import CostLog, MetricLog
from spanbert_jax.training.sharded_step import StepReport, Trainer
from spanbert_jax.training.workdir import Workdir

# The speed counts as steady once the slowest step took no more than this fraction of the time.
_MAX_FRACTION_OF_SLOWEST_STEP = 1 / 8
_NOTABLE_WAIT_PERCENT = 10
_SECONDS_PER_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60}


class Monitor:
    """A context manager that reports a run's progress on the console and in the metric log.

    It reads each step's metrics only after the next step has started, so that the devices always
    have work queued.
    """

    def __init__(
        self, trainer: Trainer, workdir: Workdir, resumed_step: int, callback: Callback
    ) -> None:
        """Open the progress bar and the logs of a run that starts after `resumed_step`.

        On host 0, `callback` is called with everything that is written to the metric log.
        """
        self._config = trainer.config.train
        self._callback = callback
        self._log = MetricLog(workdir, resumed_step) if hosts.is_leader() else None
        self._cost_log, totals = None, None
        if hosts.is_leader() and trainer.config.is_pretraining:
            # A run that an earlier release began has no totals to continue from.
            totals = read_costs(workdir).get(resumed_step) if resumed_step else Costs()
            self._cost_log = CostLog(workdir, resumed_step) if totals else None
        self._costs = CostCounter(totals or Costs())
        self._finished_step = resumed_step
        self._bar = console.progress_bar(
            total=self._config.steps,
            initial=resumed_step,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total} [{desc}]",
        )
        self._pending: tuple[int, StepReport] | None = None
        self._speed_detector = SteadySpeedDetector()
        self.switch_to(trainer)

    def __enter__(self) -> Self:
        """Return this monitor, whose progress bar is closed when the block ends."""
        return self

    def __exit__(self, *_: object) -> None:
        """Close the progress bar."""
        self._bar.close()

    def switch_to(self, trainer: Trainer) -> None:
        """Finish the pending step, and prepare to measure the steps of this trainer."""
        self.catch_up()
        config, chip = trainer.config, chip_of(trainer.mesh)
        flops_per_sequence = trainer.objective.flops_per_sequence()
        self._flops_per_step = flops_per_sequence * config.train.batch_size
        flops_per_token = flops_per_sequence / config.data.max_length
        self._peak_tokens_per_second = (
            chip.peak_flops * trainer.mesh.size / flops_per_token if chip else None
        )
        self._compiling_step = self._finished_step + 1
        self.restart_clock()

    def timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield the batches unchanged, and measure how long the loop has to wait for them."""
        requested_at = time.perf_counter()
        for batch in batches:
            self._input_wait_seconds += time.perf_counter() - requested_at
            yield batch
            requested_at = time.perf_counter()

    def step_started(self, step: int, report: StepReport) -> None:
        """Log the previous training step's metrics, and keep this step's `report` for later.

        Reading the report now would wait for the devices, which may still be running this step.
        """
        self.catch_up()
        self._pending = step, report
        if step == self._compiling_step:  # Starting it has compiled it, and now it only runs.
            self._costs.restart_clock()

    def catch_up(self) -> None:
        """Wait for the last training step that was started, and log its metrics and speed.

        Raises:
          RunError: That step's loss or gradient is not finite.
        """
        if self._pending is None:
            return
        step, report = self._pending
        self._pending = None
        report = jax.device_get(report)
        self._finished_step = step
        self._costs.count_step(float(report.measures.tokens), self._flops_per_step)
        metrics = {**report.measures.metrics(), "gradient_norm": float(report.gradient_norm)}
        check_finite(step, metrics, self._config, is_trained=step > 1)
        metrics["learning_rate"] = float(report.learning_rate)
        seconds_before = self._seconds
        metrics |= self._measure_speed(float(report.measures.tokens))

        status = _format_metrics(metrics, dict.fromkeys(["loss", *report.measures.losses]))
        includes_compilation = step == self._compiling_step
        if not includes_compilation:
            step_seconds = self._seconds / self._steps
            left = seconds_left(self._config, step, step_seconds, metrics["input_wait"])
            status += f", {_format_speed(metrics)}, {datetime.timedelta(seconds=left)} left"
            if self._speed_detector.becomes_steady(self._seconds - seconds_before) and left >= 60:
                log.info(
                    f"This will take about {_format_duration(left)}, plus the time for validation."
                )
        self._bar.set_description_str(status, refresh=False)
        self._bar.update()

        is_logged = step in (1, self._config.steps) or step % self._config.log_every == 0
        if is_logged:
            self._write(step, "train", metrics)
        if is_logged and not console.is_interactive():
            log.info(f"step {step}/{self._config.steps}: {status}")
        if is_logged or includes_compilation:
            self._restart_speed()

    def validated(self, step: int, metrics: Metrics) -> None:
        """Write a validation's metrics to the log, and show the main ones on the console."""
        if self._cost_log:
            self._cost_log.write(step, self._costs.totals)
        self._write(step, "valid", metrics)
        shown = [name for name in metrics if not name.endswith(("_precision", "_recall"))]
        log.info(f"step {step} validation: {_format_metrics(metrics, shown)}")
        self.restart_clock()

    def sync(self) -> None:
        """Log the last training step and flush the logs, so that no checkpoint is ahead of them."""
        self.catch_up()
        hosts.on_leader(self._flush_logs)

    def restart_clock(self) -> None:
        """Leave the time since the last step, such as a validation's, out of all timings."""
        self._costs.restart_clock()
        self._restart_speed()

    def _write(self, step: int, split: str, metrics: Metrics) -> None:
        """On host 0, write metrics to the log and pass them to the callback."""
        if self._log:
            self._log.write(step, split, metrics)
            self._callback(step, split, metrics)

    def _flush_logs(self) -> None:
        """Write the costs so far, and flush this host's logs."""
        if self._cost_log:
            self._cost_log.write(self._finished_step, self._costs.totals)
            self._cost_log.sync()
        if self._log:
            self._log.sync()

    def _restart_speed(self) -> None:
        """Reset the timer and counters that measure the recent training speed."""
        self._started_at = time.perf_counter()
        self._seconds = 0.0
        self._input_wait_seconds = 0.0
        self._steps = 0
        self._tokens = 0.0

    def _measure_speed(self, tokens: float) -> Metrics:
        """Count a finished step with this many tokens, and return the current speed metrics.

        They are tokens per second, the percentage of time spent waiting for input and, on a known
        chip, the model FLOPs utilisation.
        """
        self._steps += 1
        self._tokens += tokens
        self._seconds = time.perf_counter() - self._started_at
        speed = {
            "tokens_per_second": self._tokens / self._seconds,
            "input_wait": min(100.0, 100 * self._input_wait_seconds / self._seconds),
        }
        if self._peak_tokens_per_second:
            speed["mfu"] = 100 * speed["tokens_per_second"] / self._peak_tokens_per_second
        return speed


class SteadySpeedDetector:
    """Detects when enough steps have run to estimate the remaining time.

    Early in a run, one step that compiles for a new shape would spoil the estimate.
    """

    def __init__(self) -> None:
        """Start with no step durations recorded, and so with the training speed not yet steady."""
        self._total_seconds = 0.0
        self._slowest_seconds = 0.0
        self._is_steady = False

    def becomes_steady(self, step_seconds: float) -> bool:
        """Record a step's duration, and return True the first time that the speed is steady.

        It is steady once the slowest step accounts for at most an eighth of the total time.
        """
        if self._is_steady:
            return False
        self._total_seconds += step_seconds
        self._slowest_seconds = max(self._slowest_seconds, step_seconds)
        limit = _MAX_FRACTION_OF_SLOWEST_STEP * self._total_seconds
        self._is_steady = self._slowest_seconds <= limit
        return self._is_steady


def seconds_left(config: TrainConfig, step: int, step_seconds: float, input_wait: float) -> int:
    """Estimate how many seconds the rest of the training will take.

    A frozen encoder's vectors are cached, so its wait for input ends after the first epoch.

    Args:
      config: The run's `train` settings.
      step: The number of steps that are done.
      step_seconds: The recent average duration of a step.
      input_wait: The percentage of that duration that was spent waiting for input.
    """
    epochs = max(1, config.epochs or 1) if config.freeze_encoder else 1
    steps_that_wait = max(0.0, config.steps / epochs - step)
    waiting_seconds = step_seconds * input_wait / 100
    computing_seconds = step_seconds - waiting_seconds
    return round(waiting_seconds * steps_that_wait + computing_seconds * (config.steps - step))


def check_finite(step: int, metrics: Metrics, config: TrainConfig, *, is_trained: bool) -> None:
    """Raise a `RunError` if a metric is NaN or infinite.

    Args:
      step: The step at which the metrics were measured.
      metrics: The metrics.
      config: The run's `train` settings.
      is_trained: Whether the weights had been updated by then, so that training may have diverged.
    """
    names = [f"{name} is {value}" for name, value in metrics.items() if not math.isfinite(value)]
    if not names:
        return
    problem = f"Non-finite values have stopped the run at step {step}: {', '.join(names)}."
    if not is_trained:
        raise RunError(
            f"{problem} No weight had been trained yet, so the learning rate is not the cause. "
            "Check the starting model, and any loss, task or architecture of your own."
        )
    raise RunError(
        f"{problem} Any checkpoints are intact. To continue with a lower learning rate, add this "
        f"to the command: --amend --config.train.learning_rate={config.learning_rate / 3:.2g}"
    )


def _format_metrics(metrics: Metrics, names: Iterable[str]) -> str:
    """Format the named metrics for the console, as in "loss 9.120, mlm_loss 4.500"."""
    return ", ".join(f"{name} {metrics[name]:.3f}" for name in names)


def _format_duration(seconds: float) -> str:
    """Round a duration to whole days, hours or minutes, as in "5 hours"."""
    unit = next((unit for unit, size in _SECONDS_PER_UNIT.items() if seconds >= 3 * size), "minute")
    return console.format_count(round(seconds / _SECONDS_PER_UNIT[unit]), unit)


def _format_speed(metrics: Metrics) -> str:
    """Format the throughput, the utilisation if known, and any notable wait for data."""
    parts = [f"{metrics['tokens_per_second']:,.0f} tokens/s"]
    if "mfu" in metrics:
        parts.append(f"MFU {metrics['mfu']:.0f}%")
    if metrics["input_wait"] >= _NOTABLE_WAIT_PERCENT:
        parts.append(f"{metrics['input_wait']:.0f}% of the time waiting for data")
    return ", ".join(parts)


class Profiler:
    """A context manager that records a JAX profiler trace of some training steps.

    Args:
      steps: The first and the last step to trace, or an empty tuple to trace nothing.
      folder: The TensorBoard folder to write the trace to.
    """

    def __init__(self, steps: tuple[int, ...], folder: storage.Path) -> None:
        """Prepare to write a JAX profile of the (first, last) training `steps` to `folder`.

        With an empty tuple, or on any host but host 0, nothing is profiled.
        """
        self._steps = range(steps[0], steps[1] + 1) if steps and hosts.is_leader() else range(0)
        self._folder = folder
        self._active_trace = contextlib.ExitStack()
        self._is_tracing = False

    def __enter__(self) -> Self:
        """Return this profiler. Tracing starts only when the first chosen step is reached."""
        return self

    def __exit__(self, *_: object) -> None:
        """Finish and write any profiler trace that is still being recorded."""
        self._active_trace.close()

    def before_step(self, step: int, state: Any) -> None:
        """Start or finish the profiler's trace if `step` enters or leaves the chosen steps.

        It first waits for the arrays in `state`, so that the trace holds whole steps.
        """
        if (step in self._steps) == self._is_tracing:
            return
        jax.block_until_ready(state)
        if self._is_tracing:
            self._active_trace.close()
        else:
            self._active_trace.enter_context(self._trace())
        self._is_tracing = not self._is_tracing

    @contextlib.contextmanager
    def _trace(self) -> Iterator[None]:
        """Profile the block with JAX, and copy the trace to the run's TensorBoard folder.

        The trace is recorded locally first, since the profiler may not reach a bucket.
        """
        with temporary.scratch_folder() as local:
            with jax.profiler.trace(local):
                yield
            for path in local.glob("plugins/profile/*/*"):
                storage.write_bytes(self._folder / path.relative_to(local), path.read_bytes())
        log.info(f"Wrote a profiler trace to {self._folder}")
