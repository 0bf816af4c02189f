"""Watches a run: checks each step's loss, measures the speed, and reports both."""

import datetime
import math
import time
from collections.abc import Iterator
from typing import Any, Self

import jax

from spanbert_jax import console, hosts
from spanbert_jax.errors import RunError
from spanbert_jax.training.hardware import chip_of
from spanbert_jax.training.job import Figures
from spanbert_jax.training.metric_log import MetricLog
from spanbert_jax.training.step import Means, Programs, StepReport, total_loss
from spanbert_jax.training.workdir import Workdir


class Monitor:
    def __init__(self, programs: Programs, workdir: Workdir, resumed_step: int) -> None:
        self._config = config = programs.config.train
        self._resumed_step = resumed_step
        self._log = MetricLog(workdir, resumed_step) if hosts.is_leader() else None
        self._bar = console.progress_bar(
            total=config.steps,
            initial=resumed_step,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total} [{desc}]",
        )
        chip = chip_of(programs.mesh)
        flops_per_token = programs.task.flops_per_row() / programs.config.data.max_length
        self._peak_token_rate = chip and chip.peak_flops * programs.mesh.size / flops_per_token
        self._pending: tuple[int, StepReport] | None = None
        self._restart_clock()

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
        figures = {**summarise(report.means), "gradient_norm": float(report.gradient_norm)}
        check_finite(step, figures)
        self._steps += 1
        self._tokens += float(report.means["tokens"].total)
        seconds = time.perf_counter() - self._since
        figures["learning_rate"] = float(report.learning_rate)
        figures["tokens_per_second"] = self._tokens / seconds
        figures["input_wait"] = min(100.0, 100 * self._waited / seconds)
        if self._peak_token_rate:
            figures["mfu"] = 100 * figures["tokens_per_second"] / self._peak_token_rate

        status, compiled = _describe(figures), step == self._resumed_step + 1
        if not compiled:
            left = round(seconds / self._steps * (self._config.steps - step))
            status += f", {_describe_speed(figures)}, {datetime.timedelta(seconds=left)} left"
        self._bar.set_description_str(status, refresh=False)
        self._bar.update()
        if step in (1, self._config.steps) or step % self._config.log_every == 0:
            if self._log:
                self._log.write(step, "train", figures)
            if not console.is_interactive():
                console.log.info(f"step {step}/{self._config.steps}: {status}")
            self._restart_clock()
        elif compiled:
            self._restart_clock()

    def validated(self, step: int, figures: Figures) -> None:
        if self._log:
            self._log.write(step, "valid", figures)
        console.log.info(f"step {step} validation: {_describe(figures)}")
        self._restart_clock()

    def sync(self) -> None:
        """Makes the log as durable as the checkpoint that is about to be written."""
        self.catch_up()
        hosts.on_leader(lambda: self._log.sync() if self._log else None)

    def _restart_clock(self) -> None:
        self._since, self._steps, self._tokens, self._waited = time.perf_counter(), 0, 0.0, 0.0


def summarise(means: Means) -> Figures:
    figures = {name: float(mean.value()) for name, mean in means.items() if name != "tokens"}
    return {"loss": float(total_loss(means)), **figures}


def check_finite(step: int, figures: Figures) -> None:
    for name, value in figures.items():
        if not math.isfinite(value):
            raise RunError(
                f"The {name} is non-finite ({value}) at step {step}. The run is stopped, and its "
                "last good checkpoint is intact. To go on from it with a lower "
                "train.learning_rate, use a new --workdir and set init_from to this one."
            )


def _describe(figures: Figures) -> str:
    shown = [name for name in figures if not name.endswith(("_precision", "_recall"))]
    if "gradient_norm" in figures:
        shown = [name for name in shown if name.endswith("loss")]
    return ", ".join(f"{name.removesuffix('_loss')} {figures[name]:.3f}" for name in shown)


def _describe_speed(figures: Figures) -> str:
    utilisation = f", MFU {figures['mfu']:.0f}%" if "mfu" in figures else ""
    rate, wait = figures["tokens_per_second"], figures["input_wait"]
    return f"{rate:,.0f} tokens/s{utilisation}, input wait {wait:.1f}%"
