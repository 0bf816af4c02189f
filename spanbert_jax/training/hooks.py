"""The hooks that the training loop calls after each step. Each decides the same on all hosts."""

import dataclasses
from collections.abc import Callable

from spanbert_jax.config.schema import Config, TrainConfig
from spanbert_jax.training.checkpoint_files import BestCheckpoint
from spanbert_jax.training.checkpoints import Checkpoints
from spanbert_jax.training.job import Job, Metrics, without_tables
from spanbert_jax.training.metric_direction import Metric
from spanbert_jax.training.monitor import Monitor, check_finite
from spanbert_jax.training.sharded_step import Trainer, TrainState
from spanbert_jax.training.stopping import Interrupted, StopRequests

_MIN_STEPS_BEFORE_PROGRESS_CHECK = 30
_STEPS_TO_BEGIN_LEARNING = 1000


@dataclasses.dataclass
class Progress:
    """Where a run stands. A hook sets `must_save` or `must_stop` to steer the loop."""

    step: int
    state: TrainState
    must_save: bool = False
    must_stop: bool = False


Hook = Callable[[Progress], None]


def stop_on_signal(requests: StopRequests) -> Hook:
    """Return a hook that stops the run once any host has received Ctrl-C or SIGTERM."""

    def hook(progress: Progress) -> None:
        """Tell the training loop to stop if Ctrl-C or SIGTERM has been received."""
        progress.must_stop |= bool(requests.poll())

    return hook


@dataclasses.dataclass
class Validation:
    """A hook that validates at intervals, and requests a checkpoint of each new best model."""

    job: Job
    trainer: Trainer
    checkpoints: Checkpoints
    monitor: Monitor

    def is_due(self, step: int) -> bool:
        """Return whether the model is to be evaluated on the validation set after this step."""
        train = self.trainer.config.train
        if step == 0:
            return self.job.validates_at_start
        return step % (train.valid_every or train.steps) == 0 or step == train.steps

    def __call__(self, progress: Progress) -> None:
        """Validate if that is due, log the metrics, and mark the step if it is the best so far."""
        step, train = progress.step, self.trainer.config.train
        if progress.must_stop or not self.is_due(step):
            return
        self.monitor.catch_up()
        try:
            metrics = self.job.validate(self.trainer, progress.state.params)
        except Interrupted:
            progress.must_stop = True
            return
        check_finite(step, without_tables(metrics), train, is_trained=step > 0)
        best, is_last = self.checkpoints.best, step == train.steps
        if step and is_best(metrics, best, self.job.best_metric, is_last):  # Step 0 is never saved.
            self.checkpoints.mark_best(BestCheckpoint(step, metrics))
            progress.must_save = True
        self.monitor.validated(step, without_tables(metrics))


def check_progress(job: Job, trainer: Trainer, monitor: Monitor, workdir: str) -> Hook:
    """Return a training-loop hook that checks once, early in a run, that the model is learning.

    The hook calls `job.check_progress`, which may warn, after a third of the steps or 1,000 steps
    after the warm-up, whichever is earlier.
    """
    train = trainer.config.train
    step = min(train.steps // 3, train.warmup_steps + _STEPS_TO_BEGIN_LEARNING)

    def hook(progress: Progress) -> None:
        """At the chosen step, let the task warn if the model is not learning."""
        if progress.step != step or step < _MIN_STEPS_BEFORE_PROGRESS_CHECK or progress.must_stop:
            return
        monitor.sync()  # The check reads the logged losses.
        try:
            job.check_progress(trainer, progress.state.params, step, workdir)
        except Interrupted:
            progress.must_stop = True
        monitor.restart_clock()

    return hook


def stop_early(checkpoints: Checkpoints, config: TrainConfig) -> Hook:
    """Return a hook that stops the run after `train.patience` validations without improvement.

    The hook counts from the best checkpoint's step and keeps no state, so a resumed run stops at
    the same step as an uninterrupted one.
    """

    def hook(progress: Progress) -> None:
        """Tell the training loop to stop if validation has not improved for too long."""
        best, interval = checkpoints.best, config.valid_every
        if config.patience and interval and best and progress.step % interval == 0:
            progress.must_stop |= progress.step - best.step >= config.patience * interval

    return hook


def save(checkpoints: Checkpoints, monitor: Monitor, config: Config) -> Hook:
    """Return a hook that saves a checkpoint at intervals, on request, and when the run ends."""

    def hook(progress: Progress) -> None:
        """Save a checkpoint if one is due or requested, or if the run is stopping."""
        is_due = progress.step % config.checkpoint.every == 0 or progress.step == config.train.steps
        if is_due or progress.must_save or progress.must_stop:
            monitor.sync()
            checkpoints.save(progress.step, progress.state)
            monitor.restart_clock()
        progress.must_save = False

    return hook


def is_best(
    metrics: Metrics, best: BestCheckpoint | None, metric: Metric | None, is_last: bool
) -> bool:
    """Return whether a checkpoint with these validation metrics is the best of the run so far.

    Args:
      metrics: The checkpoint's validation metrics.
      best: The best checkpoint so far, if there is one.
      metric: The metric that decides. With None, only the last checkpoint counts as the best.
      is_last: Whether this is the run's last checkpoint.
    """
    if metric is None:
        return is_last
    return best is None or metric.is_better(metrics[metric.name], best.metrics[metric.name])
