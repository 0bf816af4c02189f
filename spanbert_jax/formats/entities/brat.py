"""brat standoff: NAME.txt holds a text, and NAME.ann its spans."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from spanbert_jax.document import Document, Edges, Span
from spanbert_jax.formats.entities.spans import checked_span, linked, outer_first
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

_ENTITY = re.compile(r"T\S*\s+(\S+) +(\d{1,12} \d{1,12}(?:; ?\d{1,12} \d{1,12})*)(?:\s(.*))?")
_RELATION = re.compile(r"R\S*\s+(\S+) +[^\s:]+:(T\S*) +[^\s:]+:(T\S*)\s*")
_OTHER = re.compile(r"[RAEMN#*]\S*\s.*|\s*")  # Attributes, events and their relations, and notes.


def partner(path: storage.Path, suffix: str) -> storage.Path:
    return path.with_name(re.sub(r"\.(ann|txt)(?=(\.\w+)?$)", suffix, path.name, flags=re.I))


def read(file: InputFile) -> Iterator[Document]:
    text_file = dataclasses.replace(file, path=partner(file.path, ".txt"))
    if text_file == file or not text_file.path.exists():
        raise UserError(f"{file} has no text. Put NAME.txt beside NAME.ann.")
    entities, keys, links = [], [], []
    for number, line in text_files.read_lines(file):
        if match := _ENTITY.fullmatch(line):
            numbers = list(map(int, re.findall(r"\d+", match[2])))
            parts = sorted(zip(numbers[::2], numbers[1::2], strict=True))
            entities.append((f"{file}, line {number}", match[1], parts, match[3] or ""))
            keys.append(line.split()[0])
        elif match := _RELATION.fullmatch(line):
            links.append((match[2], match[3], match[1]))
        elif not _OTHER.fullmatch(line):
            raise UserError(
                f"{file}, line {number}: not brat standoff. Write an entity as T1, a tab, "
                "TYPE START END, a tab, and its text."
            )

    def misplaced(text: str) -> list[tuple[str, str, str]]:
        found = ((at, " ".join(text[a:b] for a, b in parts), x) for at, _, parts, x in entities)
        return [(at, a, b) for at, a, b in found if b and sorted(a.split()) != sorted(b.split())]

    # brat counts both characters of a CRLF. The file's line ends may have been converted since.
    stored = text_files.read_text(text_file, keeps_line_ends=True)
    plain = stored.replace("\r\n", "\n")
    # It also counts a byte order mark, which decoding has taken off.
    texts = (
        mark + x for mark in ("", "\ufeff") for x in (stored, plain, plain.replace("\n", "\r\n"))
    )
    text = min(texts, key=lambda x: len(misplaced(x)))
    for location, found, named in misplaced(text):
        raise UserError(
            f"{location}: its offsets give {found[:60]!r}, not {named[:60]!r}. Correct them, or "
            f"restore {text_file.name}."
        )
    spans = tuple(_span(text, label, parts, location) for location, label, parts, _ in entities)
    relations = linked(links, dict(zip(keys, spans, strict=True)), str(file))
    yield Document(id="0", location=str(file), text=text, spans=spans, relations=relations)


def written(document: Document) -> str:
    text, lines = document.text, []
    numbers = dict(zip(outer_first(document.spans or ()), itertools.count(1)))
    for span, number in numbers.items():
        edges = [span.start, *itertools.chain(*span.gaps), span.end]
        parts = [  # brat breaks a span at the end of a line.
            (start + line.start(), start + line.end())
            for start, end in zip(edges[::2], edges[1::2], strict=True)
            for line in re.finditer(r"[^\r\n]+", text[start:end])
        ]
        label, places = "_".join(span.label.split()), ";".join(f"{a} {b}" for a, b in parts)
        lines.append(f"T{number}\t{label} {places}\t{' '.join(text[a:b] for a, b in parts)}\n")
    for number, (first, second, label) in enumerate(document.relations, 1):
        label = "_".join(label.split())
        lines.append(f"R{number}\t{label} Arg1:T{numbers[first]} Arg2:T{numbers[second]}\n")
    return "".join(lines)


def _span(text: str, label: str, parts: list[Edges], location: str) -> Span:
    between = ((left[1], right[0]) for left, right in itertools.pairwise(parts))
    whole = checked_span(text, parts[0][0], parts[-1][1], label, location)
    return whole._replace(gaps=tuple((a, b) for a, b in between if text[a:b].strip()))
