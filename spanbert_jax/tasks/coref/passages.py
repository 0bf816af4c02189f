"""Converts the arguments of `resolve` into documents: strings, sentences of words or spaCy Docs."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.document import Document, Words
from spanbert_jax.formats.clusters.mentions import document_of_text, document_of_words
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import refuse_table
from spanbert_jax.tokenizers.sentences import find_sentence_starts

# The metadata field that holds the index of each word among the tokens of a spaCy `Doc`.
_SPACY_INDICES = "spacy_token_indices"


def to_documents(texts: Any, speakers: Any) -> tuple[list[Document], bool]:
    """Convert the texts and speakers that a user passed to `resolve` into `Document` objects.

    Args:
        texts: One text or an iterable of texts. A text is a string, a list of sentences that are
            lists of words, or a spaCy `Doc`.
        speakers: None, or for each text a list with an entry for each sentence. An entry is one
            name, or a list with a name for each word.

    Returns:
        The documents, and whether `texts` was a single text.
    """
    refuse_table(texts)
    is_one_object = isinstance(texts, str | bytes | Mapping) or _is_spacy_doc(texts)
    if isinstance(texts, Iterable) and not is_one_object:
        texts = list(texts)
    is_single = not isinstance(texts, list) or (any(texts) and _are_sentences(texts))
    if is_single:
        texts, speakers = [texts], [speakers]
    if speakers is None:
        speakers = [None] * len(texts)
    if not isinstance(speakers, list | tuple) or len(speakers) != len(texts):
        raise UserError(
            "The speakers argument does not match the texts. Give it as a list with an entry for "
            f"each of the {len(texts)} texts."
        )
    documents = [
        _to_document(text, text_speakers, f"Text {number}")
        for number, (text, text_speakers) in enumerate(zip(texts, speakers, strict=True))
    ]
    return documents, is_single


def word_numbers(document: Document) -> Sequence[int]:
    """Return the index by which each word of a document is reported to the user.

    That is 0, 1, 2 and so on. If the document came from a spaCy `Doc`, it is the word's index in
    that `Doc`, which also counts tokens of white space.
    """
    return document.metadata.get(_SPACY_INDICES) or range(len(document.word_offsets))


def _to_document(text: Any, speakers: Any, location: str) -> Document:
    """Convert a string, a list of tokenised sentences or a spaCy `Doc` into a `Document`.

    `speakers` is None, or names the speaker of each sentence or word. `location` names the text in
    error messages.
    """
    if isinstance(text, str):
        if speakers is not None:
            raise UserError(
                f"{location} is a string, but speakers go with sentences. Give the text as a list "
                "of sentences that are lists of words, or leave out the speakers argument."
            )
        return document_of_text(check_unicode(text, location), location)
    if _is_spacy_doc(text):
        document, sentence_lengths = _from_spacy(text, location)
    elif _are_sentences(text):
        sentence_lengths = list(map(len, text))
        words = [check_unicode(word, location) for sentence in text for word in sentence]
        starts = itertools.accumulate(sentence_lengths, initial=0)
        document = document_of_words(location, location, words, starts)
    else:
        raise UserError(
            f"{location} is {type(text).__name__}, which cannot be resolved into coreference "
            "clusters. Pass each text as a string, a list of sentences that are lists of strings, "
            "or a spaCy Doc."
        )
    if speakers is None:
        return document
    word_speakers = _speaker_of_each_word(speakers, sentence_lengths, location)
    assert document.words
    word_speakers = [word_speakers[number] for number in word_numbers(document)]
    return document.replace(words=document.words._replace(speakers=word_speakers))


def _from_spacy(doc: Any, location: str) -> tuple[Document, list[int]]:
    """Convert a spaCy `Doc` into a `Document`, and also return each sentence's number of tokens.

    Tokens of white space are left out, but each word keeps its index in the `Doc`.
    """
    text = check_unicode(doc.text, location)
    tokens = [token for token in doc if not token.is_space]
    words = [token.text for token in tokens]
    offsets = [(token.idx, token.idx + len(token)) for token in tokens]
    if doc.has_annotation("SENT_START"):
        sentence_lengths = list(map(len, doc.sents))
        sentence_of = [n for n, length in enumerate(sentence_lengths) for _ in range(length)]
        neighbours = itertools.pairwise([-1, *(sentence_of[token.i] for token in tokens)])
        starts = [n for n, (previous, current) in enumerate(neighbours) if previous != current]
    else:
        sentence_lengths = [len(doc)]
        starts = find_sentence_starts(words)
    previous_ends = [0, *(end for _, end in offsets)]
    gaps = [text[end:start] for end, (start, _) in zip(previous_ends, offsets, strict=False)]
    document = Document(
        id=location,
        location=location,
        text=text,
        words=Words(
            offsets,
            sentence_starts=[offsets[index][0] for index in starts],
            paragraph_starts=[
                offsets[n][0] for n, gap in enumerate(gaps) if n and gap.count("\n") > 1
            ],
        ),
        metadata={_SPACY_INDICES: [token.i for token in tokens]},
    )
    return document, sentence_lengths


def _speaker_of_each_word(speakers: Any, sentence_lengths: list[int], location: str) -> list[str]:
    """Return the speaker's name for each word of a text.

    `speakers` has an entry for each sentence: one name, or a list with a name for each word.
    Anything else raises a `UserError` that begins with `location`.
    """
    if isinstance(speakers, list | tuple) and len(speakers) == len(sentence_lengths):
        by_sentence = [
            [entry] * length if isinstance(entry, str) else entry
            for entry, length in zip(speakers, sentence_lengths, strict=True)
        ]
        if _are_sentences(by_sentence) and list(map(len, by_sentence)) == sentence_lengths:
            return list(itertools.chain(*by_sentence))
    raise UserError(
        f"{location}: the speakers argument needs an entry for each of its {len(sentence_lengths)} "
        "sentences. Give each entry as one name, or as a list with a name for each word."
    )


def _is_spacy_doc(value: Any) -> bool:
    """Return whether a value is a spaCy `Doc`, without importing spaCy."""
    return hasattr(value, "has_annotation")


def _are_sentences(value: Any) -> bool:
    """Return whether a value is a list or tuple of lists or tuples of strings."""
    return isinstance(value, list | tuple) and all(
        isinstance(sentence, list | tuple) and all(isinstance(word, str) for word in sentence)
        for sentence in value
    )
