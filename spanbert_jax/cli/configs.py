"""The commands that take a config: `train`, `prepare`, `inspect` and `plan`."""

import argparse
import dataclasses
import functools
import itertools
import json
import shlex
import zlib
from collections.abc import Iterable

import jax

from spanbert_jax import runs
from spanbert_jax.cli.plan_report import format_plan
from spanbert_jax.cli.quiet import quieten_failed_saves
from spanbert_jax.config import keys
from spanbert_jax.config.files import code_behind, read_config, short_name
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import TRIAL_STEPS, Config
from spanbert_jax.data.sources import BUILTIN_CORPUS
from spanbert_jax.hub.reading import read_for_loss, read_pretrained
from spanbert_jax.pretraining import job as pretraining
from spanbert_jax.pretraining.inputs.inspection import format_masked_sequences
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.pretraining.phases import with_trial_phases
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.inspection import inspect_files
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training import tpu_estimates, tpu_planning
from spanbert_jax.training.hardware import choose_attention
from spanbert_jax.training.memory import with_largest_microbatch, with_microbatch_within
from spanbert_jax.training.mesh import build_mesh, check_batch_divides
from spanbert_jax.training.sharded_step import Trainer
from spanbert_jax.training.workdir import Workdir

_MIN_TRIAL_BATCH_SIZE = 2


def train(arguments: argparse.Namespace) -> None:
    """Run `spanbert train`: start or resume a run, or a short trial, and print its results."""
    config = arguments.settings
    quieten_failed_saves()
    hosts.connect(arguments.coordinator_address, arguments.num_processes, arguments.process_id)
    name = short_name(arguments.config)
    has_corpus = bool(config.data.train)
    trial_data: Settings = (
        {"data.train": BUILTIN_CORPUS, "data.valid": (), "data.weights": ()}
        if config.is_pretraining
        else {}
    )
    is_trial = arguments.trial or (config.is_pretraining and not has_corpus)
    if is_trial:
        config = read_config(
            arguments.config, arguments.overrides, trial_data | _trial_settings(config)
        )
        config = with_trial_phases(config)
        log.info(
            f"{'This' if has_corpus else 'No corpus is named, so this'} is a trial run: "
            f"{config.train.steps} steps of batch {config.train.batch_size} on "
            f"{', '.join(config.data.train) or 'no data'}."
        )

    flags = [f"--config.{key}={value}" for key, value in arguments.overrides.items()]
    # A trial with other flags is another run. It gets its own folder, so nothing need be deleted.
    variant = f"-{zlib.crc32(' '.join(sorted(flags)).encode()):08x}" if flags else ""
    default_workdir = f"runs/{name}-trial{variant}" if is_trial else f"runs/{name}"
    workdir = Workdir(arguments.workdir or default_workdir)
    results = runs.run(config, workdir, arguments.amend, code_behind(arguments.config))
    if hosts.is_leader():
        print(json.dumps(results), flush=True)
    if is_trial:
        if not has_corpus:
            flags.append("--config.data.train=YOUR_CORPUS")
        real_workdir = (
            f"{arguments.workdir.rstrip('/')}-real" if arguments.workdir else f"runs/{name}"
        )
        command = shlex.join([f"--config={arguments.config}", *flags, f"--workdir={real_workdir}"])
        log.info(f"The trial is done. For a real run:\n  {arguments.program} {command}")


def prepare(arguments: argparse.Namespace) -> None:
    """Run `spanbert prepare`: tokenise and pack a corpus into the cache, and print a summary."""
    hosts.connect(arguments.coordinator_address, arguments.num_processes, arguments.process_id)
    _check_is_pretraining(arguments)
    config, tokenizer = _config_and_tokenizer(arguments.settings)
    summary = pretraining.prepare_corpus(keys.with_defaults(config), tokenizer)
    if hosts.is_leader():
        print(json.dumps(summary))


def inspect(arguments: argparse.Namespace) -> None:
    """Run `spanbert inspect`: print some masked sequences, or how labelled examples are read."""
    config, tokenizer = _config_and_tokenizer(arguments.settings)
    lines: Iterable[str]
    if config.is_pretraining:
        lines = itertools.islice(
            format_masked_sequences(keys.with_defaults(config), tokenizer, arguments.json),
            arguments.count,
        )
    else:
        lines = inspect_files(config, tokenizer, arguments.count, arguments.json)
    for line in lines:
        print(line)


def plan(arguments: argparse.Namespace) -> None:
    """Run `spanbert plan`: print the memory and time that a training step needs on a TPU slice."""
    _check_is_pretraining(arguments)
    config, tokenizer = _config_and_tokenizer(arguments.settings)
    config = keys.with_defaults(config)
    if config.train.phases:
        log.warning(
            "This plan leaves out train.phases. To plan one phase, give its length and batch size "
            "as --config.data.max_length and --config.train.batch_size."
        )
    objective = SpanObjective.without_data(
        config,
        len(tokenizer.vocabulary) if tokenizer else config.data.vocab_size,
        functools.partial(read_for_loss, config),
    )
    shapes = objective.sequence_shapes()
    if arguments.estimate or not tpu_planning.has_tpu_compiler():
        chip, mesh = tpu_estimates.describe_slices(arguments.topology, config.mesh)
        check_batch_divides(config.train.batch_size, mesh)
        trainer = Trainer(objective, config, mesh)
        if not config.train.microbatch_size:
            trainer = with_microbatch_within(trainer, shapes, chip.memory_bytes)
        plan = tpu_estimates.estimate(trainer, shapes, chip)
    else:
        devices = tpu_planning.topology_devices(arguments.topology, config.mesh.slices)
        mesh = build_mesh(config.mesh, devices)
        check_batch_divides(config.train.batch_size, mesh)
        log.info(f"Compiling the step for {arguments.topology}. This takes a minute or two.")
        trainer = with_largest_microbatch(Trainer(objective, config, mesh), shapes)
        plan = tpu_planning.plan(trainer, shapes)

    if arguments.json:
        print(json.dumps({"topology": arguments.topology, **dataclasses.asdict(plan)}))
    else:
        _, attention = choose_attention(config, mesh)
        # A length in epochs is not known without the corpus.
        steps = None if config.train.epochs or config.train.phases else config.train.steps
        print(format_plan(plan, arguments.topology, attention, steps))


def _check_is_pretraining(arguments: argparse.Namespace) -> None:
    """Refuse a fine-tuning config, for a command that works only for pre-training."""
    if not arguments.settings.is_pretraining:
        raise UserError(
            f"`spanbert {arguments.command}` is for pre-training, and does not take the task "
            f"{arguments.settings.task}. To check this config, run `spanbert train` with --trial."
        )


def _config_and_tokenizer(config: Config) -> tuple[Config, Tokenizer | None]:
    """Return the config with the architecture of its `init_from` model, and the tokenizer to use.

    The tokenizer is None if one is to be trained on the corpus.
    """
    config = runs.with_default_encoder(config)
    if config.init_from:
        source = read_pretrained(config.init_from, config.data.tokenizer)
        return runs.with_architecture(config, source), source.tokenizer
    name = config.data.tokenizer
    return config, load_tokenizer(name) if name else None


def _trial_settings(config: Config) -> Settings:
    """Return the settings that shrink a run to a few small steps."""
    return {
        "train.batch_size": max(_MIN_TRIAL_BATCH_SIZE, jax.device_count()),
        "train.steps": min(TRIAL_STEPS, config.train.steps),
        "train.epochs": None,
        "train.warmup_steps": 2,
        "train.warmup_share": None,
        "train.log_every": 1,
    }
