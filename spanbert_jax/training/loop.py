"""The training loop, which pre-training and all fine-tuning tasks share."""

from collections.abc import Sequence

import jax

from spanbert_jax.config.schema import LAST_STEP
from spanbert_jax.models.weights import Params, Weights, flatten_params, nest_params
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training import hooks
from spanbert_jax.training.callbacks import Callback, Callbacks
from spanbert_jax.training.checkpoint_files import BestCheckpoint, read_weights
from spanbert_jax.training.checkpoints import Checkpoints
from spanbert_jax.training.hardware import choose_attention
from spanbert_jax.training.intervals import summarize_intervals
from spanbert_jax.training.job import Job, Metrics, without_tables
from spanbert_jax.training.monitor import Monitor, Profiler
from spanbert_jax.training.optimizers import count_trained
from spanbert_jax.training.phases import TrainingPhase, try_later_phases
from spanbert_jax.training.sharded_step import Trainer, TrainState
from spanbert_jax.training.stopping import StopRequests, exit_for_signal
from spanbert_jax.training.workdir import Workdir


def fit(
    job: Job,
    trainer: Trainer,
    phases: list[TrainingPhase],
    workdir: Workdir,
    initial_weights: Weights,
    callbacks: Sequence[Callback] = (),
) -> Metrics:
    """Train from the newest checkpoint, or from the start, to the last step.

    Args:
      job: The task's batches and validation.
      trainer: The compiled functions for the run's own settings, which validation uses.
      phases: The stretches of the run, each with its compiled training step and its batches.
      workdir: The run's work directory, which must be locked and claimed.
      initial_weights: The weights that a new run takes instead of random ones. The dict is emptied
        as they move to the devices, to free their memory.
      callbacks: The user's functions, which are called with the metrics that are logged.

    Returns:
      The step of the checkpoint that is kept as the run's model, and its validation metrics.
    """
    config, last_step = trainer.config, trainer.config.train.steps
    _log_setup(trainer, len(phases))
    with Checkpoints(workdir.checkpoints, config.checkpoint) as checkpoints:
        try_later_phases(phases, max(checkpoints.steps(), default=0))
        progress = _resume_or_start(job, trainer, workdir, checkpoints, initial_weights)
        stop = StopRequests(trainer.mesh)
        notify = Callbacks(callbacks, stop)
        with (
            stop,
            Monitor(trainer, workdir, progress.step, notify) as monitor,
            Profiler(config.train.profile_steps, workdir.events) as profiler,
        ):
            validation = hooks.Validation(job, trainer, checkpoints, monitor)
            stop_early = hooks.stop_early(checkpoints, config.train)
            # A run may begin with a validation: the one at step 0, or one that a signal cut short.
            is_due = validation.is_due(progress.step)
            if is_due and not hosts.on_leader(lambda: workdir.validation(progress.step)):
                validation(progress)
            stop_early(progress)
            progress.must_save = False  # This step is already saved, or it is step 0.

            after_step: list[hooks.Hook] = [
                hooks.stop_on_signal(stop),
                hooks.check_progress(job, trainer, monitor, str(workdir.path)),
                validation,
                stop_early,
                hooks.save(checkpoints, monitor, config),
            ]
            for phase in phases:
                if progress.step in phase.updates and not progress.must_stop:
                    _train_phase(phase, progress, monitor, profiler, after_step)
            monitor.sync()
            checkpoints.wait()

    step = progress.step
    notify.raise_any_error(step)
    if stop.agreed:
        outcome = f"Saved step {step:,} and stopped" if step else "Stopped before the first step"
        log.info(f"{outcome}. Run the same command to resume.")
        exit_for_signal(stop.agreed, config.train.preempted_status)
    if step < last_step:
        log.info(
            f"Stopped early at step {step:,}, because the last {config.train.patience} validations "
            "(train.patience) brought no improvement."
        )
    best = checkpoints.best or BestCheckpoint(
        last_step, job.validate(trainer, progress.state.params)
    )
    if best.step != last_step and job.best_metric:
        log.info(
            f"The run's model is the checkpoint of step {best.step:,}, which was the first to "
            f"reach the best {job.best_metric.name}."
        )

    def best_params() -> Params:
        """Return the parameters of the checkpoint that is the run's model."""
        if best.step == step:
            return progress.state.params
        return nest_params(read_weights(workdir.checkpoints, best.step))

    if not hosts.on_leader(workdir.results.exists):
        job.write_report(trainer, best.metrics, best_params, workdir.path)
    return _write_results(best, workdir)


def _train_phase(
    phase: TrainingPhase,
    progress: hooks.Progress,
    monitor: Monitor,
    profiler: Profiler,
    after_step: list[hooks.Hook],
) -> None:
    """Train from the current step to the end of a phase, unless a hook stops the run earlier."""
    trainer, updates = phase.trainer, range(progress.step, phase.updates.stop)
    monitor.switch_to(trainer)
    for batch in monitor.timed(phase.batches(trainer, updates)):
        profiler.before_step(progress.step + 1, progress.state)
        batch, dropout_keys = trainer.augment(trainer.config.seed, progress.step, batch)
        progress.state, report = trainer.update(progress.state, batch, dropout_keys)
        progress.step += 1
        monitor.step_started(progress.step, report)
        for hook in after_step:
            hook(progress)
        if progress.must_stop:
            break


