"""Splits plain text into words and sentences, roughly as annotated corpora are split."""

import bisect
import functools
import re
import unicodedata
from collections.abc import Container, Sequence
from typing import NamedTuple

from spanbert_jax.tokenizers.words import is_word_by_itself

_TITLES = "Mr|Mrs|Ms|Mme|Mlle|Dr|St|Prof|Rev|Gen|Col|Capt|Lt|Sen|Rep|Gov|Jr|Mt|Inc|Corp|Co|Ltd|vs"
# This pattern is matched against a simplified copy of the text, in which \x01 replaces every
# combining mark and \x02 every Chinese character.
_WORD = r"""(?:[A-Za-z]\.){2,}
    | [A-HJ-Z]\.(?=\s+[A-Z]) | \d+(?:[.,]\d+)+
    | (?i:n't\b | (?<=[\w\x01.])'(?:s|d|m|ll|re|ve)\b)
    | [^\W_](?:(?!(?i:n't)\b)[^\W_]|\x01)* | \S(?:\x01|\u200d\S)*"""
_SOFT_HYPHEN_AND_SKIN_TONES = "\xad\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"
_BLANK_LINE = re.compile(r"\n\s*\n")
# In a text without blank lines, a new line for each speaker's turn starts a paragraph.
_LINE_OF_DIALOGUE = re.compile(r"""[.!?…]["”’']?[ \t\r]*\n(?=[ \t]*["“‘])|[.!?…]["”’][ \t\r]*\n""")
_INITIAL = re.compile(r"(?:[A-Z]\.)+")
# No surname is spelt like these, so after an initial they begin a sentence.
_SENTENCE_OPENERS = set(
    re.findall(
        r"\w+",
        "I You He She It We They My Your His Her Its Our Their The This That These Those There "
        "A But And When Then Now In On At As If After What How Why Yet",
    )
)
_STOPS, _CLOSERS = set(".!?…。！？"), set("\"'”’)]」』）")


class Words(NamedTuple):
    """A text, split into words.

    Attributes:
        words: The words. Each punctuation mark counts as one.
        offsets: Each word's start and exclusive end, in characters of the text.
        spaces: Whether each word has white space before it.
        sentence_starts: The index of each sentence's first word.
        paragraph_starts: The index of each paragraph's first word, except the first paragraph's.
    """

    words: list[str]
    offsets: list[tuple[int, int]]
    spaces: list[bool]
    sentence_starts: list[int]
    paragraph_starts: frozenset[int]


def find_words(text: str, more_titles: Sequence[str] = ()) -> Words:
    """Split a text into words, sentences and paragraphs.

    Args:
        text: The text.
        more_titles: Further abbreviations like "Mr", whose full stop does not end a sentence.
    """
    titles = "|".join([_TITLES, *more_titles])
    pattern = re.compile(rf"(?:{titles}|{titles.upper()})\. | {_WORD}", re.VERBOSE)
    simplified = text.translate(
        {ord(character): _simplify_character(character) for character in set(text)}
    )
    offsets = [word.span() for word in pattern.finditer(simplified)]
    words = [text[start:end] for start, end in offsets]
    breaks = _BLANK_LINE if _BLANK_LINE.search(text.strip()) else _LINE_OF_DIALOGUE
    word_starts = [start for start, _ in offsets]
    paragraph_starts = {bisect.bisect_left(word_starts, gap.end()) for gap in breaks.finditer(text)}
    paragraph_starts -= {0, len(words)}
    spaces = [start > 0 and text[start - 1].isspace() for start in word_starts]
    after_initials = {
        index
        for index in range(1, len(words))
        if words[index] in _SENTENCE_OPENERS and _INITIAL.fullmatch(words[index - 1])
    }
    sentence_starts = find_sentence_starts(words, paragraph_starts | after_initials)
    return Words(words, offsets, spaces, sentence_starts, frozenset(paragraph_starts))


def find_sentence_starts(words: Sequence[str], known: Container[int] = ()) -> list[int]:
    """Return the index of each sentence's first word, including those that are already `known`.

    A sentence starts after a full stop or the like and any closing quotes or brackets, unless the
    next word is in lower case.
    """
    starts = []
    has_stopped = False
    for index, word in enumerate(words):
        is_ending = word in _CLOSERS or (bool(word) and set(word) <= _STOPS)
        if not index or index in known or (has_stopped and not (is_ending or word[:1].islower())):
            starts.append(index)
        has_stopped = is_ending and (has_stopped or word not in _CLOSERS)
    return starts


@functools.lru_cache(4096)
def _simplify_character(character: str) -> str:
    """Map a character to a stand-in for its class, to keep the word-splitting pattern simple.

    Combining marks, soft hyphens and skin tones become U+0001, Chinese characters become U+0002,
    and a curly apostrophe becomes a straight one. Any other character is unchanged.
    """
    category = unicodedata.category(character)
    if category[0] == "M" or character in _SOFT_HYPHEN_AND_SKIN_TONES:
        return "\x01"
    if category[0] == "L" and is_word_by_itself(character):
        return "\x02"
    return "'" if character == "’" else character
