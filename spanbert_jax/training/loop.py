"""The one training loop."""

import os

import jax

from spanbert_jax.config.schema import LAST_STEP
from spanbert_jax.models.weights import Weights, by_name, nested
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training import hooks
from spanbert_jax.training.checkpoint_files import Best
from spanbert_jax.training.checkpoints import Checkpoints
from spanbert_jax.training.hardware import choose_attention
from spanbert_jax.training.intervals import REPLICATES, intervals_of
from spanbert_jax.training.job import Job, Metrics, without_tables
from spanbert_jax.training.monitor import Monitor, Profiler
from spanbert_jax.training.step import Trainer, TrainState
from spanbert_jax.training.stopping import StopRequests, leave
from spanbert_jax.training.workdir import Workdir

_DETERMINISTIC = "--xla_gpu_deterministic_ops"


def fit(job: Job, trainer: Trainer, workdir: Workdir, given: Weights) -> Metrics:
    """Trains from the newest checkpoint to the last step. Returns the kept model's validation.

    A new run starts with the `given` weights, which are used up so as to free their memory.
    """
    config, last_step = trainer.config, trainer.config.train.steps
    _describe(trainer)
    with Checkpoints(workdir.checkpoints, config.checkpoint) as checkpoints:
        progress = _resume(job, trainer, workdir, checkpoints, given)
        with (
            StopRequests(trainer.mesh) as stop,
            Monitor(trainer, workdir, progress.step) as monitor,
            Profiler(config.train.profile_steps, workdir.events) as profiler,
        ):
            validation = hooks.Validation(job, trainer, checkpoints, monitor)
            stop_early = hooks.stop_early(checkpoints, config.train)
            save = hooks.save(checkpoints, monitor, config)
            # A run may begin with a validation: the one at step 0, or one that a signal cut short.
            is_due = validation.is_due(progress.step)
            if is_due and not hosts.on_leader(lambda: workdir.validation(progress.step)):
                validation(progress)
            stop_early(progress)
            progress.must_save = False  # This step is saved already, or it is step 0.

            updates = range(progress.step, progress.step if progress.must_stop else last_step)
            after_step: list[hooks.Hook] = [
                hooks.stop_on_signal(stop),
                hooks.check_progress(job, trainer, monitor, str(workdir.path)),
                validation,
                stop_early,
                save,
            ]
            for batch in monitor.timed(job.batches(trainer, updates)):
                profiler.before_step(progress.step + 1, progress.state)
                batch, dropout_keys = trainer.augment(config.seed, progress.step, batch)
                progress.state, report = trainer.update(progress.state, batch, dropout_keys)
                progress.step += 1
                monitor.step_started(progress.step, report)
                for hook in after_step:
                    hook(progress)
                if progress.must_stop:
                    break
            monitor.sync()
            checkpoints.wait()

    step = progress.step
    if stop.agreed:
        saved = f"Saved step {step:,} and stopped" if step else "Stopped before the first step"
        log.info(f"{saved}. Run the same command to resume.")
        leave(stop.agreed, config.train.preempted_status)
    if step < last_step:
        log.info(f"Stopped at step {step:,}, as train.patience has run out.")
    best = checkpoints.best or Best(last_step, job.validate(trainer, progress.state.params))
    if best.step != last_step and job.best_metric:
        log.info(
            f"The model is that of step {best.step:,}, the first with the best "
            f"{job.best_metric.name}."
        )
    return _publish(best, workdir)


def _publish(best: Best, workdir: Workdir) -> Metrics:
    """Writes the results last, since they mark the run as finished."""
    results = {"step": best.step, **without_tables(best.figures)}
    replicates = best.figures.get(REPLICATES, {})
    intervals = intervals_of(results, replicates)
    for name, own in intervals.items():
        log.info(
            f"{name}: {results[name]:.4g} (95% interval {own['low']:.3g} to {own['high']:.3g})"
        )
    hosts.on_leader(workdir.confirm_lock)
    if intervals:
        stored = {name: own | {REPLICATES: replicates[name]} for name, own in intervals.items()}
        hosts.on_leader(lambda: storage.write_json(workdir.intervals, stored))
    hosts.on_leader(lambda: storage.write_json(workdir.results, results))
    return results


def _resume(
    job: Job, trainer: Trainer, workdir: Workdir, checkpoints: Checkpoints, given: Weights
) -> hooks.Progress:
    """Restores the newest checkpoint, and mends what a damaged or a longer run has outdated."""
    state = checkpoints.restore(trainer.abstract_state) or _start(trainer, given)
    step, train = int(state.step), trainer.config.train
    job.begin(trainer, state.params)
    if step:
        log.info(f"Resuming from step {step:,} of {train.steps:,}.")
    elif job.best_metric and job.best_metric.name == train.best_metric != "loss":
        names = [*without_tables(job.validate(trainer, state.params)), LAST_STEP]
        if job.best_metric.name not in names:
            raise UserError(
                f"train.best_metric must be one of {', '.join(names)}, not {train.best_metric!r}."
            )
    if step < train.steps and not job.best_metric:
        checkpoints.best = None  # It was the last step of a run that has since been made longer.
    if step < train.steps or checkpoints.lost_best:
        hosts.on_leader(lambda: storage.remove(workdir.results))
    if checkpoints.lost_best:
        del state  # A second state might not fit beside it.
        state = _choose_best_again(job, trainer, checkpoints)
    return hooks.Progress(step, state)


def _choose_best_again(job: Job, trainer: Trainer, checkpoints: Checkpoints) -> TrainState:
    """Validates the checkpoints that are left. Returns the newest one's state."""
    best = None
    for step in checkpoints.steps():
        state = None  # Frees the one before.
        if state := checkpoints.read(step, trainer.abstract_state):
            figures = job.validate(trainer, state.params)
            best = (
                Best(step, figures) if hooks.is_best(figures, best, job.best_metric, True) else best
            )
    assert best and state, "The newest checkpoint was whole a moment ago."
    checkpoints.mark_best(best)
    log.warning(f"Of the checkpoints that are left, step {best.step:,} is the best.")
    return state


def _start(trainer: Trainer, given: Weights) -> TrainState:
    state = trainer.initial_state(trainer.config.seed)
    params = by_name(state.params)
    while given:
        name, value = given.popitem()
        params[name] = jax.make_array_from_callback(
            value.shape, params[name].sharding, value.__getitem__
        )
    return state._replace(params=nested(params))


def _describe(trainer: Trainer) -> None:
    config, mesh, device = trainer.config, trainer.mesh, trainer.mesh.devices.flat[0]
    weights = sum(leaf.size for leaf in jax.tree.leaves(trainer.abstract_state.params))
    sharding = f", weights sharded over {mesh.shape['fsdp']}" if mesh.shape["fsdp"] > 1 else ""
    precision = trainer.execution.cpu_products or trainer.execution.dtype
    log.info(
        f"Training {weights / 1e6:,.1f}M parameters for {counted(config.train.steps, 'step')} of "
        f"{config.train.batch_size} x {config.data.max_length}, in {precision}, on "
        f"{mesh.size} x {device.device_kind} ({counted(hosts.count(), 'host')}{sharding})."
    )
    log.info(f"Attention: {choose_attention(config, mesh)[1]}.")
    if device.platform == "gpu" and _DETERMINISTIC not in os.environ.get("XLA_FLAGS", ""):
        log.info(f"A GPU resumes to identical weights only with XLA_FLAGS={_DETERMINISTIC}=true.")
