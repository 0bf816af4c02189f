"""The commands that take a model or its predictions: `evaluate`, `predict` and `score`."""

import argparse
import dataclasses
import importlib.util
import json
from typing import Any

from spanbert_jax import trained
from spanbert_jax.api import open_model
from spanbert_jax.cli.arguments import tasks_with_flag
from spanbert_jax.config import keys
from spanbert_jax.config.files import read_settings
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import TASKS, task_flags, task_names
from spanbert_jax.data.record_stream import STANDARD_STREAM
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.prediction import job
from spanbert_jax.prediction.inputs import can_stream, read_items
from spanbert_jax.prediction.parts import fingerprint
from spanbert_jax.pretraining.inference.pretrained_encoder import EVALUATION_SETTINGS
from spanbert_jax.runtime import outputs, storage, suffixes
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks import commands
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.predict import Predictor

_MAX_TABLE_COLUMNS = 20  # A wider table would not fit on the screen.


def evaluate(arguments: argparse.Namespace) -> None:
    """Run `spanbert evaluate`: print a model's metrics on some data."""
    model = trained.open_for_input(open_model_from_flags(arguments), arguments.data)
    _print_metrics(trained.evaluate(model, arguments.data), arguments.intervals)


def predict(arguments: argparse.Namespace) -> None:
    """Run `spanbert predict`: write a model's predictions for the input files."""
    source, output = arguments.input, storage.as_path(arguments.output)
    is_printed = arguments.output == STANDARD_STREAM
    # Opening a model can be slow, so wrong paths are reported first.
    if source != STANDARD_STREAM:
        files_of(source)
    is_folder = not is_printed and _check_output(output)
    share = _join_hosts(arguments, output)
    opened = open_model_from_flags(arguments)
    model = trained.open_for_input(opened, source)

    has_other_layout = arguments.side_by_side or any(
        getattr(arguments, flag) is not None for flag in task_flags()
    )
    needs_rows = is_printed or source == STANDARD_STREAM or suffixes.is_parquet(output)
    may_be_rows = not has_other_layout and (
        is_printed or (job.holds_rows(output) and not is_folder)
    )
    if (
        isinstance(model, Predictor)
        and may_be_rows
        and (needs_rows or can_stream(model.files, source))
    ):
        items = read_items(model.files, source)
        if is_printed:
            job.print_rows(model, items)
        else:
            job.write_rows(model, fingerprint(opened), items, output, share)
    elif needs_rows:
        raise UserError(
            "Standard input, standard output and Parquet output need a fine-tuned model, an output "
            "of JSON Lines or Parquet, and no flag such as --side-by-side or --html. Name ordinary "
            "files, with a suffix such as .jsonl for the output."
        )
    else:
        share.together(
            lambda: None if share.number else _predict_whole(model, arguments, output, is_folder)
        )


def _check_output(output: storage.Path) -> bool:
    """Refuse an output of `predict` that may not be written, and return whether it is a folder."""
    with storage.explain_failures("open", output):
        is_folder = output.is_dir()
    if is_folder:
        outputs.check_folder(output)
    else:
        outputs.check_file(output, "parquet" if suffixes.is_parquet(output) else None)
    return is_folder


def _join_hosts(arguments: argparse.Namespace, output: storage.Path) -> job.Share:
    """Join any other hosts that run this command, and return this host's share of the work."""
    flags = arguments.coordinator_address, arguments.num_processes, arguments.process_id
    # An ONNX export is served without JAX, which is therefore imported only if it may be needed.
    if flags == (None, None, None) and not importlib.util.find_spec("libtpu"):
        return job.Share()
    from spanbert_jax.runtime import hosts

    hosts.connect(*flags)
    if hosts.count() == 1:
        return job.Share()
    commands_given = hosts.on_all_hosts(lambda: (arguments.input, arguments.output))
    if any(STANDARD_STREAM in paths or paths != commands_given[0] for paths in commands_given):
        raise UserError(
            "The hosts of a job must all name the same files as --input and --output, and cannot "
            "use standard input or output. Give them the same command."
        )
    hosts.check_shared(output.parent, "Put --output in")
    return job.Share(hosts.index(), hosts.count(), hosts.on_all_hosts)


def _predict_whole(
    model: trained.ReadyModel, arguments: argparse.Namespace, output: storage.Path, is_folder: bool
) -> None:
    """Write predictions in a layout that depends on the task, the input's format or a flag."""
    task = model.task if isinstance(model, Predictor) else None
    may_be_folder = task and task.user_interface.writes_folders and not arguments.side_by_side
    if is_folder and not may_be_folder:
        raise UserError(f"{output} is a folder, but these predictions are one file. Name a file.")
    flags = _task_flag_values(arguments, task.context.config.task if task else TASKS.default)
    if not arguments.side_by_side:
        trained.predict_files(model, arguments.input, output, flags)
    elif flags:
        raise UserError(f"--{min(flags)} does not go with --side-by-side. Leave one of them out.")
    elif isinstance(model, Predictor):
        commands.write_side_by_side(model, arguments.input, output)
    else:
        raise UserError(
            f"--side-by-side is for a fine-tuned model, and {arguments.model} is only pre-trained. "
            "Leave the flag out."
        )


