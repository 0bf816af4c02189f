"""Defines the subcommands and their flags, and parses a command line."""

import argparse
from collections.abc import Sequence
from typing import Any, TypeAlias

from spanbert_jax import __version__
from spanbert_jax.config.registry import TASKS, task_flags
from spanbert_jax.runtime.errors import UserError

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_OVERRIDE_PREFIX = "--config."
_READING_KEYS_HELP = "Settings that say how files are read are set with --config.KEY=VALUE."
_WORKDIR_HELP = "the folder for {}, local or gs:// (default: runs/CONFIG)"


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    """Parse the words after `spanbert`.

    Returns:
        The flags' values. In addition, `command` is the subcommand, `module` is the module in this
        package that implements it, and `overrides` maps each `--config.KEY` to its value.
    """
    overrides, other_words = _split_off_overrides(words)
    arguments, unknown = build_parser().parse_known_args(other_words)
    if unknown and unknown[0].startswith("-"):
        raise UserError(
            f"Unknown flag {unknown[0]}. See `spanbert {arguments.command} --help` for the flags. "
            "A config key is set as in --config.train.steps=100."
        )
    if unknown:
        raise UserError(
            f"{unknown[0]} belongs to no flag. If it comes from a glob or from a value with "
            "spaces, put that value in quotes."
        )
    arguments.overrides = overrides
    return arguments


