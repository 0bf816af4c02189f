"""The classes of tokens that span selection uses. They come from counts, not from a parser."""

import dataclasses
import hashlib
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float32, Int, Int32

from spanbert_jax.data.sources import Source
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.words import SPACE_MARK, UNSPACED

TokenClass = Bool[np.ndarray, " vocab"]

NO_TOKEN = -1  # Fills the unused places of an array of token ids.

_MAX_SAMPLED_CHARACTERS = 3_000_000
_MAX_SAMPLED_SOURCES = 100
# The common tokens are the most frequent ones, up to this number and this fraction of the text.
_MAX_COMMON_TOKENS = 100
_MAX_COMMON_FRACTION = 0.45
_MIN_CAPITALISED_FRACTION = 0.6  # Of the occurrences of a name inside a sentence.
_PRIOR_COUNT = 4  # A rare token is assumed to end a clause about as often as the average one.
_SENTENCE_ENDS = ".!?\u3002\uff01\uff1f\u061f\u0964"
# How a vocabulary writes the space before a word. WordPiece has no token for it.
_SPACE_BY_STYLE = {"sentencepiece": SPACE_MARK, "bytelevel": "\u0120"}

# Everything that is specific to English follows. Other languages get no question words.
_ENGLISH_WORDS = "the|of|and|to"
_MIN_ENGLISH_FRACTION = 0.04  # A text is English if those words are this fraction of its tokens.
_DATES = (
    r"1\d{3}|20\d\d|january|february|march|april|june|july|august|september|october|november"
    "|december"
)
_NUMERALS = (
    "two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twenty|hundred|thousand|million"
    "|billion"
)
_ARTICLES = "the|a|an"
_LOCATIVES = "in|at|from|near|to"
# The equally likely openings of a query, for each `AnswerKind` in order.
_OPENINGS = (
    ("What", "What", "What", "Which"),
    ("When", "When", "What year", "When"),
    ("How many", "How many", "How much", "What"),
    ("Where", "Where", "What", "Who"),
    ("Who", "Who", "What", "Which"),
)
_MAX_OPENING_TOKENS = 4
_NO_CLOSING = np.array([NO_TOKEN], np.int32)


