"""Opens the model that a run has trained."""

from spanbert_jax.config import keys
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError, UserError
from spanbert_jax.training.checkpoint_files import (
    DamagedCheckpoint,
    finished_steps,
    read_record,
    read_weights,
)
from spanbert_jax.training.workdir import Workdir

_MOST_READS = 10


def read_run(path: storage.Path, step: int | None) -> Pretrained:
    """A run that is going on may delete a checkpoint while it is read. Then it has a newer one."""
    workdir = Workdir(path)
    for _ in range(_MOST_READS):
        steps = finished_steps(workdir.checkpoints)
        try:
            return _read_step(
                workdir, steps, _step_of_model(workdir, steps) if step is None else step
            )
        except DamagedCheckpoint as error:
            if finished_steps(workdir.checkpoints) == steps:
                raise UserError(f"{error} {_remedy(workdir, steps)}") from error
    raise RunError(
        f"The run in {workdir.path} deletes its checkpoints faster than they can be read. Wait "
        "for its end, or raise its checkpoint.keep."
    )


def _step_of_model(workdir: Workdir, steps: list[int]) -> int:
    """The checkpoint that the run stands for: its best, or else its newest."""
    if not steps:
        raise UserError(f"{workdir.path} has no checkpoint yet. Train it first.")
    if workdir.results.exists() and (step := storage.read_json(workdir.results)["step"]) in steps:
        return step
    for step in reversed(steps):
        try:
            best = read_record(workdir.checkpoints, step).best
        except DamagedCheckpoint as error:
            if step == steps[0]:
                raise
            log.warning(f"{error} Looking at the one before.")
            continue
        if best and best.step not in steps:
            raise DamagedCheckpoint(f"The best checkpoint, step {best.step}, is gone.")
        break
    step = best.step if best else step
    log.warning(
        f"The run in {workdir.path} is not finished: this is its model of step {step:,}. Run its "
        "train command again to finish it."
    )
    return step


def _read_step(workdir: Workdir, steps: list[int], step: int) -> Pretrained:
    folder, config, tokenizer = workdir.checkpoints, workdir.config(), workdir.tokenizer()
    if step not in steps:
        raise UserError(f"{folder} has no step {step}. It has {', '.join(map(str, steps))}.")
    if config is None or tokenizer is None:
        raise UserError(f"{workdir.path} lacks its tokenizer. Copy the directory again.")

    # Settings that validation tunes, such as a threshold, are among that step's figures.
    metadata, best = workdir.metadata(), read_record(folder, step).best
    if tuned := [key for key in metadata if best and key in best.figures]:
        figures = best.figures if best and best.step == step else workdir.validation(step)
        if figures:
            metadata |= {key: figures[key] for key in tuned}
        else:
            log.warning(f"Step {step:,} was not validated, so its {tuned[0]} is not tuned.")
    weights, origin = read_weights(folder, step), workdir.origin()
    return Pretrained(
        name=str(folder / str(step)),
        config=keys.changed(config, origin.pop("settings", {})),
        tokenizer=tokenizer,
        metadata=metadata,
        origin=origin,
        weights=weights,
        unfinished=None if workdir.results.exists() else (step, config.train.steps),
    )


def _remedy(workdir: Workdir, steps: list[int]) -> str:
    return (
        "Run the train command again to go on from those that are whole, or name one of "
        f"{workdir.checkpoints}/{{{','.join(map(str, steps[-10:]))}}}."
    )
