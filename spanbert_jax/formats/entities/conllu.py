"""CoNLL-U with an entity tag in the MISC column, such as NorNE's `name=B-PER`.

The files are parsed and written by the `conllu` library.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from spanbert_jax.document import Document, Documents, Edges, Span, Words
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.entities.conll import comment_audit
from spanbert_jax.formats.entities.spans import in_layers, running_text
from spanbert_jax.formats.entities.tags import TagReader, parse_tag, tags_for
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_WORD_LINE = r"(?m)^\d+(?:\t[^\t\n]*){8}\t"
_TAG_IN_MISC = re.compile(_WORD_LINE + r"(?:[^\t\n]*\|)?\w+=(?:O|[BIESLU]-[^|\t\n]+)(?:\||$)")
_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_HARMLESS_ATTRIBUTES = {"SpaceAfter", "SpacesAfter", "SpacesBefore", "Translit", "LTranslit"}


def read(source: Source) -> Parsed:
    """Read a CoNLL-U file with entity tags in its MISC column, as a document for each sentence."""
    sentences = dict(_parse_sentences(source))
    attribute = _tag_attribute(source, sentences)
    audit, tag_reader, documents = comment_audit(source), TagReader(), []
    for number, (location, sentence) in enumerate(sentences.items()):
        words, comments = _words_of(sentence), dict(sentence.metadata)
        text, offsets = _text_of([word["form"] for word in words], sentence.metadata.get("text"))
        spans: list[Span] | None = None
        if attribute:
            tags = [(word["misc"] or {}).get(attribute) or "O" for word in words]
            spans = tag_reader.spans(tags, offsets, [location] * len(tags))
        documents.append(
            Document(
                id=comments.pop("sent_id", None) or str(number),
                location=location,
                text=text,
                words=Words(offsets),
                spans=None if spans is None else tuple(spans),
                metadata=audit.comments(comments, location),
            )
        )
    scheme = tag_reader.finish()
    if len({document.id for document in documents}) < len(documents):  # They restart in each text.
        documents = [
            document.replace(id=str(number), metadata={**document.metadata, "sent_id": document.id})
            for number, document in enumerate(documents)
        ]

    def rewrite(predicted: Documents) -> str:
        """Return the input's CoNLL-U text, with the predicted tags in its MISC column."""
        if any(len(in_layers(document.spans or ())) > 1 for document in predicted):
            log.warning("Nested entities were left out, because CoNLL-U has one tag for each word.")
        for document in predicted:
            outermost = next(iter(in_layers(document.spans or ())), [])
            tags = tags_for(outermost, document.word_offsets, scheme)
            for word, tag in zip(_words_of(sentences[document.location]), tags, strict=True):
                word["misc"] = (word["misc"] or {}) | {
                    attribute or "NER": re.sub(r"[|\s]", "_", tag)
                }
        return "".join(sentences[document.location].serialize() for document in predicted)

    return Parsed(documents, rewrite)


def _parse_sentences(source: Source) -> Iterator[tuple[str, Any]]:
    """Yield the location and the `conllu.TokenList` of each sentence."""
    try:
        import conllu
    except ImportError as error:
        raise UserError(
            f"{source.name} is CoNLL-U, which needs the conllu library. Install it with "
            "pip install 'spanbert-jax[conllu]'."
        ) from error
    # The columns of syntax are not needed, so they stay text and are written back unchanged.
    parsers = dict.fromkeys(_COLUMNS[1:-1], lambda cells, index: cells[index])
    lines = text_files.read_lines(source.file)
    for has_content, group in itertools.groupby(lines, lambda item: bool(item[1].strip())):
        if not has_content:
            continue
        block = list(group)
        location = f"{source.name}, line {block[0][0]}"
        try:
            sentence = conllu.parse_token_and_metadata(
                "\n".join(line for _, line in block), _COLUMNS, parsers
            )
            if any(len(token) < len(_COLUMNS) for token in sentence):
                raise ValueError("a word has fewer than ten columns")
        except (conllu.exceptions.ParseException, ValueError) as error:
            raise UserError(
                f"{location}: this sentence is not valid CoNLL-U ({str(error)[:100]}). Give each "
                "word a number and nine more columns, with tabs between them."
            ) from error
        if _words_of(sentence):
            yield location, sentence


def _words_of(sentence: Any) -> list[Any]:
    """Return a sentence's words, without its multi-word tokens and empty nodes."""
    return [token for token in sentence if isinstance(token["id"], int)]


def _tag_attribute(source: Source, sentences: dict[str, Any]) -> str | None:
    """Return the name of the attribute in CoNLL-U's MISC column that holds entity tags, or None.

    The other attributes are reported as unread.
    """
    ignored = _HARMLESS_ATTRIBUTES | set(source.config.data.ignored_fields)
    occurrences: dict[str, list[tuple[str, str]]] = {}
    for location, sentence in sentences.items():
        for token in sentence:
            for name, value in (token["misc"] or {}).items():
                if name not in ignored:
                    occurrences.setdefault(name, []).append((location, value or ""))
    names = [
        name
        for name, found in occurrences.items()
        if 2
        * sum(value == "O" or (len(value) > 2 and bool(parse_tag(value))) for _, value in found)
        > len(found)
    ]
    if len(names) > 1:
        raise UserError(
            f"{source.name}: the MISC attributes {' and '.join(names)} all hold tags. Leave out "
            f"those that are not entities, as in --config.data.ignored_fields={names[-1]}."
        )
    for name, found in occurrences.items():
        if source.needs_labels and name not in names:
            source.report.add(found[0][0], f"the MISC attribute {name!r} is not read", len(found))
    return names[0] if names else None


def _text_of(words: list[str], given_text: str | None) -> tuple[str, list[Edges]]:
    """Return a sentence's text and the character offsets of its words.

    The text is `given_text` if that consists of exactly these words, and else the joined words.
    """
    if not given_text or "".join(given_text.split()) != "".join(words) or not all(words):
        return running_text(words)
    offsets, end = [], 0
    for word in words:
        if (start := given_text.find(word, end)) < 0 or given_text[end:start].strip():
            return running_text(words)
        end = start + len(word)
        offsets.append((start, end))
    return given_text, offsets


FORMAT = Format(
    "conllu",
    "CoNLL-U with tags in the MISC column",
    Kind.ENTITIES,
    matches=lambda source: _TAG_IN_MISC.search(source.beginning),
    read=read,
)
