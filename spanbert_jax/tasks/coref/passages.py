"""What `resolve` takes: a string, sentences of words, or a spaCy `Doc`."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.document import Document
from spanbert_jax.formats.clusters.mentions import as_document
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import refuse_table
from spanbert_jax.tokenizers.sentences import find_sentence_starts


def documents_of(texts: Any, speakers: Any) -> tuple[list[Document], bool]:
    """Also says whether `texts` is a single one."""
    refuse_table(texts)
    if isinstance(texts, Iterable) and not (
        isinstance(texts, str | bytes | Mapping) or _is_doc(texts)
    ):
        texts = list(texts)
    is_single = not isinstance(texts, list) or (any(texts) and _are_sentences(texts))
    items, voices = ([texts], [speakers]) if is_single else (texts, speakers)
    if voices is None:
        voices = [None] * len(items)
    if not isinstance(voices, list | tuple) or len(voices) != len(items):
        raise UserError(
            f"Give speakers as a list with an entry for each of the {len(items)} texts."
        )
    pairs = enumerate(zip(items, voices, strict=True))
    return [_document(text, own, f"Text {n}") for n, (text, own) in pairs], is_single


def _document(given: Any, speakers: Any, location: str) -> Document:
    if isinstance(given, str):
        if speakers is not None:
            raise UserError(f"{location}: speakers go with sentences. Give them as lists of words.")
        return as_document(check_unicode(given, location), location)
    if _is_doc(given):
        document, sizes = _from_spacy(given, location)
    elif _are_sentences(given):
        sizes = list(map(len, given))
        words = [check_unicode(word, location) for sentence in given for word in sentence]
        starts = sorted(set(itertools.accumulate(sizes, initial=0)) - {len(words)})
        document = Document(id=location, location=location, words=words, sentence_starts=starts)
    else:
        raise UserError(
            f"{location} is {type(given).__name__}. Give a string, a list of sentences that are "
            "lists of strings, or a spaCy Doc."
        )
    if speakers is None:
        return document
    each = _for_each_word(speakers, sizes, location)
    numbers = document.word_numbers or range(len(document.words))
    return document.replace(speakers=[each[n] for n in numbers])


def _from_spacy(doc: Any, location: str) -> tuple[Document, list[int]]:
    """With the number of tokens in each sentence."""
    text, tokens = check_unicode(doc.text, location), [x for x in doc if not x.is_space]
    words, offsets = [x.text for x in tokens], [(x.idx, x.idx + len(x)) for x in tokens]
    if doc.has_annotation("SENT_START"):
        sizes = list(map(len, doc.sents))
        numbers = [number for number, size in enumerate(sizes) for _ in range(size)]
        own = [-1, *(numbers[token.i] for token in tokens)]
        starts = [n for n in range(len(tokens)) if own[n] != own[n + 1]]
    else:
        sizes, starts = [len(doc)], find_sentence_starts(words)
    ends = [0, *(end for _, end in offsets)]
    gaps = [text[end:start] for end, (start, _) in zip(ends, offsets, strict=False)]
    document = Document(
        id=location,
        location=location,
        text=text,
        words=words,
        offsets=offsets,
        word_numbers=[token.i for token in tokens],
        sentence_starts=starts,
        spaces=list(map(bool, gaps)),
        paragraph_starts=frozenset(n for n, gap in enumerate(gaps) if n and gap.count("\n") > 1),
    )
    return document, sizes


def _for_each_word(speakers: Any, sizes: list[int], location: str) -> list[str]:
    if isinstance(speakers, list | tuple) and len(speakers) == len(sizes):
        pairs = zip(speakers, sizes, strict=True)
        each = [[own] * size if isinstance(own, str) else own for own, size in pairs]
        if _are_sentences(each) and list(map(len, each)) == sizes:
            return list(itertools.chain(*each))
    raise UserError(
        f"{location}: speakers needs an entry for each of its {len(sizes)} sentences. Give a name, "
        "or a list with a name for each word."
    )


def _is_doc(value: Any) -> bool:
    return hasattr(value, "has_annotation")


def _are_sentences(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(own, list | tuple) and all(isinstance(x, str) for x in own) for own in value
    )
