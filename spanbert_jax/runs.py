"""Starting or resuming a run: check the config, load the starting model and the data, and train."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Collection, Iterator, Sequence

import jax
from ml_collections import ConfigDict

from spanbert_jax.config import keys
from spanbert_jax.config.durations import with_durations_in_steps
from spanbert_jax.config.files import code_behind, load_config
from spanbert_jax.config.registry import OPTIMIZERS, SCHEDULES, TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.config.user_code import UserCode, code_of_registered_parts
from spanbert_jax.hub.inheriting import check_can_start_from, inherit_sizes
from spanbert_jax.hub.reading import read_for_loss, read_pretrained, starting_weights
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.user_checks import check_keeps_texts_apart
from spanbert_jax.models.weights import Origin, Pretrained, Weights, digest_model, flatten_params
from spanbert_jax.pretraining import adapting
from spanbert_jax.pretraining import job as pretraining
from spanbert_jax.pretraining.phases import check_run_allows_phases
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import RunError, UserError, status_code_of
from spanbert_jax.tasks import defaults
from spanbert_jax.tasks import train as finetuning
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training import hardware
from spanbert_jax.training.callbacks import Callback, check_callbacks
from spanbert_jax.training.checkpoint_files import finished_steps
from spanbert_jax.training.job import Job
from spanbert_jax.training.loop import fit
from spanbert_jax.training.memory import (
    check_model_fits,
    ways_to_save_memory,
    with_largest_microbatch,
)
from spanbert_jax.training.mesh import build_mesh
from spanbert_jax.training.phases import prepare_phases
from spanbert_jax.training.provenance import (
    InputDigests,
    describe_provenance,
    digest_data_files,
)
from spanbert_jax.training.sharded_step import Trainer
from spanbert_jax.training.workdir import Workdir

# A collective operation fails with one of these statuses when another host is gone.
_LOST_CONNECTION_STATUSES = (
    "UNKNOWN",
    "UNAVAILABLE",
    "DEADLINE_EXCEEDED",
    "INTERNAL",
    "FAILED_PRECONDITION",
)


def train(
    config: ConfigDict | str,
    workdir: storage.PathLike,
    *,
    amend: bool = False,
    callbacks: Sequence[Callback] = (),
) -> dict[str, float]:
    """Train a model as the config describes, or resume the run that is in the work directory.

    Args:
      config: A `ConfigDict`, a config file or the name of a shipped config.
      workdir: A local folder or a `gs://` path for the run's files.
      amend: Whether to resume the run even if the config has another length, learning rate or
        schedule.
      callbacks: Functions that are called as `callback(step, split, metrics)` whenever the run logs
        metrics. `split` is "train" or "valid", and `metrics` maps names to floats. With several
        hosts, only host 0 calls them. If one raises an exception, the run saves a checkpoint and
        stops, and the exception is raised from this function.

    Returns:
      The contents of `results.json`: the step of the model that is kept, and its validation
      metrics.
    """
    check_callbacks(callbacks)
    if not isinstance(config, ConfigDict):
        config = load_config(config)
    settings = keys.flatten(config.to_dict())
    return run(keys.to_config(settings), Workdir(workdir), amend, code_behind(config), callbacks)


def run(
    config: Config,
    workdir: Workdir,
    amend: bool = False,
    code: UserCode = UserCode(),
    callbacks: Sequence[Callback] = (),
) -> dict[str, float]:
    """Train a model in `workdir`, or resume the run there, and return its validation results.

    With `amend`, a resumed run may change its length, learning rate or schedule. `code` has the
    digests of the config's source files, which are recorded with the run. `callbacks` are called
    with the metrics that are logged.
    """
    hosts.check_connected()
    mesh = build_mesh(config.mesh, jax.devices())
    OPTIMIZERS.entry(config.train.optimizer)  # These raise if the name is unknown.
    SCHEDULES.entry(config.train.schedule)
    check_run_allows_phases(config)
    if config.is_pretraining:
        pretraining.check_batch_size(keys.with_defaults(config), config.unset, mesh)
        pretraining.check_settings(keys.with_defaults(config))
    else:
        finetuning.check_config(config)
        if not config.init_from and (config := with_default_encoder(config)).init_from:
            log.info(f"The encoder is {config.init_from}. To use another, set --config.init_from.")
    provenance = describe_provenance(code | code_of_registered_parts(config))
    with workdir.locked():
        unset = config.unset
        config, source = _load_starting_model(workdir.config_for_resuming(config), workdir)
        hosts.on_all_hosts(lambda: workdir.check_belongs_to(config, amend))
        if config.init_from and source is None:
            _check_starting_model_is_unchanged(config, workdir, amend)
        encoder = functools.partial(architecture_of(config.model).encoder, 1, Execution())
        check_model_fits(config, mesh, AbstractModel(encoder).shapes)
        check_keeps_texts_apart(config.model)

        data_files_digest = hosts.on_leader(lambda: digest_data_files(config.data))
        job, chosen = _create_job(config, workdir, source)
        unset |= chosen.keys()
        config = keys.with_changes(keys.with_defaults(config), chosen)
        config = _convert_epochs_to_steps(config, job, "train.steps" not in unset)
        if source:
            _warn_of_untrained_positions(config, source)
        trainer = with_largest_microbatch(Trainer(job.objective, config, mesh), job.sequence_shapes)
        check_model_fits(config, mesh, *trainer.abstract_state[1:])
        phases = prepare_phases(job, config, trainer)

        origin = _describe_origin(config, source, unset) if source else Origin()
        frozen_digest = hosts.on_all_hosts(trainer.frozen_weights().digest)[0]
        hosts.on_leader(lambda: workdir.check_same_frozen_weights(frozen_digest))
        digests = InputDigests(_digest_new_start(config, source), data_files_digest, frozen_digest)
        hosts.on_leader(lambda: workdir.claim(config, job, origin, unset, digests, provenance))
        log.info(f"Work directory: {workdir.path}")

        hardware.enable_compilation_cache(hosts.cache_folder(config.cache_dir, workdir.path))
        shapes = flatten_params(trainer.abstract_state.params)
        weights: Weights
        if source:
            weights = starting_weights(
                source.with_layers(config.model.num_layers), config, job, shapes
            )
        else:
            weights = {name: array for name, array in job.new_weights.items() if name in shapes}
        del source  # Its weights can then be freed once they are on the devices.
        with _explain_device_errors(trainer):
            results = fit(job, trainer, phases, workdir, weights, callbacks)
    job.review(results, config, str(workdir.path))
    return results


def changed_settings(config: Config, workdir: Workdir) -> list[str]:
    """Describe each setting in which `config` differs from the run stored in `workdir`.

    Keys that may change on resuming do not count. The list is empty if no run is stored.
    """
    stored = workdir.config()
    return keys.describe_differences(stored, _as_resumed(config, workdir)) if stored else []


def verify_data(config: Config, workdir: Workdir) -> bool:
    """Read a config's data, and return whether it has the same examples as the stored run.

    If it has, the files' current digest is stored, so that the next check need not read them.
    """
    log.info(f"Checking that the data of {workdir.path} is unchanged.")
    digest = hosts.on_leader(lambda: digest_data_files(config.data))
    job, _ = _create_job(_as_resumed(config, workdir), workdir, None)
    if not hosts.on_leader(lambda: workdir.has_same_data(job)):
        return False
    hosts.on_leader(lambda: workdir.record_data_files(digest))
    return True


def digest_starting_model(config: Config) -> str | None:
    """Return a digest of the pre-trained model, or else the tokenizer, that a config starts from.

    They are loaded from `init_from` or `data.tokenizer`. The result is None if the config names
    neither, or if it can no longer be read.
    """
    with contextlib.suppress(UserError, RunError):
        name = with_default_encoder(config).init_from
        source = read_pretrained(name, config.data.tokenizer) if name else None
        return _digest_new_start(config, source)
    return None


def with_default_encoder(config: Config) -> Config:
    """Return a fine-tuning config with its task's default encoder, if it names no model itself."""
    if config.is_pretraining:
        return config
    return defaults.with_default_encoder(TASKS[config.task].default_rules, config)