def _split_off_overrides(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the value of each `--config.KEY` flag, and all the other words."""
    overrides, other_words = {}, []
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith(_OVERRIDE_PREFIX):
            other_words.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not equals and (not remaining or remaining[0].startswith("--")):
            raise UserError(f"{word} needs a value. Write it as {word}=VALUE.")
        overrides[key] = value if equals else remaining.pop(0)
    return overrides, other_words


def build_parser() -> argparse.ArgumentParser:
    """Return the parser for all subcommands. It does not handle `--config.KEY` flags."""
    parser = argparse.ArgumentParser(prog="spanbert", description="SpanBERT in JAX.")
    parser.add_argument("--version", action="version", version=f"spanbert-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_config_commands(commands)
    _add_model_commands(commands)
    _add_conversion_commands(commands)
    _add_experiment_commands(commands)

    cache = _add_command(commands, "cache", "cache", "Show what is cached, or delete it.")
    cache.epilog = "To work on another cache than the default, add --config.cache_dir=FOLDER."
    cache.add_argument(
        "--clear", action="store_true", help="delete the cached files; no run may be using them"
    )
    return parser


def _add_config_commands(commands: _Commands) -> None:
    """Add the subcommands `train`, `prepare`, `inspect` and `plan`, and their flags."""
    summary = "Pre-train or fine-tune a model. Repeat the command to resume it."
    train = _add_command(commands, "train", "configs", summary)
    _add_config_flag(train)
    train.add_argument("--workdir", help=_WORKDIR_HELP.format("checkpoints and logs"))
    train.add_argument(
        "--trial", action="store_true", help="run only a few small steps, to check the config"
    )
    train.add_argument(
        "--amend",
        action="store_true",
        help="resume the run with another number of steps, learning rate or schedule",
    )
    _add_host_flags(train)

    summary = "Tokenise and pack a pre-training corpus ahead of time."
    prepare = _add_command(commands, "prepare", "configs", summary)
    _add_config_flag(prepare)
    _add_host_flags(prepare)

    summary = "Show how the data is read, as masked sequences or labelled examples."
    inspect = _add_command(commands, "inspect", "configs", summary)
    _add_config_flag(inspect)
    inspect.add_argument(
        "--count", type=_positive_integer, default=3, help="how many to show (default: 3)"
    )
    inspect.add_argument("--json", action="store_true", help="print them as JSON Lines")

    summary = "Check whether pre-training fits on a TPU slice, without needing a TPU."
    plan = _add_command(commands, "plan", "configs", summary)
    _add_config_flag(plan)
    plan.add_argument(
        "--topology", required=True, help="the slice's chip and shape, such as v5e:4x4 or v4:2x2x2"
    )
    plan.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _add_model_commands(commands: _Commands) -> None:
    """Add the subcommands `evaluate`, `predict` and `score`, and their flags."""
    evaluate = _add_command(commands, "evaluate", "models", "Print a model's metrics on some data.")
    _add_model_flags(evaluate)
    evaluate.add_argument(
        "--data", required=True, help="the data to score on: a file, folder, glob or tfds:NAME"
    )

    summary = "Write a model's predictions, in the official format of the input."
    predict = _add_command(commands, "predict", "models", summary)
    _add_model_flags(predict)
    predict.add_argument("--input", required=True, help="a file in the task's format, or text")
    predict.add_argument(
        "--output",
        required=True,
        help="the file or folder to write; end it in .csv or .tsv for a table, and add .gz, .bz2, "
        ".xz or .zst to compress it",
    )
    _add_overwrite_flag(predict)
    predict.add_argument(
        "--lines", action="store_true", help="treat each line of a text file as a separate text"
    )
    predict.add_argument(
        "--side-by-side",
        action="store_true",
        help="write each input with its gold answer, prediction and probability, as JSON Lines or "
        "a table",
    )
    for flag, options in task_flags().items():
        help_text = f"{options['help']} (for {', '.join(tasks_with_flag(flag))})"
        flag_options: dict[str, Any] = options | {"dest": flag, "help": help_text}
        predict.add_argument(f"--{flag}", **flag_options)

    for parser in (evaluate, predict):
        parser.add_argument(
            "--precision",
            choices=["float32", "bfloat16"],
            default="float32",
            help="the number format that the model computes in (default: float32)",
        )

    score = _add_command(commands, "score", "models", "Print the metrics of a predictions file.")
    score.epilog = _READING_KEYS_HELP
    tasks = ", ".join(name for name in TASKS.entries if name != TASKS.default)
    score.add_argument("--task", required=True, help=f"one of {tasks}, or a benchmark's name")
    _add_task_file_flag(score)
    score.add_argument("--gold", required=True, help="the file with the correct answers")
    score.add_argument("--predictions", required=True, help="the file that `predict` wrote")

    for parser in (evaluate, score):
        parser.add_argument(
            "--intervals", action="store_true", help="add 95%% confidence intervals to the JSON"
        )


def _add_conversion_commands(commands: _Commands) -> None:
    """Add the subcommands `convert` and `export`, and their flags."""
    summary = "Convert labelled entities and relations to another file format."
    convert = _add_command(commands, "convert", "convert", summary)
    convert.epilog = _READING_KEYS_HELP
    convert.add_argument("--input", required=True, help="the file, folder or glob to convert")
    convert.add_argument("--output", required=True, help="the file to write, or a folder for brat")
    _add_overwrite_flag(convert)
    convert.add_argument(
        "--format", required=True, help="the new format, such as conll, brat, doccano or spanbert"
    )

    summary = "Export a model as a folder for transformers or for ONNX Runtime."
    export = _add_command(commands, "export", "export", summary)
    _add_model_flags(export)
    export.add_argument("--output", required=True, help="the folder to write")
    _add_overwrite_flag(export)
    export.add_argument(
        "--format",
        choices=["transformers", "onnx"],
        default="transformers",
        help="the library that will run the model (default: transformers)",
    )
    export.add_argument(
        "--quantize", choices=["int8"], help="quantise an ONNX export; this needs --data"
    )
    export.add_argument("--data", help="texts on which an ONNX export must agree with the model")
    export.add_argument(
        "--lines", action="store_true", help="treat each line of --data as a separate text"
    )


def _add_experiment_commands(commands: _Commands) -> None:
    """Add the subcommands `sweep` and `compare`, and their flags."""
    summary = "Train variants over several seeds and compare them. Repeat the command to resume it."
    sweep = _add_command(commands, "sweep", "sweep", summary)
    _add_config_flag(sweep)
    sweep.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="pre-train with each of these values of a config key; repeat the flag for every "
        "combination of several keys, and put | between values that contain commas",
    )
    sweep.add_argument(
        "--against",
        action="append",
        default=[],
        metavar="CONFIG",
        help="another pre-training config to compare with --config; may be repeated",
    )
    sweep.add_argument(
        "--workdir",
        help="the folder for the runs and the tables, local or gs:// (default: runs/CONFIG, or "
        "runs/CONFIG-sweep for a pre-training config)",
    )
    _add_overwrite_flag(sweep)
    sweep.add_argument(
        "--list", action="store_true", help="print the runs and their indices, and train nothing"
    )
    sweep.add_argument("--index", type=int, help="train only the runs with this index in --list")
    _add_host_flags(sweep)

    summary = "Compare two finished runs, or fine-tune two models on one task and compare them."
    compare = _add_command(commands, "compare", "compare", summary)
    compare.add_argument("first", metavar="A", help="a finished run or, with --config, any model")
    compare.add_argument("second", metavar="B", help="the run or model to compare it with")
    compare.add_argument(
        "--config",
        help="the config to fine-tune both with, such as finetune/qa; name the data with "
        "--config.data.train=FILE",
    )
    compare.add_argument(
        "--seeds",
        type=_positive_integer,
        default=3,
        help="how many times to fine-tune each model (default: 3)",
    )
    compare.add_argument(
        "--workdir", help="the folder for the runs and the plot (default: runs/compare-ID)"
    )
    _add_overwrite_flag(compare)
    compare.add_argument("--json", action="store_true", help="print the result as one JSON object")


def tasks_with_flag(flag: str) -> list[str]:
    """Return the names of the tasks that add this flag to `predict`."""
    return [name for name, entry in TASKS.entries.items() if flag in entry.flags]


def _add_command(
    commands: _Commands, name: str, module: str, summary: str
) -> argparse.ArgumentParser:
    """Add a subcommand, which is implemented by the function of the same name in `module`."""
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(module=module)
    return parser


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags `--model` and `--config`, which names the file that defines a custom task."""
    parser.add_argument(
        "--model", required=True, help="a work directory, a Hugging Face folder or a hub name"
    )
    _add_task_file_flag(parser)


def _add_task_file_flag(parser: argparse.ArgumentParser) -> None:
    """Add an optional `--config` that names the file which defines a user's task."""
    parser.add_argument("--config", help="for a task that you wrote, the file that defines it")


def _add_config_flag(parser: argparse.ArgumentParser) -> None:
    """Add a required `--config` that names the config to run."""
    parser.add_argument(
        "--config",
        required=True,
        help="a Python file, or a shipped config such as tiny, base or finetune/TASK; change any "
        "key with --config.KEY=VALUE",
    )


def _add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--overwrite`, which lets a command replace files that it did not write."""
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace existing files even if this command did not write them or you have edited "
        "them; inputs and the files of models are still kept",
    )


def _add_host_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that join several hosts into one job."""
    group = parser.add_argument_group("several hosts (found automatically on Cloud TPU and Slurm)")
    group.add_argument("--coordinator_address", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--num_processes", type=_positive_integer, help="the number of hosts")
    group.add_argument("--process_id", type=int, help="this host's index, counted from 0")


def _positive_integer(text: str) -> int:
    """Parse a flag's value as an integer of at least 1."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)
