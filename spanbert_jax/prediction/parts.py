"""Keeps the finished parts of an output, so that a killed command can go on where it stopped.

Each chunk of the input gives one file in a folder beside the output. The file's name has a digest
of the chunk, the model and its settings. So a part is used again exactly if it is still right, and
nothing else has to be recorded. The hosts of a pod write their parts into the same folder.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from spanbert_jax import __version__
from spanbert_jax.config import keys
from spanbert_jax.document import Document
from spanbert_jax.models.weights import Pretrained, digest_model
from spanbert_jax.prediction.inputs import Item
from spanbert_jax.runtime import storage, temporary
from spanbert_jax.runtime.errors import RunError

_PART_NAME = re.compile(r"\d{8,}-[0-9a-f]{32}\.part")
_DIGEST_BYTES = 32


class Part(NamedTuple):
    """The rows for one chunk, as JSON Lines, with the errors of the chunk's bad records."""

    content: bytes
    errors: list[str]


def encode_rows(rows: Iterable[Any]) -> bytes:
    """Return rows as JSON Lines. A value that JSON lacks, such as a date, becomes a string."""
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    # A field may hold half of a surrogate pair, which JSON can only spell as an escape.
    return "".join([f"{encode(row)}\n" for row in rows]).encode(errors="backslashreplace")


def fingerprint(model: Pretrained) -> str:
    """Return a digest of everything besides the input that a model's predictions depend on."""
    weights = digest_model(model.tokenizer, model.weights)
    graphs = model.graphs.digest() if model.graphs else None
    parts = weights, graphs, keys.used_settings(model.config), model.metadata, model.precision
    return hashlib.sha256(json.dumps([__version__, *parts], default=str).encode()).hexdigest()


def _read_by_model(document: Document) -> tuple[Any, ...]:
    """Return what a row may take from a document, besides the fields of its record."""
    return document.location, document.question, document.arguments, document.words


class Parts:
    """A folder of parts.

    Args:
      folder: The folder, which is created with the first part.
      model_digest: A digest of the model and of any settings that decide the rows.
    """

    def __init__(self, folder: storage.Path, model_digest: str) -> None:
        """Note which parts an earlier command has left."""
        self.folder, self._model_digest = folder, model_digest
        self.found = set(self._names())

    def name_for(self, number: int, chunk: Sequence[Item]) -> str:
        """Return the name of the part for a chunk, which has this number in the input."""
        records = [
            (item.id, item.fields, item.error or (item.document and _read_by_model(item.document)))
            for item in chunk
        ]
        digest = hashlib.sha256(json.dumps([self._model_digest, records], default=str).encode())
        return f"{number:08}-{digest.hexdigest()[:32]}.part"

    def write(self, name: str, part: Part) -> None:
        """Write a part atomically, after a checksum."""
        content = json.dumps(part.errors).encode() + b"\n" + part.content
        storage.write_bytes(self.folder / name, hashlib.sha256(content).digest() + content)

    def read(self, names: Iterable[str]) -> Iterator[Part]:
        """Yield some parts. One that is damaged is deleted, so that it is computed again."""
        for name in names:
            path = self.folder / name
            with storage.explain_failures("read", path, RunError):
                stored = path.read_bytes()
            digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if hashlib.sha256(content).digest() != digest:
                storage.remove(path)
                raise RunError(f"{path} was damaged. Run the same command again to replace it.")
            errors, _, rows = content.partition(b"\n")
            yield Part(rows, json.loads(errors))

    def remove(self) -> None:
        """Delete all parts, and the folder too unless it holds other files."""
        for name in self._names():
            storage.remove(self.folder / name)
        if not storage.is_remote(self.folder):
            temporary.remove_abandoned(self.folder)
            with contextlib.suppress(OSError):
                os.rmdir(self.folder)

    def _names(self) -> list[str]:
        """Return the names of the parts that are in the folder now."""
        with storage.explain_failures("list", self.folder):
            paths = self.folder.iterdir() if self.folder.exists() else ()
            return [path.name for path in paths if _PART_NAME.fullmatch(path.name)]
