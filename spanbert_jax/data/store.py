"""The prepared corpus: shards of packed rows, and a manifest that is written last."""

import concurrent.futures
import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spanbert_jax.data.batches import Indices
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.cache import folder_for
from spanbert_jax.runtime.errors import RunError, UserError
from spanbert_jax.tokenizers.base import Tokenizer

FORMAT_VERSION = 1

_MANIFEST = "manifest.json"
_TRANSFER_THREADS = 16


class Layout(NamedTuple):
    """What a stored row holds."""

    length: int
    for_pairs: bool = False  # One block a row, in order, with room for the separators.
    phrases: str | None = None  # "entities" or "noun_phrases".
    spacy_model: str = ""
    separators: int = 1  # Between the two texts of a pair.

    def described(self) -> dict[str, Any]:
        """As the manifest and the cache key have it. Stores of version 1 name no `separators`."""
        return {k: x for k, x in self._asdict().items() if (k, x) != ("separators", 1)}

    def row_dtype(self, vocab_size: int) -> np.dtype:
        fields: list[Any] = [("tokens", "<u2" if vocab_size <= 2**16 else "<u4", self.length)]
        if self.phrases:
            fields.append(("phrase_lengths", "u1", self.length))
        if self.for_pairs:
            fields.append(("document", "<u4"))  # Counts those that have started in the shard.
        return np.dtype(fields)


class TokenStore:
    """Random access to the rows. A store in a bucket is first copied to this host's disk."""

    def __init__(self, folder: storage.Path) -> None:
        manifest = storage.read_versioned(folder / _MANIFEST, FORMAT_VERSION)
        self.folder = folder
        self.layout = Layout(**manifest["layout"])
        self.document_breaks: dict[str, int] = manifest["document_breaks"]
        self.piece_counts = np.array(manifest["piece_counts"], np.int64)
        self._dtype = self.layout.row_dtype(len(self.piece_counts))
        self._shards: list[dict[str, Any]] = manifest["shards"]
        self._first_rows = np.cumsum([0, *(shard["rows"] for shard in self._shards)])
        self._earlier_documents = np.cumsum([0, *(shard["documents"] for shard in self._shards)])
        self.documents = int(self._earlier_documents[-1])
        hashes = "".join(shard["sha256"] for shard in self._shards)
        self.digest = hashlib.sha256(hashes.encode()).hexdigest()
        self._files: list[str] = []

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def fetch(self) -> None:
        """Makes sure that every shard is whole and on this host's disk."""
        with concurrent.futures.ThreadPoolExecutor(_TRANSFER_THREADS) as pool:
            self._files = list(pool.map(self._fetch_shard, self._shards))

    def read(self, rows: Indices) -> dict[str, np.ndarray]:
        if not self._files:
            self.fetch()
        content = np.empty((len(rows), self._dtype.itemsize), np.uint8)
        shards = np.searchsorted(self._first_rows, rows, side="right") - 1
        with storage.failures("read", self._files[0], RunError):
            for out, row, shard in zip(content, rows, shards, strict=True):
                # Opened for each row: thousands of mapped shards would use up the file handles.
                with open(self._files[shard], "rb", buffering=0) as file:
                    file.seek(int(row - self._first_rows[shard]) * out.nbytes)
                    file.readinto(out.data)
        records = content.view(self._dtype)[:, 0]
        columns = {name: records[name].astype(np.int32) for name in self._dtype.names or ()}
        if self.layout.for_pairs:
            columns["document"] += self._earlier_documents[shards]
        return columns

    def _fetch_shard(self, shard: dict[str, Any]) -> str:
        def is_whole(path: storage.Path) -> bool:
            with storage.failures("read", path):
                if not path.exists():
                    return False
                with open(path, "rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest() == shard["sha256"]

        path = local = self.folder / f"{shard['name']}.rows"
        if storage.is_remote(path):
            local = folder_for("copies", storage.local_cache()) / self.digest[:24] / path.name
            if is_whole(local):
                return str(local)
            with storage.failures("read", path):
                storage.write_bytes(local, path.read_bytes())
        if not is_whole(local):
            raise UserError(f"{path} is missing or damaged. Delete {self.folder} to rebuild it.")
        return str(local)


@dataclasses.dataclass(frozen=True)
class StoreRows:
    """Some of a store's rows, with their word starts."""

    store: TokenStore
    tokenizer: Tokenizer
    count: int
    locate: Callable[[Indices], Indices] = np.asarray

    def __len__(self) -> int:
        return self.count

    def take(self, indices: Indices, seeds: Sequence[str] = ()) -> dict[str, np.ndarray]:
        columns = self.store.read(self.locate(indices))
        return {**columns, "word_starts": self.tokenizer.word_starts(columns["tokens"])}


def is_complete(folder: storage.Path) -> bool:
    return (folder / _MANIFEST).exists()


def finished_shards(folder: storage.Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("shard-*.json"))


def write_shard(
    folder: storage.Path,
    name: str,
    columns: dict[str, np.ndarray],
    documents: int,
    layout: Layout,
    vocab_size: int,
) -> None:
    """The summary is written second, so it vouches for the rows."""
    rows = np.empty(len(columns["tokens"]), layout.row_dtype(vocab_size))
    for field, values in columns.items():
        rows[field] = values
    content = rows.tobytes()
    storage.write_bytes(folder / f"{name}.rows", content)
    summary = {
        "name": name,
        "rows": len(rows),
        "sha256": hashlib.sha256(content).hexdigest(),
        "documents": documents,
        "piece_counts": np.bincount(columns["tokens"].ravel(), minlength=vocab_size).tolist(),
    }
    storage.write_json(folder / f"{name}.json", summary, indent=None)


def write_manifest(
    folder: storage.Path, layout: Layout, vocab_size: int, document_breaks: dict[str, int]
) -> None:
    shards, piece_counts = [], np.zeros(vocab_size, np.int64)
    paths = [folder / f"{name}.json" for name in finished_shards(folder)]
    with concurrent.futures.ThreadPoolExecutor(_TRANSFER_THREADS) as pool:
        for first in range(0, len(paths), _TRANSFER_THREADS):
            for shard in pool.map(storage.read_json, paths[first : first + _TRANSFER_THREADS]):
                piece_counts += shard.pop("piece_counts")
                shards.append(shard)
    manifest = {
        "format_version": FORMAT_VERSION,
        "layout": layout.described(),
        "document_breaks": document_breaks,
        "shards": shards,
        "piece_counts": piece_counts.tolist(),
    }
    storage.write_json(folder / _MANIFEST, manifest, indent=None)