class AnswerKind:
    """The kinds of answer that get different question words, as indices into `Lexicon.openings`."""

    THING, DATE, AMOUNT, PLACE, PERSON = range(len(_OPENINGS))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lexicon:
    """Tables that describe each token of the vocabulary, from which queries are written.

    Attributes:
      is_punctuation: The token is punctuation or white space.
      is_sentence_end: It may end a sentence.
      is_hyphen: It is a hyphen.
      is_common: It is so frequent that it is treated as a function word.
      is_name: It is usually capitalised, even inside a sentence.
      is_number: It begins with a digit, or is an English numeral.
      clause_end_rate: How often punctuation follows it. That is high for a noun, and low for a verb
        or an adjective.
      is_date: It is a year or an English month.
      is_article: It is an English article.
      is_locative: It is an English preposition that often comes before a place.
      openings: The tokens of the question words for each kind of answer, padded with `NO_TOKEN`.
      closing: The question mark, or `NO_TOKEN` if queries have none.
      with_space: How the token is written after a space: a lone space or `NO_TOKEN`, then a token.
    """

    is_punctuation: TokenClass
    is_sentence_end: TokenClass
    is_hyphen: TokenClass
    is_common: TokenClass
    is_name: TokenClass
    is_number: TokenClass
    clause_end_rate: Float32[np.ndarray, " vocab"]
    is_date: TokenClass
    is_article: TokenClass
    is_locative: TokenClass
    openings: Int32[np.ndarray, "kinds choices tokens"]
    closing: Int32[np.ndarray, " 1"]
    with_space: Int32[np.ndarray, "vocab 2"]

    @classmethod
    def of_texts(cls, texts: Sequence[str], tokenizer: Tokenizer, question_words: bool) -> Self:
        """Build tables of the tokens that are punctuation, function words, names or numbers.

        Most are estimated from how the tokens are used in `texts`. Pre-training uses the tables to
        generate questions, called queries, about unlabelled text.

        Args:
          texts: A sample of the corpus.
          tokenizer: The model's tokenizer.
          question_words: Whether queries get question words, provided that the texts are English.
        """
        spellings = [
            tokenizer.decode([index]).lower() for index in range(len(tokenizer.vocabulary))
        ]

        def matches(pattern: str) -> TokenClass:
            """Return whether each token's lower-cased text fully matches a regular expression."""
            regex = re.compile(pattern)
            return np.array([bool(regex.fullmatch(spelling)) for spelling in spellings])

        def count(ids: np.ndarray) -> Int[np.ndarray, " vocab"]:
            """Return how often each token of the vocabulary occurs in `ids`."""
            return np.bincount(ids, minlength=len(spellings))

        encoded = tokenizer.encode_with_offsets(texts)
        ids = np.concatenate([tokenized.ids for tokenized in encoded])
        initials = [
            text[start : start + 1]
            for text, tokenized in zip(texts, encoded, strict=True)
            for start in tokenized.offsets[:, 0].tolist()
        ]
        counts = count(ids)
        is_punctuation = np.array([_is_punctuation(spelling) for spelling in spellings])
        is_sentence_end = is_punctuation & matches(f".*[{_SENTENCE_ENDS}].*")

        # Any word may be capitalised at the start of a sentence, so only the others are counted.
        is_inner = ~np.roll(is_sentence_end[ids], 1)
        is_capitalised = np.array([initial.isupper() for initial in initials], bool)
        capitalised_counts = count(ids[is_inner & is_capitalised])
        is_name = capitalised_counts > _MIN_CAPITALISED_FRACTION * count(ids[is_inner])

        ends_clause = np.roll(is_punctuation[ids], -1)
        smoothed_clause_ends = count(ids[ends_clause]) + _PRIOR_COUNT * ends_clause.mean()

        # A token may hold only part of a character, and then its uses show which script it is in.
        is_in_unspaced = np.array([bool(UNSPACED.match(initial)) for initial in initials], bool)
        is_unspaced = matches(f"{UNSPACED.pattern}.*") | (2 * count(ids[is_in_unspaced]) > counts)

        english_words = counts[matches(_ENGLISH_WORDS)].sum()
        is_english = question_words and bool(english_words > _MIN_ENGLISH_FRACTION * len(ids))
        return cls(
            is_punctuation=is_punctuation,
            is_sentence_end=is_sentence_end,
            is_hyphen=matches("-"),
            is_common=_most_frequent(np.where(is_punctuation | is_name, 0, counts)),
            is_name=is_name & ~is_punctuation,
            is_number=matches(r"\d.*") | (matches(_NUMERALS) & is_english),
            clause_end_rate=(smoothed_clause_ends / (counts + _PRIOR_COUNT)).astype(np.float32),
            is_date=matches(_DATES),
            is_article=matches(_ARTICLES),
            is_locative=matches(_LOCATIVES),
            openings=_encode_openings(tokenizer) if is_english else _no_openings(),
            closing=tokenizer.encode(["?"])[0][-1:] if is_english else _NO_CLOSING,
            with_space=_spell_with_space(tokenizer, is_unspaced),
        )

    @classmethod
    def without_data(cls, vocab_size: int) -> Self:
        """Return empty tables of token classes, such as names and numbers, with the real shapes.

        They let a training step be compiled without reading a corpus.
        """
        classes = [field.name for field in dataclasses.fields(cls) if field.name.startswith("is_")]
        return cls(
            **dict.fromkeys(classes, np.zeros(vocab_size, bool)),
            clause_end_rate=np.ones(vocab_size, np.float32),
            openings=_no_openings(),
            closing=_NO_CLOSING,
            with_space=_unchanged_spellings(vocab_size),
        )

    @property
    def digest(self) -> str:
        """A hash of the token tables from which training questions are generated.

        It shows whether a resumed run would still see the same data.
        """
        tables = [table for name, table in vars(self).items() if name != "with_space"]
        return hashlib.sha256(b"".join(table.tobytes() for table in tables)).hexdigest()


