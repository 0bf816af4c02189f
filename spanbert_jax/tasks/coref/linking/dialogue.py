"""Finds a text's quotations, and the mentions that say who speaks them, and to whom."""

import bisect
import dataclasses
from collections.abc import Iterator, Sequence

from spanbert_jax.document import Document, Edges
from spanbert_jax.tasks.coref.linking.lexicon import Lexicon
from spanbert_jax.tasks.coref.pieces import sentence_edges, spelled

_CLOSERS = {"“": "”", "‘": "’", "«": "»", '"': '"', "'": "'", "`": "'"}
_PAUSES = frozenset([*",.;:!?…—-", "--", "..."])
_STOPS = frozenset(".!?…")
_LONGEST_QUOTATION = 600  # In words. A mark that is never closed must not swallow the text.
_LONGEST_TAG = 30


@dataclasses.dataclass
class Quotation:
    """Its edges include the marks."""

    start: int
    stop: int
    speech: int = 0  # Quotations in a row that are surely one speaker's share it.
    turn: int = 0  # The same, where that is only likely.
    speaker: Edges | None = None
    hearer: Edges | None = None
    tag_stop: int = 0  # Where a tag that follows, such as "said Tom to Mary", ends.


def find_quotations(document: Document) -> list[Quotation]:
    """The outermost ones."""
    return [Quotation(*edges) for edges in _quoted(document)]


def with_speakers(
    document: Document, mentions: Sequence[Edges], lexicon: Lexicon
) -> list[Quotation]:
    """`mentions` are sorted by their starts, the outer before the inner."""
    words, sentences = spelled(document), sentence_edges(document)
    quotations, paragraphs = find_quotations(document), document.paragraph_starts
    starts = [start for start, _ in mentions]

    def read_tag(quotation: Quotation, start: int, stop: int) -> None:
        inside = mentions[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, stop)]
        outer = list(_outermost(words, inside, lexicon))
        verbs = [n for n in range(start, stop) if lexicon.is_speech_verb(words[n])]
        subjects = [
            x
            for x in outer
            if words[x[0]] not in lexicon["objects"] and words[x[0] - 1] not in lexicon["dative"]
        ]
        beside = [x for n in verbs for x in subjects if n - 1 <= x[1] <= n]
        beside += [x for n in verbs for x in subjects if x[0] == n + 1]
        leading = [x for x in subjects if x[0] <= start + 1]
        if start == quotation.stop:
            quotation.speaker = next(iter(leading + beside), None)
        else:
            quotation.speaker = next(iter(beside + leading), None)
        addressed = (x for x in outer if words[x[0] - 1] in lexicon["before_hearer"])
        quotation.hearer = next((x for x in addressed if x != quotation.speaker), None)

    before = Quotation(0, 0)
    for quotation, following in zip(quotations, [*quotations[1:], None], strict=False):
        limit = following.start if following else len(words)
        stop = _end_of_tag(words, quotation.stop, limit, paragraphs or frozenset(), lexicon)
        gap = words[before.stop : quotation.start]
        runs_on = before.tag_stop == quotation.start and bool(gap) and gap[-1] not in _STOPS
        if stop:
            quotation.tag_stop = stop
            read_tag(quotation, quotation.stop, stop)
        elif gap and not runs_on and gap[-1] in (",", ":", "--", "—"):
            sentence = sentences[bisect.bisect_left(sentences, quotation.start) - 1]
            read_tag(quotation, max(sentence, before.stop), quotation.start)
        goes_on = not quotation.speaker and before.tag_stop == quotation.start
        goes_on = goes_on and bool(gap) and quotation.start not in (paragraphs or ())
        quotation.turn = before.turn + (not (runs_on or goes_on))
        quotation.speech = before.speech + (not (runs_on or (goes_on and paragraphs)))
        before = quotation
    return quotations


def is_vocative(words: Sequence[str], span: Edges) -> bool:
    """As in "Come here, Tom." It says nothing of whether the span is quoted."""
    before, after = words[span[0] - 1] if span[0] else ",", words[span[1] : span[1] + 1]
    is_set_off = before in _PAUSES or before in _CLOSERS
    return is_set_off and all(x in _PAUSES for x in after) and "," in (before, *after)


def _quoted(document: Document) -> Iterator[Edges]:
    words, spaces = spelled(document), document.spaces
    # The marks of a corpus stand in their own sentences. Rules may have put them elsewhere.
    edges = set(sentence_edges(document)) if document.sentence_starts[1:] and not spaces else set()
    start: int | None = None

    def opens(index: int) -> bool | None:
        """None where a straight mark could do either."""
        if words[index] not in "\"'":
            return words[index] in _CLOSERS
        after = "".join(words[index + 1 : index + 2])
        if spaces and spaces[index] != all(spaces[index + 1 : index + 2]):
            return spaces[index]
        if index in edges or index + 1 in edges:
            return index in edges
        return False if after in _PAUSES else None

    for index, word in enumerate(words):
        is_over = index in (document.paragraph_starts or ())
        if start is not None and (is_over or index - start > _LONGEST_QUOTATION):
            yield start, index
            start = None
        previous = words[index - 1] if index else "."
        # A single mark may also be an apostrophe, as in "the boys' room".
        is_mark = word not in "'’" or previous in _PAUSES or index in edges
        if start is None:
            if word in _CLOSERS and is_mark and opens(index) is not False:
                start = index
        elif word == words[start] and is_mark and opens(index):
            yield start, index  # A speech of several paragraphs is closed only once.
            start = index
        elif word == _CLOSERS[words[start]] and is_mark:
            yield start, index + 1
            start = None
    if start is not None:
        yield start, len(words)


def _end_of_tag(
    words: Sequence[str], start: int, limit: int, paragraphs: frozenset[int], lexicon: Lexicon
) -> int:
    """0 if no tag follows the quotation that ends at `start`."""
    if start >= limit or start in paragraphs or words[start - 2] not in _PAUSES - {"."}:
        return 0
    is_spoken = any(map(lexicon.is_speech_verb, words[start : min(start + 5, limit)]))
    if not (is_spoken or words[start - 2] == "," or words[start].islower()):
        return 0
    limit = min(limit, start + _LONGEST_TAG)
    return next((n + 1 for n in range(start, limit) if words[n] in _STOPS), limit)


def _outermost(
    words: Sequence[str], mentions: Sequence[Edges], lexicon: Lexicon
) -> Iterator[Edges]:
    done, owners = 0, lexicon["possessives"] - {"her"}  # That may also be an object.
    for start, stop in mentions:
        is_owner = stop - start == 1 and words[start].casefold() in owners
        if start >= done and not is_owner:
            yield start, stop
            done = stop
