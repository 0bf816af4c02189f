"""Finds the quotations in a text, and the mentions that say who speaks each one and to whom.

A speech tag is the narration that attributes a quotation, such as "said Tom to Mary".
"""

import bisect
import dataclasses
from collections.abc import Container, Iterator, Sequence

from spanbert_jax.document import Edges
from spanbert_jax.tasks.coref.linking.lexicon import Lexicon
from spanbert_jax.tasks.coref.words import SplitText

# Each opening quotation mark, with the mark that closes it.
_CLOSING_MARKS = {"“": "”", "‘": "’", "«": "»", '"': '"', "'": "'", "`": "'"}
_PAUSES = frozenset([*",.;:!?…—-", "--", "..."])
_SENTENCE_ENDS = frozenset(".!?…")
_MAX_QUOTATION_WORDS = 600  # A mark that is never closed must not swallow the rest of the text.
_MAX_TAG_WORDS = 30


@dataclasses.dataclass
class Quotation:
    """A quotation and what is known about its speaker. Positions count in words.

    Attributes:
        start: The position of the opening mark.
        stop: The position after the closing mark.
        speech: A number that consecutive quotations share if they certainly have one speaker.
        turn: A number that consecutive quotations share if they probably have one speaker.
        speaker: The mention that the speech tag names as the speaker.
        hearer: The mention that the speech tag names as the person spoken to.
        tag_stop: The end of the speech tag that follows the quotation, or 0 if none follows.
    """

    start: int
    stop: int
    speech: int = 0
    turn: int = 0
    speaker: Edges | None = None
    hearer: Edges | None = None
    tag_stop: int = 0


def find_quotations(text: SplitText) -> Iterator[Edges]:
    """Yield the span of words of each outermost quotation, including its quotation marks."""
    words = text.words
    # A corpus keeps each mark in the sentence that it belongs to. Our own rules may not.
    sentence_edges = set(text.sentence_edges) if text.has_gold_sentences else set()
    start: int | None = None
    for index, word in enumerate(words):
        begins_paragraph = index in (text.paragraph_starts or ())
        if start is not None and (begins_paragraph or index - start > _MAX_QUOTATION_WORDS):
            yield start, index
            start = None
        previous = words[index - 1] if index else "."
        # A single mark may also be an apostrophe, as in "the boys' room".
        if word in "'’" and previous not in _PAUSES and index not in sentence_edges:
            continue
        if start is None:
            if word in _CLOSING_MARKS and _is_opening(text, index, sentence_edges) is not False:
                start = index
        elif word == words[start] and _is_opening(text, index, sentence_edges):
            yield start, index  # A speech of several paragraphs is closed only after the last.
            start = index
        elif word == _CLOSING_MARKS[words[start]]:
            yield start, index + 1
            start = None
    if start is not None:
        yield start, len(words)


def attribute_quotations(
    text: SplitText, mentions: Sequence[Edges], lexicon: Lexicon
) -> list[Quotation]:
    """Find a text's quotations, and work out by rules who speaks each one and to whom.

    The quotations are also numbered by their turn in the dialogue.

    Args:
        text: The text.
        mentions: Its mentions, sorted by their starts, with the outer before the inner.
        lexicon: The word lists.
    """
    words, paragraph_starts = text.words, text.paragraph_starts or frozenset()
    quotations = [Quotation(*edges) for edges in find_quotations(text)]
    mention_starts = [start for start, _ in mentions]

    def read_tag(quotation: Quotation, start: int, stop: int) -> None:
        """Set a quotation's speaker and hearer from the narration in `words[start:stop]`.

        That narration is a speech tag, such as "said Tom to Mary".
        """
        first, last = (bisect.bisect_left(mention_starts, edge) for edge in (start, stop))
        candidates = list(_outermost_mentions(words, mentions[first:last], lexicon))
        tag = range(start, stop)
        quotation.speaker = _find_speaker(words, tag, candidates, start == quotation.stop, lexicon)
        hearers = (span for span in candidates if words[span[0] - 1] in lexicon["before_hearer"])
        quotation.hearer = next((span for span in hearers if span != quotation.speaker), None)

    previous = Quotation(0, 0)
    for quotation, following in zip(quotations, [*quotations[1:], None], strict=False):
        limit = following.start if following else len(words)
        quotation.tag_stop = _find_tag_end(words, quotation.stop, limit, paragraph_starts, lexicon)
        narration = words[previous.stop : quotation.start]
        follows_tag = previous.tag_stop == quotation.start and bool(narration)
        # As in: "Well," he said, "go."
        continues_sentence = follows_tag and narration[-1] not in _SENTENCE_ENDS
        if quotation.tag_stop:
            read_tag(quotation, quotation.stop, quotation.tag_stop)
        elif narration and not continues_sentence and narration[-1] in (",", ":", "--", "—"):
            sentence = bisect.bisect_left(text.sentence_edges, quotation.start) - 1
            read_tag(quotation, max(text.sentence_edges[sentence], previous.stop), quotation.start)
        # As in: "Who?" he asked. "Me?" This is certain only if the text shows its paragraphs.
        continues_paragraph = (
            follows_tag and not quotation.speaker and quotation.start not in paragraph_starts
        )
        is_same_turn = continues_sentence or continues_paragraph
        is_same_speech = continues_sentence or (continues_paragraph and bool(paragraph_starts))
        quotation.turn = previous.turn if is_same_turn else previous.turn + 1
        quotation.speech = previous.speech if is_same_speech else previous.speech + 1
        previous = quotation
    return quotations


