"""What span selection knows of each piece. It is counted from the corpus, and needs no parser."""

import dataclasses
import hashlib
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float32, Int32

from spanbert_jax.data.sources import Source
from spanbert_jax.tokenizers.base import Tokenizer

Pieces = Bool[np.ndarray, " vocab"]

_SAMPLED_CHARACTERS, _SAMPLED_SOURCES = 3_000_000, 100
_MOST_COMMON, _SHARE_OF_COMMON = 100, 0.45
_SHARE_OF_CAPITALS = 0.6
_PRIOR_USES = 4  # A rare piece is taken to end a clause about as often as any other.
_STOPS = ".!?\u3002\uff01\uff1f\u061f\u0964"

# All that is English is here. Any other language gets queries without a question word.
_SIGNS_OF_ENGLISH, _SHARE_OF_SIGNS = "the|of|and|to", 0.04
_DATES = (
    r"1\d{3}|20\d\d|january|february|march|april|june|july|august|september|october|november"
    "|december"
)
_NUMERALS = (
    "two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twenty|hundred|thousand|million"
    "|billion"
)
_ARTICLES, _LOCATIVES = "the|a|an", "in|at|from|near|to"
# One of each row's openings is drawn. The rows are in the order of `AnswerKind`.
_OPENINGS = (
    ("What", "What", "What", "Which"),
    ("When", "When", "What year", "When"),
    ("How many", "How many", "How much", "What"),
    ("Where", "Where", "What", "Who"),
    ("Who", "Who", "What", "Which"),
)
_LONGEST_OPENING = 4


class AnswerKind:
    THING, DATE, AMOUNT, PLACE, PERSON = range(len(_OPENINGS))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lexicon:
    is_mark: Pieces  # Punctuation, or a line break.
    is_stop: Pieces  # It may end a sentence.
    is_hyphen: Pieces
    is_common: Pieces
    is_name: Pieces
    is_number: Pieces
    # How often punctuation follows. That is high for a noun, and low for a verb or an adjective.
    closing_rate: Float32[np.ndarray, " vocab"]

    is_date: Pieces
    is_article: Pieces
    is_locative: Pieces
    # What opens and closes a query, with -1 for no piece.
    openings: Int32[np.ndarray, "kinds choices pieces"]
    closing: Int32[np.ndarray, " 1"]

    @classmethod
    def of_texts(cls, texts: Sequence[str], tokenizer: Tokenizer, question_words: bool) -> Self:
        spelled = [tokenizer.decode([n]).lower() for n in range(len(tokenizer.pieces))]

        def matching(pattern: str) -> Pieces:
            return np.array(list(map(bool, map(re.compile(pattern).fullmatch, spelled))))

        def count(pieces: np.ndarray) -> np.ndarray:
            return np.bincount(pieces, minlength=len(spelled))

        is_mark = np.array([all(unicodedata.category(c)[0] == "P" for c in x) for x in spelled])
        is_stop = is_mark & matching(f".*[{_STOPS}].*")
        encoded = tokenizer.encode_with_offsets(texts)
        ids = np.concatenate([each.ids for each in encoded])
        has_capital = np.array(
            [
                text[start : start + 1].isupper()
                for text, each in zip(texts, encoded, strict=True)
                for start in each.offsets[:, 0].tolist()
            ],
            bool,
        )
        # Any word may have a capital where a sentence begins.
        is_inner = ~np.roll(is_stop[ids], 1)
        is_name = count(ids[is_inner & has_capital]) > _SHARE_OF_CAPITALS * count(ids[is_inner])
        uses, closes = count(ids), np.roll(is_mark[ids], -1)
        closing_rate = (count(ids[closes]) + _PRIOR_USES * closes.mean()) / (uses + _PRIOR_USES)

        signs = uses[matching(_SIGNS_OF_ENGLISH)].sum()
        is_english = question_words and bool(signs > _SHARE_OF_SIGNS * len(ids))
        openings = np.full((*np.shape(_OPENINGS), _LONGEST_OPENING), -1, np.int32)
        for kind, row in enumerate(_OPENINGS if is_english else ()):
            for own, pieces in zip(openings[kind], tokenizer.encode(row), strict=True):
                own[: len(pieces)] = pieces[:_LONGEST_OPENING]
        return cls(
            is_mark=is_mark,
            is_stop=is_stop,
            is_hyphen=matching("-"),
            is_common=_commonest(uses * ~is_mark * ~is_name),
            is_name=is_name & ~is_mark,
            is_number=matching(r"\d.*") | matching(_NUMERALS) & is_english,
            closing_rate=closing_rate.astype(np.float32),
            is_date=matching(_DATES),
            is_article=matching(_ARTICLES),
            is_locative=matching(_LOCATIVES),
            openings=openings,
            closing=tokenizer.encode(["?"])[0][-1:] if is_english else np.array([-1], np.int32),
        )

    @classmethod
    def without_data(cls, vocab_size: int) -> Self:
        """It has the shapes of any other."""
        none = np.zeros(vocab_size, bool)
        return cls(
            **{x.name: none for x in dataclasses.fields(cls) if x.name.startswith("is_")},
            closing_rate=np.ones(vocab_size, np.float32),
            openings=np.full((*np.shape(_OPENINGS), _LONGEST_OPENING), -1, np.int32),
            closing=np.array([-1], np.int32),
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(x.tobytes() for x in vars(self).values())).hexdigest()


def sample_texts(sources: Sequence[Source]) -> list[str]:
    """The beginnings of evenly spaced sources."""
    chosen = sources[:: math.ceil(len(sources) / _SAMPLED_SOURCES)]
    return [
        text for source in chosen for text in _first(source, _SAMPLED_CHARACTERS // len(chosen))
    ]


def _first(source: Source, characters: int) -> Iterator[str]:
    texts, again = itertools.tee(passage.text for passage in source.passages())
    for text, before in zip(texts, itertools.accumulate(map(len, again), initial=0), strict=False):
        if before >= characters:
            return
        yield text


def _commonest(uses: np.ndarray) -> Pieces:
    """They stand in for a list of function words."""
    ranked = np.argsort(-uses, kind="stable")[:_MOST_COMMON]
    is_common = np.zeros(len(uses), bool)
    is_common[ranked] = np.cumsum(uses[ranked]) <= _SHARE_OF_COMMON * uses.sum()
    return is_common
