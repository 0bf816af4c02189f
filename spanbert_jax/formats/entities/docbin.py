"""spaCy's binary `.spacy` files, which are read by spaCy's own `DocBin`."""

import zlib
from collections.abc import Iterator
from typing import Any

from spanbert_jax.document import Coverage, Document, Edges, Words
from spanbert_jax.formats.base import Format, Kind, Parsed, Source, limit_examples
from spanbert_jax.formats.entities.spans import checked_span, without_edge_spaces
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError, first_line


def read(source: Source) -> Parsed:
    """Read a spaCy DocBin, taking `doc.ents` and all the spans in `doc.spans` as entities."""
    audit, documents = FieldAudit(source.report, source.needs_labels, {"id"}), []
    for number, (location, doc) in enumerate(load_docs(source)):
        text, tokens = doc.text, [token for token in doc if not token.is_space]
        annotated = [*doc.ents, *(span for group in doc.spans.values() for span in group)]
        spans = dict.fromkeys(
            without_edge_spaces(
                text, checked_span(text, span.start_char, span.end_char, span.label_, location)
            )
            for span in annotated
        )
        if source.needs_labels:
            linked = sum(bool(span.kb_id_) for span in annotated)
            source.report.add(location, "an entity's kb_id is not read", linked)
        sentences = doc.sents if doc.has_annotation("SENT_START") else ()
        user_fields = {_field_name(key): value for key, value in doc.user_data.items()}
        is_labelled = doc.has_annotation("ENT_IOB") or bool(doc.spans)
        documents.append(
            Document(
                id=str(user_fields.get("id", number)),
                location=location,
                text=text,
                words=Words(
                    [(token.idx, token.idx + len(token)) for token in tokens],
                    sentence_starts=[sentence.start_char for sentence in sentences],
                    paragraph_starts=(),
                ),
                spans=tuple(spans) if is_labelled else None,
                coverage=_coverage(tokens) if doc.has_annotation("ENT_IOB") else None,
                metadata=audit.metadata(user_fields | {"cats": doc.cats}, location),
            )
        )
    return Parsed(documents)


def load_docs(source: Source) -> Iterator[tuple[str, Any]]:
    """Yield each spaCy `Doc` of a file, after its location."""
    try:
        from spacy.tokens import DocBin
        from spacy.vocab import Vocab
    except ImportError as error:
        raise UserError(
            f"{source.name} is a spaCy DocBin, which needs spaCy. Install it with "
            "pip install 'spanbert-jax[spacy]'."
        ) from error
    with storage.explain_failures("read", source.file.path):
        content = source.file.path.read_bytes()
    try:
        # A small file may unpack to any size.
        unpacker = zlib.decompressobj()
        unpacker.decompress(content, text_files.MAX_FILE_CHARACTERS)
        if unpacker.unconsumed_tail:
            raise text_files.too_large_error(source.name)
        docs = DocBin(store_user_data=True).from_bytes(content).get_docs(Vocab())
        for number, doc in enumerate(limit_examples(docs, source.file), 1):
            yield f"{source.name}, document {number}", doc
    except (zlib.error, ValueError, KeyError, TypeError, IndexError, AssertionError) as error:
        raise UserError(
            f"{source.name} is not a whole spaCy DocBin ({first_line(error)[:100]}). Save it again "
            "with DocBin.to_disk, or name its format with data.format."
        ) from error


def _field_name(key: Any) -> str:
    """Return the name in a key of spaCy's `Doc.user_data`, which is a tuple for an extension."""
    return str(key[1] if isinstance(key, tuple) and len(key) == 4 else key)


def _coverage(tokens: list[Any]) -> Coverage | None:
    """Return the character ranges in which spaCy's tokens have entity tags, or None if all do."""
    if all(token.ent_iob for token in tokens):
        return None
    ranges: list[Edges] = []
    is_open = False
    for token in tokens:
        if token.ent_iob:
            start = ranges.pop()[0] if is_open else token.idx
            ranges.append((start, token.idx + len(token)))
        is_open = bool(token.ent_iob)
    return Coverage(ranges=tuple(ranges))


FORMAT = Format(
    "docbin",
    "spaCy's .spacy files",
    Kind.ENTITIES,
    matches=lambda source: source.is_docbin,
    read=read,
    is_distinctive=True,
)
