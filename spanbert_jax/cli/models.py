"""The commands that take a model or its predictions: `evaluate`, `predict` and `score`."""

import argparse
import dataclasses
import json
from typing import Any

from spanbert_jax import trained
from spanbert_jax.api import open_model
from spanbert_jax.config import keys
from spanbert_jax.config.files import read_settings
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import TASKS, task_flags, task_names
from spanbert_jax.formats.outputs import checked_output
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.pretraining.trained import EVALUATION_SETTINGS
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks import commands
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.predict import Predictor

_MOST_COLUMNS = 20  # Of a table on the screen.


def evaluate(arguments: argparse.Namespace) -> None:
    model = trained.open_for_input(model_from(arguments), arguments.data)
    _print_metrics(trained.evaluate(model, arguments.data), arguments.intervals)


def predict(arguments: argparse.Namespace) -> None:
    inputs = [file.path for file in files_of(arguments.input)]
    stored = model_from(arguments)
    model = trained.open_for_input(stored, arguments.input)
    task = model.task if isinstance(model, Predictor) else None
    may_be_folder = bool(task and task.user_interface.writes_folders) and not arguments.side_by_side
    output = checked_output(
        arguments.output, "--output", [*inputs, storage.as_path(stored.name)], may_be_folder
    )
    given = {flag: getattr(arguments, flag) for flag in task_flags()}
    flags = {flag: value for flag, value in given.items() if value is not None}
    for flag in sorted(
        flags.keys() - TASKS.entry(task.context.config.task if task else TASKS.default).flags.keys()
    ):
        owners = " or ".join(name for name, entry in TASKS.entries.items() if flag in entry.flags)
        raise UserError(f"--{flag} is for a model of the task {owners}. Leave it out.")
    if not arguments.side_by_side:
        trained.predict_files(model, arguments.input, output, flags)
    elif flags:
        raise UserError(f"--{min(flags)} does not go with --side-by-side. Leave one out.")
    elif isinstance(model, Predictor):
        commands.write_side_by_side(model, arguments.input, output)
    else:
        raise UserError("--side-by-side is for a fine-tuned model. Leave it out.")


def score(arguments: argparse.Namespace) -> None:
    own = read_settings(arguments.config) if arguments.config else {}
    known: dict[str, Settings] = {}
    for name in task_names():
        variants = {name: {}, **TASKS[name].user_interface.benchmarks}
        known |= {variant: {"task": name, **x} for variant, x in variants.items()}
    if (name := arguments.task.lower().replace("-", "")) not in known:
        raise UserError(f"--task must be one of {', '.join(known)}, not {arguments.task!r}.")
    task = create_task(keys.to_config(own | known[name] | arguments.overrides))
    _print_metrics(
        commands.score(task, arguments.gold, storage.source_path(arguments.predictions)),
        arguments.intervals,
    )


def model_from(arguments: argparse.Namespace) -> Pretrained:
    adjustable = keys.keys_where("may_change_after_training")
    for key in arguments.overrides.keys() & keys.all_keys().keys() - adjustable.keys():
        raise UserError(
            f"{key} cannot be changed for a trained model. These can: {', '.join(adjustable)}."
        )
    tokenizer = arguments.overrides.get("data.tokenizer")
    model = open_model(
        arguments.model, tokenizer, arguments.config, getattr(arguments, "precision", "float32")
    )
    for key in arguments.overrides if model.graphs else ():
        if any(
            key in TASKS[name].user_interface.keys_in_programs
            for name in {model.config.task} & set(task_names())
        ):
            raise UserError(f"{key} is fixed in an ONNX export. Set it when you export the model.")
    # The training corpus's layout and place say nothing of another text's.
    settings: Settings = {
        "data.document_break": "line" if getattr(arguments, "lines", False) else "auto"
    }
    settings |= dict.fromkeys(["data.format", "data.encoding", "cache_dir"])
    if arguments.command == "evaluate" and model.config.is_pretraining:
        settings |= EVALUATION_SETTINGS
    config = keys.changed(model.config, settings | arguments.overrides)
    return dataclasses.replace(model, config=config)


def _print_metrics(metrics: dict[str, Any], with_intervals: bool) -> None:
    """One JSON object on stdout, and any breakdown also as a table on stderr."""
    for title, rows in metrics.items():
        if isinstance(rows, dict) and rows and len(next(iter(rows.values()))) <= _MOST_COLUMNS:
            table = [[title, *next(iter(rows.values()))]]
            for name, row in rows.items():
                cells = (f"{x:,}" if isinstance(x, int) else f"{x:.2f}" for x in row.values())
                table.append([name, *cells])
            table = [[x if x.isprintable() else ascii(x) for x in row] for row in table]
            first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
            for name, *rest in table:
                log.info("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]))
    print(
        json.dumps({key: x for key, x in metrics.items() if with_intervals or key != "intervals"})
    )
