"""Defines the subcommands and their flags, and parses a command line."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

from spanbert_jax import __version__
from spanbert_jax.cli.descriptions import COMMANDS, PROGRAM, Description
from spanbert_jax.config.registry import TASKS, task_flags
from spanbert_jax.runtime.errors import UserError

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_OVERRIDE_PREFIX = "--config."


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
    parser = argparse.ArgumentParser(prog="spanbert", **_help_options(PROGRAM))
    parser.add_argument("--version", action="version", version=f"spanbert-jax {__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", required=True, metavar="COMMAND"
    )
    _add_config_commands(commands)
    _add_model_commands(commands)
    _add_labelling_commands(commands)
    _add_conversion_commands(commands)
    _add_experiment_commands(commands)

    cache = _add_command(commands, "cache", "cache")
    cache.add_argument(
        "--clear",
        action="store_true",
        help="delete the cached files; do this only while no run is using them",
    )
    return parser


def _add_config_commands(commands: _Commands) -> None:
    """Add the subcommands `train`, `prepare`, `inspect` and `plan`, and their flags."""
    train = _add_command(commands, "train", "configs")
    _add_config_flag(train)
    train.add_argument(
        "--workdir",
        metavar="FOLDER",
        help="the folder for checkpoints, logs and results, on a disk or at `gs://` "
        "(default: a folder in `runs/` that is named after the config)",
    )
    train.add_argument(
        "--trial",
        action="store_true",
        help="run only a few small steps, to check the config and data",
    )
    train.add_argument(
        "--amend",
        action="store_true",
        help="continue an existing run with a changed number of steps, learning rate or schedule",
    )
    _add_host_flags(train)

    prepare = _add_command(commands, "prepare", "configs")
    _add_config_flag(prepare)
    _add_host_flags(prepare)

    inspect = _add_command(commands, "inspect", "configs")
    _add_config_flag(inspect)
    inspect.add_argument(
        "--count",
        type=_positive_integer,
        default=3,
        metavar="N",
        help="how many sequences or examples to show (default: 3)",
    )
    inspect.add_argument("--json", action="store_true", help="print them as JSON Lines")

    plan = _add_command(commands, "plan", "configs")
    _add_config_flag(plan)
    plan.add_argument(
        "--topology",
        required=True,
        help="the kind of chip and the shape of the slice, such as `v5e:4x4` or `v4:2x2x2`",
    )
    plan.add_argument(
        "--estimate",
        action="store_true",
        help="give quick estimates, even if the TPU compiler is installed",
    )
    plan.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _add_model_commands(commands: _Commands) -> None:
    """Add the subcommands `evaluate`, `predict` and `score`, and their flags."""
    evaluate = _add_command(commands, "evaluate", "models")
    _add_model_flags(evaluate)
    evaluate.add_argument(
        "--data",
        required=True,
        help="the data to score on: a file, a folder, a glob or `tfds:NAME`",
    )

    predict = _add_command(commands, "predict", "models")
    _add_model_flags(predict)
    predict.add_argument(
        "--input",
        required=True,
        metavar="PATH",
        help="the file, folder or glob to read, or `-` for standard input",
    )
    predict.add_argument(
        "--output",
        required=True,
        metavar="PATH",
        help="the file or folder to write, or `-` for standard output; end it in `.jsonl` for JSON "
        "Lines, in `.parquet`, or in `.csv` or `.tsv` for a table, and add `.gz`, `.bz2`, `.xz` or "
        "`.zst` to compress a text format",
    )
    _add_overwrite_flag(predict)
    predict.add_argument(
        "--lines", action="store_true", help="treat each line of a text file as a separate text"
    )
    predict.add_argument(
        "--side-by-side",
        action="store_true",
        help="write each input with its correct label, the prediction and its probability, as "
        "JSON Lines or a table",
    )
    for flag, options in task_flags().items():
        help_text = f"{options['help']} (only for {', '.join(tasks_with_flag(flag))})"
        flag_options: dict[str, Any] = options | {"dest": flag, "help": help_text}
        predict.add_argument(f"--{flag}", **flag_options)
    _add_host_flags(predict, "not needed on Cloud TPU")

    for parser in (evaluate, predict):
        parser.add_argument(
            "--precision",
            choices=["float32", "bfloat16"],
            default="float32",
            help="the floating-point type to compute in; `bfloat16` is faster on hardware that "
            "supports it, but may change a few predictions (default: `float32`)",
        )

    score = _add_command(commands, "score", "models")
    tasks = ", ".join(name for name in TASKS.entries if name != TASKS.default)
    score.add_argument(
        "--task", required=True, help=f"one of {tasks}, or the name of a benchmark such as `sst2`"
    )
    _add_task_file_flag(score)
    score.add_argument(
        "--gold", required=True, metavar="PATH", help="the file with the correct labels"
    )
    score.add_argument(
        "--predictions",
        required=True,
        metavar="PATH",
        help="the file with the predictions, as `predict` writes it",
    )

    for parser in (evaluate, score):
        parser.add_argument(
            "--intervals", action="store_true", help="add 95%% confidence intervals to the JSON"
        )


def _add_labelling_commands(commands: _Commands) -> None:
    """Add the subcommands `suggest` and `distil`, and their flags."""
    suggest = _add_command(commands, "suggest", "labelling")
    _add_model_flags(suggest)
    _add_pile_flags(suggest)
    suggest.add_argument(
        "--count", required=True, type=_positive_integer, metavar="N", help="how many texts to pick"
    )
    suggest.add_argument(
        "--output", required=True, metavar="PATH", help="the file to write, or a folder for brat"
    )
    _add_overwrite_flag(suggest)
    suggest.add_argument(
        "--format",
        choices=["label_studio", "doccano", "prodigy", "brat", "jsonl"],
        help="the annotation tool that will import the texts (default: `label_studio` if the "
        "output ends in `.json`, and otherwise `jsonl`, which is for your own scripts)",
    )
    suggest.add_argument(
        "--exclude",
        action="extend",
        nargs="+",
        default=[],
        metavar="PATH",
        help="one or more files whose texts are not to be picked, such as "
        "those that are already labelled",
    )
    first_round = suggest.add_mutually_exclusive_group()
    first_round.add_argument(
        "--terms",
        metavar="FILE",
        help="for a plain encoder: a table of known names and their entity types, which are marked "
        "in the texts",
    )
    first_round.add_argument(
        "--labels",
        metavar="NAMES",
        help="for a plain encoder: the names of the classes, with commas between them, or a file "
        "with one on each line",
    )

    distil = _add_command(commands, "distil", "labelling")
    distil.add_argument(
        "--teacher", required=True, metavar="MODEL", help="the fine-tuned model to learn from"
    )
    distil.add_argument(
        "--student",
        required=True,
        metavar="ENCODER",
        help="the pre-trained encoder to train, such as `sentence-transformers/all-MiniLM-L6-v2`",
    )
    _add_pile_flags(distil)
    distil.add_argument(
        "--workdir",
        required=True,
        metavar="FOLDER",
        help="the folder for the student and the teacher's labels, on a disk or at `gs://`",
    )


def _add_pile_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags `--input` and `--lines`, which name a pile of unlabelled texts."""
    parser.add_argument(
        "--input",
        required=True,
        metavar="PILE",
        help="the unlabelled texts: a file of records or of lines, a folder or a glob",
    )
    parser.add_argument(
        "--lines",
        action="store_true",
        help="treat each line as a separate text even if there are several text files",
    )


