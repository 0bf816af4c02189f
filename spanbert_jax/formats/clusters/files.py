"""Reads and writes corpora in any of the formats, and matches predictions to their gold."""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

from spanbert_jax.data import records
from spanbert_jax.data.listing import split_names
from spanbert_jax.document import Clusters, Document, Documents
from spanbert_jax.formats.clusters import conll, corefud, gap, json_lines
from spanbert_jax.formats.clusters.conventions import with_conventions
from spanbert_jax.formats.clusters.mentions import as_document
from spanbert_jax.formats.files import (
    RECORDS,
    CorpusFiles,
    DataFile,
    Format,
    at_most,
    format_of,
    has_distinctive_format,
)
from spanbert_jax.formats.plain_text import files_of, read_plain_texts
from spanbert_jax.runtime import outputs, storage, text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

FORMATS = {
    "conll": Format("CoNLL", r"(?i)\s*(#[^\n]*\n\s*)*?# ?begin document"),
    "conllu": Format(
        "CorefUD",
        r"\s*(#[^\n]*\n\s*)+\d[-.\d]*\t|\s*# ?newdoc|\s*1(-\d)?(\t[^\t\n]+){9}\n[12]\t",
    ),
    "sentences": Format(
        json_lines.NAME, r'\s*[\[{][^\n]*"sentences"\s*:\s*\[\s*[\[\]]', is_json=True
    ),
    "gap": Format(gap.NAME, r"(?i)\s*(?:[^\n]*\n\s*){0,2}?[^\n]*pronoun[-_ ]offset"),
    **RECORDS,
    # The two layouts of CoNLL's columns, for a file in which they cannot be told apart.
    "conll2012": Format("CoNLL"),
    "semeval2010": Format("CoNLL"),
}
_WRITERS = {"CoNLL": conll, "CorefUD": corefud, json_lines.NAME: json_lines}
# The reference scorer's own keys hold this where any word may stand.
_FILLER = "jnk"
_ONTONOTES_LANGUAGE = r"/data/(arabic|chinese|english)/"


class ClusterFiles(CorpusFiles):
    formats, skips_unlabelled = FORMATS, False

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        """Each name is a corpus of its own, unless all must go with one file of predictions."""
        find = super().find
        if key in ("data.train", "data.valid", "--data") and (each := split_names(names))[1:]:
            return [find([name], key)[0]._replace(name=name.rstrip("/")) for name in each]
        return find(names, key)

    def of_corpus(self, paths: list[InputFile], key: str) -> list[InputFile]:
        languages = {x for path in paths for x in re.findall(_ONTONOTES_LANGUAGE, str(path))}
        if len(languages) > 1:
            log.warning(
                f"{key} mixes OntoNotes' {' and '.join(sorted(languages))} documents. For English "
                "alone, name data/english/**/*gold_conll."
            )
        return paths

    def parse(self, file: DataFile) -> Iterator[Document]:
        """A name that comes again, as when one text is labelled in two schemes, gets a number."""
        seen: collections.Counter[str] = collections.Counter()
        for document in with_conventions([x for y in file.paths for x in at_most(_read(y), y)]):
            if not document.words:
                log.warning(f"{document.location}: this document has no words.")
            seen[document.id] += 1
            suffix = f"~{seen[document.id]}" if seen[document.id] > 1 else ""
            yield document.replace(id=document.id + suffix)

    def plain_documents(self, source: str) -> Iterator[Document] | None:
        paths = files_of(source, self.config.data)
        if not paths or any(map(_is_corpus, paths)):
            return None
        texts = read_plain_texts(source, self.config.data)
        return (as_document(text, location) for location, text in texts)

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        if other := next((x for x in documents if x.format != documents[0].format), None):
            raise UserError(
                f"{documents[0].path} is {documents[0].format} and {other.path} is {other.format}, "
                "which cannot share a file. Predict on one format at a time."
            )

    def write(self, path: storage.Path, predicted: Documents) -> None:
        if predicted[0].format == gap.NAME:
            gap.write(path, predicted)
            return
        written = _WRITERS[predicted[0].format].written
        parts = (written(x, x.clusters or [], number) for number, x in enumerate(predicted, 1))
        content_type: Any = "jsonl" if predicted[0].format == json_lines.NAME else "text"
        outputs.write_file(path, map(str.encode, parts), content_type)

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        if gold[0].format == gap.NAME:
            return gap.read_predictions(path, gold)
        return _matched(self.parse_predictions(path), gold)


def _read(path: InputFile) -> Iterator[Document]:
    found = format_of(path, FORMATS)
    if found == "gap":
        return gap.read(path)
    if found == "sentences" or found in RECORDS:
        return json_lines.read(path, "json" if found == "sentences" else found)
    return corefud.read(path) if found == "conllu" else conll.read(path)


def _is_corpus(path: InputFile) -> bool:
    if path.format == "gap" or has_distinctive_format(path, {"gap": FORMATS["gap"]}):
        return True
    if container := records.container_of(path):
        if container in records.TABLES:
            return False
        return "sentences" in next(records.read_records(path, container), ("", {}))[1]
    if path.format:
        return path.format != "text"
    return "conll" in text_files.plain_suffix(path) or bool(has_distinctive_format(path, FORMATS))


def _matched(predicted: Documents, gold: Documents) -> list[Document]:
    """Pairs the documents by name, or in order if they have none."""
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
    return [x.replace(clusters=_predicted_clusters(by_id[x.id])) for x in gold]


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
