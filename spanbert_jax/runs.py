"""Starts or resumes a run: checks first, then the starting model and the data, then the loop."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Iterator

import jax
from ml_collections import ConfigDict

from spanbert_jax.config import keys
from spanbert_jax.config.durations import with_durations_in_steps
from spanbert_jax.config.files import load_config
from spanbert_jax.config.registry import OPTIMIZERS, SCHEDULES, TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.hub.reading import read_pretrained, starting_weights
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Origin, Pretrained, Weights, by_name
from spanbert_jax.pretraining import job as pretraining
from spanbert_jax.pretraining import recipe
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError, UserError, status_of
from spanbert_jax.tasks import defaults
from spanbert_jax.tasks import train as finetuning
from spanbert_jax.training import hardware
from spanbert_jax.training.checkpoint_files import finished_steps
from spanbert_jax.training.job import Job
from spanbert_jax.training.loop import fit
from spanbert_jax.training.memory import check_model_fits, ways_to_save_memory, with_largest_passes
from spanbert_jax.training.mesh import build_mesh
from spanbert_jax.training.step import Trainer
from spanbert_jax.training.workdir import Workdir

# The statuses with which a collective operation fails.
_LOST_CONNECTION = (
    "UNKNOWN",
    "UNAVAILABLE",
    "DEADLINE_EXCEEDED",
    "INTERNAL",
    "FAILED_PRECONDITION",
)


def train(
    config: ConfigDict | str, workdir: storage.PathLike, *, amend: bool = False
) -> dict[str, float]:
    """Trains as the config says, or resumes the run in the work directory.

    Args:
      config: A `ConfigDict`, a config file or a shipped config's name.
      workdir: Local or `gs://`.
      amend: Go on with that run even if the config has another length, rate or schedule.

    Returns:
      What results.json holds: the step of the model that is kept, and its validation metrics.
    """
    if not isinstance(config, ConfigDict):
        config = load_config(config)
    return run(keys.to_config(keys.flatten(config.to_dict())), Workdir(workdir), amend)


def run(config: Config, workdir: Workdir, amend: bool = False) -> dict[str, float]:
    hosts.check_connected()
    mesh = build_mesh(config.mesh, jax.devices())
    OPTIMIZERS.entry(config.train.optimizer)
    SCHEDULES.entry(config.train.schedule)
    if config.is_pretraining:
        pretraining.check_batches(keys.settled(config), config.unset, mesh)
        pretraining.check_settings(keys.settled(config))
    else:
        finetuning.check_config(config)
    with workdir.locked():
        unset, config = config.unset, workdir.resuming(config)
        config, source = _with_starting_model(config, workdir)
        hosts.together(lambda: workdir.check_belongs_to(config, amend))
        cache = hosts.cache_folder(config.cache_dir, workdir.path)
        encoder = AbstractModel(
            functools.partial(architecture_of(config.model).encoder, 1, Execution())
        )
        check_model_fits(config, mesh, encoder.shapes)
        tokenizer = source.tokenizer if source else None
        metadata = {}
        if hosts.on_leader(workdir.has_progress):
            metadata = workdir.metadata()
            tokenizer = tokenizer or workdir.tokenizer()
        if config.is_pretraining:
            job, chosen = pretraining.job_for(keys.settled(config), config.unset, tokenizer, cache)
        else:
            job, chosen = finetuning.create_job(config, metadata, tokenizer, cache)
        unset |= chosen.keys()
        config = keys.changed(keys.settled(config), chosen)
        config = _with_schedule(config, job, "train.steps" not in unset)
        if source and config.data.max_length > (trained := source.config.data.max_length):
            log.warning(
                f"init_from was last trained on {trained} tokens, so its later positions may be "
                f"untrained. Consider --config.data.max_length={trained}."
            )
        trainer = with_largest_passes(Trainer(job.objective, config, mesh), job.row_shapes)
        check_model_fits(config, mesh, *trainer.abstract_state[1:])
        origin = _origin(config, source, unset) if source else Origin()
        hosts.on_leader(lambda: workdir.claim(config, job, origin, unset))
        log.info(f"Work directory: {workdir.path}")

        hardware.keep_compilations(cache)
        shapes = by_name(trainer.abstract_state.params)
        given: Weights = {name: x for name, x in job.new_weights.items() if name in shapes}
        if source:
            given = starting_weights(source, config, job, shapes)
        del source
        with _explained(trainer):
            results = fit(job, trainer, workdir, given)
    job.review(results, config, str(workdir.path))
    return results


def finished_results(config: Config, workdir: Workdir) -> dict[str, float] | None:
    """What `run` returned, if this very run has reached its end."""
    stored = workdir.config()
    if stored is None or not workdir.results.exists():
        return None
    config = workdir.resuming(config)
    workdir.check_belongs_to(_inheriting(config, stored) if config.init_from else config)
    if (config.data.train, config.data.valid) != (stored.data.train, stored.data.valid):
        return None  # Only `run` can tell whether the files are the same.
    return storage.read_json(workdir.results)


def with_architecture(config: Config, source: Pretrained) -> Config:
    settings = keys.to_settings(source.config)
    dropout = {key: settings[key] for key in ("model.dropout", "model.attention_dropout")}
    choices = dropout | _choose_from_model(config, source)
    config = keys.with_choices(_inheriting(config, source.config, source.has), choices)
    if "data.max_length" not in config.unset:
        return config
    # The length stays for the task to choose, up to the one that the model was trained on.
    data = dataclasses.replace(config.data, max_length=source.config.data.max_length)
    return dataclasses.replace(config, data=data)


def _choose_from_model(config: Config, source: Pretrained) -> keys.Settings:
    """Return the values for unset keys that follow from the starting model."""
    if not config.is_pretraining:
        return defaults.choose_from_model(TASKS[config.task].default_rules, config, source)
    return recipe.choices_for(source) if config.train.auto else {}


def _with_starting_model(config: Config, workdir: Workdir) -> tuple[Config, Pretrained | None]:
    """A run that has a checkpoint has no more need of `init_from`, which may be gone."""
    if config.init_from is None:
        return config, None
    stored = workdir.config()
    if stored and finished_steps(workdir.checkpoints):
        return _inheriting(config, stored), None
    source = read_pretrained(config.init_from, config.data.tokenizer)
    source.check_has_weights("training")
    config, model = with_architecture(config, source), source.config.model
    log.info(
        f"init_from sets the architecture: {model.architecture}, num_layers {model.num_layers}, "
        f"hidden_size {model.hidden_size}, max_positions {model.max_positions}."
    )
    order = operator.attrgetter("task", "seed", "data.train")
    if order(config) == order(source.config):
        log.warning(
            "init_from was trained on this data with this seed, so the run repeats its batches, "
            "and the loss will flatter. Change the seed, or go on with that run by --amend."
        )
    return config, source


def _origin(config: Config, source: Pretrained, unset: Collection[str]) -> Origin:
    """Short rows without dropout make a run quick, but must not limit its model's later use."""
    chosen = _choose_from_model(config, source)
    lent = [key for key in chosen if key in unset and not key.startswith("train.")]
    settings = {key: keys.to_settings(source.config)[key] for key in lent}
    return source.origin | Origin(settings=settings) if lent else source.origin