def with_architecture(config: Config, source: Pretrained) -> Config:
    """Return the config with a starting model's architecture and sizes.

    Keys that the config leaves unset, such as the dropout and the length, also follow the model.
    """
    check_can_start_from(config, source)
    settings = keys.to_settings(source.config)
    dropout = {key: settings[key] for key in ("model.dropout", "model.attention_dropout")}
    choices = dropout | _choose_from_model(config, source)
    config = keys.with_choices(inherit_sizes(config, source.config, source.has_module), choices)
    if not config.is_pretraining:
        config = defaults.with_head_layers(TASKS[config.task].default_rules, config, source)
    if "data.max_length" not in config.unset:
        return config
    # The task may still choose the length, up to the one that the model was trained on.
    data = dataclasses.replace(config.data, max_length=source.config.data.max_length)
    return dataclasses.replace(config, data=data)


def _create_job(
    config: Config, workdir: Workdir, source: Pretrained | None
) -> tuple[Job, keys.Settings]:
    """Read a run's data, and bundle its model, losses, batches and validation as a `Job`.

    `source` is the pre-trained model that the run starts from, or None. The second result has the
    values that were chosen automatically for config keys that the user left unset.
    """
    cache = hosts.cache_folder(config.cache_dir, workdir.path)
    tokenizer, metadata = source.tokenizer if source else None, {}
    if hosts.on_leader(workdir.has_progress):
        metadata = workdir.metadata()
        tokenizer = tokenizer or workdir.tokenizer()
    if config.is_pretraining:
        read_model = functools.partial(read_for_loss, config)
        return pretraining.create_job(
            keys.with_defaults(config), config.unset, tokenizer, cache, read_model
        )
    return finetuning.create_job(config, metadata, tokenizer, cache)


