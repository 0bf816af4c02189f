"""Rewrites a text so that each mention becomes the name of its cluster. The grammar is English."""

import bisect
import collections
import dataclasses
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from spanbert_jax.document import Edges

_POSSESSIVES = "my|mine|your|yours|thy|thine|his|hers|its|our|ours|their|theirs|whose"
# A name can replace these. Replacing any other pronoun would require rewording the sentence.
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
_POSSESSIVE_ENDING = re.compile(r"(?<=[\w.])['’]s$|(?<=s)['’]$", re.IGNORECASE)
# "her" is a possessive if a word follows it, unless that word is one of these.
_AFTER_POSSESSIVE_HER = re.compile(
    r"\s+(?!(a|an|the|this|that|some|to|of|in|into|on|at|by|for|from|with|about|as|and|or|but|so"
    r"|if|when|what|how|up|down|out|off|away|again|now|then|there|here|too|well|not|is|was|go|be"
    r"|come|know|today|yesterday|tomorrow|his|my|your|our|their|he|she|they|I)\b)\w"
)
_DETERMINER = re.compile(rf"(an?|the|this|that|these|those|her|{_POSSESSIVES})\s", re.IGNORECASE)
_INDEFINITE = re.compile(r"an?\s+(?!(few|lot|little|couple)\b)", re.IGNORECASE)
_SENTENCE_START = re.compile(r"""(\A|[.!?]["”’']?\s|\n\s*\n|(?<!\S)"|“)\s*\Z""")
_CONTRACTION = re.compile(r"['’](m|re|ve|ll|d)\b")
# A mention after these describes or names its entity, or is part of a longer phrase.
_NOT_REFERRING = re.compile(r"\b(an?|the|called|named|known as)\s+\Z", re.IGNORECASE)
_APPOSITION_GAP = re.compile(r"\s*[,(:—]?\s*((also\s+)?(called|named|known as)\s+)?")
_COPULA = re.compile(r"\s*(is|was|are|were|am|became|['’]s)\s+")
_APPOSITIVE_SEPARATOR = re.compile(r"\s*[,()]\s*")
_PLURAL = re.compile(r"([^su']s|men|people|children|police)$|\sand\s", re.IGNORECASE)
_POSTMODIFIER = re.compile(r"\s(of|in|on|at|for|from|with|who|which|that)\s.*")
_DEFINITE = re.compile(r"(the|this|that|these|those)\s", re.IGNORECASE)
_CONTEXT_CHARACTERS = 20  # How much of the text before a mention the patterns look at.
_MIN_AMBIGUOUS_NAME_CONFIDENCE = 0.9


