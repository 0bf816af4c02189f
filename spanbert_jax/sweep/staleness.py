"""Deciding whether a stored run is still the one that a sweep asks for."""

from typing import Any, NamedTuple

from spanbert_jax import runs
from spanbert_jax.config.user_code import UserCode, code_of_registered_parts
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.console import warn_once
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.sweep.grid import Run
from spanbert_jax.training.provenance import (
    CONTENT_DIGEST,
    changed_config_files,
    describe_provenance,
    digest_data_files,
    listing_errors,
)

_DATA_CHANGED = "the contents of data.train or data.valid have changed"


class RunStatus(NamedTuple):
    """What a work directory holds, compared with the run that is planned for it.

    Attributes:
      is_done: The run is finished, and nothing that it was made from has changed.
      stale_because: What has changed since the stored run was started, or None if nothing has.
    """

    is_done: bool = False
    stale_because: str | None = None


class StalenessChecker:
    """Compares stored runs with the current settings, config code, starting weights and data.

    Many runs share a model and data, so each digest is computed only once. A model that can no
    longer be read counts as unchanged, and so does data of which no file is left. All hosts must
    call the methods together.

    Args:
      code: The code of the sweep's config.
    """

    def __init__(self, code: UserCode) -> None:
        """Prepare to detect outdated runs. `code` has the digests of the sweep's config files."""
        self.code = code
        self._model_digests: dict[tuple[str | None, str | None], str | None] = {}
        self._data_digests: dict[Any, str | None] = {}

    def check(self, runs_of_job: list[Run], may_read_data: bool) -> list[RunStatus]:
        """Return, for each of some runs, whether it is finished, and why it is outdated if it is.

        A run is outdated, or stale, if its settings, code, starting weights or data have changed,
        or if the pre-training run that it started from is outdated.

        Args:
          runs_of_job: One run, or a pre-training run followed by the runs that start from it.
          may_read_data: Whether to prepare a run's data if the files' digest cannot tell whether it
            has changed. Without that, such a run counts as neither done nor stale.
        """
        first, *later = runs_of_job
        first_status = self._check_run(first, may_read_data)
        if not first_status.stale_because:
            return [first_status, *(self._check_run(run, may_read_data) for run in later)]
        stale = RunStatus(stale_because=f"{first.name}, which it started from, is out of date")
        started = hosts.on_leader(lambda: [run.workdir.has_progress() for run in later])
        return [first_status, *(stale if is_started else RunStatus() for is_started in started)]

    def forget_digests_after(self, run: Run) -> None:
        """Discard the cached digests of all data files and of the model that `run` just trained."""
        self._data_digests.clear()
        self._model_digests = {
            (model, tokenizer): digest
            for (model, tokenizer), digest in self._model_digests.items()
            if model != str(run.workdir.path)
        }

    def _check_run(self, run: Run, may_read_data: bool) -> RunStatus:
        """Return whether a run is finished, and whether its config, model or data has changed.

        If `may_read_data` is true, the data is read in full when the files' digest cannot tell.
        """
        workdir = run.workdir
        if not hosts.on_leader(lambda: workdir.holds_a_run() and workdir.has_progress()):
            return RunStatus()
        reason = hosts.on_leader(lambda: self._describe_config_change(run))
        if reason := reason or self._describe_model_change(run):
            return RunStatus(stale_because=reason)

        digest = hosts.on_leader(lambda: self._digest_data_files(run))
        if digest is None:
            return _check_run_with_missing_data(run, may_read_data)
        has_same_data = hosts.on_leader(lambda: _compare_data_files(run, digest))
        if has_same_data is None and may_read_data:
            has_same_data = runs.verify_data(run.config, workdir)
        if has_same_data is None:
            return RunStatus()
        if not has_same_data:
            return RunStatus(stale_because=_DATA_CHANGED)
        return RunStatus(is_done=hosts.on_leader(workdir.results.exists))

    def _describe_config_change(self, run: Run) -> str | None:
        """Say how a run's settings or config code differ from those stored, or return None.

        Code that only chooses settings may change freely, as when a seed is added to a sweep.
        """
        if changes := runs.changed_settings(run.config, run.workdir):
            return f"its settings have changed: {'; '.join(changes)}"
        current = describe_provenance(self.code | run.code | code_of_registered_parts(run.config))
        for earlier in run.workdir.provenance_history():
            matters = any(entry["config_code_affects_training"] for entry in (earlier, current))
            if matters and (files := changed_config_files(earlier, current)):
                return f"the config's code has changed in {', '.join(files)}"
        return None

    def _describe_model_change(self, run: Run) -> str | None:
        """Say that a run's initial weights or tokenizer changed since it began, or return None."""
        stored = hosts.on_leader(lambda: run.workdir.input_digests().starting_model)
        if stored is None:
            return None
        model, tokenizer = names = run.config.init_from, run.config.data.tokenizer
        if names not in self._model_digests:
            self._model_digests[names] = runs.digest_starting_model(run.config)
        if self._model_digests[names] in (None, stored):
            return None
        return f"the weights of {model} have changed" if model else f"{tokenizer} has changed"

    def _digest_data_files(self, run: Run) -> str | None:
        """Return the cached digest of a run's data files, or None if any of them is missing."""
        data = run.config.data
        paths = data.train, data.valid
        if paths not in self._data_digests:
            self._data_digests[paths] = digest_data_files(data)
        return self._data_digests[paths]


def _compare_data_files(run: Run, current: str) -> bool | None:
    """Return whether a run's data files are unchanged, given their `current` digest.

    The result is None if the digests differ but one covers only the files' sizes and versions.
    """
    stored = run.workdir.input_digests().data_files
    if current == stored:
        return True
    both_cover_contents = all((d or "").startswith(CONTENT_DIGEST) for d in (current, stored))
    return False if both_cover_contents else None


def _check_run_with_missing_data(run: Run, may_read_data: bool) -> RunStatus:
    """Return the status of a stored run, some or all of whose data files cannot be found.

    The data of a finished sweep may have been deleted, so a run is trusted, with a warning, if all
    its files are gone and their paths are unchanged. If any file is left, it may have been edited,
    and the one digest of all files cannot tell. The run then counts as stale.

    Raises:
      UserError: The run cannot be trusted and `may_read_data` is true, as it is before training.
        Repeating the run would fail for lack of the same files.
    """

    def has_same_paths() -> bool:
        stored, data = run.workdir.config(), run.config.data
        assert stored, "A run with progress has a config."
        return (data.train, data.valid) == (stored.data.train, stored.data.valid)

    errors = hosts.on_leader(lambda: listing_errors(run.config.data))
    missing = [name for name, error in errors.items() if error]
    if len(missing) == len(errors) and hosts.on_leader(has_same_paths):
        warn_once(
            f"The runs on {', '.join(missing)} could not be checked against their data, because "
            "it is gone, so they count as up to date. Restore the files to have them checked."
        )
        return RunStatus(is_done=hosts.on_leader(run.workdir.results.exists))
    if may_read_data:
        causes = " ".join(filter(None, errors.values()))
        raise UserError(f"Cannot check whether the data of {run.name} has changed. {causes}")
    return RunStatus(stale_because=f"its data cannot be checked without {', '.join(missing)}")
