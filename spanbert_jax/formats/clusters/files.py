"""Reads and writes coreference corpora, and matches predictions to their gold documents."""

import collections
import itertools
import json
import re
from collections.abc import Iterable, Iterator

from spanbert_jax.data import records, tables
from spanbert_jax.data.listing import split_names
from spanbert_jax.document import Clusters, Document, Documents, Span
from spanbert_jax.formats import native, writing
from spanbert_jax.formats.base import Kind, Source
from spanbert_jax.formats.clusters import corefud, gap, texts
from spanbert_jax.formats.clusters.conventions import with_conventions
from spanbert_jax.formats.clusters.mentions import (
    clusters_in_characters,
    clusters_in_words,
    clusters_of,
    document_of_text,
)
from spanbert_jax.formats.detection import distinctive_format
from spanbert_jax.formats.entities.spans import with_words, without_edge_spaces
from spanbert_jax.formats.files import CorpusFiles, DataFile
from spanbert_jax.formats.plain_text import files_of, read_plain_records
from spanbert_jax.formats.report import Report
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import ContentType
from spanbert_jax.runtime.text_files import InputFile

_FILLER_WORD = "jnk"  # The reference scorer's own gold files have this in place of any word.
_ONTONOTES_LANGUAGE = r"/data/(arabic|chinese|english)/"
_REMEDY = "Run `spanbert predict` on the file that --gold names, and score that output."


