"""Does a sweep's runs, one after the other."""

import traceback

import jax

from spanbert_jax import runs
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError, UserError
from spanbert_jax.sweep.grid import Run
from spanbert_jax.tasks.train import check_files


def do_runs(indices: list[list[Run]], *, keep_going: bool = True) -> dict[str, str]:
    """Skips what is finished and resumes what is not. Returns each failed run's message."""
    waiting = [[run for run in index if not _is_finished(run)] for index in indices]
    hosts.on_leader(lambda: _check_nothing_is_stale(indices, waiting))
    count = sum(map(len, waiting))
    if finished := sum(map(len, indices)) - count:
        log.info(f"Skipping the runs that are finished: {finished}.")
    _check_task_files([run for index in waiting for run in index])

    failures: dict[str, str] = {}
    started = 0
    for index in waiting:
        for run in index:
            started += 1
            if index[0].task is None and index[0].name in failures:
                failures[run.name] = "its pre-training failed"
                continue
            log.info(f"\nRun {started} of {count}: {run.name}")
            try:
                runs.run(run.config, run.workdir)
            except Exception as error:
                if not keep_going:
                    raise
                if not isinstance(error, UserError | RunError):
                    if hosts.count() > 1:
                        raise  # The other hosts may not have failed with it.
                    log.error(traceback.format_exc())
                failures[run.name] = str(error)
                log.error(f"{run.name} failed: {error}")
            jax.clear_caches()  # Or each run's compiled programs would stay in memory.
    return failures


def _is_finished(run: Run) -> bool:
    return hosts.on_leader(lambda: runs.finished_results(run.config, run.workdir) is not None)


def _check_nothing_is_stale(indices: list[list[Run]], waiting: list[list[Run]]) -> None:
    for (first, *later), own in zip(indices, waiting, strict=True):
        is_gone = first in own and not first.workdir.results.exists()
        if is_gone and (stale := next((x for x in later if x.workdir.has_progress()), None)):
            raise UserError(
                f"{stale.workdir.path} started from a pre-training run that is gone. "
                f"Restore {first.workdir.path}, or move the runs beside it away."
            )


def _check_task_files(waiting: list[Run]) -> None:
    """A wrong path should not wait for the end of pre-training."""
    for config in {run.task: run.config for run in waiting if run.task}.values():
        check_files(config)
