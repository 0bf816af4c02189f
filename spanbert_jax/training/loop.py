"""The one training loop."""

import jax

from spanbert_jax import hosts, storage
from spanbert_jax.console import counted, log
from spanbert_jax.model.blueprint import Weights, by_name, nested
from spanbert_jax.training.checkpoints import Best, Checkpoints
from spanbert_jax.training.hardware import choose_attention
from spanbert_jax.training.job import Figures, Job
from spanbert_jax.training.monitor import Monitor
from spanbert_jax.training.profiling import Profiler
from spanbert_jax.training.step import Programs, TrainState
from spanbert_jax.training.stopping import StopRequests, leave
from spanbert_jax.training.workdir import Workdir


def fit(job: Job, programs: Programs, workdir: Workdir, given: Weights) -> Figures:
    """Trains from the newest checkpoint to the last step. Returns the kept model's validation.

    A new run starts with the `given` weights, which are used up so as to free their memory.
    """
    config, last_step = programs.config, programs.config.train.steps
    _describe(programs)

    with Checkpoints(workdir.checkpoints, config.checkpoint) as checkpoints:
        state = checkpoints.restore(programs.abstract_state) or _start(programs, given)
        done, stop_signal = int(state.step), 0
        if done:
            log.info(f"Resuming from step {done:,} of {last_step:,}.")

        with (
            StopRequests(programs.mesh) as stop_requests,
            Monitor(programs, workdir, done) as monitor,
            Profiler(config.train.profile_steps, workdir.events) as profiler,
        ):
            if not done and job.best_by is None:
                monitor.validated(0, job.validate(programs, state.params))
            batches = monitor.timed(job.batches(programs, range(done, last_step)))
            for step, batch in enumerate(batches, done + 1):
                profiler.before_step(step, state)
                batch, dropout_keys = programs.augment(config.seed, step - 1, batch)
                state, report = programs.update(state, batch, dropout_keys)
                monitor.step_started(step, report)
                stop_signal = stop_requests.poll() if step < last_step else 0
                save = stop_signal or step % config.checkpoint.every == 0 or step == last_step

                if step % (config.train.valid_every or last_step) == 0 or step == last_step:
                    monitor.catch_up()
                    figures = job.validate(programs, state.params)
                    monitor.validated(step, figures)
                    if _is_best(figures, checkpoints.best, job.best_by, step == last_step):
                        checkpoints.wait()  # The previous save still prunes by the previous best.
                        checkpoints.best, save = Best(step, figures), True
                if save:
                    monitor.sync()
                    checkpoints.save(step, state)
                if stop_signal:
                    break
            checkpoints.wait()

    if stop_signal:
        log.info(f"Saved step {step:,} and stopped. Run the same command to resume.")
        leave(stop_signal)
    best = checkpoints.best or Best(last_step, job.validate(programs, state.params))
    if best.step != last_step:
        log.info(f"The model is that of step {best.step:,}, the first with the best {job.best_by}.")
    results = {"step": best.step, **best.figures}
    hosts.on_leader(lambda: storage.write_json(workdir.results, results))
    return results


def _start(programs: Programs, given: Weights) -> TrainState:
    state = programs.initial_state(programs.config.seed)
    params = by_name(state.params)
    while given:
        name, value = given.popitem()
        params[name] = jax.make_array_from_callback(
            value.shape, params[name].sharding, value.__getitem__
        )
    return state._replace(params=nested(params))


def _is_best(figures: Figures, best: Best | None, best_by: str | None, is_last: bool) -> bool:
    if best_by is None:
        return is_last
    return best is None or figures[best_by] > best.figures[best_by]


def _describe(programs: Programs) -> None:
    config, mesh, device = programs.config, programs.mesh, programs.mesh.devices.flat[0]
    weights = sum(leaf.size for leaf in jax.tree.leaves(programs.abstract_state.params))
    sharding = f", weights sharded over {mesh.shape['fsdp']}" if mesh.shape["fsdp"] > 1 else ""
    log.info(
        f"Training {weights / 1e6:,.1f}M parameters for {counted(config.train.steps, 'step')} of "
        f"{config.train.batch_size} x {config.data.max_length}, in {programs.execution.dtype}, on "
        f"{mesh.size} x {device.device_kind} ({counted(hosts.count(), 'host')}{sharding})."
    )
    log.info(f"Attention: {choose_attention(config, device.platform)[1]}.")
