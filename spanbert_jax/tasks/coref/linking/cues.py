"""Computes rule-based cues for each mention: its words, its kind and its role in a dialogue."""

import collections
import enum
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from spanbert_jax.config.coref import LinkingConfig
from spanbert_jax.document import Edges
from spanbert_jax.tasks.coref.linking.dialogue import attribute_quotations, is_vocative
from spanbert_jax.tasks.coref.linking.lexicon import Gender, Kind, Lexicon, normalize
from spanbert_jax.tasks.coref.words import SplitText

# A NumPy record array with `_FIELDS`, which no type annotation can express. It has one record for
# each mention, in the order in which the mentions are linked.
Cues: TypeAlias = Any


class Role(enum.IntEnum):
    """The part that a mention's referent plays in a turn of a dialogue."""

    NONE = 0
    SPEAKER = 1
    HEARER = 2


_MAX_CONTENT_WORDS = 4
_STEM_LENGTH = 5
# A field that stands for a string holds an id, which is equal for equal strings and 0 for none.
_FIELDS: list[Any] = [
    ("start", int),
    ("stop", int),
    ("head", int),  # The position of the head word.
    ("sentence", int),
    ("order", int),  # The mention's position in the order of linking.
    ("kind", int),
    ("gender", int),
    ("role", int),
    ("text", int),
    ("head_word", int),
    ("stem", int),  # The beginning of the head word.
    ("title", int),
    ("initials", int),
    ("capitals", int, _MAX_CONTENT_WORDS),  # The capitalised words, anywhere in the mention.
    ("content", int, _MAX_CONTENT_WORDS),  # The content words up to the head.
    ("turn", int),  # As in `Quotation`, or -1 in narration.
    ("speech", int),  # As in `Quotation`.
    ("voice", int),  # The name of the person who makes that speech, if it is known.
    ("anchor", int),  # A name. Mentions with the same anchor nearly always corefer.
    ("is_quoted", bool),
    ("is_possessive", bool),
    ("is_acronym", bool),
    ("is_indefinite", bool),
]
_NO_SPEAKER = ("", "-", "_")


def compute_cues(
    text: SplitText, mentions: Iterable[Edges], lexicon: Lexicon, options: LinkingConfig
) -> Cues:
    """Return hand-written features ("cues") of each mention, which help to resolve coreference.

    They include its head word, its kind (noun, name or pronoun), its gender and who speaks it. The
    result is a NumPy record array with one record for each mention, sorted into the order in which
    the mentions are to be linked to clusters.
    """
    spans = sorted(mentions, key=lambda span: (span[0], -span[1]))
    string_ids: dict[str, int] = collections.defaultdict(itertools.count(1).__next__)
    cues = _lexical_cues(text.words, spans, lexicon, options.min_initials, string_ids)
    cues.sentence = np.searchsorted(text.sentence_edges, cues.start, "right")
    link_positions = cues[options.link_order].astype(float)
    _add_quotations(cues, link_positions, text, spans, lexicon)
    if text.speakers and set(text.speakers).difference(_NO_SPEAKER):
        _add_transcript_speakers(cues, text.speakers, string_ids, lexicon)
    cues.anchor = np.where(cues.kind == Kind.ME, cues.voice, cues.anchor)
    cues = cues[np.argsort(link_positions, kind="stable")]
    cues.order = np.arange(len(cues))
    return cues


def mention_features(cues: Cues) -> Bool[np.ndarray, "mentions features"]:
    """Encode each mention's hand-written features (`cues`) as a vector of booleans.

    The vector tells the mention's kind (noun, name or class of pronoun), gender and length, whether
    it is a dialogue's speaker or hearer, and whether it has a title or is quoted, possessive or
    indefinite.
    """
    columns = [
        *(cues.kind == kind for kind in Kind),
        *(cues.gender == gender for gender in Gender),
        *(cues.role == role for role in Role),
        *one_hot_buckets(cues.stop - cues.start, [2, 3, 5, 9]),
        cues.title > 0,
        cues.is_quoted,
        cues.is_possessive,
        cues.is_indefinite,
    ]
    return np.stack(columns, axis=-1)


def mention_spans(cues: Cues) -> list[Edges]:
    """Return each mention's `[start, stop)` word span, from the mentions' feature records."""
    return list(zip(cues.start.tolist(), cues.stop.tolist(), strict=True))


def empty_cues() -> Cues:
    """Return an empty NumPy record array with the fields of a mention's hand-written features."""
    return np.zeros(0, _FIELDS).view(np.recarray)


def one_hot_buckets(values: np.ndarray, edges: list[int]) -> list[np.ndarray]:
    """Return a boolean array for each bucket, which is true where a value falls into it.

    Each of the `edges` is the smallest value of a bucket. One more bucket holds all below them.
    """
    buckets = np.searchsorted(edges, values, "right")
    return [buckets == bucket for bucket in range(len(edges) + 1)]


