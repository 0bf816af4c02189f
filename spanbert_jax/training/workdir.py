"""A work directory: which experiment it belongs to, and where its files are."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import hosts, lock, storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.backends import HuggingFaceTokenizer, SentencePieceTokenizer, Tokenizer
from spanbert_jax.training.amendments import amendable_keys, amendment
from spanbert_jax.training.checkpoint_files import finished_steps
from spanbert_jax.training.job import Job, Metrics

FORMAT_VERSION = 2

_TOKENIZERS = (SentencePieceTokenizer, HuggingFaceTokenizer)
_NOT_CONFIG = ("head", "data_digest", "valid_digest", "origin", "amendments")


class Workdir:
    def __init__(self, name: storage.PathLike) -> None:
        self.path = storage.as_path(name)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / "results.json"
        self.events = self.path / "tensorboard"
        self._record = self.path / "config.json"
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
        """A Hugging Face folder has a config.json too."""
        with storage.failures("open", self.path):
            return self._record.exists() and "data_digest" in storage.read_json(self._record)

    def has_progress(self) -> bool:
        """Until a run has something to lose, any other config may take its place."""
        return bool(finished_steps(self.checkpoints)) or self.results.exists()

    def config(self) -> Config | None:
        """The config of the run that lives here, or None when there is none yet."""
        if (record := self._read_record()) is None:
            return None
        settings = {name: value for name, value in record.items() if name not in _NOT_CONFIG}
        return keys.to_config(keys.flatten(settings), stored=True)

    def metadata(self) -> Metadata:
        return (self._read_record() or {})["head"]

    def origin(self) -> dict[str, Any]:
        return (self._read_record() or {}).get("origin", {})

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

    def claim(self, config: Config, job: Job, origin: dict[str, Any]) -> None:
        """Called once the data is known to be good, so that a failed start claims nothing."""
        ours: dict[str, Any] = {
            "head": job.metadata,
            "data_digest": job.data_digest,
            "valid_digest": job.valid_digest,
        }
        amendments: list[dict[str, Any]] = []
        self.confirm_lock()
        if (record := self._read_record()) and self.has_progress():
            self._check_same_data(record, json.loads(json.dumps(ours)))
            origin, amendments = self.origin(), record.get("amendments", [])
            step = max(finished_steps(self.checkpoints), default=0)
            if change := amendment(self.config() or config, config, step):
                amendments.append(change)
                storage.remove(self.results)  # First, so that it never speaks for the new config.
        settings = keys.unflatten(keys.used_settings(config))
        ours |= {"origin": origin, "amendments": amendments}
        storage.write_json(self._record, {"format_version": FORMAT_VERSION, **settings, **ours})
        storage.write_bytes(self.path / job.tokenizer.file_name, job.tokenizer.serialized)
        for name in {kind.file_name for kind in _TOKENIZERS} - {job.tokenizer.file_name}:
            storage.remove(self.path / name)

    def _check_same_data(self, stored: dict[str, Any], now: dict[str, Any]) -> None:
        # Version 1 has no digest of the validation labels.
        digests = [name for name in ("data_digest", "valid_digest") if name in stored]
        same_head = all(now["head"].get(key) == value for key, value in stored["head"].items())
        if not same_head or any(stored[name] != now[name] for name in digests):
            train, valid = (",".join(stored["data"][key]) or "unset" for key in ("train", "valid"))
            raise UserError(
                f"The text or a label of data.train (was {train}) or data.valid (was {valid}) has "
                f"changed since the run in {self.path} began. Restore the files to resume it, or "
                "choose another --workdir."
            )

    def _read_record(self) -> dict[str, Any] | None:
        with storage.failures("open", self.path):
            exists = self._record.exists()
        return storage.read_versioned(self._record, FORMAT_VERSION) if exists else None


def logged_lines(path: storage.Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each line of a metrics.jsonl with its record, but for one that a kill tore."""
    with storage.failures("read", path):
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    for line in lines:
        if line.endswith(b"\n"):
            with contextlib.suppress(ValueError):
                yield line, json.loads(line)
