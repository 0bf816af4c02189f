"""The `spanbert sweep` command."""

import argparse

from spanbert_jax.cli.quiet import quieten_failed_saves
from spanbert_jax.runtime import hosts, outputs, storage
from spanbert_jax.runtime.console import escape_control_characters, format_count, log
from spanbert_jax.runtime.errors import RunError, UserError
from spanbert_jax.sweep.cells import group_into_cells
from spanbert_jax.sweep.flags import read_sweep
from spanbert_jax.sweep.grid import Run, find_control, plan_runs
from spanbert_jax.sweep.pretraining import summarize_pretraining, warn_of_incomparable_variants
from spanbert_jax.sweep.report import REPORT_FILES, write_report
from spanbert_jax.sweep.running import do_runs
from spanbert_jax.sweep.staleness import StalenessChecker


def sweep(arguments: argparse.Namespace) -> None:
    """Run `spanbert sweep`: train a grid of runs, and print and write a table of their scores.

    With `--index`, only one group of runs is trained. With `--list`, the groups are only printed.
    """
    wanted = read_sweep(arguments.config, arguments.overrides, arguments.vary, arguments.against)
    folder = storage.as_path(arguments.workdir or f"runs/{wanted.name}")
    jobs = plan_runs(wanted.settings, wanted.flags, folder, wanted.variants)
    control = find_control(wanted.settings | wanted.flags, jobs)
    all_runs = [run for job in jobs for run in job]
    warn_of_incomparable_variants(all_runs, control)
    if arguments.list:
        for index, job in enumerate(jobs):
            print(index, *(escape_control_characters(run.name) for run in job))
        return
    if arguments.index is not None and not 0 <= arguments.index < len(jobs):
        raise UserError(f"--index must be from 0 to {len(jobs) - 1}, not {arguments.index}.")

    quieten_failed_saves()
    hosts.connect(arguments.coordinator_address, arguments.num_processes, arguments.process_id)
    hosts.on_leader(lambda: outputs.check_reports(folder, REPORT_FILES))
    hosts.check_shared(folder, "Give --workdir")
    checker = StalenessChecker(wanted.code)
    failures = do_runs(jobs if arguments.index is None else [jobs[arguments.index]], checker)
    done = _find_reportable_runs(jobs, checker)
    if hosts.is_leader():
        pretrained = summarize_pretraining(all_runs, done, control)
        table = write_report(group_into_cells(all_runs, done), control, folder, pretrained)
        print(escape_control_characters(table), end="", flush=True)
        log.info(f"Wrote the tables and plots to {folder}")
    if failures:
        details = "".join(f"\n  {name}: {message}" for name, message in failures.items())
        raise RunError(
            f"{format_count(len(failures), 'run')} failed. Fix the causes below and repeat the "
            f"command, which skips the finished runs.{details}"
        )


def _find_reportable_runs(jobs: list[list[Run]], checker: StalenessChecker) -> set[str]:
    """Return the names of a sweep's runs that are finished and up to date.

    Warn of any whose settings, code, starting weights or data have changed since they were trained.
    """
    done, stale = set(), []
    for job in jobs:
        for run, status in zip(job, checker.check(job, may_read_data=False), strict=True):
            if status.is_done:
                done.add(run.name)
            elif status.stale_because:
                stale.append(f"{run.name}, because {status.stale_because}")
    if stale:
        log.warning(
            f"The table leaves out {format_count(len(stale), 'outdated run')}, such as {stale[0]}. "
            "Run the sweep without --index to repeat them."
        )
    return done