def _inheriting(config: Config, like: Config, has: Callable[[str], bool] = bool) -> Config:
    """Takes the keys that belong to the weights of those modules that `like` has."""
    settings, fixed = keys.to_settings(like), keys.keys_where("fixed_by")
    return keys.changed(
        config, {key: settings[key] for key, module in fixed.items() if has(module)}
    )


def _with_schedule(config: Config, job: Job, has_steps: bool) -> Config:
    """Return the config with all durations in steps, and warn if epochs override given steps."""
    in_steps = with_durations_in_steps(config, job.epoch_size)
    if has_steps and config.train.steps != in_steps.train.steps:
        log.warning(
            f"train.epochs overrules train.steps ({config.train.steps:,}). To train for that many "
            "steps, set train.epochs to None."
        )
    return in_steps


@contextlib.contextmanager
def _explained(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if status_of(error) == "RESOURCE_EXHAUSTED":
            ways = " or ".join(ways_to_save_memory(trainer.config, trainer.mesh))
            raise UserError(f"The step does not fit in memory. Try {ways}.") from error
        if hosts.count() > 1 and status_of(error) in _LOST_CONNECTION:
            raise RunError(
                f"Lost the connection to another host ({str(error)[:200]}). Start the job again "
                "to resume from the last checkpoint."
            ) from error
        raise