def sample_texts(sources: Sequence[Source]) -> list[str]:
    """Return a sample of a corpus, which consists of the beginnings of evenly spaced sources."""
    sampled = sources[:: math.ceil(len(sources) / _MAX_SAMPLED_SOURCES)]
    characters = _MAX_SAMPLED_CHARACTERS // len(sampled)
    return [text for source in sampled for text in _first_passages(source, characters)]


def _first_passages(source: Source, characters: int) -> Iterator[str]:
    """Yield the texts of a source's passages until they add up to this many characters."""
    total = 0
    for passage in source.passages():
        if total >= characters:
            return
        yield passage.text
        total += len(passage.text)


def _is_punctuation(spelling: str) -> bool:
    """Return whether a token's text is all punctuation or empty, as that of a space token is."""
    return all(unicodedata.category(character).startswith("P") for character in spelling)


def _most_frequent(counts: Int[np.ndarray, " vocab"]) -> TokenClass:
    """Return a mask of the most frequent tokens, which stand in for a list of function words.

    They are at most 100 tokens, and together make up at most 45% of the `counts`.
    """
    ranked = np.argsort(-counts, kind="stable")[:_MAX_COMMON_TOKENS]
    is_common = np.zeros(len(counts), bool)
    is_common[ranked] = np.cumsum(counts[ranked]) <= _MAX_COMMON_FRACTION * counts.sum()
    return is_common


def _no_openings() -> Int32[np.ndarray, "kinds choices tokens"]:
    """Return a table for the token ids of question words, such as "When", with only padding in it.

    With this table, generated questions get no question word, as for text that is not English.
    """
    return np.full((*np.shape(_OPENINGS), _MAX_OPENING_TOKENS), NO_TOKEN, np.int32)


def _encode_openings(tokenizer: Tokenizer) -> Int32[np.ndarray, "kinds choices tokens"]:
    """Return the padded token ids of English question words, such as "When" and "How many".

    There are several choices for each kind of answer: a thing, date, amount, place or person.
    """
    openings = _no_openings()
    for kind, choices in enumerate(_OPENINGS):
        for choice, ids in enumerate(tokenizer.encode(choices)):
            openings[kind, choice, : len(ids)] = ids[:_MAX_OPENING_TOKENS]
    return openings


def _unchanged_spellings(vocab_size: int) -> Int32[np.ndarray, "vocab 2"]:
    """Return a table whose row `i` is `[NO_TOKEN, i]`, for a tokenizer that needs no space added.

    A row holds the ids that spell token `i` after a space: an optional lone space token, and then a
    token. Here there is no space token, and every token stays itself.
    """
    return np.stack([np.full(vocab_size, NO_TOKEN), np.arange(vocab_size)], axis=1, dtype=np.int32)


def _spell_with_space(
    tokenizer: Tokenizer, is_unspaced: TokenClass
) -> Int32[np.ndarray, "vocab 2"]:
    """Return the one or two token ids that spell each token with a space before it.

    Byte-level and SentencePiece vocabularies keep the space inside a word's first token. So "in"
    becomes " in" if that is a token too, and otherwise a lone space followed by "in".

    Args:
      tokenizer: The model's tokenizer.
      is_unspaced: The tokens of scripts such as Chinese, which have no spaces and get none.
    """
    table = _unchanged_spellings(len(tokenizer.vocabulary))
    if (space := _SPACE_BY_STYLE.get(tokenizer.style)) is None:
        return table
    ids = {token: index for index, token in enumerate(tokenizer.vocabulary)}
    for index, token in enumerate(tokenizer.vocabulary):
        if token.startswith(space) or is_unspaced[index] or index in tokenizer.special:
            continue
        if space + token in ids:
            table[index, 1] = ids[space + token]
        else:
            table[index, 0] = ids.get(space, NO_TOKEN)
    return table
