"""Rewrites a text with each mention as its cluster's name. The grammar is English."""

import bisect
import collections
import dataclasses
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from spanbert_jax.document import Edges

_POSSESSIVES = "my|mine|your|yours|thy|thine|his|hers|its|our|ours|their|theirs|whose"
# A name fits where these stand. Any other pronoun would need another verb or sentence.
_THIRD_PERSON = re.compile("he|him|his|she|her|hers|it|its|they|them|their|theirs", re.IGNORECASE)
_PRONOUN = re.compile(
    rf"{_POSSESSIVES}|{_THIRD_PERSON.pattern}|i|me|you|thou|thee|ye|we|(?-i:[Uu]s)|this|that|these"
    r"|those|here|there|(?-i:[Ww]ho)|whom|which|one|(my|your|thy|him|her|it|our|them|one)sel(f|ves)",
    re.IGNORECASE,
)
_GENDERS = {
    word: gender
    for gender, words in enumerate(("he him his", "she her hers", "it its"))
    for word in words.split()
}
_ENDING = re.compile(r"(?<=[\w.])['’]s$|(?<=s)['’]$", re.IGNORECASE)
# "her" is a possessive before a word, unless that is one of these.
_AFTER_POSSESSIVE_HER = re.compile(
    r"\s+(?!(a|an|the|this|that|some|to|of|in|into|on|at|by|for|from|with|about|as|and|or|but|so"
    r"|if|when|what|how|up|down|out|off|away|again|now|then|there|here|too|well|not|is|was|go|be"
    r"|come|know|today|yesterday|tomorrow|his|my|your|our|their|he|she|they|I)\b)\w"
)
_DETERMINED = re.compile(rf"(an?|the|this|that|these|those|her|{_POSSESSIVES})\s", re.IGNORECASE)
_INDEFINITE = re.compile(r"an?\s+(?!(few|lot|little|couple)\b)", re.IGNORECASE)
_SENTENCE_START = re.compile(r"""(\A|[.!?]["”’']?\s|\n\s*\n|(?<!\S)"|“)\s*\Z""")
_CONTRACTION = re.compile(r"['’](m|re|ve|ll|d)\b")
# A mention after these describes or names its entity, or is part of a longer phrase.
_NOT_REFERRING = re.compile(r"\b(an?|the|called|named|known as)\s+\Z", re.IGNORECASE)
_APPOSITION = re.compile(r"\s*[,(:—]?\s*((also\s+)?(called|named|known as)\s+)?")
_COPULA = re.compile(r"\s*(is|was|are|were|am|became|['’]s)\s+")
_APPOSITIVE = re.compile(r"\s*[,()]\s*")
_PLURAL = re.compile(r"([^su']s|men|people|children|police)$|\sand\s", re.IGNORECASE)
_PHRASE_END = re.compile(r"\s(of|in|on|at|for|from|with|who|which|that)\s.*")
_DEFINITE = re.compile(r"(the|this|that|these|those)\s", re.IGNORECASE)
_LOOK_BACK, _SURE = 20, 0.9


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
    """Of nested mentions, the outermost that can be is replaced."""
    clusters = [_of_one_gender(cluster) for cluster in clusters]
    users = collections.Counter(x for own in clusters for x in {y.casefold() for y in _names(own)})
    shared = {name for name, count in users.items() if count > 1 and not _DETERMINED.match(name)}
    named = [(name, own) for own in clusters if (name := name_of(own, shared))]
    pronouns = {
        x.start: (name, x) for name, own in named for x in own if _THIRD_PERSON.fullmatch(x.text)
    }
    words = collections.Counter(x for name, _ in named for x in set(name.split()))
    edits = []
    for name, cluster in named:
        mentions = sorted(cluster, key=lambda x: (x.start, -x.end))
        source, shown = next(x for x in mentions if name in _names([x])), _definite(name)
        # "her dog" is named "Ann's dog".
        if source.start in pronouns and source.text.startswith(name):
            owner, pronoun = pronouns[source.start]
            shown = _inflected(_definite(owner), pronoun, text) + name[len(pronoun.text) :]
        edits += [
            (x.start, -x.end, _inflected(shown, x, text))
            for x in _beyond_doubt(_standing_alone(mentions, text), words)
            if _can_become(name, x, text)
        ]
    parts, done = [], 0
    for start, negated_end, replacement in sorted(edits):
        if start >= done:
            parts += [text[done:start], replacement]
            done = -negated_end
    return "".join(parts) + text[done:]


def name_of(cluster: Sequence[Mention], shared: Container[str] = ()) -> str | None:
    """The most frequent mention that is no pronoun, with proper names first; else the earliest.

    A name that is `shared` with another cluster would not say which is meant.
    """
    counts = collections.Counter(x for x in _names(cluster) if x.casefold() not in shared)
    return max(counts, key=lambda name: (_is_proper(name), counts[name]), default=None)