def _add_conversion_commands(commands: _Commands) -> None:
    """Add the subcommands `convert` and `export`, and their flags."""
    convert = _add_command(commands, "convert", "convert")
    convert.add_argument(
        "--input", required=True, metavar="PATH", help="the file, folder or glob to convert"
    )
    convert.add_argument(
        "--output",
        required=True,
        metavar="PATH",
        help="the file to write, or a folder for the format `brat`",
    )
    _add_overwrite_flag(convert)
    convert.add_argument(
        "--format",
        required=True,
        help="the new format, such as `conll`, `brat`, `doccano` or `spanbert`",
    )

    export = _add_command(commands, "export", "export")
    _add_model_flags(export)
    export.add_argument("--output", required=True, metavar="FOLDER", help="the folder to write")
    _add_overwrite_flag(export)
    export.add_argument(
        "--format",
        choices=["transformers", "onnx"],
        default="transformers",
        help="the library that will run the model (default: `transformers`)",
    )
    export.add_argument(
        "--quantize",
        choices=["int8"],
        help="make an ONNX export smaller and faster with 8-bit weights; this can harm a model, so "
        "it needs `--data`",
    )
    export.add_argument(
        "--data",
        help="a file of your own texts, on which an ONNX export is checked against the "
        "original model",
    )
    export.add_argument(
        "--lines", action="store_true", help="treat each line of `--data` as a separate text"
    )


