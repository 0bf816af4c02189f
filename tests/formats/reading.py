"""Reads and writes files as a task does, but without a model."""

from spanbert_jax.config.keys import to_config
from spanbert_jax.formats.clusters.files import ClusterFiles
from spanbert_jax.formats.entities.files import EntityFiles, ExtractionFiles
from spanbert_jax.formats.labels.cells import LabelScheme
from spanbert_jax.formats.labels.files import GlueFiles, TextFiles
from spanbert_jax.formats.questions.files import QuestionFiles
from spanbert_jax.formats.reading import all_documents, read_files
from spanbert_jax.formats.relations.files import RelationFiles
from spanbert_jax.runtime import storage

FILES = {
    "entities": EntityFiles,
    "extraction": ExtractionFiles,
    "coref": ClusterFiles,
    "relation": RelationFiles,
    "qa": QuestionFiles,
    "classification": TextFiles,
    "glue": GlueFiles,
}


class Reader:
    def __init__(self, task="entities", settings=None, **known_labels):
        config = to_config({"task": task} | (settings or {}))
        self.files = FILES[task](config, LabelScheme(**known_labels))

    def read(self, path, key="--data", labelled=True):
        return all_documents(read_files(self.files, [str(path)], key, labelled))

    def write(self, path, documents):
        self.files.check_output(storage.as_path(path), documents)
        self.files.write(storage.as_path(path), documents)
        return path


def read(path, task="entities", settings=None, **options):
    return Reader(task, settings).read(path, **options)


def rewrite(path, output, task="entities"):
    """Write a file's own annotations as if they were predictions for it."""
    reader = Reader(task)
    return reader.write(output, reader.read(path))


def entities(documents):
    return [text for text, _ in typed_entities(documents)]


def typed_entities(documents):
    return [
        (document.text[span.start : span.end], span.label)
        for document in documents
        for span in document.spans
    ]


def relations(documents):
    return [
        (document.text[a.start : a.end], label, document.text[b.start : b.end])
        for document in documents
        for a, b, label in document.relations
    ]