def _task_flag_values(arguments: argparse.Namespace, task_name: str) -> dict[str, Any]:
    """Return the values of the flags of `predict` that belong to one task, such as `--html`.

    Only flags that the user gave are included. One that `task_name` lacks raises a `UserError`.
    """
    values = {flag: getattr(arguments, flag) for flag in task_flags()}
    values = {flag: value for flag, value in values.items() if value is not None}
    if foreign_flags := values.keys() - TASKS.entry(task_name).flags.keys():
        flag = min(foreign_flags)
        raise UserError(
            f"--{flag} is for a model of the task {' or '.join(tasks_with_flag(flag))}, but this "
            f"model's task is {task_name}. Leave the flag out."
        )
    return values


def score(arguments: argparse.Namespace) -> None:
    """Run `spanbert score`: print the metrics of a predictions file against a gold file."""
    file_settings = read_settings(arguments.config) if arguments.config else {}
    settings_by_name: dict[str, Settings] = {}
    for task_name in task_names():
        benchmarks = {task_name: {}, **TASKS[task_name].user_interface.benchmarks}
        for name, settings in benchmarks.items():
            settings_by_name[name] = {"task": task_name, **settings}
    name = arguments.task.lower().replace("-", "")
    if name not in settings_by_name:
        raise UserError(
            f"--task must be one of {', '.join(settings_by_name)}, not {arguments.task!r}."
        )
    task = create_task(keys.to_config(file_settings | settings_by_name[name] | arguments.overrides))
    metrics = commands.score(task, arguments.gold, storage.source_path(arguments.predictions))
    _print_metrics(metrics, arguments.intervals)


def open_model_from_flags(arguments: argparse.Namespace) -> Pretrained:
    """Open the model that `--model` names, and apply the `--config.KEY` flags to its config."""
    overrides = arguments.overrides
    adjustable = keys.keys_with_rule("may_change_after_training")
    if fixed := (overrides.keys() & keys.all_keys().keys()) - adjustable.keys():
        raise UserError(
            f"{min(fixed)} cannot be changed for a trained model, so leave it out. These keys can "
            f"be changed: {', '.join(adjustable)}."
        )
    precision = getattr(arguments, "precision", "float32")
    model = open_model(
        arguments.model, overrides.get("data.tokenizer"), arguments.config, precision
    )
    if model.graphs and model.config.task in task_names():
        keys_in_graphs = TASKS[model.config.task].user_interface.keys_in_programs
        if fixed := overrides.keys() & keys_in_graphs:
            raise UserError(
                f"{min(fixed)} is fixed in an ONNX export. Set it when you export the model."
            )
    return with_input_settings(model, arguments, overrides)


def with_input_settings(
    model: Pretrained, arguments: argparse.Namespace, overrides: Settings
) -> Pretrained:
    """Return a model whose config reads this command's input, and has the `overrides`."""
    # How the training data was laid out, and where it was cached, says nothing about this input.
    settings: Settings = dict.fromkeys(["data.format", "data.encoding", "cache_dir"])
    settings["data.document_break"] = "line" if getattr(arguments, "lines", False) else "auto"
    if arguments.command == "evaluate" and model.config.is_pretraining:
        settings |= EVALUATION_SETTINGS
    return dataclasses.replace(model, config=keys.with_changes(model.config, settings | overrides))


def _print_metrics(metrics: dict[str, Any], with_intervals: bool) -> None:
    """Print metrics as JSON on stdout, and any per-class breakdowns as tables on stderr.

    The JSON includes the confidence intervals only if `with_intervals` is true.
    """
    for title, rows in metrics.items():
        if isinstance(rows, dict) and rows and len(next(iter(rows.values()))) <= _MAX_TABLE_COLUMNS:
            _log_table(title, rows)
    if not with_intervals:
        metrics = {name: value for name, value in metrics.items() if name != "intervals"}
    print(json.dumps(metrics))


def _log_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    """Log a table of numbers with aligned columns. `rows` maps row names to their columns."""
    table = [[title, *next(iter(rows.values()))]]
    for name, row in rows.items():
        cells = (
            f"{value:,}" if isinstance(value, int) else f"{value:.2f}" for value in row.values()
        )
        table.append([name, *cells])
    table = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in table]
    name_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for name, *numbers in table:
        log.info("  ".join([name.ljust(name_width), *map(str.rjust, numbers, widths)]))
