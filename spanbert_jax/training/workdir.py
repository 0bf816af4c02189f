"""A run's work directory: where its files are, and what its `config.json` records."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.migrations import FORMAT_VERSION, Stored, upgrade_stored
from spanbert_jax.models.weights import Metadata, Origin
from spanbert_jax.runtime import hosts, lock, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import holds_a_run
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer
from spanbert_jax.training.amendments import amendable_keys, describe_amendment
from spanbert_jax.training.checkpoint_files import finished_steps
from spanbert_jax.training.job import Job, Metrics
from spanbert_jax.training.metric_direction import Metric
from spanbert_jax.training.provenance import InputDigests, Provenance, changed_config_files

_TOKENIZER_CLASSES = (SentencePieceTokenizer, HuggingFaceTokenizer)
# These entries of config.json are not config keys.
_RECORD_FIELDS = (
    "head",
    "data_digest",
    "valid_digest",
    "input_digests",
    "main_metric",
    "origin",
    "amendments",
    "placeholders",
    "provenance",
)


class Workdir:
    """The folder, local or in a bucket, that holds everything a run writes.

    Attributes:
      confirm_lock: A function to call before writing. While the directory is `locked`, it raises an
        error if another run has taken the lock over.
    """

    def __init__(self, name: storage.PathLike) -> None:
        """Set the paths of a run's files under a local or `gs://` folder, creating nothing."""
        self.path = storage.as_path(name)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.costs = self.path / "costs.jsonl"
        self.results = self.path / "results.json"
        self.intervals = self.path / "intervals.json"
        self.events = self.path / "tensorboard"
        self._config_file = self.path / "config.json"
        self._origin_folder = self.path / "origin"
        self.confirm_lock: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the directory, and keep other runs out of it. All hosts must call this."""

        def acquire() -> None:
            """Take the work directory's lock, and hold it until the enclosing block ends."""
            self.confirm_lock = held_locks.enter_context(lock.lock_workdir(self.path))

        hosts.check_shared(self.path, "Give --workdir")
        with contextlib.ExitStack() as held_locks:
            hosts.on_leader(acquire)
            yield

    def holds_a_run(self) -> bool:
        """Return whether a run has been started in this directory."""
        return holds_a_run(self.path)

    def has_progress(self) -> bool:
        """Return whether this work directory holds a checkpoint or final results."""
        return bool(finished_steps(self.checkpoints)) or self.results.exists()

    def config(self) -> Config | None:
        """Return the run's stored config, or None if no run has been started here."""
        record = self._read_record()
        return keys.to_config(record["settings"], stored=True) if record else None

    def metadata(self) -> Metadata:
        """Return the stored metadata of the task's head, such as its labels."""
        return self._read_record()["head"]

    def valid_digest(self) -> str | None:
        """Return the digest of the labelled validation examples, or None if none was stored."""
        return self._read_record()["valid_digest"]

    def input_digests(self) -> InputDigests:
        """Return the digests of the starting model and the data files that the run recorded."""
        return InputDigests(**self._read_record().get("input_digests", {}))

    def main_metric(self) -> Metric | None:
        """Return the metric by which the task is judged, or None if the run did not record it."""
        stored = self._read_record().get("main_metric")
        return Metric(**stored) if stored else None

    def provenance_history(self) -> list[Provenance]:
        """Return a record of each version of the code that has trained this run, oldest first.

        Each has the library versions, the git commit and the digests of the config's source files.
        """
        first = dict(self._read_record().get("provenance", {}))
        later = first.pop("resumed_with", [])
        return [first, *later] if first else later

    def origin(self) -> Origin:
        """Return what the run stored about the pre-trained model that it started from.

        That is the model's name on the hub and its sentence-transformers files, which an export
        passes on.
        """
        origin = self._read_record().get("origin", {})
        with storage.explain_failures("read", self._origin_folder):
            weights = {
                name: (self._origin_folder / name).read_bytes()
                for name in origin.get("weights", ())
            }
        return origin | {"weights": weights}

    def tokenizer(self) -> Tokenizer | None:
        """Load the run's tokenizer, or return None if it has none yet."""
        for tokenizer_class in _TOKENIZER_CLASSES:
            if (path := self.path / tokenizer_class.file_name).exists():
                return tokenizer_class(path.read_bytes(), str(path))
        return None

    def validation(self, step: int) -> Metrics | None:
        """Return the validation metrics that were logged at `step`, or None if there are none."""
        for _, record in logged_lines(self.metrics):
            if (record.pop("step"), record.pop("split")) == (step, "valid"):
                return record
        return None

    def config_for_resuming(self, config: Config) -> Config:
        """Return the command's config, with the stored run's values for the keys it leaves open.

        A resumed run thus keeps what it once chose automatically, and the defaults of the release
        that started it.
        """
        record = self._read_record()
        if not record or not self.has_progress():
            return config
        requested, stored = keys.to_settings(config), record["settings"]
        kept = {
            key: stored[key]
            for key, placeholder in record["placeholders"].items()
            if requested[key] == placeholder
        }
        if requested["train.steps"] is not None:  # The command sets the length explicitly.
            kept.pop("train.epochs", None)
        if "task" in kept:  # The command has no values for the section of the stored task.
            section = f"{kept['task']}."
            kept |= {key: value for key, value in stored.items() if key.startswith(section)}
        return keys.with_changes(config, kept)

    def check_belongs_to(self, config: Config, amend: bool = False) -> None:
        """Raise a `UserError` if running this config here would overwrite other work.

        Args:
          config: The config of the run that is about to start or resume.
          amend: Whether the keys that `--amend` can change may differ from the stored ones.
        """
        stored = self.config()
        if stored is None:
            self._check_has_no_run_files()
        elif self.has_progress():
            unamendable = keys.describe_differences(
                stored, config, but=amendable_keys(stored, config)
            )
            if differences := unamendable if amend else keys.describe_differences(stored, config):
                amend_hint = "" if unamendable else "add --amend to continue with the new ones, "
                raise UserError(
                    f"{self.path} belongs to a run with a different config: "
                    f"{'; '.join(differences)}. Restore the old values to resume it, {amend_hint}"
                    "or choose another --workdir."
                )

    def check_same_frozen_weights(self, digest: str | None) -> None:
        """Raise a `UserError` if the stored run had other weights in its `Frozen` modules."""
        if not self._read_record() or not self.has_progress():
            return
        if self.input_digests().frozen_weights not in (None, digest):
            raise UserError(
                f"The run in {self.path} was trained with a frozen model, such as a teacher, whose "
                "weights have since changed. Restore that model to resume the run, or choose "
                "another --workdir."
            )

    def has_same_data(self, job: Job) -> bool:
        """Return whether a job has the same examples and labels that the stored run began with."""
        record, metadata = self._read_record(), _as_stored(job.metadata)
        digests = {"data_digest": job.data_digest, "valid_digest": job.valid_digest}
        same_digests = all(record[name] == digests[name] for name in digests if record[name])
        same_head = all(metadata.get(key) == value for key, value in record["head"].items())
        return same_digests and same_head

    def record_data_files(self, digest: str | None) -> None:
        """Store a new digest of the training and validation files in the run's `config.json`.

        Call this once the files' examples are known to be unchanged.
        """
        digests = self.input_digests()._replace(data_files=digest)._asdict()
        content = storage.read_json(self._config_file)
        storage.write_json(self._config_file, content | {"input_digests": digests})

    def claim(
        self,
        config: Config,
        job: Job,
        origin: Origin,
        unset: Collection[str],
        input_digests: InputDigests,
        provenance: Provenance,
    ) -> None:
        """Write `config.json`, the tokenizer and the starting model's extras into the directory.

        This marks the work directory as belonging to the run that is starting or resuming.

        Call this only after the data has been read, so that a failed start leaves nothing behind.

        Args:
          config: The run's final config.
          job: The run's job.
          origin: What a new run keeps from its starting model. A resumed run has its own.
          unset: The automatic keys that the command left for the run to choose.
          input_digests: The digests of the starting model and the data files.
          provenance: The versions and digests of the code that is running now.

        Raises:
          UserError: The stored run has other data, or cannot be amended as the config asks.
        """
        self.confirm_lock()
        fields: dict[str, Any] = {
            "head": job.metadata,
            "data_digest": job.data_digest,
            "valid_digest": job.valid_digest,
            "input_digests": input_digests._asdict(),
            "main_metric": job.main_metric._asdict(),
            "amendments": [],
            "placeholders": dict.fromkeys(sorted(unset)),
            "provenance": provenance,
        }
        if self._read_record() and self.has_progress():
            self._check_same_data(job)
            origin = self.origin()
            fields["amendments"], fields["placeholders"] = self._apply_amendment(config)
            if finished_steps(self.checkpoints):  # Otherwise the run starts again from step 0.
                fields["provenance"] = self._extend_provenance(provenance)
                fields["input_digests"]["starting_model"] = self.input_digests().starting_model
        origin_weights = origin.get("weights", {})
        fields["origin"] = {**origin, "weights": list(origin_weights)}
        settings = keys.unflatten(keys.used_settings(config))
        # This file comes first, because it marks the other files as ours.
        storage.write_json(
            self._config_file, {"format_version": FORMAT_VERSION, **settings, **fields}
        )
        for name, content in origin_weights.items():
            storage.write_bytes(self._origin_folder / name, content)
        storage.write_bytes(self.path / job.tokenizer.file_name, job.tokenizer.serialized)
        for tokenizer_class in _TOKENIZER_CLASSES:
            if tokenizer_class.file_name != job.tokenizer.file_name:
                storage.remove(self.path / tokenizer_class.file_name)

    def _apply_amendment(self, config: Config) -> tuple[list[Any], keys.Settings]:
        """Log any settings that a resumed run changes, and delete the results that they outdate.

        Return two entries for `config.json`: the list of all such changes so far, and the keys that
        the command still leaves unset, for which a resumed run takes its stored values.
        """
        record = self._read_record()
        amendments, placeholders = record.get("amendments", []), record["placeholders"]
        step = max(finished_steps(self.checkpoints), default=0)
        if amendment := describe_amendment(self.config() or config, config, step):
            amendments.append(amendment)
            old, new = _as_stored([record["settings"], keys.to_settings(config)])
            placeholders = {key: placeholders[key] for key in placeholders if old[key] == new[key]}
            # The old results must be gone before config.json describes the amended run.
            storage.remove(self.results)
        return amendments, placeholders

    def _extend_provenance(self, provenance: Provenance) -> Provenance:
        """Return the run's stored record of code versions, with the current version added if new.

        `provenance` has the current library versions and the digests of the config's source files.
        A warning is logged if those files have changed.
        """
        step = max(finished_steps(self.checkpoints))
        history, is_finished = self.provenance_history(), self.results.exists()
        latest = {name: history[-1].get(name) for name in provenance} if history else {}
        if changed_files := changed_config_files(latest, provenance):
            consequence = (
                "The run is finished, so its results are those of the earlier code."
                if is_finished
                else f"Its first {step:,} steps used the earlier code, and the rest use the new."
            )
            log.warning(
                f"The config's code has changed since the run in {self.path} was last started: "
                f"{', '.join(changed_files)}. {consequence} To train with the new code from the "
                "start, choose another --workdir."
            )
        stored_provenance = self._read_record().get("provenance", {})
        if latest != provenance and not is_finished:
            stored_provenance.setdefault("resumed_with", []).append({"step": step, **provenance})
        return stored_provenance

    def _check_has_no_run_files(self) -> None:
        """Refuse a directory that holds no run, but has files that a run would replace."""
        paths = [self.checkpoints, self.metrics, self.results, self.intervals, self._origin_folder]
        paths.append(self.costs)
        paths += [self.path / tokenizer_class.file_name for tokenizer_class in _TOKENIZER_CLASSES]
        if existing := [path.name for path in paths if path.exists()]:
            raise UserError(
                f"{self.path} holds {', '.join(existing)} but no config.json, so it is not a run "
                "that can be resumed. Choose another --workdir."
            )

    def _check_same_data(self, job: Job) -> None:
        """Raise a `UserError` if `job`'s examples or labels differ from the stored run's."""
        if self.has_same_data(job):
            return
        settings = self._read_record()["settings"]
        train, valid = (",".join(settings[key]) or "unset" for key in ("data.train", "data.valid"))
        raise UserError(
            f"The text or a label of data.train (was {train}) or data.valid (was {valid}) has "
            f"changed since the run in {self.path} began. Restore the files to resume it, or "
            "choose another --workdir."
        )

    def _read_record(self) -> dict[str, Any]:
        """Read `config.json` and upgrade it to the current format. It is empty if there is none.

        The config's keys are returned as flat settings, under `settings`.
        """
        with storage.explain_failures("open", self.path):
            if not self._config_file.exists():
                return {}
            is_finished = self.results.exists()
        content = storage.read_json(self._config_file)
        storage.check_version(content, FORMAT_VERSION, self._config_file)
        version = content.pop("format_version")
        record = {name: content.pop(name) for name in _RECORD_FIELDS if name in content}
        parts = keys.flatten(content), record["head"], record.get("placeholders", {})
        run = upgrade_stored(Stored(*parts, is_finished, record.get("valid_digest")), version)
        return record | {
            "settings": run.settings,
            "head": run.metadata,
            "placeholders": run.placeholders,
            "valid_digest": run.valid_digest,
        }


def logged_lines(path: storage.Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Yield each line of a JSON Lines log with its parsed record, skipping incomplete lines."""
    with storage.explain_failures("read", path):
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    for line in lines:
        if line.endswith(b"\n"):
            with contextlib.suppress(ValueError):
                yield line, json.loads(line)


def _as_stored(value: Any) -> Any:
    """Return a value as it would be read back from JSON, which turns tuples into lists."""
    return json.loads(json.dumps(value))
