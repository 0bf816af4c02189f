"""Carrying out a sweep's runs, one after another."""

import itertools
import traceback

import jax

from spanbert_jax import runs
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import RunError, UserError
from spanbert_jax.sweep.grid import Run
from spanbert_jax.sweep.staleness import RunStatus, StalenessChecker
from spanbert_jax.tasks.train import check_files


def do_runs(
    jobs: list[list[Run]], checker: StalenessChecker, *, keep_going: bool = True
) -> dict[str, str]:
    """Train those of a sweep's runs that are unfinished or out of date.

    An unfinished run is resumed. One whose settings, code, weights or data have changed starts
    again.

    Args:
      jobs: The runs, grouped as `plan_runs` returns them.
      checker: Decides which stored runs are done and which are stale.
      keep_going: Whether to continue with the other runs after one fails, instead of raising.

    Returns:
      The error message of each run that failed, by the run's name.
    """
    statuses: dict[str, RunStatus] = {}
    for job in jobs:
        names = [run.name for run in job]
        statuses.update(zip(names, checker.check(job, may_read_data=True), strict=True))
    hosts.on_leader(lambda: _check_pretraining_is_not_missing(jobs, statuses))
    pending = [(job, run) for job in jobs for run in job if not statuses[run.name].is_done]
    done = [run for job in jobs for run in job if statuses[run.name].is_done]
    hosts.on_leader(lambda: _report_skipped_runs(done))
    _check_task_files([run for _, run in pending])

    failures: dict[str, str] = {}
    for number, (job, run) in enumerate(pending, 1):
        if job[0].name in failures:
            failures[run.name] = "its pre-training failed"
            continue
        log.info(f"\nRun {number} of {len(pending)}: {run.name}")
        try:
            if statuses[run.name].stale_because:
                # The runs that started from this one move first, so that none is left without it.
                for stale_run in reversed(job if run is job[0] else [run]):
                    if reason := statuses[stale_run.name].stale_because:
                        _move_aside(stale_run, reason)
                        statuses[stale_run.name] = RunStatus()
            runs.run(run.config, run.workdir, code=checker.code | run.code)
        except Exception as error:
            is_expected = isinstance(error, UserError | RunError)
            # After an unexpected error, the other hosts may not have failed with this one.
            if not keep_going or (not is_expected and hosts.count() > 1):
                raise
            if not is_expected:
                log.error(traceback.format_exc())
            failures[run.name] = str(error)
            log.error(f"{run.name} failed: {error}")
        checker.forget_digests_after(run)
        if number < len(pending):
            jax.clear_caches()  # Otherwise every run's compiled programs would stay in memory.
    return failures


def _move_aside(run: Run, reason: str) -> None:
    """Rename an outdated run's directory to `NAME.superseded-N`, and log the `reason`."""
    path = run.workdir.path

    def move() -> str:
        candidates = (path.with_name(f"{path.name}.superseded-{n}") for n in itertools.count(1))
        with storage.explain_failures("move", path, RunError):
            target = next(candidate for candidate in candidates if not candidate.exists())
            storage.move_folder(path, target)
        return str(target)

    with run.workdir.locked():
        pass  # This refuses a directory in which another process is still training.
    target = hosts.on_leader(move)
    log.info(f"Rerunning {run.name}, because {reason}. The earlier run is kept in {target}")


def _report_skipped_runs(done: list[Run]) -> None:
    """Log how many finished runs a sweep skips, and warn of those that cannot be fully checked.

    Such a run recorded no digest of its starting weights or of its config's code.
    """
    if done:
        log.info(f"Skipping {format_count(len(done), 'finished run')}.")
    untraceable = [
        run for run in done if not run.workdir.provenance_history() or _lacks_model_digest(run)
    ]
    if untraceable:
        log.warning(
            f"{format_count(len(untraceable), 'finished run')}, such as "
            f"{untraceable[0].workdir.path}, recorded no digest of the starting weights or of the "
            "config's code, so changes to those cannot be detected. If they have changed, move the "
            "run's folder away to have it repeated."
        )


def _lacks_model_digest(run: Run) -> bool:
    """Return whether a run started from a model without recording that model's digest."""
    return bool(run.config.init_from) and run.workdir.input_digests().starting_model is None


def _check_pretraining_is_not_missing(
    jobs: list[list[Run]], statuses: dict[str, RunStatus]
) -> None:
    """Raise a `UserError` if fine-tuning runs started from a pre-training run that is now gone.

    Each of `jobs` is a run followed by those that start from it. `statuses` is keyed by run name.
    """
    for first, *later in jobs:
        if statuses[first.name].stale_because or first.workdir.results.exists():
            continue
        if orphan := next((run for run in later if run.workdir.has_progress()), None):
            raise UserError(
                f"{orphan.workdir.path} started from a pre-training run that is gone or no longer "
                f"finished. Restore {first.workdir.path}, or move the runs beside it away to "
                "repeat them all."
            )


def _check_task_files(pending: list[Run]) -> None:
    """Read each task's files now, so that a wrong path is reported before any pre-training."""
    for config in {run.task: run.config for run in pending if run.task}.values():
        check_files(config)
