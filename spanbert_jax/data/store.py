"""The prepared corpus: shards of packed sequences, and a manifest that is written last."""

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


class StoreLayout(NamedTuple):
    """What each stored sequence of a prepared corpus holds.

    Attributes:
        length: The number of tokens.
        for_pairs: Whether it is one block of one document, with room for the separators of a pair.
        phrases: The phrases whose lengths are stored: "entities", "noun_phrases" or None.
        spacy_model: The spaCy pipeline that finds those phrases.
        separators: The number of separator tokens between the two texts of a pair.
    """

    length: int
    for_pairs: bool = False
    phrases: str | None = None
    spacy_model: str = ""
    separators: int = 1

    def to_dict(self) -> dict[str, Any]:
        """Return a tokenised corpus's layout, such as its sequence length, as a dict for JSON."""
        fields = self._asdict()
        if self.separators == 1:  # Naming the default would change the key of every stored corpus.
            del fields["separators"]
        return fields

    def row_dtype(self, vocab_size: int) -> np.dtype:
        """Return the NumPy structured dtype in which one tokenised sequence is stored on disk.

        Token ids take two bytes if `vocab_size` allows, and otherwise four.
        """
        fields: list[Any] = [("tokens", "<u2" if vocab_size <= 2**16 else "<u4", self.length)]
        if self.phrases:
            fields.append(("phrase_lengths", "u1", self.length))
        if self.for_pairs:
            fields.append(("document", "<u4"))  # How many documents have started in this shard.
        return np.dtype(fields)


class TokenStore:
    """Reads a prepared corpus by index. One in a bucket is first copied to this host's disk."""

    def __init__(self, folder: storage.Path) -> None:
        """Open the tokenised corpus in `folder` by reading its manifest, but not yet its shards."""
        manifest = storage.read_versioned(folder / _MANIFEST, FORMAT_VERSION)
        self.folder = folder
        self.layout = StoreLayout(**manifest["layout"])
        self.document_breaks: dict[str, int] = manifest["document_breaks"]
        self.token_counts = np.array(manifest["piece_counts"], np.int64)
        self._dtype = self.layout.row_dtype(len(self.token_counts))
        self._shards: list[dict[str, Any]] = manifest["shards"]
        self._first_rows = np.cumsum([0, *(shard["rows"] for shard in self._shards)])
        self._earlier_documents = np.cumsum([0, *(shard["documents"] for shard in self._shards)])
        self.documents = int(self._earlier_documents[-1])
        hashes = "".join(shard["sha256"] for shard in self._shards)
        self.digest = hashlib.sha256(hashes.encode()).hexdigest()
        self._files: list[str] = []

    def __len__(self) -> int:
        """Return the number of packed sequences in the corpus."""
        return int(self._first_rows[-1])

    def fetch(self) -> None:
        """Verify the checksum of each of the corpus's shard files, downloading any in a bucket."""
        with concurrent.futures.ThreadPoolExecutor(_TRANSFER_THREADS) as pool:
            self._files = list(pool.map(self._fetch_shard, self._shards))

    def read(self, rows: Indices) -> dict[str, np.ndarray]:
        """Return the stored sequences with these indices, as one array for each stored field."""
        if not self._files:
            self.fetch()
        content = np.empty((len(rows), self._dtype.itemsize), np.uint8)
        shards = np.searchsorted(self._first_rows, rows, side="right") - 1
        with storage.explain_failures("read", self._files[0], RunError):
            for buffer, row, shard in zip(content, rows, shards, strict=True):
                # Keeping thousands of shards open or mapped would use up the file handles.
                with open(self._files[shard], "rb", buffering=0) as file:
                    file.seek(int(row - self._first_rows[shard]) * buffer.nbytes)
                    file.readinto(buffer.data)
        records = content.view(self._dtype)[:, 0]
        columns = {name: records[name].astype(np.int32) for name in self._dtype.names or ()}
        if self.layout.for_pairs:
            columns["document"] += self._earlier_documents[shards]
        return columns

    def _fetch_shard(self, shard: dict[str, Any]) -> str:
        """Return the local path of a verified shard, copying it from the bucket if needed.

        `shard` is its entry in the manifest of the tokenised corpus, with its name and checksum.
        """

        def is_intact(path: storage.Path) -> bool:
            with storage.explain_failures("read", path):
                return path.exists() and storage.file_digest(path) == shard["sha256"]

        path = local = self.folder / f"{shard['name']}.rows"
        if storage.is_remote(path):
            local = folder_for("copies", storage.local_cache()) / self.digest[:24] / path.name
            if is_intact(local):
                return str(local)
            with storage.explain_failures("read", path):
                storage.write_bytes(local, path.read_bytes())
        if not is_intact(local):
            raise UserError(
                f"{path} is missing or damaged. Delete {self.folder} and run the command again, "
                "which prepares the corpus anew."
            )
        return str(local)


