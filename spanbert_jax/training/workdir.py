"""A work directory: which experiment it belongs to, and where its files are."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.migrations import FORMAT_VERSION, Stored, migrated
from spanbert_jax.models.weights import Metadata, Origin
from spanbert_jax.runtime import hosts, lock, storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import holds_a_run
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer
from spanbert_jax.training.amendments import amendable_keys, describe_amendment
from spanbert_jax.training.checkpoint_files import finished_steps
from spanbert_jax.training.job import Job, Metrics

_TOKENIZERS = (SentencePieceTokenizer, HuggingFaceTokenizer)
_NOT_CONFIG = ("head", "data_digest", "valid_digest", "origin", "amendments", "placeholders")


class Workdir:
    def __init__(self, name: storage.PathLike) -> None:
        self.path = storage.as_path(name)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / "results.json"
        self.intervals = self.path / "intervals.json"
        self.events = self.path / "tensorboard"
        self._record = self.path / "config.json"
        self._origin = self.path / "origin"
        # To call before a write. It raises if another run has taken the directory over.
        self.confirm_lock: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        def lock_it() -> None:
            self.confirm_lock = held.enter_context(lock.exclusive(self.path))

        hosts.check_shared(self.path, "Give --workdir")
        with contextlib.ExitStack() as held:
            hosts.on_leader(lock_it)
            yield

    def holds_a_run(self) -> bool:
        return holds_a_run(self.path)

    def has_progress(self) -> bool:
        """Until a run has something to lose, any other config may take its place."""
        return bool(finished_steps(self.checkpoints)) or self.results.exists()

    def config(self) -> Config | None:
        """The config of the run that lives here, or None when there is none yet."""
        if (record := self._read_record()) is None:
            return None
        return keys.to_config(record["settings"], stored=True)

    def resuming(self, config: Config) -> Config:
        """The command's config, with what the run chose or kept in place of today's defaults."""
        if (record := self._read_record()) is None or not self.has_progress():
            return config
        wanted, stored = keys.to_settings(config), record["settings"]
        kept = {key: stored[key] for key, x in record["placeholders"].items() if wanted[key] == x}
        if wanted["train.steps"] is not None:  # The command gives the length outright.
            kept.pop("train.epochs", None)
        if "task" in kept:  # The command knows nothing of that task's section.
            kept |= {key: x for key, x in stored.items() if key.startswith(f"{kept['task']}.")}
        return keys.changed(config, kept)

    def metadata(self) -> Metadata:
        return (self._read_record() or {})["head"]

    def valid_digest(self) -> str | None:
        return (self._read_record() or {})["valid_digest"]

    def origin(self) -> Origin:
        origin = (self._read_record() or {}).get("origin", {})
        with storage.failures("read", self._origin):
            weights = {x: (self._origin / x).read_bytes() for x in origin.get("weights", ())}
        return origin | {"weights": weights}

    def tokenizer(self) -> Tokenizer | None:
        for kind in _TOKENIZERS:
            if (path := self.path / kind.file_name).exists():
                return kind(path.read_bytes(), str(path))
        return None

    def validation(self, step: int) -> Metrics | None:
        """What was logged for that step."""
        for _, record in logged_lines(self.metrics):
            if (record.pop("step"), record.pop("split")) == (step, "valid"):
                return record
        return None

    def check_belongs_to(self, config: Config, amend: bool = False) -> None:
        if (stored := self.config()) is None:
            ours = [self.checkpoints, self.metrics, self.results]
            ours += [self.path / kind.file_name for kind in _TOKENIZERS]
            if found := [path.name for path in ours if path.exists()]:
                raise UserError(
                    f"{self.path} holds {', '.join(found)} but no config.json, so it is not a run "
                    "that can be resumed. Choose another --workdir."
                )
        elif self.has_progress():
            fixed = keys.differences(stored, config, but=amendable_keys(stored, config))
            if differences := fixed if amend else keys.differences(stored, config):
                raise UserError(
                    f"{self.path} belongs to a run with a different config: "
                    f"{'; '.join(differences)}. Restore those values to resume it, "
                    f"{'' if fixed else 'add --amend to go on with them, '}or choose another "
                    "--workdir."
                )

    def claim(self, config: Config, job: Job, origin: Origin, unset: Collection[str]) -> None:
        """Called once the data is known to be good, so that a failed start claims nothing.

        `unset` has the automatic keys that the command left to the run.
        """
        ours: dict[str, Any] = {
            "head": job.metadata,
            "data_digest": job.data_digest,
            "valid_digest": job.valid_digest,
        }
        amendments: list[dict[str, Any]] = []
        placeholders = dict.fromkeys(sorted(unset))
        self.confirm_lock()
        if (record := self._read_record()) and self.has_progress():
            self._check_same_data(record, json.loads(json.dumps(ours)))
            origin, amendments = self.origin(), record.get("amendments", [])
            placeholders = record["placeholders"]
            step = max(finished_steps(self.checkpoints), default=0)
            if change := describe_amendment(self.config() or config, config, step):
                amendments.append(change)
                # JSON has turned the stored tuples into lists.
                old, new = json.loads(json.dumps([record["settings"], keys.to_settings(config)]))
                placeholders = {key: x for key, x in placeholders.items() if old[key] == new[key]}
                storage.remove(self.results)  # First, so that it never speaks for the new config.
        settings = keys.unflatten(keys.used_settings(config))
        for name, content in (weights := origin.get("weights", {})).items():
            storage.write_bytes(self._origin / name, content)
        ours |= {"origin": {**origin, "weights": list(weights)}, "amendments": amendments}
        ours |= {"placeholders": placeholders}
        storage.write_json(self._record, {"format_version": FORMAT_VERSION, **settings, **ours})
        storage.write_bytes(self.path / job.tokenizer.file_name, job.tokenizer.serialized)
        for name in {kind.file_name for kind in _TOKENIZERS} - {job.tokenizer.file_name}:
            storage.remove(self.path / name)

    def _check_same_data(self, stored: dict[str, Any], now: dict[str, Any]) -> None:
        digests = [name for name in ("data_digest", "valid_digest") if stored[name]]
        same_head = all(now["head"].get(key) == value for key, value in stored["head"].items())
        if not same_head or any(stored[name] != now[name] for name in digests):
            paths = (stored["settings"][key] for key in ("data.train", "data.valid"))
            train, valid = (",".join(names) or "unset" for names in paths)
            raise UserError(
                f"The text or a label of data.train (was {train}) or data.valid (was {valid}) has "
                f"changed since the run in {self.path} began. Restore the files to resume it, or "
                "choose another --workdir."
            )

    def _read_record(self) -> dict[str, Any] | None:
        """In today's format, with the config's keys under `settings`."""
        with storage.failures("open", self.path):
            if not self._record.exists():
                return None
            is_finished = self.results.exists()
        content = storage.read_json(self._record)
        storage.check_version(content, FORMAT_VERSION, self._record)
        version = content.pop("format_version")
        record = {name: content.pop(name) for name in _NOT_CONFIG if name in content}
        parts = keys.flatten(content), record["head"], record.get("placeholders", {})
        run = migrated(Stored(*parts, is_finished, record.get("valid_digest")), version)
        return record | {
            "settings": run.settings,
            "head": run.metadata,
            "placeholders": run.placeholders,
            "valid_digest": run.valid_digest,
        }


def logged_lines(path: storage.Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each line of a metrics.jsonl with its record, but for one that a kill tore."""
    with storage.failures("read", path):
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    for line in lines:
        if line.endswith(b"\n"):
            with contextlib.suppress(ValueError):
                yield line, json.loads(line)
