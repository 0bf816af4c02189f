"""Partial labels: which entity types and which stretches of a text were annotated."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from spanbert_jax.data.json_files import check_unicode, is_number_pair, required_field
from spanbert_jax.document import Coverage, Document, Span
from spanbert_jax.formats.entities.spans import checked_span, read_edges
from spanbert_jax.formats.labels.spelling import distinct_labels, same_label
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError

FIELDS = frozenset({"annotated_types", "annotated_ranges", "rejected_spans"})

_MAX_NAMED_TYPES = 5


def from_fields(record: Mapping[str, Any], text: str, location: str) -> Coverage | None:
    """Parse a record's note of which entity types and ranges of its text were annotated.

    The fields are `annotated_types`, `annotated_ranges` and `rejected_spans`. The result is None if
    the record has none of them, which means that it is fully annotated.
    """
    if FIELDS.isdisjoint(record):
        return None
    types, ranges, rejected = (
        None if record.get(name) in (None, "") else required_field(record, name, list, location)
        for name in ("annotated_types", "annotated_ranges", "rejected_spans")
    )
    if types is None and ranges is None and rejected is None:
        return None
    return Coverage(
        types=None if types is None else tuple(check_unicode(str(t), location) for t in types),
        ranges=None if ranges is None else tuple(read_edges(ranges, text, location)),
        rejected=tuple(_rejected_span(item, text, location) for item in rejected or ()),
    )


def to_fields(document: Document) -> dict[str, Any]:
    """Return the JSON fields, such as `annotated_types`, that mark a partly annotated document.

    The result is empty for a fully annotated document.
    """
    if (coverage := document.coverage) is None:
        return {}
    fields = {
        "annotated_types": coverage.types,
        "annotated_ranges": coverage.ranges,
        "rejected_spans": [span[:3] for span in coverage.rejected] or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def with_types(document: Document, types: tuple[str, ...] | None) -> Document:
    """Return a document that is marked as annotated for only these entity types.

    It is unchanged if `types` is None, or if it already lists its annotated types.
    """
    coverage = document.coverage or Coverage()
    if types is None or coverage.types is not None:
        return document
    return document.replace(coverage=coverage._replace(types=types))


def covers_type(coverage: Coverage | None, label: str) -> bool:
    """Return whether the entity type `label` was annotated. A `coverage` of None means all were."""
    if coverage is None or coverage.types is None:
        return True
    return same_label(label) in map(same_label, coverage.types)


def is_in_range(coverage: Coverage, span: Span) -> bool:
    """Return whether a span lies within one of the annotated stretches of the text."""
    if coverage.ranges is None:
        return True
    return any(start <= span.start and span.end <= end for start, end in coverage.ranges)


def judged_part(gold: Document, predicted: Document) -> Document:
    """Remove the predictions that a partly annotated gold document can neither confirm nor refute.

    These are the entities of unannotated types or in unannotated ranges, with their relations and
    their places in clusters.
    """
    if (coverage := gold.coverage) is None:
        return predicted
    gold_edges = {span[:2] for span in gold.spans or ()}
    gold_pairs = {frozenset((a[:2], b[:2])) for a, b, _ in gold.relations}
    rejected = {(span.start, span.end, same_label(span.label)) for span in coverage.rejected}

    def is_judged(span: Span) -> bool:
        if span[:2] in gold_edges or (span.start, span.end, same_label(span.label)) in rejected:
            return True
        return is_in_range(coverage, span) and covers_type(coverage, span.label)

    def is_judged_pair(first: Span, second: Span) -> bool:
        is_annotated = all(is_judged(s) and is_in_range(coverage, s) for s in (first, second))
        return is_annotated or frozenset((first[:2], second[:2])) in gold_pairs

    unjudged = {span[:2] for span in predicted.spans or () if not is_judged(span)}
    clusters = ([m for m in cluster if m not in unjudged] for cluster in predicted.clusters or ())
    return predicted.replace(
        spans=tuple(filter(is_judged, predicted.spans or ())),
        relations=tuple(link for link in predicted.relations if is_judged_pair(*link[:2])),
        clusters=predicted.clusters and [cluster for cluster in clusters if len(cluster) > 1],
    )


def annotated_types_by_batch(
    batches: Mapping[str, list[Document]], setting: str, is_training: bool
) -> dict[str, tuple[str, ...]]:
    """Return which entity types each file was annotated for, as `entities.annotated_types` says.

    With the setting "auto", warn of types that only some of the training files have.

    Args:
      batches: The documents of each file, or of each folder of brat files, by its path.
      setting: The value of `entities.annotated_types`.
      is_training: Whether the files are those of `data.train`.

    Returns:
      The annotated types of each batch that is annotated for only some types.
    """
    if setting not in ("auto", "all", "by_file"):
        return _types_by_pattern(list(batches), setting, is_training)
    if not is_training or setting == "all" or len(batches) == 1:
        return {}
    labels = {
        path: distinct_labels(span.label for document in batch for span in document.spans or ())
        for path, batch in batches.items()
    }
    if setting == "by_file":
        return {path: tuple(types) for path, types in labels.items()}
    undeclared = [path for path, batch in batches.items() if any(not doc.coverage for doc in batch)]
    _warn_of_missing_types(labels, undeclared)
    return {}


def _types_by_pattern(
    paths: list[str], setting: str, is_training: bool
) -> dict[str, tuple[str, ...]]:
    """Return the annotated entity types of each path, from rules such as "old*.conll:PER+LOC".

    `setting` has the rules, with commas between them. With `is_training`, a rule that matches no
    path gets a warning.
    """
    types_by_path: dict[str, tuple[str, ...]] = {}
    for rule in setting.split(","):
        pattern, _, types = (part.strip() for part in rule.rpartition(":"))
        if not pattern or not types:
            raise UserError(
                f"entities.annotated_types has {rule!r}. Set it to auto, all or by_file, or name "
                "files with their annotated types, as in first.conll:PER+LOC,second.conll:DRUG."
            )
        matching = [path for path in paths if fnmatch.fnmatch(f"/{path}", f"*/{pattern}")]
        if is_training and not matching:
            log.warning(
                f"entities.annotated_types names {pattern}, which matches no file of data.train."
            )
        types_by_path |= dict.fromkeys(matching, tuple(map(str.strip, types.split("+"))))
    return types_by_path


def _warn_of_missing_types(labels: Mapping[str, list[str]], undeclared: list[str]) -> None:
    """Warn of each entity type that occurs in some training files but is absent from others.

    `labels` has the types in each file, by its path. Only the paths in `undeclared`, which do not
    say what they were annotated for, are checked for absent types.
    """
    present = {path: set(map(same_label, labels[path])) for path in undeclared}
    problems = []
    for label in distinct_labels(label for types in labels.values() for label in types):
        if lacking := [path for path in undeclared if same_label(label) not in present[path]]:
            problems.append(
                f"{label} is missing from {format_count(len(lacking), 'file')} ({lacking[0]})"
            )
    if problems:
        more = len(problems) - _MAX_NAMED_TYPES
        listing = "; ".join(problems[:_MAX_NAMED_TYPES]) + (
            f"; and {more:,} more" if more > 0 else ""
        )
        log.warning(
            f"Some entity types occur in only some of the {len(labels):,} training files: "
            f"{listing}. Such a file teaches the model that the type is absent from its texts. If "
            "the type was not annotated there, set entities.annotated_types=by_file. If every "
            "file is fully annotated, set entities.annotated_types=all."
        )


def _rejected_span(item: Any, text: str, location: str) -> Span:
    """Parse [start, end, type] for a span that an annotator said is not of that type."""
    if not (isinstance(item, list) and len(item) == 3 and is_number_pair(item[:2])):
        raise UserError(
            f"{location}: 'rejected_spans' holds {str(item)[:40]}. Write each span as "
            "[start, end, type]."
        )
    return checked_span(text, item[0], item[1], check_unicode(str(item[2]), location), location)