def is_vocative(words: Sequence[str], span: Edges) -> bool:
    """Return whether punctuation sets a span off as a form of address, as in "Come here, Tom".

    The caller must check that the span lies within a quotation.
    """
    start, stop = span
    before = words[start - 1] if start else ","
    after = words[stop : stop + 1]
    is_set_off = before in _PAUSES or before in _CLOSING_MARKS
    return is_set_off and all(word in _PAUSES for word in after) and "," in (before, *after)


def _is_opening(text: SplitText, index: int, sentence_edges: Container[int]) -> bool | None:
    """Return True if the quotation mark at word `index` opens a quotation, False if it closes.

    The result is None if the spaces, punctuation and sentence boundaries around it do not tell.
    """
    words, spaces = text.words, text.spaces
    if words[index] not in "\"'":
        return words[index] in _CLOSING_MARKS
    if spaces and spaces[index] != all(spaces[index + 1 : index + 2]):
        return spaces[index]
    if index in sentence_edges or index + 1 in sentence_edges:
        return index in sentence_edges
    following = "".join(words[index + 1 : index + 2])
    return False if following in _PAUSES else None


def _find_tag_end(
    words: Sequence[str], start: int, limit: int, paragraph_starts: Container[int], lexicon: Lexicon
) -> int:
    """Return the word index at which a speech tag such as "said Tom." ends, or 0 for no tag.

    The tag must begin at `start`, which is the end of a quotation. `limit` is the start of the next
    quotation or the end of the text.
    """
    if start >= limit or start in paragraph_starts or words[start - 2] not in _PAUSES - {"."}:
        return 0
    has_speech_verb = any(map(lexicon.is_speech_verb, words[start : min(start + 5, limit)]))
    if not (has_speech_verb or words[start - 2] == "," or words[start].islower()):
        return 0
    limit = min(limit, start + _MAX_TAG_WORDS)
    return next((n + 1 for n in range(start, limit) if words[n] in _SENTENCE_ENDS), limit)


def _find_speaker(
    words: Sequence[str],
    tag: range,
    mentions: Sequence[Edges],
    follows_quotation: bool,
    lexicon: Lexicon,
) -> Edges | None:
    """Return the mention that names the speaker in a speech tag such as "said Tom", or None.

    `tag` holds the positions of the tag's words, and `mentions` the mentions within it. A tag that
    follows its quotation usually begins with the speaker. In a tag that precedes it, the mention
    beside a speech verb is the better guess.
    """
    verbs = [index for index in tag if lexicon.is_speech_verb(words[index])]
    subjects = [
        (start, stop)
        for start, stop in mentions
        if words[start] not in lexicon["objects"] and words[start - 1] not in lexicon["dative"]
    ]
    beside_verb = [span for verb in verbs for span in subjects if verb - 1 <= span[1] <= verb]
    beside_verb += [span for verb in verbs for span in subjects if span[0] == verb + 1]
    leading = [span for span in subjects if span[0] <= tag.start + 1]
    ranked = leading + beside_verb if follows_quotation else beside_verb + leading
    return ranked[0] if ranked else None


def _outermost_mentions(
    words: Sequence[str], mentions: Sequence[Edges], lexicon: Lexicon
) -> Iterator[Edges]:
    """Yield the mentions that lie within no other, leaving out possessive pronouns."""
    possessives = lexicon["possessives"] - {"her"}  # "her" may also be an object.
    covered = 0
    for start, stop in mentions:
        is_possessive = stop - start == 1 and words[start].casefold() in possessives
        if start >= covered and not is_possessive:
            yield start, stop
            covered = stop
