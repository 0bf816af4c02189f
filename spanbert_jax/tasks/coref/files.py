"""Reads and writes corpora in any of the formats, and matches predictions to their gold."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.coref.documents import Clusters, Document
from spanbert_jax.tasks.coref.formats import conll, corefud, json_lines
from spanbert_jax.tasks.finetuning.files import RECORDS, Format, at_most, format_of

FORMATS = {
    "conll": Format("CoNLL", r"(?i)\s*(#[^\n]*\n\s*)*?# ?begin document"),
    "conllu": Format(
        "CorefUD",
        r"\s*(#[^\n]*\n\s*)+\d[-.\d]*\t|\s*# ?newdoc|\s*1(-\d)?(\t[^\t\n]+){9}\n[12]\t",
    ),
    "sentences": Format(
        json_lines.NAME, r'\s*[\[{][^\n]*"sentences"\s*:\s*\[\s*[\[\]]', is_json=True
    ),
    **RECORDS,
    # The two layouts of CoNLL's columns, for a file in which they cannot be told apart.
    "conll2012": Format("CoNLL"),
    "semeval2010": Format("CoNLL"),
}
_WRITERS = {"CoNLL": conll, "CorefUD": corefud, json_lines.NAME: json_lines}
# The reference scorer's own keys hold this where any word may stand.
_FILLER = "jnk"


def read_documents(paths: Iterable[InputFile]) -> list[Document]:
    """A name that comes again, as when one text is labelled in two schemes, gets a number."""
    documents = []
    seen: collections.Counter[str] = collections.Counter()
    for path in paths:
        for document in at_most(_read(path), path):
            if not document.words:
                log.warning(f"{document.location}: this document has no words.")
            seen[document.id] += 1
            suffix = f"~{seen[document.id]}" if seen[document.id] > 1 else ""
            documents.append(dataclasses.replace(document, id=document.id + suffix))
    return documents


def _read(path: InputFile) -> Iterator[Document]:
    found = format_of(path, FORMATS)
    if found == "sentences" or found in RECORDS:
        return json_lines.read(path, "json" if found == "sentences" else found)
    return corefud.read(path) if found == "conllu" else conll.read(path)


def check_one_format(documents: Sequence[Document]) -> None:
    if other := next((x for x in documents if x.format != documents[0].format), None):
        raise UserError(
            f"{documents[0].path} is {documents[0].format} and {other.path} is {other.format}, "
            "which cannot share a file. Predict on one format at a time."
        )


def write_documents(
    path: storage.Path, documents: Sequence[Document], answers: Sequence[Clusters]
) -> None:
    written = _WRITERS[documents[0].format].written
    parts = map(written, documents, answers, range(1, len(documents) + 1))
    storage.write_bytes(path, "".join(parts).encode())


def matching_clusters(predicted: Sequence[Document], gold: Sequence[Document]) -> list[Clusters]:
    """By name, or in order if documents have none."""
    by_id, gold_ids = {x.id: x for x in predicted}, {x.id for x in gold}
    all_named = all(x.is_named for x in (*predicted, *gold))
    if by_id.keys() != gold_ids and not all_named and len(predicted) == len(gold):
        by_id = {wanted.id: given for wanted, given in zip(gold, predicted, strict=True)}
    remedy = "Predict on the gold file itself."
    for key, document in by_id.items():
        if key not in gold_ids:
            raise UserError(f"{document.location}: the gold has no document {key!r}. {remedy}")
    for document in gold:
        if document.id not in by_id:
            raise UserError(f"{document.location}: no prediction for {document.id!r}. {remedy}")
        _check_words(by_id[document.id], document, remedy)
    return [_predicted_clusters(by_id[document.id]) for document in gold]


def _check_words(given: Document, gold: Document, remedy: str) -> None:
    ours, theirs = [*given.words, None], [*gold.words, None]
    for index, (word, wanted) in enumerate(zip(ours, theirs, strict=False)):
        has_ended = word is None or wanted is None
        if word != wanted and (has_ended or wanted != _FILLER):
            found, expected = (
                "the document's end" if x is None else repr(x) for x in (word, wanted)
            )
            raise UserError(
                f"{given.path}, line {given.word_lines[index]}: the tokens do not match the gold. "
                f"Here is {found}, but {gold.path}, line {gold.word_lines[index]} has {expected}. "
                f"{remedy}"
            )


def _predicted_clusters(document: Document) -> Clusters:
    clusters = document.clusters
    # Other systems keep the gold clusters beside their own.
    if document.format == json_lines.NAME and "predicted_clusters" in document.source:
        size = len(document.words)
        clusters = json_lines.read_clusters(
            document.source, "predicted_clusters", size, document.location
        )
    if clusters is None:
        raise UserError(f"{document.location}: no field 'clusters'. Add the predictions.")
    return clusters
