"""The one training loop."""

import contextlib
import os

import jax

from spanbert_jax.models.weights import Weights, by_name, nested
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.training.best import check_metric, is_best, is_out_of_patience
from spanbert_jax.training.checkpoint_files import Best
from spanbert_jax.training.checkpoints import Checkpoints
from spanbert_jax.training.hardware import choose_attention
from spanbert_jax.training.job import Job, Metrics
from spanbert_jax.training.monitor import Monitor, Profiler, check_finite
from spanbert_jax.training.step import Trainer, TrainState
from spanbert_jax.training.stopping import Interrupted, StopRequests, leave
from spanbert_jax.training.workdir import Workdir

_DETERMINISTIC = "--xla_gpu_deterministic_ops"


def fit(job: Job, trainer: Trainer, workdir: Workdir, given: Weights) -> Metrics:
    """Trains from the newest checkpoint to the last step. Returns the kept model's validation.

    A new run starts with the `given` weights, which are used up so as to free their memory.
    """
    config, last_step = trainer.config, trainer.config.train.steps
    _describe(trainer)

    def is_validated(step: int) -> bool:
        if not step:
            return job.validates_at_start
        return step % (config.train.valid_every or last_step) == 0 or step == last_step

    def validate(step: int, state: TrainState) -> Metrics:
        figures = job.validate(trainer, state.params)
        check_finite(step, figures, config.train)
        if is_best(figures, checkpoints.best, job.best_metric, step == last_step):
            checkpoints.mark_best(Best(step, figures))
        return figures

    with Checkpoints(workdir.checkpoints, config.checkpoint) as checkpoints:
        state = checkpoints.restore(trainer.abstract_state) or _start(trainer, given)
        step = int(state.step)
        job.begin(trainer, state.params)
        if step:
            log.info(f"Resuming from step {step:,} of {last_step:,}.")
        elif config.train.best_metric:
            check_metric(config.train.best_metric, job.validate(trainer, state.params))
        if step < last_step and not job.best_metric:
            checkpoints.best = None  # The last step of a run that has since been made longer.
        if step < last_step or checkpoints.lost_best:
            hosts.on_leader(lambda: storage.remove(workdir.results))
        if checkpoints.lost_best:
            del state  # A second state might not fit beside it.
            state = _choose_best_again(job, trainer, checkpoints)

        with (
            StopRequests(trainer.mesh) as stop,
            Monitor(trainer, workdir, step) as monitor,
            Profiler(config.train.profile_steps, workdir.events) as profiler,
        ):
            # That of step 0, or one that a stop cut short.
            if is_validated(step) and not hosts.on_leader(lambda: workdir.validation(step)):
                with contextlib.suppress(Interrupted):
                    monitor.validated(step, validate(step, state))
            is_tired = is_out_of_patience(step, checkpoints.best, config.train)
            updates = range(step, step if stop.agreed or is_tired else last_step)
            for batch in monitor.timed(job.batches(trainer, updates)):
                step += 1
                profiler.before_step(step, state)
                batch, dropout_keys = trainer.augment(config.seed, step - 1, batch)
                state, report = trainer.update(state, batch, dropout_keys)
                monitor.step_started(step, report)
                if not stop.poll() and is_validated(step):
                    monitor.catch_up()
                    with contextlib.suppress(Interrupted):
                        monitor.validated(step, validate(step, state))
                is_tired = is_out_of_patience(step, checkpoints.best, config.train)
                is_kept = checkpoints.best and checkpoints.best.step == step
                if (
                    stop.agreed
                    or is_kept
                    or is_tired
                    or step % config.checkpoint.every == 0
                    or step == last_step
                ):
                    monitor.sync()
                    checkpoints.save(step, state)
                if stop.agreed or is_tired:
                    break
            monitor.sync()
            checkpoints.wait()

    if stop.agreed:
        saved = f"Saved step {step:,} and stopped" if step else "Stopped before the first step"
        log.info(f"{saved}. Run the same command to resume.")
        leave(stop.agreed, config.train.preempted_status)
    if step < last_step:
        log.info(f"Stopped at step {step:,}, as train.patience has run out.")
    best = checkpoints.best or Best(last_step, job.validate(trainer, state.params))
    if best.step != last_step:
        log.info(
            f"The model is that of step {best.step:,}, the first with the best {job.best_metric}."
        )
    results = {"step": best.step, **best.figures}
    hosts.on_leader(workdir.confirm_lock)
    hosts.on_leader(lambda: storage.write_json(workdir.results, results))
    return results


def _choose_best_again(job: Job, trainer: Trainer, checkpoints: Checkpoints) -> TrainState:
    """Validates the checkpoints that are left. Returns the newest one's state."""
    best = None
    for step in checkpoints.steps():
        state = None  # Frees the one before.
        if state := checkpoints.read(step, trainer.abstract_state):
            figures = job.validate(trainer, state.params)
            best = Best(step, figures) if is_best(figures, best, job.best_metric, True) else best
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
    log.info(
        f"Training {weights / 1e6:,.1f}M parameters for {counted(config.train.steps, 'step')} of "
        f"{config.train.batch_size} x {config.data.max_length}, in {trainer.execution.dtype}, on "
        f"{mesh.size} x {device.device_kind} ({counted(hosts.count(), 'host')}{sharding})."
    )
    log.info(f"Attention: {choose_attention(config, mesh)[1]}.")
    if device.platform == "gpu" and _DETERMINISTIC not in os.environ.get("XLA_FLAGS", ""):
        log.info(f"A GPU resumes to identical weights only with XLA_FLAGS={_DETERMINISTIC}=true.")
