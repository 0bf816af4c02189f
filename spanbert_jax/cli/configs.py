"""The commands that take a config: `train`, `prepare`, `inspect` and `plan`."""

import argparse
import dataclasses
import json
import shlex
import zlib

import jax

from spanbert_jax import runs
from spanbert_jax.cli.quiet import quieten_failed_saves
from spanbert_jax.config.files import read_config, short_name
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import TRIAL_STEPS, Config
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.base import BaseTask, new_task
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training import planning
from spanbert_jax.training.hardware import GIB, choose_attention
from spanbert_jax.training.memory import with_largest_passes
from spanbert_jax.training.mesh import build_mesh, check_batch_divides
from spanbert_jax.training.step import Trainer
from spanbert_jax.training.workdir import Workdir

_TRIAL_ROWS = 2


def train(arguments: argparse.Namespace) -> None:
    config = arguments.settings
    quieten_failed_saves()
    hosts.connect(arguments.coordinator_address, arguments.num_processes, arguments.process_id)
    name, has_corpus = short_name(arguments.config), bool(config.data.train)
    trial_data = TASKS[config.task].trial_data
    is_trial = arguments.trial or (trial_data and not has_corpus)
    if is_trial:
        config = read_config(
            arguments.config, arguments.overrides, trial_data | _trial_settings(config)
        )
        log.info(
            f"{'This' if has_corpus else 'No corpus is named, so this'} is a trial run: "
            f"{config.train.steps} steps of batch {config.train.batch_size} on "
            f"{', '.join(config.data.train) or 'no data'}."
        )

    flags = [f"--config.{key}={value}" for key, value in arguments.overrides.items()]
    # Trials with other flags are other runs, and should not have to be cleared away first.
    variant = f"-{zlib.crc32(' '.join(sorted(flags)).encode()):08x}" if flags else ""
    default_workdir = f"runs/{name}-trial{variant}" if is_trial else f"runs/{name}"
    results = runs.run(config, Workdir(arguments.workdir or default_workdir), arguments.amend)
    if hosts.is_leader():
        print(json.dumps(results), flush=True)
    if is_trial:
        flags += [] if has_corpus else ["--config.data.train=YOUR_CORPUS"]
        real = f"{arguments.workdir.rstrip('/')}-real" if arguments.workdir else f"runs/{name}"
        command = shlex.join([f"--config={arguments.config}", *flags, f"--workdir={real}"])
        log.info(f"The trial is done. For a real run:\n  {arguments.program} {command}")


def prepare(arguments: argparse.Namespace) -> None:
    hosts.connect(arguments.coordinator_address, arguments.num_processes, arguments.process_id)
    task, tokenizer = _resolved(arguments.settings)
    summary = task.prepare(tokenizer)
    if hosts.is_leader():
        print(json.dumps(summary))


def inspect(arguments: argparse.Namespace) -> None:
    task, tokenizer = _resolved(arguments.settings)
    for row in task.inspect(tokenizer, arguments.count, arguments.json):
        print(row)


def plan(arguments: argparse.Namespace) -> None:
    task, tokenizer = _resolved(arguments.settings)
    config = task.config
    objective, row = task.for_planning(
        len(tokenizer.pieces) if tokenizer else config.data.vocab_size
    )
    mesh = build_mesh(
        config.mesh, planning.topology_devices(arguments.topology, config.mesh.slices)
    )
    check_batch_divides(config.train.batch_size, mesh)
    log.info(f"Compiling the training step for {arguments.topology}. This takes a minute or two.")
    plan = planning.plan(with_largest_passes(Trainer(objective, config, mesh), row), row)

    if arguments.json:
        print(json.dumps({"topology": arguments.topology, **dataclasses.asdict(plan)}))
        return
    peak = f"{plan.peak_bytes_per_chip / GIB:.1f}" if plan.peak_bytes_per_chip else "too much"
    print(f"{arguments.topology}: {plan.chips} chips; {'fits' if plan.fits else 'does not fit'}")
    print(f"Memory a chip: {peak} of {plan.memory_bytes_per_chip / GIB:.0f} GiB")
    print(f"Rows a chip:   {plan.microbatches} x {plan.rows_per_chip // plan.microbatches}")
    print(f"FLOPs a step:  {plan.flops_per_step:.3g}")
    print(f"Attention:     {choose_attention(config, mesh)[1]}")
    if (seconds := plan.estimated_seconds) and (share := plan.estimated_utilisation):
        print(f"Estimate:      at best {seconds:.3g} s a step, which is {share:.0%} utilisation")
    for way in plan.advice:
        print(f"Try {way}")


def _resolved(config: Config) -> tuple[BaseTask, Tokenizer | None]:
    """The task as `train` would set it up, and its tokenizer unless one is to be trained."""
    if config.init_from:
        source = read_pretrained(config.init_from, config.data.tokenizer)
        return new_task(runs.with_architecture(config, source)), source.tokenizer
    name = config.data.tokenizer
    return new_task(config), load_tokenizer(name) if name else None


def _trial_settings(config: Config) -> Settings:
    return {
        "train.batch_size": max(_TRIAL_ROWS, jax.device_count()),
        "train.steps": min(TRIAL_STEPS, config.train.steps),
        "train.epochs": None,
        "train.warmup_steps": 2,
        "train.warmup_share": None,
        "train.log_every": 1,
    }
