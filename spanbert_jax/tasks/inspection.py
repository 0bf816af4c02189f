"""Shows how labelled files were read: their formats, their labels, and a few examples."""

import collections
import json
from collections.abc import Iterator

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.labels.cells import members
from spanbert_jax.formats.labels.spelling import as_text
from spanbert_jax.formats.reading import all_documents, read_files
from spanbert_jax.runtime.console import escape_control_characters, format_count
from spanbert_jax.tasks.creation import create_task, files_of
from spanbert_jax.tasks.train import fit_to_data, training_inputs
from spanbert_jax.tokenizers.base import Tokenizer

_MAX_LABELS = 30
_MAX_CHARACTERS = 600


def inspect_files(
    config: Config, tokenizer: Tokenizer | None, count: int, as_json: bool
) -> Iterator[str]:
    """Yield the lines that describe how the training and validation files are read.

    With a tokenizer the documents are also encoded, which warns of whatever would be left out.

    Args:
      config: A fine-tuning config.
      tokenizer: The tokenizer of the model to start from, if the config names one.
      count: The number of examples to show from each of the two keys.
      as_json: Whether to yield one JSON object for each key, in place of text.
    """
    task = create_task(config, tokenizer=tokenizer)
    sources = {"data.train": config.data.train}
    if config.data.valid:
        sources["data.valid"] = config.data.valid
    for key, names in sources.items():
        files = files_of(task)
        documents = all_documents(read_files(files, names, key))
        formats = sorted(files.format_titles) or ["the task's own format"]
        yield from _describe(key, formats, documents, count, as_json)
        if tokenizer:
            if key == "data.train":
                fit_to_data(task, documents, config)
            training_inputs(task, documents)


def _describe(
    key: str, formats: list[str], documents: Documents, count: int, as_json: bool
) -> Iterator[str]:
    """Yield the lines that summarise the documents of one config key, and show `count` of them."""
    counts = {
        kind: collections.Counter(labels) for kind, labels in _labels(documents).items() if labels
    }
    examples = [{"location": doc.location, "shown": _with_marks(doc)} for doc in documents[:count]]
    if as_json:
        summary = {"key": key, "formats": formats, "documents": len(documents), **counts}
        yield json.dumps(summary | {"examples": examples})
        return
    yield f"{key}: {format_count(len(documents), 'example')}, read as {' and '.join(formats)}."
    for kind, by_label in counts.items():
        listing = ", ".join(f"{label} {n:,}" for label, n in by_label.most_common(_MAX_LABELS))
        more = f" and {len(by_label) - _MAX_LABELS:,} more" if len(by_label) > _MAX_LABELS else ""
        yield escape_control_characters(f"  {by_label.total():,} {kind}: {listing}{more}")
    for example in examples:
        yield escape_control_characters(f"  {example['location']}: {example['shown']}")


def _labels(documents: Documents) -> dict[str, list[str]]:
    """Return the label of every annotation in the documents, by the kind of annotation."""
    classes = (as_text(document.label) for document in documents if document.label is not None)
    answers = (document.answers for document in documents if document.answers is not None)
    clusters = (cluster for document in documents for cluster in document.clusters or ())
    coverages = (document.coverage for document in documents if document.coverage)
    return {
        "labels": [member for label in classes for member in members(label)],
        "questions": ["answered" if answer else "unanswerable" for answer in answers],
        "entities": [span.label for document in documents for span in document.spans or ()],
        "relations": [relation.label for document in documents for relation in document.relations],
        "clusters": ["singletons" if len(cluster) == 1 else "larger" for cluster in clusters],
        "partly annotated texts": [
            "in some ranges" if coverage.types is None else f"for {'+'.join(coverage.types)}"
            for coverage in coverages
        ],
    }


def _with_marks(document: Document) -> str:
    """Return the beginning of a document on one line, with each span written as [text](label)."""
    text, spans = document.text, list(document.spans or ())
    roles = zip(document.arguments, ("subject", "object"), strict=False)
    spans += [span._replace(label=role) for span, role in roles]
    for start, answer in document.located_answers[:1]:
        spans.append(Span(start, start + len(answer), "answer"))
    if document.spans is None:
        for number, cluster in enumerate(document.clusters or (), 1):
            spans += [Span(start, end, str(number)) for start, end in cluster]
    # At one position, inner spans close first and outer spans open first.
    marks = [(span.end, 0, -span.start, f"]({span.label})") for span in spans]
    marks += [(span.start, 1, -span.end, "[") for span in spans]
    for position, *_, mark in sorted(marks, reverse=True):
        if position <= _MAX_CHARACTERS:
            text = f"{text[:position]}{mark}{text[position:]}"
    parts = filter(None, (document.question, text, document.pair))
    line = " | ".join(" ".join(part.split()) for part in parts)
    line = line if len(line) <= _MAX_CHARACTERS else f"{line[:_MAX_CHARACTERS]}…"
    return line if document.label is None else f"{line} -> {as_text(document.label)}"