def _write_results(best: BestCheckpoint, workdir: Workdir) -> Metrics:
    """Log and write the best checkpoint's results and intervals, and return the results."""
    results = {"step": best.step, **without_tables(best.metrics)}
    intervals = summarize_intervals(best.metrics)
    for name, interval in intervals.items():
        low, high = interval["low"], interval["high"]
        log.info(f"Validation {name}: {results[name]:.4g} (95% interval {low:.3g} to {high:.3g})")
    hosts.on_leader(workdir.confirm_lock)
    if intervals:
        hosts.on_leader(lambda: storage.write_json(workdir.intervals, intervals))
    # This file comes last, because it marks the run as finished.
    hosts.on_leader(lambda: storage.write_json(workdir.results, results))
    return results


def _resume_or_start(
    job: Job, trainer: Trainer, workdir: Workdir, checkpoints: Checkpoints, initial_weights: Weights
) -> hooks.Progress:
    """Return the step and training state to begin from: the newest checkpoint, or a new state.

    A new state takes `initial_weights` in place of random ones. `results.json` is deleted if steps
    remain or the best checkpoint was lost.
    """
    state = checkpoints.restore(trainer.abstract_state) or _initialize(trainer, initial_weights)
    step, last_step = int(state.step), trainer.config.train.steps
    job.begin(trainer, state.params)
    if step:
        log.info(f"Resuming from step {step:,} of {last_step:,}.")
    if step < last_step:
        state = state._replace(params=job.prepare(trainer, state.params, step))
    if not step:
        _check_best_metric_exists(job, trainer, state)
    if step < last_step and not job.best_metric:
        checkpoints.best = None  # It was the last step of a run that has since been extended.
    if step < last_step or checkpoints.lost_best:
        hosts.on_leader(lambda: storage.remove(workdir.results))
    if checkpoints.lost_best:
        del state  # Two states might not fit in memory together.
        state = _choose_best_again(job, trainer, checkpoints)
    return hooks.Progress(step, state)


def _check_best_metric_exists(job: Job, trainer: Trainer, state: TrainState) -> None:
    """Validate once before training, to refuse a `train.best_metric` that the task lacks."""
    name = trainer.config.train.best_metric
    if job.best_metric is None or job.best_metric.name != name or name == "loss":
        return
    available = [*without_tables(job.validate(trainer, state.params)), LAST_STEP]
    if name not in available:
        raise UserError(f"train.best_metric must be one of {', '.join(available)}, not {name!r}.")


def _choose_best_again(job: Job, trainer: Trainer, checkpoints: Checkpoints) -> TrainState:
    """Choose a new best checkpoint after the best was lost, by validating those that remain.

    Return the training state of the newest checkpoint, from which the run continues.
    """
    best = None
    for step in checkpoints.steps():
        state = None  # This frees the previous state before the next one is read.
        if state := checkpoints.read(step, trainer.abstract_state):
            metrics = job.validate(trainer, state.params)
            if hooks.is_best(metrics, best, job.best_metric, is_last=True):
                best = BestCheckpoint(step, metrics)
    assert best and state, "The newest checkpoint was intact a moment ago."
    checkpoints.mark_best(best)
    log.warning(
        f"Of the checkpoints that are left, step {best.step:,} is the best, so it replaces the "
        "lost one as the run's model."
    )
    return state


def _initialize(trainer: Trainer, weights: Weights) -> TrainState:
    """Return the state at step 0, moving `weights` onto the devices in place of random values."""
    shapes, given = flatten_params(trainer.abstract_state.params), {}
    while weights:
        name, value = weights.popitem()
        given[name] = jax.make_array_from_callback(
            value.shape, shapes[name].sharding, value.__getitem__
        )
    return trainer.initial_state(trainer.config.seed, given)


def _log_setup(trainer: Trainer, phase_count: int) -> None:
    """Log the model's size, the run's length, the devices and the attention kernel."""
    config, mesh, device = trainer.config, trainer.mesh, trainer.mesh.devices.flat[0]
    params = trainer.abstract_state.params
    trained = count_trained(params, config.train)
    total = sum(x.size for x in jax.tree.leaves(params))
    weights = f"{total / 1e6:,.1f}M"
    if trained < total:
        weights = f"{trained / 1e6:,.2f}M of {weights}"
    sharding = f", weights sharded over {mesh.shape['fsdp']}" if mesh.shape["fsdp"] > 1 else ""
    precision = trainer.execution.cpu_products or trainer.execution.dtype
    batches = (
        f"batches of {config.train.batch_size}, with sequences of {config.training_length} tokens"
    )
    log.info(
        f"Training {weights} parameters for {format_count(config.train.steps, 'step')},"
        f" in {format_count(phase_count, 'phase') if config.train.phases else batches}."
    )
    log.info(
        f"Running on {mesh.size} x {device.device_kind} "
        f"({format_count(hosts.count(), 'host')}{sharding}), in {precision}."
    )
    if device.platform != "cpu":  # A CPU has only one kernel, so there is nothing to choose.
        log.info(f"Attention kernel: {choose_attention(config, mesh)[1]}.")
