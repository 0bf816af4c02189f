"""brat standoff: NAME.txt holds a text, and NAME.ann holds its annotations."""

import dataclasses
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from spanbert_jax.document import Document, Documents, Edges, Span
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.clusters.mentions import merge_clusters
from spanbert_jax.formats.entities.spans import checked_span, outer_first, resolve_relations
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

# `spanbert suggest` puts this file into its folder, and the user deletes it after the review.
UNREVIEWED = "UNREVIEWED"

_ENTITY = re.compile(r"(T\S*)\s+(\S+) +(\d{1,12} \d{1,12}(?:; ?\d{1,12} \d{1,12})*)(?:\s(.*))?")
_RELATION = re.compile(r"R\S*\s+(\S+) +[^\s:]+:(T\S*) +[^\s:]+:(T\S*)\s*")
_COREFERENCE = re.compile(r"\*\S*\s+(?i:coref\S*)((?:\s+T\S*)+)\s*")
_OTHER_LINE = re.compile(r"[RAEMN#*]\S*\s.*")
_UNREAD = {
    "E": "an event",
    "R": "a relation of an event",
    "A": "an attribute",
    "M": "an attribute",
    "N": "a concept id (normalisation)",
    "#": "an annotator's note",
    "*": "an equivalence other than Coref",
}
_MAX_NAME_BYTES = 200


class _Entity(NamedTuple):
    location: str
    key: str
    label: str
    parts: list[Edges]
    text: str


def partner(path: storage.Path, suffix: str) -> storage.Path:
    """Return the path of a brat file with its .ann or .txt suffix replaced by `suffix`."""
    return path.with_name(re.sub(r"\.(ann|txt)(?=(\.\w+)?$)", suffix, path.name, flags=re.I))


def read(source: Source) -> Parsed:
    """Read one brat document from its .ann file and the .txt file beside it."""
    name = source.name
    text_file = dataclasses.replace(source.file, path=partner(source.file.path, ".txt"))
    if text_file == source.file or not text_file.path.exists():
        raise UserError(f"{name} has no text. Put NAME.txt beside NAME.ann.")
    entities, links, chains = [], [], []
    for number, line in text_files.read_lines(source.file):
        location = f"{name}, line {number}"
        if match := _ENTITY.fullmatch(line):
            numbers = list(map(int, re.findall(r"\d+", match[3])))
            parts = sorted(zip(numbers[::2], numbers[1::2], strict=True))
            entities.append(_Entity(location, match[1], match[2], parts, match[4] or ""))
        elif match := _RELATION.fullmatch(line):
            links.append((match[2], match[3], match[1]))
        elif match := _COREFERENCE.fullmatch(line):
            chains.append(match[1].split())
        elif _OTHER_LINE.fullmatch(line):
            if source.needs_labels:
                source.report.add(location, f"{_UNREAD[line[0]]} is not read")
        elif line.strip():
            raise UserError(
                f"{location}: this line is not brat standoff. Write an entity as T1, a tab, "
                "TYPE START END, a tab, and its text."
            )
    text = _annotated_text(text_file, entities)
    spans = tuple(_span(text, entity) for entity in entities)
    by_key = dict(zip((entity.key for entity in entities), spans, strict=True))
    pairs = ((chain[0], key, "Coref") for chain in chains for key in chain)
    mentions = [[a[:2], b[:2]] for a, b, _ in resolve_relations(pairs, by_key, name)]
    document = Document(
        id=re.sub(r"(?i)\.ann(\.\w+)?$", "", source.file.name),
        location=name,
        text=text,
        spans=spans,
        relations=resolve_relations(links, by_key, name),
        clusters=merge_clusters(mentions) if chains else None,
    )

    def rewrite(predicted: Documents) -> str:
        """Return the content of a brat .ann file for the single predicted document."""
        return to_standoff(predicted[0])

    return Parsed([document], rewrite, rewrite)


def check_reviewed(folders: Iterable[storage.Path]) -> None:
    """Refuse to take the labels of a folder in which `spanbert suggest` has left its note."""
    for folder in folders:
        if (folder / UNREVIEWED).exists():
            raise UserError(
                f"{folder} holds a model's suggestions, which are no labels. Review them in brat, "
                f"and then delete the file {UNREVIEWED} in that folder."
            )