def _of_one_gender(cluster: Sequence[Mention]) -> list[Mention]:
    """With both "he" and "she", one is a slip of the model, so only a majority is believed."""
    genders = [_GENDERS.get(x.text.lower()) for x in cluster]
    counts = collections.Counter(x for x in genders if x is not None)
    believed = {None, *(x for x, count in counts.items() if 2 * count > counts.total())}
    return [x for x, gender in zip(cluster, genders, strict=True) if gender in believed]


def _names(cluster: Sequence[Mention]) -> Iterator[str]:
    """In "the director, Ann Lee," that is the proper name. A lone verb names nothing."""
    for mention in cluster:
        bare = _bare(mention).rstrip(" ,")
        if not _PRONOUN.fullmatch(bare) and not re.fullmatch("[a-z]+ed", bare):
            parts = [x for x in _APPOSITIVE.split(bare) if x]
            yield next(filter(_is_proper, parts), bare) if len(parts) == 2 else bare


def _bare(mention: Mention) -> str:
    return " ".join(_ENDING.sub("", mention.text).split())


def _is_proper(name: str) -> bool:
    words = [x for x in name.split() if x.lower() not in ("the", "of", "for", "and", "&")]
    return bool(words) and all(word[0].isupper() for word in words)


def _definite(name: str) -> str:
    """A second "a battery" would be another battery."""
    found = _INDEFINITE.match(name)
    return f"the {name[found.end() :]}" if found else name


def _standing_alone(mentions: list[Mention], text: str) -> Iterator[Mention]:
    """Leaves out those that nest with, or stand in apposition to, another of their cluster."""
    starts = [x.start for x in mentions]
    reach = [-1, *itertools.accumulate((x.end for x in mentions), max)]
    for number, mention in enumerate(mentions):
        following = bisect.bisect_left(starts, mention.end)
        if reach[number] > mention.start or following > number + 1:
            continue
        before = reach[number], mention.start
        after = mention.end, starts[following] if following < len(starts) else -1
        is_pronoun = _PRONOUN.fullmatch(mention.text)
        if number and not is_pronoun and _COPULA.fullmatch(text, *before):
            continue
        gaps = [gap for gap in (before, after) if 0 <= gap[0] <= gap[1]]
        if is_pronoun or not any(_APPOSITION.fullmatch(text, *gap) for gap in gaps):
            yield mention


def _beyond_doubt(mentions: Iterable[Mention], words: Mapping[str, int]) -> Iterator[Mention]:
    """With two Smiths, a doubtful "Smith" is left out, and so are the pronouns that follow it.

    `words` counts the clusters that have each word in their name.
    """
    is_doubtful = False
    for mention in mentions:
        if not _PRONOUN.fullmatch(mention.text):
            is_shared = all(words.get(word, 0) > 1 for word in _bare(mention).split())
            is_doubtful = is_shared and _is_proper(mention.text) and mention.confidence < _SURE
        if not is_doubtful:
            yield mention


def _can_become(name: str, mention: Mention, text: str) -> bool:
    """Whether the sentence would still be grammatical, and say the same."""
    bare = _bare(mention)
    before = text[max(mention.start - _LOOK_BACK, 0) : mention.start]
    if _CONTRACTION.match(text, mention.end):
        return False
    if _PRONOUN.fullmatch(bare):
        return bool(_THIRD_PERSON.fullmatch(bare)) and (bare.lower() != "they" or _is_plural(name))
    if name.casefold() in map(str.casefold, (bare, *_names([mention]))):
        return False
    if _NOT_REFERRING.search(before) or _APPOSITIVE.search(bare):
        return False
    if not _is_proper(bare):
        # "his father" needs only its owner's name to be understood.
        return bool(_DEFINITE.match(bare)) and (_is_plural(name) or not _is_plural(bare))
    # Only a short form is replaced, so that no slip of the model gives someone another's name.
    own, full = (re.findall(r"\w+", re.sub("^[Tt]he ", "", x)) for x in (bare, name))
    return set(own) <= set(full) or "".join(own) == "".join(x[0] for x in full if x[0].isupper())


def _is_plural(name: str) -> bool:
    """A proper name may end in s and be one person."""
    head = _PHRASE_END.sub("", name)
    is_one_name = _is_proper(head) and not _DETERMINED.match(head) and " and " not in head
    return bool(_PLURAL.search(head)) and not is_one_name


def _inflected(name: str, mention: Mention, text: str) -> str:
    if _SENTENCE_START.search(text[max(mention.start - _LOOK_BACK, 0) : mention.start]):
        name = name[0].upper() + name[1:]
    elif _DETERMINED.match(name):
        name = name[0].lower() + name[1:]
    word = mention.text.lower()
    is_her = word == "her" and _AFTER_POSSESSIVE_HER.match(text, mention.end)
    is_possessive = is_her or _ENDING.search(word) or word in _POSSESSIVES.split("|")
    if is_possessive:
        return name + (
            "'" if name.endswith("s") and (word.startswith("their") or " " in name) else "'s"
        )
    # "Acme Corp." brings the full stop of a sentence that it ends.
    return name.removesuffix(".") if text.startswith(".", mention.end) else name