def _as_resumed(config: Config, workdir: Workdir) -> Config:
    """Return the config with the values that a resumed run takes from its stored config."""
    config, stored = workdir.config_for_resuming(with_default_encoder(config)), workdir.config()
    return inherit_sizes(config, stored) if stored and config.init_from else config


def _choose_from_model(config: Config, source: Pretrained) -> keys.Settings:
    """Choose values for the config keys that the user left unset, to suit the model `source`.

    `source` is the pre-trained model that the run starts from.
    """
    if not config.is_pretraining:
        return defaults.choose_from_model(TASKS[config.task].default_rules, config, source)
    return adapting.choose_from_model(source) if config.train.auto else {}


def _load_starting_model(config: Config, workdir: Workdir) -> tuple[Config, Pretrained | None]:
    """Load `init_from`, and return the config with its architecture, and the model.

    A run that has a checkpoint no longer needs the model, which may have been deleted. Then the
    architecture comes from the stored config, and the model is None.
    """
    if config.init_from is None:
        return config, None
    stored = workdir.config()
    if stored and finished_steps(workdir.checkpoints):
        return inherit_sizes(config, stored), None
    source = read_pretrained(config.init_from, config.data.tokenizer)
    source.check_has_weights("training")
    model = source.config.model
    log.info(
        f"Starting from a {model.architecture} encoder with "
        f"{format_count(model.num_layers, 'layer')} and a hidden size of {model.hidden_size}, "
        f"which reads up to {model.max_positions:,} tokens."
    )
    config = with_architecture(config, source)
    batch_order = operator.attrgetter("task", "seed", "data.train")
    if batch_order(config) == batch_order(source.config):
        log.warning(
            "init_from was trained on the same data with the same seed, so this run repeats its "
            "batches, and the training loss will look too good. Change the seed, or extend that "
            "run with --amend instead."
        )
    return config, source


