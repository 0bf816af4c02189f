"""Streams a pile of unlabelled texts, without bad records and without texts that are excluded."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.data.record_stream import STANDARD_STREAM
from spanbert_jax.document import Document
from spanbert_jax.formats.files import Files
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.prediction.inputs import Item, Items, read_items
from spanbert_jax.runtime.errors import UserError

_NOT_LETTERS_OR_DIGITS = re.compile(r"[\W_]+")


def with_pile_layout(config: Config, source: str) -> Config:
    """Return the config with which a pile is read. A single text file has a text on each line."""
    if source != STANDARD_STREAM and len(files_of(source)) > 1:
        return config
    return keys.with_changes(config, {"data.document_break": "line"})


def read_pile(files: Files, source: str) -> Items:
    """Return the records of a pile, and refuse a pile that has no text."""
    items = read_items(files, source)

    def stream() -> Iterator[Item]:
        """Yield each record that is bad or has a text."""
        is_empty = True
        for item in items.stream:
            if item.document is None or "".join(item.document.texts).strip():
                is_empty = False
                yield item
        if is_empty:
            raise UserError(f"The pile {source} is empty. Name a file or folder with texts.")

    return Items(stream(), items.total)


def text_key(document: Document) -> bytes:
    """Return a digest that is equal for texts that differ only in case, spacing or punctuation.

    So a sentence is recognised after a format such as CoNLL has put spaces between all its words.
    """
    letters = (_NOT_LETTERS_OR_DIGITS.sub("", text.casefold()) or text for text in document.texts)
    return hashlib.blake2b("\0".join(letters).encode(), digest_size=16).digest()


def read_documents(files: Files, sources: Iterable[str], key: str) -> list[Document]:
    """Return the texts of some files, whether or not they are labelled. `key` is their flag."""
    documents = []
    for source in sources:
        for item in read_items(files, source, key).stream:
            if item.document is None:
                raise UserError(f"{key}: {item.error}")
            documents.append(item.document)
    return documents
