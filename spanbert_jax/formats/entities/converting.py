"""Writes entities and relations in another format, and says what that format cannot hold."""

import collections
from collections.abc import Iterator

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.entities import brat, conll, json_records
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.formats.entities.spans import in_layers, with_words
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import ContentType

WRITABLE = ("conll", "brat", *json_records.WRITERS)
_ARRAYS = ("label_studio", "spert", "gliner")  # Their tools read no JSON Lines.


def convert_files(source: str, output: storage.Path, name: str, config: Config) -> None:
    if name not in WRITABLE:
        raise UserError(f"--format must be one of {', '.join(WRITABLE)}, not {name!r}.")
    if name == "brat":
        outputs.check_folder(output)
    else:
        outputs.check_file(output, _content_type(name))
    documents = _read(source, config)
    if unlabelled := [document for document in documents if document.spans is None]:
        log.warning(
            f"{unlabelled[0].location}: left out an unlabelled text ({len(unlabelled):,} in all)."
        )
    if not (documents := [document for document in documents if document.spans is not None]):
        raise UserError(f"{source} has no labelled text. Name a file with entities.")
    write_as(name, output, documents)
    said = {"data.format": name, "data.text_field": "text", "entities.offsets": "characters"}
    copies = _read(str(output), keys.to_config({"task": "entities"} | said))
    for loss in losses(documents, copies):
        log.warning(f"{name} cannot hold {loss}.")
    log.info(
        f"Wrote the entities and relations of {counted(len(documents), 'document')} to {output}"
    )


def write_as(name: str, output: storage.Path, documents: Documents) -> None:
    if name == "brat":
        files, digits = {}, len(str(len(documents)))
        for number, document in enumerate(documents):
            files[f"{number:0{digits}}.txt"] = document.text.encode()
            files[f"{number:0{digits}}.ann"] = brat.written(document).encode()
        outputs.write_folder(output, files)
        return
    if name in ("conll", *json_records.IN_WORDS):
        documents = list(map(with_words, documents))
    if name == "conll":
        depth = max(1, *(len(in_layers(document.spans or ())) for document in documents))
        content = "".join(conll.from_words(document, depth) for document in documents)
    else:
        content = json_records.as_json(map(json_records.WRITERS[name], documents), name in _ARRAYS)
    outputs.write_file(output, content.encode(), _content_type(name))


def _content_type(name: str) -> ContentType:
    return "tsv" if name == "conll" else "json" if name in _ARRAYS else "jsonl"


def losses(originals: Documents, copies: Documents) -> Iterator[str]:
    """Compares what was written, as it reads back, with what was to be written."""
    before, after = _inventory(originals), _inventory(copies)
    for kind, items in before.items():
        if lost := items - after[kind]:
            example = next(iter(lost))[:80]
            yield f"{lost.total():,} of {items.total():,} {kind} as they are, such as {example!r}"


def _inventory(documents: Documents) -> dict[str, collections.Counter[str]]:
    def shown(document: Document, span: Span) -> str:
        words = "".join(document.text[span.start : span.end].split())
        return f"{words} ({span.label}{', with gaps' if span.gaps else ''})"

    entities = (shown(x, span) for x in documents for span in x.spans or ())
    relations = (
        f"{shown(x, a)} {label} {shown(x, b)}" for x in documents for a, b, label in x.relations
    )
    texts = (document.text for document in documents)
    kinds = {"entities": entities, "relations": relations, "texts": texts}
    return {kind: collections.Counter(items) for kind, items in kinds.items()}


def _read(source: str, config: Config) -> list[Document]:
    files = EntityFiles(config, None)
    (file,) = files.find([source], "--gold")
    return files.parse(file)
