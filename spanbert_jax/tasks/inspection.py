"""Shows how labelled files were read: their formats, their labels, and a few examples."""

import collections
import json
from collections.abc import Iterator

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.entities.spans import running_text
from spanbert_jax.formats.labels.cells import members
from spanbert_jax.formats.labels.spelling import as_text
from spanbert_jax.runtime.console import counted, printable
from spanbert_jax.tasks.creation import create_task, files_of
from spanbert_jax.tasks.reading import all_documents, read_files
from spanbert_jax.tasks.train import fit_to_data, training_inputs
from spanbert_jax.tokenizers.base import Tokenizer

_MOST_LABELS, _CONTEXT = 30, 600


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
        formats = {document.format for document in documents} - {""}
        formats = formats or set(map(files.title_of, files.find(names, key)))
        yield from described(key, sorted(formats), documents, count, as_json)
        if tokenizer:
            if key == "data.train":
                fit_to_data(task, documents, config)
            training_inputs(task, documents)


def described(
    key: str, formats: list[str], documents: Documents, count: int, as_json: bool
) -> Iterator[str]:
    counts = {kind: collections.Counter(x) for kind, x in _labels(documents).items() if x}
    examples = [{"location": x.location, "shown": _shown(x)} for x in documents[:count]]
    if as_json:
        summary = {"key": key, "formats": formats, "documents": len(documents), **counts}
        yield json.dumps(summary | {"examples": examples})
        return
    yield f"{key}: {counted(len(documents), 'example')}, read as {' and '.join(formats)}."
    for kind, by_label in counts.items():
        listed = ", ".join(f"{x} {n:,}" for x, n in by_label.most_common(_MOST_LABELS))
        more = f" and {len(by_label) - _MOST_LABELS:,} more" if len(by_label) > _MOST_LABELS else ""
        yield printable(f"  {by_label.total():,} {kind}: {listed}{more}")
    for example in examples:
        yield printable(f"  {example['location']}: {example['shown']}")


def _labels(documents: Documents) -> dict[str, list[str]]:
    sizes = [len(cluster) for x in documents for cluster in x.clusters or x.span_clusters or ()]
    return {
        "labels": [y for x in documents if x.label is not None for y in members(as_text(x.label))],
        "questions": [
            "answered" if x.answers else "unanswerable" for x in documents if x.answers is not None
        ],
        "entities": [span.label for x in documents for span in x.spans or ()],
        "relations": [relation.label for x in documents for relation in x.relations],
        "clusters": ["singletons" if size == 1 else "larger" for size in sizes],
    }


def _shown(document: Document) -> str:
    text, spans = document.text, [*(document.spans or ())]
    roles = zip(document.arguments, ("subject", "object"), strict=False)
    spans += [span._replace(label=role) for span, role in roles]
    spans += [Span(start, start + len(x), "answer") for start, x in document.located[:1]]
    if document.clusters is not None:
        text, offsets = running_text(document.words)
        for number, cluster in enumerate(document.clusters, 1):
            spans += [Span(offsets[a][0], offsets[b - 1][1], str(number)) for a, b in cluster]
    # At one place, inner spans close first, and outer ones open first.
    marks = [(x.end, 0, -x.start, f"]({x.label})") for x in spans] + [
        (x.start, 1, -x.end, "[") for x in spans
    ]
    for place, *_, mark in sorted(marks, reverse=True):
        if place <= _CONTEXT:
            text = f"{text[:place]}{mark}{text[place:]}"
    shown = " | ".join(" ".join(x.split()) for x in (document.question, text, document.pair) if x)
    shown = shown if len(shown) <= _CONTEXT else f"{shown[:_CONTEXT]}…"
    return shown if document.label is None else f"{shown} -> {as_text(document.label)}"
