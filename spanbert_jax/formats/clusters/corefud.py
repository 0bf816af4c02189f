"""CorefUD: CoNLL-U with mentions as `Entity=` brackets in the last column."""

import dataclasses
import re
from collections.abc import Iterator

from spanbert_jax.document import Document, Documents, Edges
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.clusters.brackets import BracketReader, brackets_by_word
from spanbert_jax.formats.clusters.conll import Lines
from spanbert_jax.formats.clusters.mentions import (
    clusters_in_words,
    clusters_of,
    document_of_words,
)
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError

_COLUMNS = 10
_COMMENT = re.compile(r"# ?([^=]*?) *(?:= *(.*))?")
_ENTITY_FIELD = re.compile(r"(?:^|\|)Entity=([^|]*)")
_BRACKET = re.compile(r"(\(?)([^()-]+)[^()]*(\)?)")
_PART = re.compile(r"(.*)\[(\d+)/\d+\]")
_UNREAD = {"Bridge=": "a bridging link", "SplitAnte=": "a split antecedent"}
# These name the input's clusters, which predictions replace.
_CLUSTER_FIELDS = ("Entity=", *_UNREAD)
_HEADER = "# global.Entity = eid-etype-head"
_BEGINNING = r"\s*(#[^\n]*\n\s*)+\d[-.\d]*\t|\s*# ?newdoc|\s*1(-\d)?(\t[^\t\n]+){9}\n[12]\t"


@dataclasses.dataclass(frozen=True)
class Rewriter:
    """Writes predicted clusters into the lines of the file that was read."""

    lines_by_location: dict[str, Lines]

    def __call__(self, predicted: Documents, first_number: int = 1) -> str:
        """Return the input's CorefUD text, with the predicted clusters in place of its own.

        The documents are numbered from `first_number`, which makes their cluster ids unique.
        """
        return "".join(
            _with_clusters(self.lines_by_location[document.location], document, number)
            for number, document in enumerate(predicted, first_number)
        )


def read(source: Source) -> Parsed:
    """Read a CorefUD file (CoNLL-U with coreference), with a document for each `# newdoc`."""
    documents, lines_by_location, word_lines, has_ids = [], {}, {}, True
    for lines in _split_documents(source):
        document, numbers = _document(source, lines)
        has_ids = has_ids and bool(document.id)
        documents.append(document.replace(id=document.id or source.file.name.partition(".")[0]))
        lines_by_location[document.location], word_lines[document.location] = lines, numbers

    return Parsed(documents, Rewriter(lines_by_location), word_lines=word_lines, has_ids=has_ids)


def _split_documents(source: Source) -> Iterator[Lines]:
    """Yield the numbered lines of each document in a CoNLL-U file, splitting at `# newdoc`."""
    lines: Lines = []
    has_words = False
    for number, line in text_files.read_lines(source.file):
        line = line.strip()
        if has_words and line.startswith("#") and _parse_comment(line)[0].startswith("newdoc"):
            yield lines
            lines, has_words = [], False
        if lines or line:
            lines.append((number, line))
        has_words = has_words or line[:1].isdigit()
    if lines:
        yield lines


def _document(source: Source, lines: Lines) -> tuple[Document, list[int]]:
    """Parse one CorefUD document, and return it with the line numbers of its words and its end.

    Its id is empty if the file does not name it.
    """
    comments: dict[str, str] = {}
    words: list[str] = []
    speakers, word_lines, sentence_starts, brackets = [], [], [0], BracketReader(source.name)
    for number, line in lines:
        if not line:
            sentence_starts.append(len(words))
            comments.pop("speaker", None)
            continue
        if line.startswith("#"):
            comments.update([_parse_comment(line)])
            continue
        cells, start = line.split("\t"), len(words)
        if len(cells) != _COLUMNS or not line[0].isdigit():
            raise UserError(
                f"{source.name}, line {number}: not a word of CoNLL-U. Give it a number and nine "
                "more columns, with tabs between them."
            )
        if cells[0].isdigit():  # It is neither a multi-word token nor an empty node.
            words.append(cells[1])
            speakers.append(comments.get("speaker", ""))
            word_lines.append(number)
        for opens, cluster, closes in _BRACKET.findall("".join(_ENTITY_FIELD.findall(cells[-1]))):
            if opens:
                brackets.open(cluster, start, number)
            if closes or not opens:
                brackets.close(cluster, len(words), number)
        for prefix, what in _UNREAD.items():
            if prefix in cells[-1] and source.needs_labels:
                source.report.add(f"{source.name}, line {number}", f"{what} is not read")

    location = f"{source.name}, line {lines[0][0]}"
    document = document_of_words(
        comments.get("newdoc id", ""),
        location,
        words,
        sentence_starts,
        clusters_of(_as_plain_spans(brackets.mentions(), location), location),
        speakers,
        genre=comments.get("meta::genre"),
        metadata={name: value for name, value in comments.items() if name.startswith("meta::")},
    )
    return document, [*word_lines, lines[-1][0]]


def _with_clusters(lines: Lines, document: Document, number: int) -> str:
    """Return CorefUD `lines` as text, with the clusters of `document` as `Entity=` brackets.

    `number` is the document's number, which makes the cluster ids unique in the file.
    """
    clusters = clusters_in_words(document)
    brackets = brackets_by_word(clusters, lambda cluster: f"d{number}e{cluster + 1}", "--1")
    output, word = [f"# newdoc id = {document.id}", _HEADER], 0
    for _, line in lines:
        if line[:1].isdigit():
            *cells, misc = line.split("\t")
            fields = [f for f in misc.split("|") if f != "_" and not f.startswith(_CLUSTER_FIELDS)]
            if cells[0].isdigit():
                if word in brackets:
                    fields.append(f"Entity={''.join(brackets[word])}")
                word += 1
            output.append("\t".join([*cells, "|".join(sorted(fields)) or "_"]))
        elif not _parse_comment(line)[0].startswith(("newdoc", "global.Entity")):
            output.append(line)
    return "\n".join(output).rstrip("\n") + "\n\n"


def _parse_comment(line: str) -> tuple[str, str]:
    """Return the key and the value of a line such as `# speaker = Ann`."""
    match = _COMMENT.fullmatch(line)
    return (match[1], match[2] or "") if match else ("", "")


def _as_plain_spans(parts: list[tuple[str, Edges]], location: str) -> list[tuple[str, Edges]]:
    """Merge the parts of CorefUD's discontinuous mentions, and drop mentions without words.

    The input and the result are (cluster id, word span) pairs. A part has an id such as `e1[2/2]`.
    """
    mentions: list[tuple[str, Edges]] = []
    first_parts: dict[str, int] = {}
    for name, (start, end) in parts:
        part = _PART.fullmatch(name)
        if part and part[2] != "1" and part[1] in first_parts:
            index = first_parts[part[1]]
            mentions[index] = part[1], (mentions[index][1][0], end)
            continue
        if part:
            first_parts[part[1]] = len(mentions)
        mentions.append((part[1] if part else name, (start, end)))
    if first_parts:
        log.warning(
            f"{location}: each discontinuous mention is read as one span, which includes the "
            "words between its parts."
        )
    if empty := sum(start == end for _, (start, end) in mentions):
        log.warning(
            f"{location}: left out {format_count(empty, 'mention')} without a word (empty nodes)."
        )
    return [(name, (start, end)) for name, (start, end) in mentions if start < end]


FORMAT = Format(
    "conllu",
    "CorefUD",
    Kind.CLUSTERS,
    matches=lambda source: source.match(_BEGINNING),
    read=read,
    is_distinctive=True,
)