def _lexical_cues(
    words: Sequence[str],
    spans: Sequence[Edges],
    lexicon: Lexicon,
    min_initials: int,
    string_ids: Mapping[str, int],
) -> Cues:
    """Return a record for each mention with the features that follow from its words.

    They include the head word, the gender, any title or initials, and whether the mention is a
    noun, a name or a pronoun. The other fields, such as those about dialogue, are 0.

    Strings are stored as ids from `string_ids`, which gives a new id to each string that it has not
    seen before. An acronym must have at least `min_initials` letters.
    """
    word_counts = collections.Counter(words)
    non_name_words = lexicon.function_words | lexicon["titles"]
    anchors_by_initials: dict[str, int] = {}  # The latest full name that has these initials.

    def padded_ids(strings: list[str]) -> list[int]:
        """Return the ids of the last few strings, padded with 0 to a fixed length."""
        ids = [string_ids[string] for string in strings[-_MAX_CONTENT_WORDS:]]
        return ids + [0] * (_MAX_CONTENT_WORDS - len(ids))

    records = []
    for start, stop in spans:
        written = words[start:stop]
        normalized = [normalize(word) for word in written]
        head = lexicon.find_head(normalized)
        context = words[max(start - 2, 0) : stop + 2]
        initials, is_acronym = lexicon.find_initials(written, context, min_initials)
        if is_acronym:  # "US" must differ from "us", and equal "U.S.".
            normalized[head] = initials
        is_name = lexicon.is_name(written, word_counts) or is_acronym
        kind = lexicon.pronouns.get(" ".join(normalized), Kind.NAME if is_name else Kind.NOUN)
        is_pronoun = kind > Kind.NAME
        content = [word for word in normalized[: head + 1] if word not in lexicon.function_words]
        has_title = is_name and len(content) > 1 and content[0] in lexicon["titles"]
        title = content.pop(0) if has_title else None
        capitals = [
            normalize(word)
            for word in written
            if word[:1].isupper() and normalize(word) not in non_name_words
        ]
        text_id = string_ids[lexicon.base_form(normalized)]
        if initials and not is_acronym:
            anchor = anchors_by_initials[initials] = text_id
        else:
            anchor = anchors_by_initials.get(initials, text_id if is_name else 0)
        values = {
            "start": start,
            "stop": stop,
            "head": start + head,
            "kind": kind,
            "gender": lexicon.find_gender(normalized, head, is_name),
            "text": text_id,
            "head_word": string_ids[normalized[head]],
            "stem": string_ids[normalized[head].removesuffix("s")[:_STEM_LENGTH]],
            "title": string_ids[title] if title else 0,
            "initials": string_ids[initials] if initials else 0,
            "content": padded_ids([] if is_pronoun else content),
            "capitals": padded_ids([] if is_pronoun else capitals),
            "anchor": anchor,
            "is_possessive": normalized[0] in lexicon["possessives"],
            "is_acronym": is_acronym,
            "is_indefinite": normalized[0] in lexicon["indefinite"],
        }
        records.append(tuple(values.get(field[0], 0) for field in _FIELDS))
    return np.array(records, _FIELDS).view(np.recarray)


def _add_quotations(
    cues: Cues,
    link_positions: Float[np.ndarray, " mentions"],
    text: SplitText,
    spans: list[Edges],
    lexicon: Lexicon,
) -> None:
    """Fill in the dialogue fields of the mentions' feature records (`cues`), in place.

    From the text's quotations, each mention gets its turn in the dialogue, whether it refers to the
    speaker or the hearer, and the speaker's name if that is known.

    `link_positions` is the key that sorts the mentions for linking, and also changes in place. A
    quoted mention is moved behind an attribution such as "said Tom" that follows it, because who
    "I" is can be decided better once that has been read.
    """
    index_of = {span: index for index, span in enumerate(spans)}
    voices: dict[int, int] = {}
    cues.turn = -1
    cues.role = np.select(
        [cues.kind == Kind.ME, cues.kind == Kind.YOU], [Role.SPEAKER, Role.HEARER]
    )
    starts = np.array(cues.start)
    for quotation in attribute_quotations(text, spans, lexicon):
        quoted = slice(*np.searchsorted(starts, [quotation.start, quotation.stop]))
        cues.turn[quoted], cues.speech[quoted] = quotation.turn, quotation.speech
        cues.is_quoted[quoted] = True
        for index in range(quoted.start, quoted.stop):
            if cues.kind[index] <= Kind.NAME and is_vocative(text.words, spans[index]):
                cues.role[index] = Role.HEARER
        for role, span in [(Role.SPEAKER, quotation.speaker), (Role.HEARER, quotation.hearer)]:
            if span:
                mention = cues[index_of[span]]
                mention.turn, mention.speech = quotation.turn, quotation.speech
                mention.role = role
        if quotation.speaker:
            voices.setdefault(quotation.speech, cues.anchor[index_of[quotation.speaker]])
            link_positions[quoted] = np.maximum(link_positions[quoted], quotation.tag_stop - 0.5)
    cues.voice = [voices.get(speech, 0) for speech in cues.speech.tolist()]


def _add_transcript_speakers(
    cues: Cues, speakers: Sequence[str], string_ids: Mapping[str, int], lexicon: Lexicon
) -> None:
    """Write each mention's dialogue turn and speaker into its feature record, in place.

    `speakers` names the speaker of each word, as in a transcript, and each stretch of words by one
    speaker is a turn. Names are stored as ids from `string_ids`. Quoted mentions keep their
    records, because the speaker is quoting someone else.
    """
    turns = np.cumsum([a != b for a, b in itertools.pairwise([None, *speakers])])
    first_unused_turn = cues.speech.max(initial=0) + 1
    for index in np.flatnonzero(cues.turn < 0):
        speaker = speakers[cues.start[index]]
        if speaker not in _NO_SPEAKER:
            name = [normalize(word) for word in speaker.replace("_", " ").split()]
            cues.turn[index] = cues.speech[index] = first_unused_turn + turns[cues.start[index]]
            cues.voice[index] = string_ids[lexicon.base_form(name)]
