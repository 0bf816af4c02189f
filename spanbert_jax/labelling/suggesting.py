"""Picks the texts of a pile that are most worth labelling, and pre-annotates them."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spanbert_jax.config.registry import TASKS
from spanbert_jax.document import Document
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.formats.files import Files
from spanbert_jax.formats.labels.cells import LabelScheme
from spanbert_jax.formats.labels.files import TextFiles
from spanbert_jax.formats.labels.spelling import name_as_words
from spanbert_jax.formats.review import Suggestions
from spanbert_jax.labelling import selection
from spanbert_jax.labelling.known_names import Terms
from spanbert_jax.labelling.pile import read_documents, read_pile, text_key
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.prediction.inputs import Item, in_chunks
from spanbert_jax.prediction.progress import BadRecords, Progress
from spanbert_jax.prediction.rows import predict_chunks
from spanbert_jax.pretraining.inference.pooling import normalize
from spanbert_jax.pretraining.inference.pretrained_encoder import PretrainedEncoder
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.interface import Labelling
from spanbert_jax.tasks.loading import load_predictor, task_of

# The texts are chosen from a shortlist, which is this many times as long, within these limits.
_SHORTLIST_FACTOR = 20
_MIN_SHORTLIST = 2000
MAX_COUNT = 10_000


@dataclasses.dataclass(frozen=True)
class Request:
    """What to pick.

    Attributes:
      pile: The path of the unlabelled texts.
      count: How many of them to pick.
      exclude: The paths of texts that are not to be picked.
    """

    pile: str
    count: int
    exclude: Sequence[str] = ()

    def __post_init__(self) -> None:
        """Refuse a count that is too large for one round."""
        if self.count > MAX_COUNT:
            raise UserError(
                f"--count is {self.count:,}, and the limit is {MAX_COUNT:,}. Label in several "
                "rounds, which also gives a better choice."
            )

    @property
    def shortlist_size(self) -> int:
        """The number of texts that are held in memory to choose from."""
        return max(_SHORTLIST_FACTOR * self.count, _MIN_SHORTLIST)


def labelling_of(model: Pretrained, flag: str) -> Labelling:
    """Return how a model helps to label text, or refuse the model, which `flag` named."""
    task = model.config.task
    is_known = not model.config.is_pretraining and task in TASKS.entries
    if labelling := is_known and TASKS[task].user_interface.labelling:
        return labelling
    raise UserError(
        f"{flag} needs a model that finds entities, extracts relations or classifies texts, but "
        f"the task of {model.name} is {task}. Name another model."
    )


def classifies(model: Pretrained) -> bool:
    """Return whether a fine-tuned model labels whole texts, and not spans."""
    return "classes" in labelling_of(model, "--model").label_names(task_of(model).context)


def suggest_by_doubt(model: Pretrained, request: Request) -> Suggestions:
    """Return the texts that a fine-tuned model is least sure about, with its predictions."""
    labelling = labelling_of(model, "--model")
    if model.graphs:
        predictor = load_predictor(model)
    else:  # An ONNX export runs without JAX.
        from spanbert_jax.labelling.stored_vectors import predictor_on_stored_vectors

        predictor = predictor_on_stored_vectors(model)
    names = labelling.label_names(predictor.context)
    if not any(names.values()):
        raise UserError(
            f"{model.name} predicts a score, so it has no doubts to go by. Name a plain encoder."
        )
    pile = _Pile(predictor.files, request)
    shortlist: selection.Shortlist[Any] = selection.Shortlist(request.shortlist_size)
    # Excluded texts are encoded too, so that every round packs the pile in the same way.
    for _, outcomes in predict_chunks(predictor, enumerate(pile.chunks())):
        for item, prediction in outcomes:
            if prediction and (key := pile.key_if_wanted(item)):
                doubts = labelling.doubts(prediction, predictor.context)
                shortlist.offer(key, sum(doubts.values()), (item, prediction.document, doubts))
        pile.finish_chunk([item for item, _ in outcomes])
    pile.check()
    items, documents, all_doubts = zip(*shortlist.entries(), strict=True)
    order = selection.most_doubtful(list(map(_whole_text, documents)), all_doubts, pile.seen)
    chosen = [_with_source(documents[index], items[index]) for index in pile.take(order)]
    has_several = bool(model.metadata.get("multi_label"))
    return Suggestions(chosen, has_several_classes=has_several, **names)


def suggest_by_variety(
    model: Pretrained, request: Request, terms: Terms | None, classes: list[str]
) -> Suggestions:
    """Return varied texts by a plain encoder's vectors, marked with any known names or classes."""
    files = TextFiles(model.config, LabelScheme()) if classes else EntityFiles(model.config)
    pile = _Pile(files, request)
    sample: selection.Shortlist[Item] = selection.Shortlist(request.shortlist_size)
    for chunk in pile.chunks():
        for item in chunk:
            if key := pile.key_if_wanted(item):  # A digest serves as a random number.
                sample.offer(key, int.from_bytes(key[:6]), item)
        pile.finish_chunk(chunk)
    pile.check()
    documents = [_with_source(item.document, item) for item in sample.entries() if item.document]
    texts, encoder = list(map(_whole_text, documents)), PretrainedEncoder(model)
    vectors = encoder.embed(texts)
    # Much of a vector is the same for every text, and says nothing about this one.
    vectors = normalize(vectors - vectors.mean(axis=0))
    chosen = pile.take(selection.most_typical(texts, vectors, request.count, pile.seen))
    documents = [documents[index] for index in chosen]
    if terms:
        return Suggestions(list(map(terms.annotate, documents)), types=terms.types)
    if classes:
        names = encoder.embed(list(map(name_as_words, classes)))
        nearest = np.argmax(vectors[chosen] @ normalize(names - names.mean(axis=0)).T, axis=1)
        documents = [x.replace(label=classes[n]) for x, n in zip(documents, nearest, strict=True)]
    return Suggestions(documents, classes=classes)


