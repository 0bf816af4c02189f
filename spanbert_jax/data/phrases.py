"""Named entities and noun phrases, for the masking schemes that draw them."""

import functools
import re
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, UInt8

from spanbert_jax.data.documents import Passage, Phrases
from spanbert_jax.data.json_files import is_number_pair
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenized

LONGEST_PHRASE = 255  # In pieces. A longer one could not fit a row's budget.

_NUMERICAL = {"CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"}
_NEEDLESS_PIPES = {
    "entities": ("tagger", "parser", "attribute_ruler", "lemmatizer"),
    "noun_phrases": ("ner", "lemmatizer"),
}
_SPACY_IN_USE = threading.Lock()


def given_phrases(record: dict[str, Any], field: str, text: str, location: str) -> Phrases | None:
    if (pairs := record.get(field)) is None:
        return None
    for pair in pairs if isinstance(pairs, list) else [pairs]:
        if not (is_number_pair(pair) and 0 <= pair[0] < pair[1] <= len(text)):
            raise UserError(
                f"{location}: {field!r} holds {str(pair)[:40]}. Give [start, end] pairs of "
                f"characters, with 0 <= start < end <= {len(text)}."
            )
    return [(start, end) for start, end in pairs]


def find_phrases(passages: Sequence[Passage], field: str, spacy_model: str) -> list[Phrases]:
    """A passage's own phrases, or else spaCy's."""
    # To spaCy a line break is a word, which hard-wrapped text is full of.
    texts = [re.sub(r"\s", " ", x.text) for x in passages if x.phrases is None]
    with _SPACY_IN_USE:
        parsed = _load_spacy(spacy_model, field).pipe(texts, batch_size=4) if texts else ()
        found = iter([_phrases_of(document, field) for document in parsed])
    return [next(found) if x.phrases is None else x.phrases for x in passages]


def phrase_lengths(
    phrases: Phrases, tokenized: Tokenized, word_starts: Bool[np.ndarray, " pieces"]
) -> UInt8[np.ndarray, " pieces"]:
    """At each piece, the length of the longest phrase that starts there, widened to whole words."""
    pairs = np.array(phrases, int).reshape(-1, 2)
    first = np.searchsorted(tokenized.offsets[:, 1], pairs[:, 0], side="right")
    after = np.searchsorted(tokenized.offsets[:, 0], pairs[:, 1])
    first, after = first[first < after], after[first < after]
    edges = np.flatnonzero(np.append(word_starts, True))
    first = edges[np.searchsorted(edges, first, side="right") - 1]
    sizes = edges[np.searchsorted(edges, after)] - first
    lengths = np.zeros(len(word_starts), np.uint8)
    np.maximum.at(lengths, first, np.where(sizes <= LONGEST_PHRASE, sizes, 0).astype(np.uint8))
    return lengths


def _phrases_of(document: Any, field: str) -> Phrases:
    if field == "entities":
        spans = [span for span in document.ents if span.label_ not in _NUMERICAL]
    else:
        spans = document.noun_chunks
    return [(span.start_char, span.end_char) for span in spans]


@functools.cache
def _load_spacy(name: str, field: str) -> Any:
    try:
        import spacy

        return spacy.load(name, exclude=_NEEDLESS_PIPES[field])
    except (ImportError, OSError) as error:
        raise UserError(
            f"This masking scheme needs {field}, and spaCy's {name} is not installed to find them. "
            f"Run `pip install spacy && python -m spacy download {name}`, or give JSON Lines "
            f"whose field {field!r} holds [start, end] pairs of characters."
        ) from error
