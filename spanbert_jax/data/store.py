"""The prepared corpus: shards of packed sequences, and a manifest that is written last."""

import concurrent.futures
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence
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
    """Reads a prepared corpus by index.

    A shard is fetched when a sequence in it is first needed: its checksum is verified and, if it is
    in a bucket, it is copied to this host's disk. So a large corpus opens as fast as a small one.
    """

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
        self._fetched: dict[int, str] = {}  # The local path of each fetched shard, by its index.

    def __len__(self) -> int:
        """Return the number of packed sequences in the corpus."""
        return int(self._first_rows[-1])

    def check(self) -> None:
        """Check that no shard is missing, and fetch the first few, to report problems early."""
        with storage.explain_failures("read", self.folder):
            present = {path.name for path in self.folder.iterdir()}
        for shard in range(len(self._shards)):
            if self._path_of(shard).name not in present:
                raise self._damaged_shard_error(shard)
        _call_in_threads(self._fetch, range(min(len(self._shards), _TRANSFER_THREADS)))

    def read(self, rows: Indices, fetch: bool = True) -> dict[str, np.ndarray]:
        """Return the stored sequences with these indices, as one array for each stored field.

        Args:
            rows: The indices.
            fetch: Whether to fetch the shards that hold them. If not, only the sequences' own bytes
                are read from a shard that has not been fetched, and these are not verified.
        """
        shards = np.searchsorted(self._first_rows, rows, side="right") - 1
        offsets = (rows - self._first_rows[shards]) * self._dtype.itemsize
        places = shards.tolist(), offsets.tolist()
        new_shards = [shard for shard in sorted(set(places[0])) if shard not in self._fetched]
        if new_shards and fetch:
            _call_in_threads(self._fetch, new_shards)
        if new_shards and not fetch:
            chunks = _call_in_threads(self._read_sequence, *places)
        else:
            chunks = list(map(self._read_sequence, *places))
        records = np.frombuffer(b"".join(chunks), self._dtype)
        columns = {name: records[name].astype(np.int32) for name in self._dtype.names or ()}
        if self.layout.for_pairs:
            columns["document"] += self._earlier_documents[shards]
        return columns

    def _path_of(self, shard: int) -> storage.Path:
        """Return the path of the shard with this index."""
        return self.folder / f"{self._shards[shard]['name']}.rows"

    def _read_sequence(self, shard: int, offset: int) -> bytes:
        """Return the bytes of the sequence that starts at an offset in a shard."""
        path, size = self._fetched.get(shard) or self._path_of(shard), self._dtype.itemsize
        with storage.explain_failures("read", path, RunError):
            # Keeping thousands of shards open or mapped would use up the file handles.
            content = storage.read_range(path, offset, size)
        if len(content) != size:
            raise self._damaged_shard_error(shard)
        return content

    def _fetch(self, shard: int) -> None:
        """Verify the shard with this index, after copying it to this host if it is in a bucket."""

        def is_intact(path: storage.Path) -> bool:
            """Return whether a file exists and has the shard's checksum."""
            with storage.explain_failures("read", path):
                return path.exists() and storage.file_digest(path) == self._shards[shard]["sha256"]

        path = local = self._path_of(shard)
        if storage.is_remote(path):
            local = folder_for("copies", storage.local_cache()) / self.digest[:24] / path.name
        is_ready = is_intact(local)
        if not is_ready and storage.is_remote(path):
            with storage.explain_failures("read", path):
                storage.write_bytes(local, path.read_bytes())
            is_ready = is_intact(local)
        if not is_ready:
            raise self._damaged_shard_error(shard)
        self._fetched[shard] = str(local)

    def _damaged_shard_error(self, shard: int) -> UserError:
        """Return the error for the shard with this index, which is missing or has been changed."""
        return UserError(
            f"{self._path_of(shard)} is missing or damaged. Delete {self.folder} and run the "
            "command again, which prepares the corpus anew."
        )


@dataclasses.dataclass(frozen=True)
class StoredSequences:
    """A subset of a prepared corpus, such as its training part, as a data set for batching.

    Attributes:
        store: The prepared corpus.
        tokenizer: Tells which tokens start a word.
        count: The number of sequences in the subset.
        locate: Maps indices within the subset to indices within the store.
        is_sparse: Whether the subset has only a few sequences from each shard, as a held-out set
            does. These are read singly, since fetching their shards would read the whole corpus.
    """

    store: TokenStore
    tokenizer: Tokenizer
    count: int
    locate: Callable[[Indices], Indices] = np.asarray
    is_sparse: bool = False

    def __len__(self) -> int:
        return self.count

    def take(self, indices: Indices, seeds: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Return the corpus's sequences at `indices` as named arrays. `seeds` is not used.

        Beside the stored arrays, such as `tokens`, `word_starts` marks the tokens that begin a
        word.
        """
        columns = self.store.read(self.locate(indices), fetch=not self.is_sparse)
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


def _call_in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """Return `list(map(function, *arguments))`, with several calls under way at a time."""
    with concurrent.futures.ThreadPoolExecutor(_TRANSFER_THREADS) as pool:
        return list(pool.map(function, *arguments))