def _add_experiment_commands(commands: _Commands) -> None:
    """Add the subcommands `sweep` and `compare`, and their flags."""
    sweep = _add_command(commands, "sweep", "sweep")
    _add_config_flag(sweep)
    sweep.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="pre-train with each of these values of a config key; repeat the flag for every "
        "combination of several keys, and put `|` between values that contain commas",
    )
    sweep.add_argument(
        "--against",
        action="append",
        default=[],
        metavar="CONFIG",
        help="another pre-training config to compare with `--config`; may be repeated",
    )
    sweep.add_argument(
        "--workdir",
        metavar="FOLDER",
        help="the folder for the runs and the tables, on a disk or at `gs://` (default: "
        "`runs/CONFIG`, or `runs/CONFIG-sweep` for a pre-training config)",
    )
    _add_overwrite_flag(sweep)
    sweep.add_argument(
        "--list", action="store_true", help="list the runs as numbered jobs, and train nothing"
    )
    sweep.add_argument(
        "--index",
        type=int,
        metavar="N",
        help="train only job N of `--list`, so that a cluster can run the jobs in parallel",
    )
    _add_host_flags(sweep)

    compare = _add_command(commands, "compare", "compare")
    compare.add_argument("first", metavar="A", help="a finished run or, with `--config`, any model")
    compare.add_argument("second", metavar="B", help="the run or model to compare it with")
    compare.add_argument(
        "--config",
        help="the config to fine-tune both with, such as `finetune/qa`; name the data with "
        "`--config.data.train=FILE`",
    )
    compare.add_argument(
        "--seeds",
        type=_positive_integer,
        default=3,
        metavar="N",
        help="how many times to fine-tune each model, each with another seed (default: 3)",
    )
    compare.add_argument(
        "--workdir",
        metavar="FOLDER",
        help="the folder for the runs and the plot (default: `runs/compare-ID`)",
    )
    _add_overwrite_flag(compare)
    compare.add_argument("--json", action="store_true", help="print the result as one JSON object")


def tasks_with_flag(flag: str) -> list[str]:
    """Return the names of the tasks that add this flag to `predict`."""
    return [name for name, entry in TASKS.entries.items() if flag in entry.flags]


def _add_command(commands: _Commands, name: str, module: str) -> argparse.ArgumentParser:
    """Add a subcommand, which is implemented by the function of the same name in `module`."""
    description = COMMANDS[name]
    parser = commands.add_parser(
        name, help=description.summary, allow_abbrev=False, **_help_options(description)
    )
    parser.set_defaults(module=module)
    return parser


def _help_options(description: Description) -> dict[str, Any]:
    """Return the options with which a parser's `--help` shows a description and its examples."""
    return {
        "description": description.format_introduction(),
        "epilog": "examples:\n" + textwrap.indent(description.format_examples(), "  "),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags `--model` and `--config`, which names the file that defines a custom task."""
    parser.add_argument(
        "--model",
        required=True,
        help="a run's work directory, an exported folder, or a model's name on the Hugging "
        "Face hub",
    )
    _add_task_file_flag(parser)


def _add_task_file_flag(parser: argparse.ArgumentParser) -> None:
    """Add an optional `--config` that names the file which defines a user's task."""
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="only for a task or an architecture that you wrote: the file that defines it",
    )


def _add_config_flag(parser: argparse.ArgumentParser) -> None:
    """Add a required `--config` that names the config to run."""
    parser.add_argument(
        "--config",
        required=True,
        help="a built-in config such as `tiny`, `base` or `finetune/entities`, or a Python file; "
        "change any of its keys with `--config.KEY=VALUE`",
    )


def _add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    """Add the flag `--overwrite`, which lets a command replace files that it did not write."""
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace existing files even if this command did not write them or you have edited "
        "them; the command's inputs and trained models are never replaced",
    )


def _add_host_flags(
    parser: argparse.ArgumentParser, note: str = "not needed on Cloud TPU or Slurm"
) -> None:
    """Add the flags that join several hosts into one job."""
    group = parser.add_argument_group(f"running on several hosts ({note})")
    group.add_argument(
        "--coordinator_address",
        metavar="HOST:PORT",
        help="the address of host 0, with any free port",
    )
    group.add_argument(
        "--num_processes", type=_positive_integer, metavar="N", help="the number of hosts"
    )
    group.add_argument(
        "--process_id", type=int, metavar="I", help="this host's index, counted from 0"
    )


def _positive_integer(text: str) -> int:
    """Parse a flag's value as an integer of at least 1."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)