class _Pile:
    """Reads a pile once, and accounts for every text that cannot be picked."""

    def __init__(self, files: Files, request: Request) -> None:
        """Read the excluded texts, and open the pile."""
        self._request, self._items = request, read_pile(files, request.pile)
        excluded = read_documents(files, request.exclude, "--exclude")
        self.seen = selection.SeenTexts(map(_whole_text, excluded))
        self._excluded_keys = set(map(text_key, excluded))
        self._excluded_count, self._bad_records = 0, BadRecords()

    def chunks(self) -> Iterator[list[Item]]:
        """Yield the pile's records in chunks, and show the progress."""
        with contextlib.closing(Progress(self._items.total)) as progress:
            for chunk in in_chunks(self._items.stream):
                yield chunk
                progress.advance(len(chunk))

    def key_if_wanted(self, item: Item) -> bytes | None:
        """Return the key of a record's text, or None if the record is bad or excluded."""
        key = text_key(item.document) if item.document else None
        self._excluded_count += key in self._excluded_keys
        return None if key in self._excluded_keys else key

    def finish_chunk(self, items: Sequence[Item]) -> None:
        """Count a chunk's records, and stop if most of all so far are bad."""
        self._bad_records.add(len(items), [item.error for item in items if item.error])

    def check(self) -> None:
        """Log what the whole pile had, and refuse it if none of its texts can be picked."""
        self._bad_records.warn("are left out")
        total = self._bad_records.total - self._bad_records.count
        if total == self._excluded_count:
            raise UserError(
                f"All {format_count(total, 'text')} of the pile are excluded, so none is left to "
                "label. Add new texts to --input."
            )
        log.info(
            f"The pile has {format_count(total, 'text')}, of which {self._excluded_count:,} are "
            "excluded."
        )

    def take(self, order: Iterator[int]) -> list[int]:
        """Return as many of the first indices as were asked for, and warn if there are fewer."""
        count = self._request.count
        chosen = list(itertools.islice(order, count))
        if not chosen:
            raise UserError(
                "Every text that was considered is a near-duplicate of an excluded one. Add new "
                "texts to --input."
            )
        if len(chosen) < count:
            log.warning(
                f"--count is {count:,}, but only {format_count(len(chosen), 'text')} remained "
                "after leaving out those that are excluded or are near-duplicates of another."
            )
        return chosen


def _whole_text(document: Document) -> str:
    """Return a document's text, followed by any second text."""
    return "\n".join(document.texts)


def _with_source(document: Document, item: Item) -> Document:
    """Return a document whose metadata is its record's own id, and the name of any text file."""
    source = {"source": item.fields["source"]} if "source" in item.fields else {}
    return document.replace(metadata={"id": item.id} | source)
