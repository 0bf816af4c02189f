"""Runs one subcommand, and turns its failures into messages and exit statuses."""

import argparse
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from spanbert_jax.cli.arguments import parse_arguments
from spanbert_jax.runtime.console import escape_control_characters
from spanbert_jax.runtime.errors import RunError, UserError

# These commands stay on the CPU, because a training run may be using the accelerator.
_CPU_COMMANDS = ("prepare", "inspect", "plan", "score", "export")
_TRAINING_COMMANDS = ("train", "distil", "sweep", "compare")
_COMMANDS_WITHOUT_JAX = ("convert", "score", "cache")


def main(argv: Sequence[str] | None = None, program: str | None = None) -> None:
    """Run the `spanbert` command line.

    The exit status is 2 after a user's mistake, 130 after Ctrl-C, and 1 after any other failure.

    Args:
        argv: The words after `spanbert`. By default they come from `sys.argv`.
        program: How the user started the subcommand, for messages that suggest another command.
    """
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs the errors that it also raises.
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
        arguments.program = program or f"spanbert {arguments.command}"
        _run_command(arguments)
        sys.stdout.flush()
    except (UserError, RunError) as error:
        print(escape_control_characters(f"error: {error}"), file=sys.stderr)
        _exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        _exit(130)
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:
        print(escape_control_characters(traceback.format_exc()), end="", file=sys.stderr)
        _exit(1)


def _run_command(arguments: argparse.Namespace) -> None:
    """Import and call the subcommand's function, with the user's files safe from overwriting."""
    # These are imported only now, so that `--help` and mistyped flags are answered at once.
    from spanbert_jax.cli.guard import guard_outputs
    from spanbert_jax.config.files import read_config
    from spanbert_jax.runtime import processor

    if arguments.command in _CPU_COMMANDS:
        os.environ["JAX_PLATFORMS"] = "cpu"
    if arguments.command not in _COMMANDS_WITHOUT_JAX:
        processor.limit_xla_threads()
    if arguments.command in _TRAINING_COMMANDS:
        processor.reuse_freed_memory()
    if arguments.module == "configs":  # A mistyped key is reported before JAX's slow import.
        arguments.settings = read_config(arguments.config, arguments.overrides)
    module = importlib.import_module(f"spanbert_jax.cli.{arguments.module}")
    with guard_outputs(arguments):
        getattr(module, arguments.command)(arguments)


def _exit(status: int) -> NoReturn:
    """End the process with an exit status, without waiting for the other hosts of a job."""
    # A normal exit waits for the other hosts and for unfinished saves, which may never come.
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