@dataclasses.dataclass(frozen=True)
class StoredSequences:
    """A subset of a prepared corpus, such as its training part, as a data set for batching.

    Attributes:
        store: The prepared corpus.
        tokenizer: Tells which tokens start a word.
        count: The number of sequences in the subset.
        locate: Maps indices within the subset to indices within the store.
    """

    store: TokenStore
    tokenizer: Tokenizer
    count: int
    locate: Callable[[Indices], Indices] = np.asarray

    def __len__(self) -> int:
        return self.count

    def take(self, indices: Indices, seeds: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Return the corpus's sequences at `indices` as named arrays. `seeds` is not used.

        Beside the stored arrays, such as `tokens`, `word_starts` marks the tokens that begin a
        word.
        """
        columns = self.store.read(self.locate(indices))
        return {**columns, "word_starts": self.tokenizer.word_starts(columns["tokens"])}


def is_complete(folder: storage.Path) -> bool:
    """Return whether a folder holds a completely tokenised corpus, as shown by its manifest."""
    return (folder / _MANIFEST).exists()


def finished_shards(folder: storage.Path) -> list[str]:
    """Return the names of the shards in a folder that have been written completely, in order."""
    return sorted(path.stem for path in folder.glob("shard-*.json"))


def write_shard(
    folder: storage.Path,
    name: str,
    columns: dict[str, np.ndarray],
    documents: int,
    layout: StoreLayout,
    vocab_size: int,
) -> None:
    """Write one shard's packed sequences, and then a summary that marks the shard as finished.

    Args:
        folder: The prepared corpus.
        name: The shard's name, without a suffix.
        columns: An array for each field of `layout`, with one entry for each sequence.
        documents: The number of documents that start in this shard.
        layout: What each sequence holds.
        vocab_size: The size of the vocabulary, which decides the width of a token id.
    """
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
    folder: storage.Path, layout: StoreLayout, vocab_size: int, document_breaks: dict[str, int]
) -> None:
    """Write the manifest that lists a tokenised corpus's shards, which marks it as complete.

    `document_breaks` counts the corpus's files by how their documents are separated.
    """
    shards = []
    piece_counts = np.zeros(vocab_size, np.int64)
    paths = [folder / f"{name}.json" for name in finished_shards(folder)]
    with concurrent.futures.ThreadPoolExecutor(_TRANSFER_THREADS) as pool:
        for first in range(0, len(paths), _TRANSFER_THREADS):
            for shard in pool.map(storage.read_json, paths[first : first + _TRANSFER_THREADS]):
                piece_counts += shard.pop("piece_counts")
                shards.append(shard)
    manifest = {
        "format_version": FORMAT_VERSION,
        "layout": layout.to_dict(),
        "document_breaks": document_breaks,
        "shards": shards,
        "piece_counts": piece_counts.tolist(),
    }
    storage.write_json(folder / _MANIFEST, manifest, indent=None)
