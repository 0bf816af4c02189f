"""Rewrites a text with each mention as its cluster's name. The grammar is English."""

import bisect
import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

from spanbert_jax.documents.document import Edges

_POSSESSIVES = "my|mine|your|yours|thy|thine|his|hers|its|our|ours|their|theirs|whose"
_PRONOUN = re.compile(
    rf"{_POSSESSIVES}|i|me|you|thou|thee|ye|he|him|she|her|it|we|us|they|them|this|that|these"
    r"|those|who|whom|which|one|(my|your|thy|him|her|it|our|them|one)sel(f|ves)",
    re.IGNORECASE,
)
_ENDING = re.compile(r"(?<=\w)['’]s$|(?<=s)['’]$", re.IGNORECASE)
# "her" is a possessive before a word, unless that is one of these.
_AFTER_POSSESSIVE_HER = re.compile(
    r"\s+(?!(a|an|the|this|that|some|to|of|in|into|on|at|by|for|from|with|about|as|and|or|but|so"
    r"|if|when|what|how|up|down|out|off|away|again|now|then|there|here|too|well|not|is|was|go|be"
    r"|come|know|today|yesterday|tomorrow|his|my|your|our|their|he|she|they|I)\b)\w"
)
_CAPITAL_ONLY_AT_A_START = re.compile(
    rf"(a|an|the|this|that|these|those|her|{_POSSESSIVES})\s", re.I
)
_SENTENCE_START = re.compile(r"""(\A|[.!?]["”’']?\s|\n\s*\n|(?<!\S)"|“)\s*\Z""")
_CONTRACTION = re.compile(r"['’](m|re|ve|ll|d)\b")
_LOOK_BACK = 20


@dataclasses.dataclass(frozen=True)
class Mention:
    """In a plain text: `text` is its characters from `start` to `end`."""

    text: str
    start: int
    end: int
    # That it is a mention, and of its cluster.
    confidence: float = dataclasses.field(default=1.0, compare=False)
    words: Edges | None = dataclasses.field(default=None, compare=False)


def replace_mentions(text: str, clusters: Sequence[Sequence[Mention]]) -> str:
    """Of nested mentions, the outermost that differs from its name is replaced."""
    named = [(name, cluster) for cluster in clusters if (name := name_of(cluster))]
    pronouns = {
        x.start: (name, x) for name, own in named for x in own if _PRONOUN.fullmatch(x.text)
    }
    edits = []
    for name, cluster in named:
        whole = [x for x in cluster if _bare(x).casefold() == name.casefold()]
        # "her dog" is named "Ann's dog".
        if whole[0].start in pronouns and pronouns[whole[0].start][0] != name:
            owner, pronoun = pronouns[whole[0].start]
            name = _inflected(owner, pronoun, text) + name[len(pronoun.text) :]
        whole.sort(key=lambda x: x.start)
        starts = [x.start for x in whole]
        reach = [-1, *itertools.accumulate((x.end for x in whole), max)]
        edits += [
            (x.start, -x.end, _inflected(name, x, text))
            for x in cluster
            if not _CONTRACTION.match(text, x.end)
            and x.end > reach[bisect.bisect_right(starts, x.start)]  # It is not within its name.
        ]
    parts, done = [], 0
    for start, negated_end, replacement in sorted(edits):
        if start >= done:
            parts += [text[done:start], replacement]
            done = -negated_end
    return "".join(parts) + text[done:]


def name_of(cluster: Sequence[Mention]) -> str | None:
    """The most frequent mention that is no pronoun, with proper names first; else the earliest."""
    counts = collections.Counter(_bare(x) for x in cluster if not _PRONOUN.fullmatch(x.text))

    def rank(name: str) -> tuple[bool, int]:
        return all(word[0].isupper() for word in name.split()), counts[name]

    return max(counts, key=rank, default=None)


def _bare(mention: Mention) -> str:
    return " ".join(_ENDING.sub("", mention.text).split())


def _inflected(name: str, mention: Mention, text: str) -> str:
    if _SENTENCE_START.search(text[max(mention.start - _LOOK_BACK, 0) : mention.start]):
        name = name[0].upper() + name[1:]
    elif _CAPITAL_ONLY_AT_A_START.match(name):
        name = name[0].lower() + name[1:]
    word = mention.text.lower()
    is_her = word == "her" and _AFTER_POSSESSIVE_HER.match(text, mention.end)
    is_possessive = is_her or _ENDING.search(word) or word in _POSSESSIVES.split("|")
    is_plural = word.startswith(("their", "our")) and name.endswith("s")
    return name + ("'" if is_plural else "'s") if is_possessive else name
