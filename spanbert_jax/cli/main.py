"""Parses the command line, runs one subcommand, and turns its failures into exit statuses."""

import argparse
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from spanbert_jax import __version__
from spanbert_jax.config.registry import TASKS, task_flags
from spanbert_jax.runtime.console import printable
from spanbert_jax.runtime.errors import RunError, UserError

_OVERRIDE = "--config."
# These leave an accelerator to the run that may be using it.
_CPU_COMMANDS = ("prepare", "inspect", "plan", "score", "export")


def main(argv: Sequence[str] | None = None, program: str | None = None) -> None:
    """`program` is how the user started the subcommand, for commands that we suggest."""
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs what it also raises.
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        arguments.program = program or f"spanbert {arguments.command}"
        if arguments.command in _CPU_COMMANDS:
            os.environ["JAX_PLATFORMS"] = "cpu"
        if arguments.module == "configs":  # Before the slow imports, so a typo is reported at once.
            files = importlib.import_module("spanbert_jax.config.files")
            arguments.settings = files.read_config(arguments.config, arguments.overrides)
        module = importlib.import_module(f"spanbert_jax.cli.{arguments.module}")
        getattr(module, arguments.command)(arguments)
        sys.stdout.flush()
    except (UserError, RunError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        _exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        _exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        _exit(1)


def _exit(status: int) -> NoReturn:
    # A normal exit waits for the other hosts and for unfinished saves, which may never come.
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _parse(words: list[str]) -> argparse.Namespace:
    overrides, others = {}, []
    while words:
        word = words.pop(0)
        if not word.startswith(_OVERRIDE):
            others.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (not words or words[0].startswith("--")):
            raise UserError(f"{word} needs a value: {word}=VALUE.")
        overrides[key] = value if equals else words.pop(0)
    arguments, unknown = _build_parser().parse_known_args(others)
    if unknown and unknown[0].startswith("-"):
        raise UserError(
            f"Unknown flag {unknown[0]}. See `spanbert {arguments.command} --help`; a config key "
            "is set as in --config.train.steps=100."
        )
    if unknown:
        raise UserError(
            f"{unknown[0]} belongs to no flag. Put a glob, or a value with spaces, in quotes."
        )
    arguments.overrides = overrides
    return arguments


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spanbert", description="SpanBERT in JAX.")
    parser.add_argument("--version", action="version", version=f"spanbert-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, module: str = "configs") -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        own.set_defaults(module=module)
        return own

    train = command("train", "Train as the config says. Run again, it resumes.")
    _add_config(train)
    train.add_argument("--workdir", help="local or gs:// (default: runs/CONFIG)")
    train.add_argument("--trial", action="store_true", help="a few small steps, to check a config")
    train.add_argument(
        "--amend", action="store_true", help="resume with another length, rate or schedule"
    )
    _add_hosts(train)

    prepare = command("prepare", "Tokenise and pack a corpus ahead of time.")
    _add_config(prepare)
    _add_hosts(prepare)

    inspect = command("inspect", "Show how the data is read: masked rows, or labelled examples.")
    _add_config(inspect)
    inspect.add_argument("--count", type=_positive, default=3, help="rows to show (default: 3)")
    inspect.add_argument("--json", action="store_true", help="print JSON Lines")

    plan = command("plan", "Compile the step for a TPU slice, without one, and see if it fits.")
    _add_config(plan)
    plan.add_argument("--topology", required=True, help="such as v5e:4x4 or v4:2x2x2")
    plan.add_argument("--json", action="store_true", help="print one JSON object")

    evaluate = command("evaluate", "Print a model's metrics on some data.", "models")
    _add_model(evaluate)
    evaluate.add_argument("--data", required=True, help="a file, folder, glob or tfds:NAME")

    predict = command("predict", "Write predictions in the input's official format.", "models")
    _add_model(predict)
    predict.add_argument("--input", required=True, help="a task's file, or plain text")
    predict.add_argument("--output", required=True)
    predict.add_argument("--lines", action="store_true", help="each line of a text file is a text")
    predict.add_argument(
        "--side-by-side",
        action="store_true",
        help="write input, gold, prediction and probability instead, as JSON Lines or a .csv",
    )
    for flag, options in task_flags().items():
        owners = ", ".join(name for name, entry in TASKS.entries.items() if flag in entry.flags)
        described: dict[str, Any] = options | {
            "dest": flag,
            "help": f"{options['help']} ({owners})",
        }
        predict.add_argument(f"--{flag}", **described)

    for predicting in (evaluate, predict):
        predicting.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")

    score = command("score", "Print the metrics of a predictions file.", "models")
    score.epilog = "Keys that say how files are read are set with --config.KEY=VALUE."
    tasks = ", ".join(name for name in TASKS.entries if name != TASKS.default)
    score.add_argument("--task", required=True, help=f"{tasks}, or a benchmark's name")
    _add_own_task(score)
    score.add_argument("--gold", required=True)
    score.add_argument("--predictions", required=True)

    for scoring in (evaluate, score):
        scoring.add_argument(
            "--intervals", action="store_true", help="put the 95%% intervals in the JSON too"
        )

    convert = command("convert", "Write entities and relations in another format.", "convert")
    convert.epilog = "Keys that say how files are read are set with --config.KEY=VALUE."
    convert.add_argument("--input", required=True, help="a file, folder or glob")
    convert.add_argument("--output", required=True, help="a new file, or for brat a folder")
    convert.add_argument("--format", required=True, help="such as conll, brat, doccano or dygie")

    export = command("export", "Write a folder for transformers or for ONNX Runtime.", "export")
    _add_model(export)
    export.add_argument("--output", required=True, help="a new or empty folder")
    export.add_argument("--format", choices=["transformers", "onnx"], default="transformers")
    export.add_argument("--quantize", choices=["int8"], help="for ONNX; it needs --data")
    export.add_argument("--data", help="texts on which an ONNX export must agree with the model")
    export.add_argument("--lines", action="store_true", help="each line of --data is a text")

    sweep = command(
        "sweep", "Run a grid of runs and write one table. Run again, it resumes.", "sweep"
    )
    _add_config(sweep)
    sweep.add_argument("--workdir", help="local or gs:// (default: runs/CONFIG)")
    sweep.add_argument("--list", action="store_true", help="print the runs and their indices")
    sweep.add_argument("--index", type=int, help="do only the runs of one index, from 0")
    _add_hosts(sweep)

    compare = command(
        "compare", "Set two runs side by side, or fine-tune two models and do so.", "compare"
    )
    compare.add_argument("first", metavar="A", help="a finished run or, with --config, any model")
    compare.add_argument("second", metavar="B")
    compare.add_argument("--config", help="finetune/TASK; name the data with --config.KEY=VALUE")
    compare.add_argument("--seeds", type=_positive, default=3, help="runs of each (default: 3)")
    compare.add_argument("--workdir", help="for the runs and the plot (default: runs/compare-ID)")
    compare.add_argument("--json", action="store_true", help="print one JSON object")

    cache = command("cache", "List what is cached, or free it.", "cache")
    cache.epilog = "Another cache than the default is named with --config.cache_dir=FOLDER."
    cache.add_argument("--clear", action="store_true", help="delete it; no run may be using it")
    return parser


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, help="a work directory, a Hugging Face folder or a hub name"
    )
    _add_own_task(parser)


def _add_own_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="the file that defines the task, if it is your own")


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        help="a file, or tiny, base, finetune/TASK...; change any key with --config.KEY=VALUE",
    )


def _add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "several hosts (train finds them itself on Cloud TPU and Slurm)"
    )
    group.add_argument("--coordinator_address", metavar="HOST:PORT", help="of process 0")
    group.add_argument("--num_processes", type=_positive)
    group.add_argument("--process_id", type=int)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)
