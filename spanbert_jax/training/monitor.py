"""Watches a run: checks each step's loss, reports it with the speed, and profiles on request."""

import datetime
import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self

import jax

from spanbert_jax.config.schema import TrainConfig
from spanbert_jax.runtime import console, hosts, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError
from spanbert_jax.training.hardware import chip_of
from spanbert_jax.training.job import Metrics
from spanbert_jax.training.metric_log import MetricLog
from spanbert_jax.training.step import StepReport, Trainer
from spanbert_jax.training.workdir import Workdir

_SLOWEST_SHARE = 1 / 8


class Monitor:
    def __init__(self, trainer: Trainer, workdir: Workdir, resumed_step: int) -> None:
        self._config = config = trainer.config.train
        self._resumed_step = resumed_step
        self._log = MetricLog(workdir, resumed_step) if hosts.is_leader() else None
        self._bar = console.progress_bar(
            total=config.steps,
            initial=resumed_step,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total} [{desc}]",
        )
        chip = chip_of(trainer.mesh)
        flops_per_token = trainer.objective.flops_per_row() / trainer.config.data.max_length
        self._peak_token_rate = chip and chip.peak_flops * trainer.mesh.size / flops_per_token
        self._pending: tuple[int, StepReport] | None = None
        self._settling, self._seconds = Settling(), 0.0
        self.restart_clock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Passes batches through, noting how long each kept the loop waiting."""
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def step_started(self, step: int, report: StepReport) -> None:
        """Reads the step before this one, so that the devices always have work queued."""
        self.catch_up()
        self._pending = step, report

    def catch_up(self) -> None:
        """Waits for the last step that was started. Raises if its loss is not finite."""
        if self._pending is None:
            return
        (step, report), self._pending = self._pending, None
        report = jax.device_get(report)
        figures = {**report.measures.metrics(), "gradient_norm": float(report.gradient_norm)}
        check_finite(step, figures, self._config)
        self._steps += 1
        self._tokens += float(report.measures.tokens)
        seconds = time.perf_counter() - self._since
        step_seconds, self._seconds = seconds - self._seconds, seconds
        figures["learning_rate"] = float(report.learning_rate)
        figures["tokens_per_second"] = self._tokens / seconds
        figures["input_wait"] = min(100.0, 100 * self._waited / seconds)
        if self._peak_token_rate:
            figures["mfu"] = 100 * figures["tokens_per_second"] / self._peak_token_rate

        status = _describe(figures, dict.fromkeys(["loss", *report.measures.losses]))
        compiled = step == self._resumed_step + 1
        if not compiled:
            left = seconds_left(self._config, step, seconds / self._steps, figures["input_wait"])
            status += f", {_describe_speed(figures)}, {datetime.timedelta(seconds=left)} left"
            if self._settling.ends_with(step_seconds) and left >= 60:
                log.info(
                    f"This will take about {_describe_time(left)}, and validation a little more."
                )
        self._bar.set_description_str(status, refresh=False)
        self._bar.update()
        if step in (1, self._config.steps) or step % self._config.log_every == 0:
            if self._log:
                self._log.write(step, "train", figures)
            if not console.is_interactive():
                console.log.info(f"step {step}/{self._config.steps}: {status}")
            self.restart_clock()
        elif compiled:
            self.restart_clock()

    def validated(self, step: int, figures: Metrics) -> None:
        if self._log:
            self._log.write(step, "valid", figures)
        shown = [name for name in figures if not name.endswith(("_precision", "_recall"))]
        console.log.info(f"step {step} validation: {_describe(figures, shown)}")
        self.restart_clock()

    def sync(self) -> None:
        """Makes the log as durable as the checkpoint that is about to be written."""
        self.catch_up()
        hosts.on_leader(lambda: self._log.sync() if self._log else None)

    def restart_clock(self) -> None:
        self._since, self._steps, self._tokens, self._waited = time.perf_counter(), 0, 0.0, 0.0
        self._seconds = 0.0


class Settling:
    """A run's first steps, where one that compiles a new shape would spoil an estimate."""

    def __init__(self) -> None:
        self._total, self._slowest, self._is_over = 0.0, 0.0, False

    def ends_with(self, step_seconds: float) -> bool:
        """Is true once: when the slowest step has become a small part of the time."""
        if self._is_over:
            return False
        self._total, self._slowest = self._total + step_seconds, max(self._slowest, step_seconds)
        self._is_over = self._slowest <= _SLOWEST_SHARE * self._total
        return self._is_over


def seconds_left(config: TrainConfig, step: int, step_seconds: float, input_wait: float) -> int:
    """A frozen encoder's vectors are cached, so only the first epoch waits for them."""
    epochs = max(1, config.epochs or 1) if config.freeze_encoder else 1
    waiting_steps = max(0.0, config.steps / epochs - step)
    share = input_wait / 100
    return round(step_seconds * (share * waiting_steps + (1 - share) * (config.steps - step)))


def check_finite(step: int, figures: Metrics, config: TrainConfig) -> None:
    for name, value in figures.items():
        if not math.isfinite(value):
            raise RunError(
                f"The {name} is non-finite ({value}) at step {step}. The run is stopped, and its "
                "last good checkpoint is intact. To go on from it, add this to the command: "
                f"--amend --config.train.learning_rate={config.learning_rate / 3:.2g}"
            )


def _describe(figures: Metrics, names: Iterable[str]) -> str:
    return ", ".join(f"{name.removesuffix('_loss')} {figures[name]:.3f}" for name in names)


def _describe_time(seconds: float) -> str:
    units = {"day": 86_400, "hour": 3_600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds >= 3 * size), "minute")
    return console.counted(round(seconds / units[unit]), unit)


def _describe_speed(figures: Metrics) -> str:
    utilisation = f", MFU {figures['mfu']:.0f}%" if "mfu" in figures else ""
    rate, wait = figures["tokens_per_second"], figures["input_wait"]
    return f"{rate:,.0f} tokens/s{utilisation}, input wait {wait:.1f}%"


class Profiler:
    def __init__(self, steps: tuple[int, ...], folder: storage.Path) -> None:
        self._steps = range(steps[0], steps[1] + 1) if steps and hosts.is_leader() else range(0)
        self._folder = folder
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._finish()

    def before_step(self, step: int, state: Any) -> None:
        if (step in self._steps) == (self._scratch is not None):
            return
        jax.block_until_ready(state)
        if self._scratch:
            self._finish()
        else:
            self._scratch = tempfile.TemporaryDirectory()  # The profiler may not reach a bucket.
            jax.profiler.start_trace(self._scratch.name)

    def _finish(self) -> None:
        if self._scratch is None:
            return
        jax.profiler.stop_trace()
        with self._scratch as scratch:
            for path in storage.Path(scratch).glob("plugins/profile/*/*"):
                storage.write_bytes(self._folder / path.relative_to(scratch), path.read_bytes())
        self._scratch = None
        log.info(f"Wrote a profiler trace to {self._folder}")
