"""Between spans and a tag for each word: BIO, IOB1, IO, BIOES, and its spellings BILOU and BMES."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spanbert_jax.document import Edges, Span
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError

TAG = re.compile(r"[Oo]|([BIESLUMbieslum])(?:[-_](.+))?")
BARE_TYPE = re.compile(r"[^\W\d].*")  # As the scheme IO has it.

_ROLES = {"L": "E", "U": "S", "M": "I"}
_UNTYPED = "_"  # As seqeval calls the type of a bare B or I.


class Chunk(NamedTuple):
    first: int
    stop: int
    label: str
    opening: str  # The letter of its first tag, as a role: B, I, E or S.


def chunks_of(tags: Sequence[str]) -> list[Chunk]:
    """As seqeval and conlleval read them: a tag that continues nothing begins an entity."""
    chunks: list[Chunk] = []
    is_open = False
    for index, tag in enumerate(tags):
        letter, label = tag[0].upper(), tag[2:] or _UNTYPED
        role = _ROLES.get(letter, letter)
        if role in "IE" and is_open and chunks[-1].label == label:
            chunks[-1] = chunks[-1]._replace(stop=index + 1)
        elif role != "O":
            chunks.append(Chunk(index, index + 1, label, role))
        is_open = role in "BI"
    return chunks


class TagReader:
    """Reads a file's tags, and learns their scheme on the way."""

    def __init__(self) -> None:
        self._letters: set[str] = set()
        self._openings: collections.Counter[bool] = collections.Counter()
        self._first_orphan = ""
        self._first_bare: tuple[str, str] | None = None  # A type without a letter, and where.

    def spans(
        self, tags: Sequence[str], words: Sequence[Edges], at: Sequence[str]
    ) -> Iterator[Span]:
        """`at` has each word's location."""
        for tag, location in zip(tags, at, strict=True):
            if TAG.fullmatch(tag):
                self._letters.add(tag[0].upper())
            elif not BARE_TYPE.fullmatch(tag):
                raise unknown_tag(tag, location)
            elif not self._first_bare:
                self._first_bare = tag, location
        if self._first_bare:
            if self._letters - {"O"}:
                raise unknown_tag(*self._first_bare)
            tags = [tag if tag in "Oo" else f"I-{tag}" for tag in tags]
        for chunk in chunks_of(tags):
            self._openings[is_orphan := chunk.opening in "IE"] += 1
            if is_orphan and not self._first_orphan:
                self._first_orphan = at[chunk.first]
            yield Span(words[chunk.first][0], words[chunk.stop - 1][1], chunk.label)

    def scheme(self) -> str:
        """IO, IOB1, or the letters of a beginning, a middle, an end and a single word."""
        if self._first_bare:
            return "IO"
        if self._letters & {"L", "U"}:
            return "BILU"
        if self._letters & {"E", "S"}:
            return "BMES" if "M" in self._letters else "BIES"
        return "IOB1" if self._openings[True] > self._openings[False] else "BIIB"

    def report(self) -> None:
        if self._first_bare and "O" not in self._letters:  # They could be parts of speech.
            raise unknown_tag(*self._first_bare)
        if self._first_orphan and self.scheme() not in ("IO", "IOB1"):
            log.warning(
                f"{self._first_orphan}: a tag continues an entity that has no beginning "
                f"({counted(self._openings[True], 'such tag')}). Each begins one, as in seqeval."
            )


def unknown_tag(tag: str, location: str) -> UserError:
    return UserError(
        f"{location}: {tag[:40]!r} is no tag of a known scheme. Write O, or B-TYPE and I-TYPE, "
        "with E- and S- for BIOES."
    )


def tags_for(layer: Iterable[Span], words: Sequence[Edges], scheme: str = "BIIB") -> list[str]:
    """The spans are in order, and lie on the words' edges."""
    firsts, lasts = ({edges[side]: n for n, edges in enumerate(words)} for side in (0, 1))
    tags = ["O"] * len(words)
    for span in layer:
        first, last = firsts[span.start], lasts[span.end]
        ending = f"-{span.label}" * (span.label != _UNTYPED)
        if scheme == "IO":
            tags[first : last + 1] = [span.label] * (last + 1 - first)
            continue
        if scheme == "IOB1":
            touches = first and tags[first - 1] in (f"B{ending}", f"I{ending}")
            letters = ("B" if touches else "I") + "I" * (last - first)
        else:
            letters = scheme[0] + scheme[1] * (last - first - 1) + scheme[2]
            letters = letters if first < last else scheme[3]
        tags[first : last + 1] = [letter + ending for letter in letters]
    return tags