def write(documents: Documents) -> dict[str, str]:
    """Return the content of a brat .txt file and .ann file for each document, by file name."""
    are_numbered = all(document.id == str(number) for number, document in enumerate(documents))
    files, taken = {}, set()
    for number, document in enumerate(documents):
        # Zeros keep numbered documents in order. Other ids must become safe and distinct names.
        name = (
            document.id.zfill(len(str(len(documents)))) if are_numbered else _safe_name(document.id)
        )
        while name.casefold() in taken:
            name += f"_{number}"
        taken.add(name.casefold())
        files[f"{name}.txt"], files[f"{name}.ann"] = document.text, to_standoff(document)
    return files


def to_standoff(document: Document) -> str:
    """Return a document's entities, relations and clusters as the text of a brat .ann file."""
    text, lines = document.text, []
    keys = {span: f"T{n}" for n, span in enumerate(outer_first(document.spans or ()), 1)}
    for span, key in keys.items():
        edges = [span.start, *itertools.chain(*span.gaps), span.end]
        parts = [  # brat breaks a span at the end of a line.
            (start + line.start(), start + line.end())
            for start, end in zip(edges[::2], edges[1::2], strict=True)
            for line in re.finditer(r"[^\r\n]+", text[start:end])
        ]
        offsets = ";".join(f"{start} {end}" for start, end in parts)
        covered = " ".join(text[start:end] for start, end in parts)
        lines.append(f"{key}\t{'_'.join(span.label.split())} {offsets}\t{covered}\n")
    for number, (subject, target, label) in enumerate(document.relations, 1):
        label = "_".join(label.split())
        lines.append(f"R{number}\t{label} Arg1:{keys[subject]} Arg2:{keys[target]}\n")
    keys_by_edges = {span[:2]: key for span, key in keys.items()}
    for cluster in document.clusters or ():
        members = [keys_by_edges[edges] for edges in cluster if edges in keys_by_edges]
        if len(members) > 1:
            lines.append(f"*\tCoref {' '.join(members)}\n")
    return "".join(lines)


def _safe_name(document_id: str) -> str:
    """Return an id as a file name that is not hidden and stays within its folder."""
    name = re.sub(r"[^\w.+ -]|^[. ]", "_", document_id) or "_"
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def _annotated_text(text_file: InputFile, entities: list[_Entity]) -> str:
    """Read a brat .txt file, with the line ends and byte order mark that its entities' offsets fit.

    brat counts both characters of a CRLF, but the file's line ends may have been converted since.
    It also counts a byte order mark, which decoding removes.
    """
    stored = text_files.read_text(text_file, keeps_line_ends=True)
    plain = stored.replace("\r\n", "\n")
    attempts = []
    for mark, body in itertools.product(
        ("", "\ufeff"), (stored, plain, plain.replace("\n", "\r\n"))
    ):
        text, misplaced = mark + body, []
        for entity in entities:
            found = " ".join(text[start:end] for start, end in entity.parts)
            if entity.text and sorted(found.split()) != sorted(entity.text.split()):
                misplaced.append((entity, found))
        if not misplaced:
            return text
        attempts.append(misplaced)
    entity, found = min(attempts, key=len)[0]
    raise UserError(
        f"{entity.location}: its offsets give {found[:60]!r}, not {entity.text[:60]!r}. Correct "
        f"them, or restore {text_file.name} to the text that was annotated."
    )


def _span(text: str, entity: _Entity) -> Span:
    """Convert a brat entity, which may have several fragments, to one checked span.

    The text between two fragments is recorded as a gap, unless it is only white space.
    """
    whole = checked_span(
        text, entity.parts[0][0], entity.parts[-1][1], entity.label, entity.location
    )
    breaks = ((left[1], right[0]) for left, right in itertools.pairwise(entity.parts))
    return whole._replace(
        gaps=tuple((start, end) for start, end in breaks if text[start:end].strip())
    )


FORMAT = Format(
    "brat",
    "brat standoff",
    Kind.ENTITIES,
    matches=lambda source: source.suffix == ".ann" or source.match(r"T\d+\t\S+ \d+ \d+"),
    read=read,
    write=write,
    is_distinctive=True,
    holds_unlabelled=False,
)
