"""CoNLL-U with CorefUD's `Entity=` in the last column."""

import re
from collections.abc import Iterator

from spanbert_jax.document import Clusters, Document, Edges
from spanbert_jax.formats.clusters.brackets import BracketReader, brackets_by_word
from spanbert_jax.formats.clusters.mentions import clusters_of
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

Lines = list[tuple[int, str]]

_COLUMNS = 10
_COMMENT = re.compile(r"# ?([^=]*?) *(?:= *(.*))?")
_BRACKET = re.compile(r"(\(?)([^()-]+)[^()]*(\)?)")
_PART = re.compile(r"(.*)\[(\d+)/\d+\]")
# These name the input's clusters, which predictions replace.
_CLUSTER_FIELDS = ("Entity=", "Bridge=", "SplitAnte=")
_HEADER = "# global.Entity = eid-etype-head"


def read(path: InputFile) -> Iterator[Document]:
    lines: Lines = []
    has_words = False
    for number, line in text_files.read_lines(path):
        line = line.strip()
        if has_words and _comment(line)[0].startswith("newdoc"):
            yield _document(path, lines)
            lines, has_words = [], False
        if lines or line:
            lines.append((number, line))
        has_words |= line[:1].isdigit()
    if lines:
        yield _document(path, lines)


def written(document: Document, clusters: Clusters, number: int) -> str:
    """`number` counts the file's documents, since ids must be unique in it."""
    brackets = brackets_by_word(clusters, lambda cluster: f"d{number}e{cluster + 1}", "--1")
    output, word = [f"# newdoc id = {document.id}", _HEADER], 0
    for line in document.source:
        if line[:1].isdigit():
            *cells, last = line.split("\t")
            fields = [x for x in last.split("|") if x != "_" and not x.startswith(_CLUSTER_FIELDS)]
            if cells[0].isdigit():
                fields += [f"Entity={''.join(brackets[word])}"] if word in brackets else []
                word += 1
            output.append("\t".join([*cells, "|".join(sorted(fields)) or "_"]))
        elif not _comment(line)[0].startswith(("newdoc", "global.Entity")):
            output.append(line)
    return "\n".join(output).rstrip("\n") + "\n\n"


def _document(path: InputFile, lines: Lines) -> Document:
    comments: dict[str, str] = {}
    words: list[str] = []
    speakers, word_lines, sentence_starts, brackets = [], [], [0], BracketReader(path)
    for number, line in lines:
        if not line:
            sentence_starts.append(len(words))
            comments.pop("speaker", None)
        elif line.startswith("#"):
            comments.update([_comment(line)])
        else:
            cells, start = line.split("\t"), len(words)
            if len(cells) != _COLUMNS or not line[0].isdigit():
                raise UserError(
                    f"{path}, line {number}: not a word of CoNLL-U. Give it a number and nine "
                    "more columns, with tabs between them."
                )
            if cells[0].isdigit():  # Not a multi-word token, nor an empty node.
                words.append(cells[1])
                speakers.append(comments.get("speaker", ""))
                word_lines.append(number)
            marks = "".join(re.findall(r"(?:^|\|)Entity=([^|]*)", cells[-1]))
            for opens, cluster, closes in _BRACKET.findall(marks):
                if opens:
                    brackets.open(cluster, start, number)
                if closes or not opens:
                    brackets.close(cluster, len(words), number)

    location, name = f"{path}, line {lines[0][0]}", comments.get("newdoc id")
    return Document(
        id=name or path.name.partition(".")[0],
        location=location,
        words=words,
        sentence_starts=sorted(set(sentence_starts) - {len(words)}),
        clusters=clusters_of(_as_plain_spans(brackets.mentions(), location), location),
        speakers=speakers,
        genre=comments.get("meta::genre"),
        format="CorefUD",
        source=[line for _, line in lines],
        path=str(path),
        word_lines=[*word_lines, lines[-1][0]],
        is_named=bool(name),
    )


def _comment(line: str) -> tuple[str, str]:
    found = _COMMENT.fullmatch(line)
    return (found[1], found[2] or "") if found else ("", "")


def _as_plain_spans(parts: list[tuple[str, Edges]], location: str) -> list[tuple[str, Edges]]:
    """A mention in parts, as in `(e1[2/2]`, runs from its first to its last word."""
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
            f"{location}: discontinuous mentions are taken with the words between their parts."
        )
    if zeros := sum(start == end for _, (start, end) in mentions):
        log.warning(
            f"{location}: left out {counted(zeros, 'mention')} without a word (empty nodes)."
        )
    return [(name, (start, end)) for name, (start, end) in mentions if start < end]
