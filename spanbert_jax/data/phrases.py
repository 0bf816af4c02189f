"""Finds named entities and noun phrases, for the masking schemes that mask them."""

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

# A longer phrase would not fit within the masking budget of a sequence.
_MAX_PHRASE_TOKENS = 255

_NUMERICAL_LABELS = {"CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"}
_UNUSED_PIPES = {
    "entities": ("tagger", "parser", "attribute_ruler", "lemmatizer"),
    "noun_phrases": ("ner", "lemmatizer"),
}
_SPACY_LOCK = threading.Lock()


def phrases_in_record(
    record: dict[str, Any], field: str, text: str, location: str
) -> Phrases | None:
    """Return the (start, end) character offsets of the entities or noun phrases in a record.

    `field` is the record's field that lists them, and the result is None if it is absent. Offsets
    that do not fit `text` raise a `UserError`, which names the file and line in `location`.
    """
    if (pairs := record.get(field)) is None:
        return None
    for pair in pairs if isinstance(pairs, list) else [pairs]:
        if not (is_number_pair(pair) and 0 <= pair[0] < pair[1] <= len(text)):
            raise UserError(
                f"{location}: {field!r} holds {str(pair)[:40]}. Give [start, end] pairs of "
                f"character offsets, with 0 <= start < end <= {len(text)}."
            )
    return [(start, end) for start, end in pairs]


def find_phrases(passages: Sequence[Passage], field: str, spacy_model: str) -> list[Phrases]:
    """Return the character offsets of each passage's named entities or noun phrases.

    Those that the corpus marks are used as they are. In other passages, spaCy finds them.

    Args:
        passages: The texts.
        field: The kind of phrase, "entities" or "noun_phrases".
        spacy_model: The name of the spaCy pipeline, which is loaded only if it is needed.
    """
    # spaCy takes a line break for a word, and hard-wrapped text is full of line breaks.
    texts = [re.sub(r"\s", " ", passage.text) for passage in passages if passage.phrases is None]
    with _SPACY_LOCK:
        parsed = _load_spacy(spacy_model, field).pipe(texts, batch_size=4) if texts else ()
        from_spacy = iter([_phrases_of(document, field) for document in parsed])
    return [
        next(from_spacy) if passage.phrases is None else passage.phrases for passage in passages
    ]


def phrase_lengths(
    phrases: Phrases, tokenized: Tokenized, word_starts: Bool[np.ndarray, " tokens"]
) -> UInt8[np.ndarray, " tokens"]:
    """Return, for each token, the length in tokens of the longest phrase that starts there.

    `phrases` are the (start, end) character offsets of entities or noun phrases, which are widened
    to whole words. The length is 0 where no phrase starts.
    """
    pairs = np.array(phrases, int).reshape(-1, 2)
    first_token = np.searchsorted(tokenized.offsets[:, 1], pairs[:, 0], side="right")
    end_token = np.searchsorted(tokenized.offsets[:, 0], pairs[:, 1])
    first_token, end_token = (
        first_token[first_token < end_token],
        end_token[first_token < end_token],
    )
    word_edges = np.flatnonzero(np.append(word_starts, True))
    first_token = word_edges[np.searchsorted(word_edges, first_token, side="right") - 1]
    sizes = word_edges[np.searchsorted(word_edges, end_token)] - first_token
    lengths = np.zeros(len(word_starts), np.uint8)
    np.maximum.at(
        lengths, first_token, np.where(sizes <= _MAX_PHRASE_TOKENS, sizes, 0).astype(np.uint8)
    )
    return lengths


def _phrases_of(document: Any, field: str) -> Phrases:
    """Return the character offsets of a spaCy document's non-numerical entities or noun phrases.

    `field` chooses between the two, and is "entities" or "noun_phrases".
    """
    if field == "entities":
        spans = [span for span in document.ents if span.label_ not in _NUMERICAL_LABELS]
    else:
        spans = document.noun_chunks
    return [(span.start_char, span.end_char) for span in spans]


@functools.cache
def _load_spacy(name: str, field: str) -> Any:
    """Load the spaCy pipeline `name` without the components that `field` does not need.

    `field` is what the pipeline is to find: "entities" or "noun_phrases".
    """
    try:
        import spacy

        return spacy.load(name, exclude=_UNUSED_PIPES[field])
    except (ImportError, OSError) as error:
        raise UserError(
            f"This masking scheme needs {field}, and spaCy's {name} is not installed to find them. "
            f"Run `pip install spacy && python -m spacy download {name}`, or give JSON Lines "
            f"whose field {field!r} holds [start, end] pairs of character offsets."
        ) from error
