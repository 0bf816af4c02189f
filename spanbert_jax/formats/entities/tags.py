"""Converts between spans and a tag for each word.

The schemes are BIO, IOB1, IO and BIOES, which is also spelt BILOU and BMES. A tag's letter may
come before its type (B-PER) or after it (PER-B).
"""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spanbert_jax.document import Edges, Span
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError

# What some corpora write in place of the letter O.
OTHER_OUTSIDE_TAGS = ("0", "-", "_")

_PREFIX_TAG = re.compile(r"([BIESLUMbieslum])(?:[-_](.+))?")
_SUFFIX_TAG = re.compile(r"(.+)([-_])([BIESLUMbi])")
_BARE_TYPE = re.compile(r"[^\W\d].*")  # A tag of the IO scheme.
_ROLES = {"L": "E", "U": "S", "M": "I"}
_UNTYPED = "_"  # This is seqeval's name for the type of a bare B or I.


class Tag(NamedTuple):
    """A parsed tag."""

    letter: str  # In upper case. It is O for a word outside any entity.
    label: str
    suffix_mark: str = ""  # The character before the letter, if the letter comes last.


class Chunk(NamedTuple):
    """An entity in a sequence of tags."""

    first: int
    stop: int
    label: str
    opening: str  # The role of its first tag: B, I, E or S.


class Scheme(NamedTuple):
    """How a file writes its tags."""

    # "IO", "IOB1", or the letters of an entity's first, middle, last and only word.
    letters: str = "BIIB"
    suffix_mark: str = ""
    outside: str = "O"


@functools.lru_cache(4096)
def parse_tag(tag: str) -> Tag | None:
    """Split a tag such as O, B-PER or PER-B into its BIO prefix and type, or return None."""
    if tag in ("O", "o"):
        return Tag("O", "")
    if match := _PREFIX_TAG.fullmatch(tag):
        return Tag(match[1].upper(), match[2] or _UNTYPED)
    if match := _SUFFIX_TAG.fullmatch(tag):
        return Tag(match[3].upper(), match[1], match[2])
    return None


def is_tag(text: str) -> bool:
    """Return whether a string is a tag such as B-PER or O, or a stand-in for O: 0, - or _."""
    return parse_tag(text) is not None or text in OTHER_OUTSIDE_TAGS


def chunks_of(tags: Sequence[str]) -> list[Chunk]:
    """Group a sequence of tags such as B-PER into entities, as seqeval and conlleval do.

    An I- tag that continues nothing begins an entity, and a bare type such as PER counts as I-PER.
    """
    chunks: list[Chunk] = []
    is_open = False
    for index, tag in enumerate(tags):
        if tag in ("O", "o") or tag in OTHER_OUTSIDE_TAGS:
            is_open = False
            continue
        letter, label, _ = parse_tag(tag) or Tag("I", tag)
        role = _ROLES.get(letter, letter)
        if role in "IE" and is_open and chunks[-1].label == label:
            chunks[-1] = Chunk(chunks[-1].first, index + 1, label, chunks[-1].opening)
        else:
            chunks.append(Chunk(index, index + 1, label, role))
        is_open = role in "BI"
    return chunks


def scheme_of(tags: Iterable[str]) -> Scheme:
    """Return the tagging scheme (BIO, BIOES, BILOU or BMES) that a set of tags belongs to.

    IOB1 has the same tags as BIO, so it is reported as BIO.
    """
    tags = list(tags)
    parsed = [tag for tag in map(parse_tag, tags) if tag and tag.letter != "O"]
    letters = {tag.letter for tag in parsed}
    if letters & {"L", "U"}:
        name = "BILU"
    elif letters & {"E", "S"}:
        name = "BMES" if "M" in letters else "BIES"
    else:
        name = "BIIB"
    outside = next((tag for tag in ("O", *OTHER_OUTSIDE_TAGS) if tag in tags), "O")
    return Scheme(name, parsed[0].suffix_mark if parsed else "", outside)


