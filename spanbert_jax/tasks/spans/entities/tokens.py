"""Tokenizes documents word by word, so that a span of tokens maps back to characters."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from spanbert_jax.data.windows import Window, windows_over
from spanbert_jax.document import Document, Documents, Edges, Span
from spanbert_jax.tokenizers.base import Ids, Tokenizer
from spanbert_jax.tokenizers.sentences import find_sentence_starts, find_words
from spanbert_jax.tokenizers.spacing import tokenize_words
from spanbert_jax.tokenizers.words import CONTINUATION_MARK


class DocumentTokens(NamedTuple):
    """A document's tokens, with the character offsets of the words that they form.

    Attributes:
      ids: The token ids.
      starts: For the first token of a word, the character at which the word starts. Otherwise -1.
      ends: For the last token of a word, the character at which the word ends. Otherwise -1.
      part_edges: The token indices that divide the document into parts, such as sentences, which
        are encoded separately. The last one is the number of tokens.
      sentence_starts: The character at which each sentence starts, if tokenizing had to find that.
    """

    ids: Ids
    starts: Ids
    ends: Ids
    part_edges: list[int]
    sentence_starts: Sequence[int] = ()

    @classmethod
    def from_words(
        cls, word_ids: Sequence[list[int]], offsets: Sequence[Edges], part_starts: list[int]
    ) -> Self:
        """Build a document's token sequence from its words, keeping their character offsets.

        Args:
          word_ids: The token ids of each word.
          offsets: The start and end of each word, in characters.
          part_starts: The first word of each part, such as a sentence, that is encoded separately.
        """
        word_edges = np.cumsum([0, *map(len, word_ids)])
        word_starts, word_ends = np.array(offsets, np.int32).reshape(-1, 2).T
        starts, ends = np.full((2, word_edges[-1]), -1, np.int32)
        starts[word_edges[:-1]] = word_starts
        ends[word_edges[1:] - 1] = word_ends
        ids = np.fromiter(itertools.chain.from_iterable(word_ids), np.int32)
        return cls(ids, starts, ends, word_edges[[*part_starts, -1]].tolist())

    def windows(self, max_tokens: int, reach: int) -> Iterator[Window]:
        """Yield overlapping windows of tokens that fit the encoder and cover the document.

        No window crosses from one separately encoded part, such as a sentence, into the next. Each
        token belongs to the core of exactly one window, which predicts the spans that start there.

        Args:
          max_tokens: The most tokens that a window can hold.
          reach: How many tokens after its core a window must also hold.
        """
        for start, stop in itertools.pairwise(self.part_edges):
            for window in windows_over(stop - start, max_tokens, reach):
                yield Window(*(slice(run.start + start, run.stop + start) for run in window))

    def locate(self, spans: Sequence[Span]) -> list[tuple[int, int] | None]:
        """Return each span's first and last token, or None if it starts or ends inside a word."""
        if not spans:
            return []
        token_starting_at = dict(zip(self.starts.tolist(), itertools.count()))
        token_ending_at = dict(zip(self.ends.tolist(), itertools.count()))
        return [
            (token_starting_at[span.start], token_ending_at[span.end])
            if span.start in token_starting_at and span.end in token_ending_at
            else None
            for span in spans
        ]


def tokenize_documents(
    documents: Documents, tokenizer: Tokenizer, by_sentence: bool
) -> list[DocumentTokens]:
    """Tokenize documents word by word, keeping each word's character offsets.

    A word gets the same tokens that it has within its sentence.

    Args:
      documents: The documents. One that was read as a list of words keeps those words.
      tokenizer: The encoder's tokenizer.
      by_sentence: Whether each sentence of running text is to be encoded separately.
    """
    words: list[str] = []
    has_space_before: list[bool] = []
    first_words: list[int] = []  # Of every part, as indices into `words`.
    segmented = []
    for document in documents:
        text, offsets = document.text, document.word_offsets
        part_starts, sentence_starts = [0], []
        if document.words is None:
            offsets, first_words_of_sentences = _split_into_words(text)
            sentence_starts = [offsets[index][0] for index in first_words_of_sentences]
            if by_sentence:
                part_starts = first_words_of_sentences
        if not offsets:
            part_starts = []
        first_words += [len(words) + index for index in part_starts]
        words += [text[start:end] for start, end in offsets]
        has_space_before += [text[start - 1 : start].isspace() for start, _ in offsets]
        segmented.append((offsets, part_starts, sentence_starts))
    for index in first_words:
        has_space_before[index] = False

    word_ids = iter(tokenize_words(words, has_space_before, tokenizer, first_words))
    return [
        DocumentTokens.from_words(
            list(itertools.islice(word_ids, len(offsets))), offsets, part_starts
        )._replace(sentence_starts=sentence_starts)
        for offsets, part_starts, sentence_starts in segmented
    ]


def tokenize_for_tagger(document: Document, tokenizer: Tokenizer) -> DocumentTokens:
    """Tokenize a document for a Hugging Face token classifier, just as transformers would.

    Running text is split into the tokenizer's words, as in transformers' pipeline. If the document
    was read as a list of words, each is encoded by itself, as with `is_split_into_words`.
    """
    if document.words is not None:
        word_offsets, encoded = document.word_offsets, tokenizer.encode(document.word_texts)
        word_ids = [ids.tolist() or [tokenizer.special.unknown] for ids in encoded]
        return DocumentTokens.from_words(word_ids, word_offsets, [0] if word_offsets else [])

    ((ids, offsets),) = tokenizer.encode_with_offsets([document.text])
    if tokenizer.style == "wordpiece":
        continues_word = [
            tokenizer.vocabulary[token].startswith(CONTINUATION_MARK) for token in ids
        ]
        starts_word = ~np.array(continues_word, bool)
    else:
        starts_word = tokenizer.word_starts(ids)
    starts_word[:1] = True
    ends_word = np.roll(starts_word, -1)
    starts, ends = np.where([starts_word, ends_word], offsets.T, -1)
    return DocumentTokens(ids, starts, ends, [0, len(ids)])


def sentence_offsets(document: Document) -> list[int]:
    """Return the character at which each of a document's sentences starts."""
    if document.words is None:
        found = find_words(document.text)
        return [found.offsets[index][0] for index in found.sentence_starts]
    if document.words.sentence_starts:
        return list(document.words.sentence_starts)
    return [document.word_offsets[index][0] for index in find_sentence_starts(document.word_texts)]


def _split_into_words(text: str) -> tuple[list[Edges], list[int]]:
    """Return each word's character offsets, and the index of each sentence's first word.

    The full stop of an initial becomes a separate word, so "vitamin D" can end before it.
    """
    found = find_words(text)
    offsets: list[Edges] = []
    new_indices = []
    for word, (start, end) in zip(found.words, found.offsets, strict=True):
        new_indices.append(len(offsets))
        is_initial = len(word) == 2 and word[1] == "."
        offsets += [(start, start + 1), (start + 1, end)] if is_initial else [(start, end)]
    return offsets, [new_indices[index] for index in found.sentence_starts]
