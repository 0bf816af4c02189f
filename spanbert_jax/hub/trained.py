"""Opens the model that a run has trained, from one of the checkpoints in its work directory."""

from spanbert_jax.config import keys
from spanbert_jax.models.weights import Metadata, Pretrained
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

_MAX_ATTEMPTS = 10


def read_run(path: storage.Path, step: int | None) -> Pretrained:
    """Load the trained model from a checkpoint in a training run's work directory.

    A run that is still training may delete a checkpoint while it is being read. The run then has a
    newer one, so the read is repeated.

    Args:
        path: The work directory.
        step: The checkpoint to read. None selects the run's best one, or else its newest.
    """
    workdir = Workdir(path)
    for _ in range(_MAX_ATTEMPTS):
        steps = finished_steps(workdir.checkpoints)
        try:
            chosen_step = _default_step(workdir, steps) if step is None else step
            return _read_checkpoint(workdir, steps, chosen_step)
        except DamagedCheckpoint as error:
            if finished_steps(workdir.checkpoints) == steps:
                raise UserError(
                    f"{error} Run the train command again to resume from an intact checkpoint, or "
                    f"load one of {workdir.checkpoints}/{{{','.join(map(str, steps[-10:]))}}} by "
                    "its path."
                ) from error
    raise RunError(
        f"The run in {workdir.path} deletes its checkpoints faster than they can be read. Wait "
        "until it has finished, or restart it with a larger --config.checkpoint.keep."
    )


def _default_step(workdir: Workdir, steps: list[int]) -> int:
    """Return the step of a run's best checkpoint, or else its newest, among the saved `steps`."""
    if not steps:
        raise UserError(f"{workdir.path} has no checkpoint yet. Train the model first.")
    if workdir.results.exists() and (step := storage.read_json(workdir.results)["step"]) in steps:
        return step
    for step in reversed(steps):
        try:
            best = read_record(workdir.checkpoints, step).best
        except DamagedCheckpoint as error:
            if step == steps[0]:
                raise
            log.warning(f"{error} Trying the checkpoint before it.")
            continue
        if best and best.step not in steps:
            raise DamagedCheckpoint(f"The run's best checkpoint, step {best.step}, is gone.")
        break
    step = best.step if best else step
    log.warning(
        f"The run in {workdir.path} is not finished: this is its model of step {step:,}. Run its "
        "train command again to finish it."
    )
    return step


def _read_checkpoint(workdir: Workdir, steps: list[int], step: int) -> Pretrained:
    """Return the model of one checkpoint, which must be among the saved `steps`."""
    folder, config, tokenizer = workdir.checkpoints, workdir.config(), workdir.tokenizer()
    if step not in steps:
        raise UserError(
            f"{folder} has no step {step}. It has {', '.join(map(str, steps))}. Load one of those."
        )
    if config is None or tokenizer is None:
        raise UserError(
            f"The work directory {workdir.path} lacks its tokenizer or its config, so its model "
            "cannot be loaded. Copy the whole directory again from where the run wrote it."
        )
    metadata = _metadata_at(workdir, step)
    weights, origin = read_weights(folder, step), workdir.origin()
    history = workdir.provenance_history()
    return Pretrained(
        name=str(folder / str(step)),
        config=keys.with_changes(config, origin.pop("settings", {})),
        tokenizer=tokenizer,
        metadata=metadata,
        origin=origin,
        weights=weights,
        config_files=tuple(history[-1].get("config_files", ())) if history else (),
        unfinished=None if workdir.results.exists() else (step, config.train.steps),
    )


def _metadata_at(workdir: Workdir, step: int) -> Metadata:
    """Return the task metadata, such as the labels, that goes with a run's checkpoint at `step`.

    Values that are tuned during validation, such as a decision threshold, are taken from that
    step's validation results.
    """
    metadata, best = workdir.metadata(), read_record(workdir.checkpoints, step).best
    tuned_keys = [key for key in metadata if best and key in best.metrics]
    if not tuned_keys:
        return metadata
    metrics = best.metrics if best and best.step == step else workdir.validation(step)
    if not metrics:
        log.warning(
            f"Step {step:,} was not validated, so its {tuned_keys[0]} is not tuned. Load the work "
            "directory itself to get a validated checkpoint."
        )
        return metadata
    return metadata | {key: metrics[key] for key in tuned_keys}