@dataclasses.dataclass(frozen=True)
class Mention:
    """A mention in a plain text.

    Attributes:
        text: The characters of the text from `start` to `end`.
        start: The offset of its first character.
        end: The offset after its last character.
        confidence: The model's probability that this is a mention and belongs to its cluster.
        words: Its `[start, end)` span in words.
    """

    text: str
    start: int
    end: int
    confidence: float = dataclasses.field(default=1.0, compare=False)
    words: Edges | None = dataclasses.field(default=None, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain JSON data."""
        return vars(self) | {"words": list(self.words) if self.words else None}


def replace_mentions(text: str, clusters: Sequence[Sequence[Mention]]) -> str:
    """Return the text with coreferent mentions replaced by a name, such as "she" by "Ann".

    Each cluster is named after its most informative mention. A mention stays if replacing it would
    read wrongly. Of nested mentions, the outermost one that can be replaced is replaced.
    """
    clusters = [_keep_majority_gender(cluster) for cluster in clusters]
    ambiguous = _ambiguous_names(clusters)
    named = [(name, cluster) for cluster in clusters if (name := cluster_name(cluster, ambiguous))]
    pronouns_by_start = {
        mention.start: (name, mention)
        for name, cluster in named
        for mention in cluster
        if _THIRD_PERSON.fullmatch(mention.text)
    }
    name_words = collections.Counter(word for name, _ in named for word in set(name.split()))
    edits = []
    for name, cluster in named:
        mentions = sorted(cluster, key=lambda mention: (mention.start, -mention.end))
        source = next(mention for mention in mentions if name in _candidate_names([mention]))
        replacement = _make_definite(name)
        # A cluster with the name "her dog" is written as "Ann's dog".
        if source.start in pronouns_by_start and source.text.startswith(name):
            owner, pronoun = pronouns_by_start[source.start]
            replacement = _inflect(_make_definite(owner), pronoun, text) + name[len(pronoun.text) :]
        edits += [
            (mention.start, -mention.end, _inflect(replacement, mention, text))
            for mention in _drop_ambiguous(_drop_appositions(mentions, text), name_words)
            if _can_replace(mention, name, text)
        ]
    parts = []
    copied = 0
    for start, negated_end, replacement in sorted(edits):
        if start >= copied:
            parts += [text[copied:start], replacement]
            copied = -negated_end
    return "".join(parts) + text[copied:]


def cluster_name(cluster: Sequence[Mention], ambiguous: Container[str] = ()) -> str | None:
    """Return the phrase that best names a coreference cluster, or None if it has only pronouns.

    A proper name is preferred, then the most frequent mention, and then the earliest.

    Args:
        cluster: The cluster's mentions.
        ambiguous: Names in lower case to avoid, because another cluster has them too.
    """
    counts = collections.Counter(
        name for name in _candidate_names(cluster) if name.casefold() not in ambiguous
    )
    return max(counts, key=lambda name: (_is_proper_name(name), counts[name]), default=None)


def _ambiguous_names(clusters: Sequence[Sequence[Mention]]) -> set[str]:
    """Return the phrases that could name more than one coreference cluster, in lower case.

    Phrases that begin with a determiner, such as "the company", are left out.
    """
    counts: collections.Counter[str] = collections.Counter()
    for cluster in clusters:
        counts.update({name.casefold() for name in _candidate_names(cluster)})
    return {name for name, count in counts.items() if count > 1 and not _DETERMINER.match(name)}


def _keep_majority_gender(cluster: Sequence[Mention]) -> list[Mention]:
    """Return a coreference cluster without the gendered pronouns that disagree with its majority.

    If a cluster has both "he" and "she", the model has made a mistake with one of them.
    """
    genders = [_GENDERS.get(mention.text.lower()) for mention in cluster]
    counts = collections.Counter(gender for gender in genders if gender is not None)
    return [
        mention
        for mention, gender in zip(cluster, genders, strict=True)
        if gender is None or 2 * counts[gender] > counts.total()
    ]


def _candidate_names(cluster: Sequence[Mention]) -> Iterator[str]:
    """Yield the phrases that could name a coreference cluster: its mentions' base forms.

    An apposition such as "the director, Ann Lee," offers its proper name.

    Pronouns and lone verbs are skipped.
    """
    for mention in cluster:
        phrase = _base_form(mention).rstrip(" ,")
        if not _PRONOUN.fullmatch(phrase) and not re.fullmatch("[a-z]+ed", phrase):
            parts = [part for part in _APPOSITIVE_SEPARATOR.split(phrase) if part]
            yield next(filter(_is_proper_name, parts), phrase) if len(parts) == 2 else phrase


def _base_form(mention: Mention) -> str:
    """Return a mention's text without a possessive ending, and with single spaces."""
    return " ".join(_POSSESSIVE_ENDING.sub("", mention.text).split())


def _is_proper_name(phrase: str) -> bool:
    """Return whether every word of a phrase is capitalised, apart from words such as "of"."""
    minor_words = ("the", "of", "for", "and", "&")
    words = [word for word in phrase.split() if word.lower() not in minor_words]
    return bool(words) and all(word[0].isupper() for word in words)


def _make_definite(name: str) -> str:
    """Turn "a battery" into "the battery", since a second "a battery" would be another one."""
    article = _INDEFINITE.match(name)
    return f"the {name[article.end() :]}" if article else name


def _drop_appositions(mentions: list[Mention], text: str) -> Iterator[Mention]:
    """Yield a cluster's sorted mentions, except those that are attached to another of them.

    A mention is attached if the two nest or stand in apposition, or if it is the predicate of the
    other, as in "she is the boss".
    """
    starts = [mention.start for mention in mentions]
    previous_ends = [-1, *itertools.accumulate((mention.end for mention in mentions), max)]
    for index, mention in enumerate(mentions):
        following = bisect.bisect_left(starts, mention.end)
        if previous_ends[index] > mention.start or following > index + 1:
            continue
        gap_before = previous_ends[index], mention.start
        gap_after = mention.end, starts[following] if following < len(starts) else -1
        is_pronoun = _PRONOUN.fullmatch(mention.text)
        if index and not is_pronoun and _COPULA.fullmatch(text, *gap_before):
            continue
        gaps = [gap for gap in (gap_before, gap_after) if 0 <= gap[0] <= gap[1]]
        if is_pronoun or not any(_APPOSITION_GAP.fullmatch(text, *gap) for gap in gaps):
            yield mention


def _drop_ambiguous(
    mentions: Iterable[Mention], name_words: Mapping[str, int]
) -> Iterator[Mention]:
    """Yield a cluster's mentions, except low-confidence names that could mean another entity.

    If a text has two Smiths, an uncertain "Smith" is dropped, and so are the pronouns after it.

    Args:
        mentions: The cluster's mentions, in the order of the text.
        name_words: For each word, the number of clusters that have it in their name.
    """
    is_uncertain = False
    for mention in mentions:
        if not _PRONOUN.fullmatch(mention.text):
            is_uncertain = (
                all(name_words.get(word, 0) > 1 for word in _base_form(mention).split())
                and _is_proper_name(mention.text)
                and mention.confidence < _MIN_AMBIGUOUS_NAME_CONFIDENCE
            )
        if not is_uncertain:
            yield mention


def _can_replace(mention: Mention, name: str, text: str) -> bool:
    """Return whether the sentence keeps its grammar and meaning if a name replaces the mention."""
    phrase = _base_form(mention)
    if _CONTRACTION.match(text, mention.end):
        return False
    if _PRONOUN.fullmatch(phrase):
        agrees_with_verb = phrase.lower() != "they" or _is_plural(name)
        return bool(_THIRD_PERSON.fullmatch(phrase)) and agrees_with_verb
    if name.casefold() in map(str.casefold, (phrase, *_candidate_names([mention]))):
        return False
    if _NOT_REFERRING.search(_text_before(mention, text)) or _APPOSITIVE_SEPARATOR.search(phrase):
        return False
    if not _is_proper_name(phrase):
        # A phrase such as "his father" stays, since replacing "his" is enough to make it clear.
        return bool(_DEFINITE.match(phrase)) and (_is_plural(name) or not _is_plural(phrase))
    # Only a short form of the name is replaced, so that no mistake of the model renames someone.
    short, full = (re.findall(r"\w+", re.sub("^[Tt]he ", "", form)) for form in (phrase, name))
    initials = "".join(word[0] for word in full if word[0].isupper())
    return set(short) <= set(full) or "".join(short) == initials


def _is_plural(name: str) -> bool:
    """Return whether a phrase looks plural. A proper name such as "James" does not."""
    head = _POSTMODIFIER.sub("", name)
    is_one_name = _is_proper_name(head) and not _DETERMINER.match(head) and " and " not in head
    return bool(_PLURAL.search(head)) and not is_one_name


def _inflect(name: str, mention: Mention, text: str) -> str:
    """Adapt a name to replace a mention in `text`, in its capitalisation and possessive ending.

    For example, "Ann" becomes "Ann's" in place of the first word of "her dog".
    """
    if _SENTENCE_START.search(_text_before(mention, text)):
        name = name[0].upper() + name[1:]
    elif _DETERMINER.match(name):
        name = name[0].lower() + name[1:]
    word = mention.text.lower()
    is_possessive_her = word == "her" and _AFTER_POSSESSIVE_HER.match(text, mention.end)
    if is_possessive_her or _POSSESSIVE_ENDING.search(word) or word in _POSSESSIVES.split("|"):
        ends_in_plural_s = name.endswith("s") and (word.startswith("their") or " " in name)
        return name + ("'" if ends_in_plural_s else "'s")
    # At the end of a sentence, "Acme Corp." must not double the full stop.
    return name.removesuffix(".") if text.startswith(".", mention.end) else name


def _text_before(mention: Mention, text: str) -> str:
    """Return the last few characters of the text before a mention."""
    return text[max(mention.start - _CONTEXT_CHARACTERS, 0) : mention.start]
