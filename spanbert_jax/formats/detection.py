"""Recognises a file's format by positive evidence, and explains a file that matches none."""

import contextlib
import json
import re

from spanbert_jax.data import records, tables
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Source
from spanbert_jax.formats.entities import conll, conll_layout
from spanbert_jax.formats.table import FORMATS, formats_of
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError

_BINARY_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or an Office file",
    b"%PDF-": "a PDF",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"SQLite format": "an SQLite database",
    b"\xd0\xcf\x11\xe0": "an Office file",
    b"\x89PNG": "an image",
}
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# Well-known layouts that are not read, each with a pattern for a file's beginning.
_UNREAD_LAYOUTS = {
    "BioC XML": r"\s*<.*(BioC\.dtd|<collection>.*<passage>)",
    "UIMA XMI": r"\s*<.*<xmi:XMI",
    "HTML": r"(?i)\s*<(!doctype html|html)",
    "XML": r"\s*<(\?xml|[\w:]+[\s>].*</[\w:]+>)",
    "fastText": r"\s*__label__",
    "BioC JSON": r'\s*[\[{].*"passages"\s*:.*"infons"\s*:',
    "DocRED's JSON": r'\s*[\[{].*"vertexSet"\s*:',
}


def detect_format(source: Source, kind: Kind) -> Format:
    """Return the format that the user named, or else the first one that the file matches.

    Raises:
      UserError: The file matches no format that holds this kind of annotation, or is too
        large to be held in memory.
    """
    description = _describe_binary_file(source)
    if not description:
        if not source.is_binary:
            text_files.check_size(source.file)
        if found := find_format(source, kind):
            return found
        if not source.is_binary and not source.beginning.strip():
            raise UserError(f"{source.name} is empty. Name a file with examples.")
    readable = {candidate.name: candidate.title for candidate in formats_of(kind)}
    listing = ", ".join(f"{name} ({title})" for name, title in readable.items())
    with_fields = *records.TABLES, *records.JSON, *records.COLUMNAR
    text_hint = ""
    if not description and kind is Kind.ENTITIES and source.container in with_fields:
        text_hint = " If only its texts are needed, name their field with --config.data.text_field."
    raise UserError(
        f"{source.name} seems to be {description or _describe(source)}, which the task "
        f"{kind.value} does not read. The formats that it reads are {listing}. Convert the file to "
        "one of them or, if it already is one, name that with --config.data.format=NAME."
        + text_hint
    )


def find_format(source: Source, kind: Kind) -> Format | None:
    """Return the format that the user named, or else the first that the file matches, or None.

    Only formats that hold the annotations of `kind`, such as entities, are considered.
    """
    candidates, named = formats_of(kind), source.file.format
    if named and named not in ALL_CONTAINERS:
        names = list(dict.fromkeys(candidate.name for candidate in candidates))
        if named not in names:
            containers = (name for candidate in candidates for name in candidate.containers)
            raise UserError(
                f"data.format is {named!r}, which the task {kind.value} does not read. "
                f"data.format must be one of {', '.join(dict.fromkeys([*names, *containers]))}."
            )
        return next(candidate for candidate in candidates if candidate.name == named)
    if named:
        candidates = [candidate for candidate in candidates if named in candidate.containers]
        # JSON Lines is taken literally, while "json" may still be a benchmark's own layout.
        if named != "json" and (generic := [c for c in candidates if not c.is_distinctive]):
            candidates = generic
    return next((candidate for candidate in candidates if candidate.matches(source)), None)


def distinctive_format(source: Source, kind: Kind | None = None) -> Format | None:
    """Return the format that a file's beginning shows beyond doubt, or None if it shows none.

    If `kind` is given, only formats with that kind of annotation, such as entities, are considered.
    """
    candidates = FORMATS if kind is None else formats_of(kind)
    return next((c for c in candidates if c.is_distinctive and c.matches(source)), None)


def labelled_format(source: Source) -> Format | None:
    """Return the annotation format that a file's beginning clearly shows, or None if none.

    The formats of all tasks are considered, including CoNLL columns with tags such as B-PER.
    """
    if found := distinctive_format(source):
        return found
    has_columns = source.container not in records.JSON and conll_layout.has_tags(source.beginning)
    return conll.FORMAT if has_columns else None


def hint_at_other_task(source: Source, kind: Kind) -> str:
    """Return a sentence for an error message that names the task that a file is meant for.

    The result is "" if the file suits the task `kind`, or if its format is not recognised.
    """
    with contextlib.suppress(UserError):
        found = labelled_format(source)
        if not found or not found.kind or found in formats_of(kind):
            return ""
        # Any table may hold the labels of whole texts, so that match says little.
        if kind is Kind.LABELS or find_format(source, kind) is None:
            return f" It looks like {found.title}, of the task {found.kind.value}."
    return ""


def _describe_binary_file(source: Source) -> str | None:
    """Describe an unsupported binary file, as in "binary data (a PDF)", or else return None."""
    if source.file.format or source.is_binary or source.first_bytes.startswith(_COMPRESSED):
        return None
    for signature, description in _BINARY_SIGNATURES.items():
        if source.first_bytes.startswith(signature):
            return f"binary data ({description})"
    try:
        _ = source.beginning
    except UserError:  # Text in another encoding has no control characters, and keeps this error.
        if re.search(rb"[\x01-\x08]", source.first_bytes):
            return "binary data"
        raise
    return None


def _describe(source: Source) -> str:
    """Return a phrase for an error message that says what an unrecognised file seems to be."""
    if source.is_docbin:
        return "a spaCy DocBin"
    for description, pattern in _UNREAD_LAYOUTS.items():
        if source.match(pattern):
            return f"in the layout of {description}"
    if source.container in (*records.JSON, *records.COLUMNAR):
        container = "JSON" if source.container in records.JSON else source.container.title()
        if source.sample_fields:
            return f"{container} with the keys {', '.join(source.sample_fields)[:200]}"
        start = json.dumps([record for _, record in source.sample[:1]])[1:-1][:60]
        return f"{container} that begins with {start}" if start else f"{container} without records"
    if source.container in records.TABLES:
        with contextlib.suppress(UserError):
            header = ", ".join(next(tables.read_rows(source.file))[1])[:200]
            return f"a table that has no known column of texts or tags, and begins with {header}"
    if cell := conll_layout.last_cell_of_columns(source.beginning):
        return f"columns without entity tags ({cell[:40]!r} is no tag such as B-PER or O)"
    first_line = re.split(r"\s*\n", source.beginning.strip(), maxsplit=1)[0]
    return f"text that begins with {first_line[:40]!r}"