def _digest_new_start(config: Config, source: Pretrained | None) -> str | None:
    """Return a digest of the weights and vocabulary of `source`, the model a run starts from.

    For a run from scratch, the digest covers `data.tokenizer`. Without either, the result is None.
    """
    if source:
        return digest_model(source.tokenizer, source.weights)
    if config.data.tokenizer and not config.init_from:
        with contextlib.suppress(UserError):  # A resumed run has its own copy of the tokenizer.
            return digest_model(load_tokenizer(config.data.tokenizer), {})
    return None


def _check_starting_model_is_unchanged(config: Config, workdir: Workdir, amend: bool) -> None:
    """Raise a `UserError` if the weights that a finished run started from have since changed.

    A run that has steps left, or that `amend` extends, only gets a warning. A model on the hub is
    not checked, so that resuming never needs the network.
    """

    def stored_digest_if_checkable() -> str | None:
        """Return the stored digest of the starting model, or None if its folder does not exist."""
        path = str(config.init_from)
        with storage.explain_failures("open", path):
            exists = not path.startswith("hf://") and storage.as_path(path).exists()
        return workdir.input_digests().starting_model if exists else None

    stored = hosts.on_leader(stored_digest_if_checkable)
    if stored is None or digest_starting_model(config) in (None, stored):
        return
    change = (
        f"The weights of {config.init_from} have changed since the run in {workdir.path} started "
        "from them"
    )
    remedy = "To train from the new weights, choose another --workdir."
    if hosts.on_leader(workdir.results.exists) and not amend:
        raise UserError(f"{change}, so its results are for the old weights. {remedy}")
    log.warning(f"{change}. It continues from its own checkpoint. {remedy}")


def _warn_of_untrained_positions(config: Config, source: Pretrained) -> None:
    """Warn if the run's sequences are longer than those that the starting model was trained on."""
    trained_length = source.config.data.max_length
    if config.data.max_length > trained_length:
        log.warning(
            f"init_from was last trained on sequences of {trained_length} tokens, so its later "
            f"positions may be untrained. Consider --config.data.max_length={trained_length}."
        )


def _describe_origin(config: Config, source: Pretrained, unset: Collection[str]) -> Origin:
    """Return the facts about the pre-trained model `source` that a new run stores with it.

    `unset` names the config keys that the user left to be chosen automatically.

    A run may choose short sequences and no dropout to train quickly. That must not limit its
    model's later use, so the starting model's values of those keys are kept for the trained model.
    """
    chosen = _choose_from_model(config, source)
    restored_keys = [key for key in chosen if key in unset and not key.startswith("train.")]
    if not restored_keys:
        return source.origin
    source_settings = keys.to_settings(source.config)
    return source.origin | Origin(settings={key: source_settings[key] for key in restored_keys})


def _convert_epochs_to_steps(config: Config, job: Job, user_set_steps: bool) -> Config:
    """Return the config with its length and warm-up converted to numbers of steps.

    If `user_set_steps` is true and `train.epochs` overrides that `train.steps`, log a warning.
    """
    in_steps = with_durations_in_steps(config, job.epoch_size)
    if user_set_steps and config.train.steps != in_steps.train.steps:
        log.warning(
            f"train.epochs overrules train.steps ({config.train.steps:,}). To train for that many "
            "steps, set train.epochs to None."
        )
    return in_steps


@contextlib.contextmanager
def _explain_device_errors(trainer: Trainer) -> Iterator[None]:
    """Turn XLA's errors for running out of memory or losing a host into messages with a remedy."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if status_code_of(error) == "RESOURCE_EXHAUSTED":
            suggestions = " or ".join(ways_to_save_memory(trainer.config, trainer.mesh))
            raise UserError(
                f"The training step does not fit in the device's memory. Try {suggestions}."
            ) from error
        if hosts.count() > 1 and status_code_of(error) in _LOST_CONNECTION_STATUSES:
            raise RunError(
                f"Lost the connection to another host ({str(error)[:200]}). Start the job again "
                "to resume from the last checkpoint."
            ) from error
        raise
