"""`spanbert sweep`."""

import argparse

from spanbert_jax.cli.quiet import quieten_failed_saves
from spanbert_jax.config.files import read_settings, short_name
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import counted, log, printable
from spanbert_jax.runtime.errors import RunError, UserError
from spanbert_jax.sweep.grid import control_of, plan_runs
from spanbert_jax.sweep.report import write_report
from spanbert_jax.sweep.running import do_runs


def sweep(arguments: argparse.Namespace) -> None:
    folder = storage.as_path(arguments.workdir or f"runs/{short_name(arguments.config)}")
    settings = read_settings(arguments.config)
    indices = plan_runs(settings, arguments.overrides, folder)
    control = control_of(settings | arguments.overrides, indices)
    if arguments.list:
        for index, runs in enumerate(indices):
            print(index, *(printable(each.name) for each in runs))
        return
    if arguments.index is not None and not 0 <= arguments.index < len(indices):
        raise UserError(f"--index must be from 0 to {len(indices) - 1}, not {arguments.index}.")

    quieten_failed_saves()
    hosts.connect(arguments.coordinator_address, arguments.num_processes, arguments.process_id)
    hosts.check_shared(folder, "Give --workdir")
    failures = do_runs(indices if arguments.index is None else [indices[arguments.index]])
    if hosts.is_leader():
        all_runs = [each for runs in indices for each in runs]
        print(printable(write_report(all_runs, control, folder)), end="", flush=True)
        log.info(f"Wrote the tables and plot.png to {folder}")
    if failures:
        listed = "".join(f"\n  {name}: {message}" for name, message in failures.items())
        raise RunError(f"{counted(len(failures), 'run')} failed:{listed}")