class TagReader:
    """Reads the tags of one file, and learns their scheme on the way."""

    def __init__(self) -> None:
        """Prepare to read one file's entity tags, with none seen yet."""
        self._first_locations: dict[str, str] = {}  # Where each distinct tag first occurs.
        self._entities = 0
        self._orphans = 0  # The entities whose first tag is one that continues an entity.
        self._first_orphan = ""

    def spans(
        self, tags: Sequence[str], words: Sequence[Edges], locations: Sequence[str]
    ) -> list[Span]:
        """Return the entities of one sentence, given each word's tag, offsets and location."""
        for tag, location in zip(tags, locations, strict=True):
            if tag not in self._first_locations:
                if not (parse_tag(tag) or tag in OTHER_OUTSIDE_TAGS or _BARE_TYPE.fullmatch(tag)):
                    raise unknown_tag(tag, location)
                self._first_locations[tag] = location
        spans = []
        for chunk in chunks_of(tags):
            if chunk.opening in "IE":
                self._orphans += 1
                self._first_orphan = self._first_orphan or locations[chunk.first]
            spans.append(Span(words[chunk.first][0], words[chunk.stop - 1][1], chunk.label))
        self._entities += len(spans)
        return spans

    def finish(self) -> Scheme:
        """Return the tagging scheme, such as BIO, of all the tags read, and refuse a mixture."""
        seen = self._first_locations
        letters = {tag.letter for tag in map(parse_tag, seen) if tag}
        bare = [tag for tag in seen if not parse_tag(tag) and tag not in OTHER_OUTSIDE_TAGS]
        # Types without letters are the IO scheme. Without any O, they could be parts of speech.
        if bare and letters != {"O"}:
            raise unknown_tag(bare[0], seen[bare[0]])
        if "O" in letters and "-" in seen:  # Beside O, spaCy writes a dash for an unknown tag.
            raise unknown_tag("-", seen["-"])
        for tag in OTHER_OUTSIDE_TAGS:
            if tag in seen:
                log.info(f"{seen[tag]}: reading the tag {tag!r} as O, for words outside entities.")
        scheme = scheme_of(seen)
        if bare:
            return scheme._replace(letters="IO")
        if scheme.letters == "BIIB" and 2 * self._orphans > self._entities:
            return scheme._replace(letters="IOB1")
        if self._orphans:
            log.warning(
                f"{self._first_orphan}: a tag continues an entity that has no beginning "
                f"({format_count(self._orphans, 'such tag')}). Each is read as the beginning of an "
                "entity, as in seqeval."
            )
        return scheme


def unknown_tag(tag: str, location: str) -> UserError:
    """Return the error for a tag that cannot be read."""
    return UserError(
        f"{location}: {tag[:40]!r} is no tag of a known scheme, or not of the one that the other "
        "tags use. Change it in the file to O, or to B-TYPE and I-TYPE, with E- and S- for BIOES."
    )


def tags_for(layer: Iterable[Span], words: Sequence[Edges], scheme: Scheme = Scheme()) -> list[str]:
    """Return a tag such as B-PER or O for each word, in the tagging scheme `scheme`.

    `layer` has spans that are sorted, do not overlap, and begin and end at the offsets in `words`.
    """
    firsts = {start: index for index, (start, _) in enumerate(words)}
    lasts = {end: index for index, (_, end) in enumerate(words)}
    tags = [scheme.outside] * len(words)
    previous = None  # The word after the previous entity, and that entity's type.
    for span in layer:
        first, stop = firsts[span.start], lasts[span.end] + 1
        if scheme.letters == "IO":
            tags[first:stop] = [span.label] * (stop - first)
            continue
        if scheme.letters == "IOB1":
            letters = ("B" if previous == (first, span.label) else "I") + "I" * (stop - first - 1)
        else:
            opening, middle, closing, single = list(scheme.letters)
            letters = (
                opening + middle * (stop - first - 2) + closing if stop > first + 1 else single
            )
        tags[first:stop] = [_spell_tag(letter, span.label, scheme) for letter in letters]
        previous = stop, span.label
    return tags


def _spell_tag(letter: str, label: str, scheme: Scheme) -> str:
    """Join a prefix such as B and an entity type into B-PER, or PER-B if `scheme` says so."""
    if label == _UNTYPED:
        return letter
    return f"{label}{scheme.suffix_mark}{letter}" if scheme.suffix_mark else f"{letter}-{label}"