class ClusterFiles(CorpusFiles):
    """The files of the coreference task."""

    kind = Kind.CLUSTERS
    skips_unlabelled = False

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        """Expand paths and globs, given by the flag or config key `key`, into corpora.

        For training and evaluation, each name is a corpus. Otherwise all the files make up one.
        """
        find_corpus, names = super().find, split_names(names)
        if key in ("data.train", "data.valid", "--data") and len(names) > 1:
            return [find_corpus([name], key)[0]._replace(name=name.rstrip("/")) for name in names]
        return find_corpus(names, key)

    def select_files(self, paths: list[InputFile], key: str) -> list[InputFile]:
        """Return `paths` unchanged, but warn if they mix OntoNotes' languages."""
        languages = {
            found for path in paths for found in re.findall(_ONTONOTES_LANGUAGE, str(path))
        }
        if len(languages) > 1:
            log.warning(
                f"{key} mixes OntoNotes' {' and '.join(sorted(languages))} documents. For English "
                "alone, name data/english/**/*gold_conll."
            )
        return paths

    def parse(self, file: DataFile) -> list[Document]:
        """Read a coreference corpus's documents. A repeated id gets a suffix such as "~2"."""
        report, documents = Report(), []
        seen: collections.Counter[str] = collections.Counter()
        for source in self.open_sources(file, report):
            for document in self.read_source(source):
                if self.origin_of(document).format in (native.FORMAT, texts.FORMAT):
                    document = _with_only_clusters(document)
                if not document.word_offsets:
                    report.add(document.location, "this document has no words")
                seen[document.id] += 1
                suffix = f"~{seen[document.id]}" if seen[document.id] > 1 else ""
                documents.append(document.replace(id=document.id + suffix))
        report.log()
        return with_conventions(documents, [self.origin_of(doc).format.title for doc in documents])

    def plain_documents(self, source: str) -> Iterator[Document] | None:
        """Stream documents from the plain texts at `source`, or return None for a corpus."""
        paths = files_of(source, self.config.data)
        if not paths or any(_is_corpus(Source(path, self.config)) for path in paths):
            return None
        return (
            document_of_text(text, location).replace(metadata=other_fields)
            for location, text, other_fields in read_plain_records(source, self.config.data)
        )

    def holds_plain_texts(self, source: Source) -> bool:
        """Return whether a file holds texts, and is not a corpus with words or clusters."""
        return not _is_corpus(source)

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        """Return the unlabelled document of a text, divided into words and sentences."""
        return document_of_text(texts[0], location)

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        """Refuse inputs of several formats, and a suffix that does not fit the input's format."""
        first = self.origin_of(documents[0])
        for other in map(self.origin_of, documents):
            if other.format.title != first.format.title:
                raise UserError(
                    f"{first.path} is {first.format.title} and {other.path} is "
                    f"{other.format.title}, which cannot share a file. Predict on one format at a "
                    "time."
                )
        writing.check_not_standoff(path)
        outputs.check_file(path, self._content_type(path, documents[0]))

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """Write predicted clusters in the input's format.

        If the input is not JSON but `path` ends in .json or .jsonl, use this package's JSON Lines.
        """
        content_type, first = self._content_type(path, predicted[0]), self.origin_of(predicted[0])
        if content_type in ("csv", "tsv"):
            gap.write_predictions(path, predicted)
        elif content_type == "jsonl" and not first.format.containers:
            outputs.write_file(path, writing.encode(native.write(predicted), "jsonl"), "jsonl")
        else:
            outputs.write_file(path, map(str.encode, self._rewrite(predicted)), content_type)

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Return each gold document with the predicted clusters in place of its own."""
        if self.origin_of(gold[0]).format is gap.FORMAT and not writing.asks_for_json(path):
            return gap.read_predictions(path, gold)
        predicted = self.parse_predictions(path)
        by_id, gold_ids = {doc.id: doc for doc in predicted}, {doc.id for doc in gold}
        have_ids = all(self.origin_of(doc).parsed.has_ids for doc in (*predicted, *gold))
        if by_id.keys() != gold_ids and not have_ids and len(predicted) == len(gold):
            by_id = dict(zip((document.id for document in gold), predicted, strict=True))
        for key, document in by_id.items():
            if key not in gold_ids:
                raise UserError(f"{document.location}: the gold has no document {key!r}. {_REMEDY}")
        for document in gold:
            if document.id not in by_id:
                raise UserError(
                    f"{document.location}: no prediction for {document.id!r}. {_REMEDY}"
                )
        return [doc.replace(clusters=self._clusters_in_gold(by_id[doc.id], doc)) for doc in gold]

    def _content_type(self, output: storage.Path, document: Document) -> ContentType:
        """Return the type of file to write predicted clusters as: jsonl, csv, tsv or text.

        It depends on the suffix of `output` and on the format that `document` was read from.
        """
        found = self.origin_of(document).format
        if found.containers or writing.asks_for_json(output):
            return "jsonl"
        if found is gap.FORMAT:
            return "csv" if tables.separator_for(output) == "," else "tsv"
        return "text"

    def _rewrite(self, predicted: Documents) -> Iterator[str]:
        """Yield the predictions for each input file, in that file's layout."""
        written = 0
        for _, group in itertools.groupby(
            predicted, lambda document: self.origin_of(document).path
        ):
            documents = list(group)
            rewrite = self.origin_of(documents[0]).parsed.rewrite
            assert rewrite
            content = (
                rewrite(documents, written + 1)
                if isinstance(rewrite, corefud.Rewriter)
                else rewrite(documents)
            )
            if isinstance(content, str):
                yield content
            else:
                yield from (json.dumps(record, default=str) + "\n" for record in content)
            written += len(documents)

    def _clusters_in_gold(self, predicted: Document, gold: Document) -> Clusters:
        """Return the predicted clusters as offsets into the gold text, whose words must match."""
        if predicted.clusters is None:
            raise UserError(
                f"{predicted.location}: no field 'clusters'. Add the predicted clusters to this "
                "record under that name."
            )
        if predicted.text == gold.text:
            return predicted.clusters
        pairs = itertools.zip_longest(predicted.word_texts, gold.word_texts)
        for index, (word, gold_word) in enumerate(pairs):
            if word != gold_word and (word is None or gold_word != _FILLER_WORD):
                found, expected = (
                    "the document's end" if text is None else repr(text)
                    for text in (word, gold_word)
                )
                raise UserError(
                    f"{self._word_location(predicted, index)}: the tokens do not match the gold. "
                    f"Here is {found}, but {self._word_location(gold, index)} has {expected}. "
                    f"{_REMEDY}"
                )
        return clusters_in_characters(clusters_in_words(predicted), gold.word_offsets)

    def _word_location(self, document: Document, index: int) -> str:
        """Return the file and line of a document's word number `index`, for an error message."""
        origin = self.origin_of(document)
        if origin.parsed.word_lines is None:
            return document.location
        return f"{origin.path}, line {origin.parsed.word_lines[document.location][index]}"


def _with_only_clusters(document: Document) -> Document:
    """Return a document with clusters as its only annotation, and words split at mention edges."""
    words = document.words or document_of_text(document.text, document.location).words
    clusters = document.clusters
    if clusters is not None:
        mentions = (
            (number, without_edge_spaces(document.text, Span(*mention, ""))[:2])
            for number, cluster in enumerate(clusters)
            for mention in cluster
            if document.text[slice(*mention)].strip()
        )
        clusters = clusters_of(mentions, document.location)
    bare = document.replace(label=None, answers=None, spans=None, relations=(), scores={})
    return with_words(bare.replace(words=words, clusters=clusters))


def _is_corpus(source: Source) -> bool:
    """Return whether an input of `predict` is in a corpus format, rather than plain text."""
    named = source.file.format
    if named and named not in (*records.JSON, *records.TABLES, *records.COLUMNAR):
        return named != "text"
    if gap.FORMAT.matches(source) or native.FORMAT.matches(source):
        return True
    if source.container:
        return source.container not in records.TABLES and "sentences" in source.sample_fields
    return "conll" in source.suffix or bool(distinctive_format(source, Kind.CLUSTERS))
