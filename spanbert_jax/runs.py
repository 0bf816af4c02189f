"""Starts or resumes a run: checks first, then the starting model and the data, then the loop."""

import contextlib
import math
from collections.abc import Iterator

import jax
from ml_collections import ConfigDict

from spanbert_jax import caches, config_files, config_keys, hosts, storage
from spanbert_jax.config import Config
from spanbert_jax.console import log
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.data.tokenizer_files import load_tokenizer
from spanbert_jax.errors import RunError, UserError
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.interop.reading import read_pretrained, starting_weights
from spanbert_jax.model.blueprint import Blueprint, Weights, by_name
from spanbert_jax.model.encoder import Encoder
from spanbert_jax.tasks.finetuning.job import finetuning_job
from spanbert_jax.tasks.pretrain.job import pretraining_job
from spanbert_jax.tasks.registry import FINETUNING
from spanbert_jax.training.checkpoints import finished_steps
from spanbert_jax.training.job import Job
from spanbert_jax.training.loop import fit
from spanbert_jax.training.memory import check_fits, ways_to_save_memory
from spanbert_jax.training.mesh import build_mesh, check_batch_divides
from spanbert_jax.training.step import Programs
from spanbert_jax.training.workdir import Workdir

_ARCHITECTURE = ("num_layers", "hidden_size", "num_heads", "mlp_size", "max_positions")
_SBO_SIZES = ("sbo_positions", "sbo_position_size")


def train(config: ConfigDict | str, workdir: storage.PathLike) -> dict[str, float]:
    """Trains as `config` says, or resumes the run in `workdir`. Returns what results.json holds.

    `config` is a `ConfigDict`, a config file or a shipped config's name.
    """
    if not isinstance(config, ConfigDict):
        config = config_files.load_config(config)
    return run(config_keys.to_config(config_keys.flatten(config.to_dict())), Workdir(workdir))


def run(config: Config, workdir: Workdir) -> dict[str, float]:
    hosts.check_connected()
    mesh = build_mesh(config.mesh, jax.devices())
    if config.task == "pretrain":  # Fine-tuning fills its packed rows up to the devices.
        check_batch_divides(config.train.batch_size, mesh)
    with workdir.locked():
        config, source = _with_starting_model(config, workdir)
        hosts.together(lambda: workdir.check_belongs_to(config))
        check_fits(config, mesh, Blueprint(lambda rngs: Encoder(config.model, 1, rngs=rngs)).shapes)
        cache = caches.cache_folder(config, workdir.path)
        stored = workdir.tokenizer() if hosts.on_leader(workdir.has_progress) else None
        job = _make_job(config, source.tokenizer if source else stored, cache)
        config = _with_schedule(config, job)
        programs = Programs(job.task, config, mesh)
        check_fits(config, mesh, programs.abstract_state.params)
        hosts.on_leader(lambda: workdir.claim(config, job))
        log.info(f"Work directory: {workdir.path}")

        caches.keep_compilations(cache)
        shapes = by_name(programs.abstract_state.params)
        given: Weights = starting_weights(source, job, shapes, config.seed) if source else {}
        del source
        with _explained(programs):
            return fit(job, programs, workdir, given)


def finished_results(config: Config, workdir: Workdir) -> dict[str, float] | None:
    """What `run` returned, if this very run has reached its end."""
    stored = workdir.config()
    if stored is None or not workdir.results.exists():
        return None
    inherited = _ARCHITECTURE + _SBO_SIZES if config.init_from else ()
    workdir.check_belongs_to(_with_sizes(config, stored, inherited))
    if (config.data.train, config.data.valid) != (stored.data.train, stored.data.valid):
        return None  # Only `run` can tell whether the files are the same.
    return storage.read_json(workdir.results)


def with_architecture(config: Config, source: Pretrained) -> Config:
    return _with_sizes(config, source.config, _ARCHITECTURE + _SBO_SIZES * source.has("sbo"))


def _with_starting_model(config: Config, workdir: Workdir) -> tuple[Config, Pretrained | None]:
    """A run that has a checkpoint has no more need of `init_from`, which may be gone."""
    if config.init_from is None:
        return config, None
    stored = workdir.config()
    if stored and finished_steps(workdir.checkpoints):
        return _with_sizes(config, stored, _ARCHITECTURE + _SBO_SIZES), None
    source = read_pretrained(config.init_from, config.data.tokenizer)
    config = with_architecture(config, source)
    sizes = ", ".join(f"{name} {getattr(config.model, name)}" for name in _ARCHITECTURE)
    log.info(f"init_from sets the architecture: {sizes}.")
    if config.data.max_length > (trained := source.config.data.max_length):
        log.warning(
            f"init_from was last trained on {trained} tokens, so its later positions may be "
            f"untrained. Consider --config.data.max_length={trained}."
        )
    return config, source


def _with_sizes(config: Config, like: Config, names: tuple[str, ...]) -> Config:
    return config_keys.changed(
        config, {f"model.{name}": getattr(like.model, name) for name in names}
    )


def _make_job(config: Config, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
    if config.task == "pretrain":
        return pretraining_job(config, tokenizer, cache)
    if tokenizer is None:
        if config.data.tokenizer is None:
            raise UserError(
                "Fine-tuning needs a model to start from. Set --config.init_from to a work "
                "directory, a Hugging Face folder or a hub name."
            )
        log.warning("init_from is not set, so the encoder starts from random weights.")
        tokenizer = load_tokenizer(config.data.tokenizer)
    return finetuning_job(FINETUNING[config.task](config, {}), tokenizer)


def _with_schedule(config: Config, job: Job) -> Config:
    """Turns epochs and shares into steps."""
    train = config.train
    epoch = job.epoch_size / train.batch_size
    steps = train.steps if train.epochs is None else math.ceil(train.epochs * epoch)
    warmup = (
        train.warmup_steps if train.warmup_share is None else math.ceil(train.warmup_share * steps)
    )
    valid_every = train.valid_every or math.ceil(epoch)
    return config_keys.changed(
        config,
        {"train.steps": steps, "train.warmup_steps": warmup, "train.valid_every": valid_every},
    )


@contextlib.contextmanager
def _explained(programs: Programs) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            ways = " or ".join(ways_to_save_memory(programs.config, programs.mesh))
            raise UserError(f"The step does not fit in memory. Try {ways}.") from error
        if hosts.count() > 1 and hosts.is_lost_connection(error):
            raise RunError(
                f"Lost the connection to another host ({str(error)[:200]}). Start the job again "
                "to resume from the last checkpoint."
            ) from error
        raise
