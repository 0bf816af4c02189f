"""Finds words and sentences in plain text, much as the corpora are tokenised."""

import bisect
import functools
import re
import unicodedata
from collections.abc import Container, Sequence
from typing import NamedTuple

from spanbert_jax.tokenizers.words import stands_alone

_TITLES = "Mr|Mrs|Ms|Mme|Mlle|Dr|St|Prof|Rev|Gen|Col|Capt|Lt|Sen|Rep|Gov|Jr|Mt|Inc|Corp|Co|Ltd|vs"
# This reads a stand-in of the text, in which \1 is any combining mark and \2 a Chinese character.
_WORD = r"""(?:[A-Za-z]\.){2,}
    | [A-HJ-Z]\.(?=\s+[A-Z]) | \d+(?:[.,]\d+)+
    | (?i:n't\b | (?<=[\w\x01.])'(?:s|d|m|ll|re|ve)\b)
    | [^\W_](?:(?!(?i:n't)\b)[^\W_]|\x01)* | \S(?:\x01|\u200d\S)*"""
_SOFT_HYPHEN_AND_SKIN_TONES = "\xad\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"
_BLANK_LINE = re.compile(r"\n\s*\n")
# A text without blank lines may still give each turn a line.
_LINE_OF_DIALOGUE = re.compile(r"""[.!?…]["”’']?[ \t\r]*\n(?=[ \t]*["“‘])|[.!?…]["”’][ \t\r]*\n""")
_INITIAL = re.compile(r"(?:[A-Z]\.)+")
# No surname is spelt like these, so after an initial they begin a sentence.
_OPENERS = set(
    re.findall(
        r"\w+",
        "I You He She It We They My Your His Her Its Our Their The This That These Those There "
        "A But And When Then Now In On At As If After What How Why Yet",
    )
)
_STOPS, _CLOSERS = set(".!?…。！？"), set("\"'”’)]」』）")


class Words(NamedTuple):
    words: list[str]
    offsets: list[tuple[int, int]]
    spaces: list[bool]  # Whether each has one before it.
    sentence_starts: list[int]
    paragraph_starts: frozenset[int]


def find_words(text: str, more_titles: Sequence[str] = ()) -> Words:
    titles = "|".join([_TITLES, *more_titles])
    pattern = re.compile(rf"(?:{titles}|{titles.upper()})\. | {_WORD}", re.VERBOSE)
    stand_in = text.translate({ord(character): _stand_in(character) for character in set(text)})
    offsets = [word.span() for word in pattern.finditer(stand_in)]
    words = [text[start:end] for start, end in offsets]
    breaks = _BLANK_LINE if _BLANK_LINE.search(text.strip()) else _LINE_OF_DIALOGUE
    starts = [start for start, _ in offsets]
    paragraph_starts = {bisect.bisect_left(starts, x.end()) for x in breaks.finditer(text)}
    paragraph_starts -= {0, len(words)}
    spaces = [start > 0 and text[start - 1].isspace() for start, _ in offsets]
    after_initials = {
        index
        for index in range(1, len(words))
        if words[index] in _OPENERS and _INITIAL.fullmatch(words[index - 1])
    }
    starts = find_sentence_starts(words, paragraph_starts | after_initials)
    return Words(words, offsets, spaces, starts, frozenset(paragraph_starts))


def find_sentence_starts(words: Sequence[str], known: Container[int] = ()) -> list[int]:
    starts, has_stopped = [], False
    for index, word in enumerate(words):
        trails = word in _CLOSERS or (bool(word) and set(word) <= _STOPS)
        if not index or index in known or (has_stopped and not (trails or word[:1].islower())):
            starts.append(index)
        has_stopped = trails and (has_stopped or word not in _CLOSERS)
    return starts


@functools.lru_cache(4096)
def _stand_in(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "M" or character in _SOFT_HYPHEN_AND_SKIN_TONES:
        return "\x01"
    if category[0] == "L" and stands_alone(character):
        return "\x02"
    return "'" if character == "’" else character
