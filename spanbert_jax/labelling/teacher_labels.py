"""Has a teacher label a pile of texts, and keeps those labels in the student's work directory."""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from spanbert_jax.document import Document
from spanbert_jax.formats import native
from spanbert_jax.labelling.pile import text_key
from spanbert_jax.labelling.suggesting import labelling_of
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.prediction.inputs import Items, in_chunks
from spanbert_jax.prediction.job import complete_parts
from spanbert_jax.prediction.parts import Part, Parts, fingerprint
from spanbert_jax.prediction.progress import BadRecords
from spanbert_jax.prediction.rows import Outcome
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.training.workdir import Workdir

# Without validation examples, the texts whose digests fall into this fraction are held out, up to
# the limit.
_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT = 2000


class TeacherLabels:
    """The files in a work directory that hold the teacher's labels for the pile.

    Attributes:
      train_path: The documents that the student learns from, with their probabilities.
      valid_path: The documents that are held out if the user has no validation examples, with the
        teacher's decisions.
    """

    def __init__(
        self,
        workdir: Workdir,
        teacher: Pretrained,
        predictor: Predictor[Any],
        labelled: dict[str, list[Document]],
    ) -> None:
        """Prepare to label a pile, of which the user's own `labelled` texts are left out."""
        self._workdir, self._predictor = workdir, predictor
        self._teach = labelling_of(teacher, "--teacher").teach
        self._folder = workdir.path / "teacher"
        self.train_path, self.valid_path = (
            self._folder / "labels.jsonl",
            self._folder / "held_out.jsonl",
        )
        self._known = {text_key(document) for part in labelled.values() for document in part}
        self._holds_out = not labelled["data.valid"]
        self._held_out_fraction = _HELD_OUT_FRACTION
        self._digest = fingerprint(teacher)

    def write(self, open_pile: Callable[[], Items]) -> None:
        """Write the files, unless they were already written for the same teacher and texts."""
        record, digest = self._folder / "source.json", self._digest_of(open_pile())
        stored = storage.read_json(record).get("digest") if record.exists() else None
        if stored == digest and self.train_path.exists():
            return
        if self._workdir.has_progress():
            raise UserError(
                f"{self._workdir.path} holds a run with another teacher, pile or labelled texts. "
                "Restore them to resume it, or choose another --workdir."
            )
        if stored is None and any(x.exists() for x in (record, self.train_path, self.valid_path)):
            raise UserError(f"{self._folder} holds other files. Choose another --workdir.")
        log.info("The teacher labels the pile.")
        parts = Parts(self._folder / "unfinished", digest)
        names = complete_parts(self._predictor, self._new_texts(open_pile()), parts, self._to_part)
        storage.remove(self.train_path)  # It is written last, and so marks the labels as complete.
        storage.write_json(record, {"digest": digest})
        if self._holds_out:
            storage.write_bytes(self.valid_path, self._lines(parts, names, is_held_out=True))
        storage.write_bytes(self.train_path, self._lines(parts, names, is_held_out=False))
        parts.remove()

    def _new_texts(self, pile: Items) -> Items:
        """Return the pile without the texts that the user has labelled."""
        stream = (
            x for x in pile.stream if not (x.document and text_key(x.document) in self._known)
        )
        return Items(stream, pile.total)

    def _digest_of(self, pile: Items) -> str:
        """Read the pile, say what is left out of it, and return a digest of it and the teacher."""
        digest = hashlib.sha256(f"{self._digest} {self._holds_out}".encode())
        bad_records, new_count, held_out_count = BadRecords(), 0, 0
        for chunk in in_chunks(pile.stream):
            bad_records.add(len(chunk), [item.error for item in chunk if item.error])
            for document in (item.document for item in chunk if item.document):
                if (key := text_key(document)) not in self._known:
                    new_count += 1
                    held_out_count += _may_be_held_out(key)
                    digest.update(json.dumps(document.texts).encode())
        bad_records.warn("are left out")
        if not new_count or (self._holds_out and held_out_count in (0, new_count)):
            raise UserError(
                f"The pile has only {format_count(new_count, 'text')} besides those in data.train "
                "and data.valid, which is too few to learn from. Add unlabelled texts to --input."
            )
        self._held_out_fraction = min(_MAX_HELD_OUT / new_count, _HELD_OUT_FRACTION)
        known_count = bad_records.total - bad_records.count - new_count
        log.info(
            f"The pile has {format_count(new_count, 'text')}, after leaving out {known_count:,} "
            "that are in data.train or data.valid."
        )
        return digest.hexdigest()

    def _to_part(self, outcomes: list[Outcome]) -> Part:
        """Return a line for each text, which begins with 1 if the text is held out, or else 0."""
        lines = []
        for _, prediction in outcomes:
            if prediction is None:
                continue
            key = text_key(prediction.document)
            is_held_out = self._holds_out and _may_be_held_out(key, self._held_out_fraction)
            if is_held_out:
                document = prediction.document.replace(scores={})
            else:
                document = self._teach(prediction, self._predictor.context)
            (record,) = native.write([document.replace(metadata={})])
            del record["id"]  # The pile's own ids need not be unique.
            lines.append(f"{is_held_out:d}{json.dumps(record)}\n".encode())
        return Part(b"".join(lines), [item.error for item, _ in outcomes if item.error])

    def _lines(self, parts: Parts, names: list[str], is_held_out: bool) -> Iterator[bytes]:
        """Yield the records that are held out, or else all the others."""
        for part in parts.read(names):
            lines = part.content.splitlines(keepends=True)
            yield b"".join(line[1:] for line in lines if line.startswith(b"1") == is_held_out)


def _may_be_held_out(key: bytes, fraction: float = _HELD_OUT_FRACTION) -> bool:
    """Return whether a text's digest falls into the given fraction of all digests."""
    return int.from_bytes(key[:4]) < fraction * 2**32
