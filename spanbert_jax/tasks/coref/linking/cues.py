"""What rules can say of each mention: its words, its kind, and its part in a dialogue."""

import collections
import enum
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool

from spanbert_jax.document import Document, Edges
from spanbert_jax.tasks.coref.linking.dialogue import is_vocative, with_speakers
from spanbert_jax.tasks.coref.linking.lexicon import Gender, Kind, Lexicon, plain
from spanbert_jax.tasks.coref.pieces import sentence_edges, spelled

# A record array, whose fields no type can express. It has a record for each mention, in the order
# in which they are linked.
Cues: TypeAlias = Any


class Role(enum.IntEnum):
    NONE = 0
    SPEAKER = 1
    HEARER = 2


_CONTENT_WORDS, _STEM = 4, 5
# A number stands for a text, and 0 for none.
_FIELDS: list[Any] = [
    *((x, int) for x in ("start", "stop", "head", "sentence", "order")),
    *((x, int) for x in ("kind", "gender", "role")),
    *((x, int) for x in ("text", "head_word", "stem", "title", "initials")),
    ("capitals", int, _CONTENT_WORDS),  # The words with one, wherever they stand in the mention.
    ("content", int, _CONTENT_WORDS),
    ("turn", int),  # -1 in narration.
    ("speech", int),
    ("voice", int),  # The name of who makes that speech, if that is known.
    ("anchor", int),  # Mentions with the same one are nearly always of one entity.
    ("is_quoted", bool),
    ("is_owner", bool),
    ("is_acronym", bool),
    ("is_indefinite", bool),
]
_NO_SPEAKER = ("", "-", "_")


def cues_of(document: Document, mentions: Iterable[Edges], lexicon: Lexicon, cue_set: int) -> Cues:
    spans = sorted(mentions, key=lambda span: (span[0], -span[1]))
    words = spelled(document)
    counts, rows = collections.Counter(words), []
    spelt_out: dict[str, int] = {}  # The anchor of the last name with these initials.
    unnamed = lexicon.function_words | lexicon["titles"]
    numbers: dict[str, int] = collections.defaultdict(itertools.count(1).__next__)

    def numbered(some: list[str]) -> list[int]:
        kept = [numbers[x] for x in some[-_CONTENT_WORDS:]]
        return kept + [0] * (_CONTENT_WORDS - len(kept))

    for start, stop in spans:
        written, own = words[start:stop], list(map(plain, words[start:stop]))
        head, initials, is_acronym = lexicon.head_of(own), "", False
        if cue_set > 1:
            initials, is_acronym = lexicon.initials_of(written, words[max(start - 2, 0) : stop + 2])
        if is_acronym:  # "US" is not "us", but it is "U.S.".
            own[head] = initials
        is_name = lexicon.is_name(written, counts) or is_acronym
        kind = lexicon.pronouns.get(" ".join(own), Kind(is_name))
        content = [x for x in own[: head + 1] if x not in lexicon.function_words]
        has_title = is_name and content[1:] and content[0] in lexicon["titles"]
        title = content.pop(0) if has_title else None
        capitals = [plain(x) for x in written if x[:1].isupper() and plain(x) not in unnamed]
        values = {
            "start": start,
            "stop": stop,
            "head": start + head,
            "kind": kind,
            "gender": lexicon.gender_of(own, head, is_name),
            "text": numbers[lexicon.bare(own)],
            "head_word": numbers[own[head]],
            "stem": numbers[own[head].removesuffix("s")[:_STEM]],
            "title": numbers[title] if title else 0,
            "initials": numbers[initials] if initials else 0,
            "content": numbered([] if kind > Kind.NAME else content),
            "capitals": numbered([] if kind > Kind.NAME else capitals),
            "anchor": numbers[lexicon.bare(own)] if is_name else 0,
            "is_owner": own[0] in lexicon["possessives"],
            "is_acronym": is_acronym,
            "is_indefinite": own[0] in lexicon["indefinite"],
        }
        if initials and not is_acronym:
            values["anchor"] = spelt_out[initials] = numbers[lexicon.bare(own)]
        elif initials in spelt_out:
            values["anchor"] = spelt_out[initials]
        rows.append(tuple(values.get(field[0], 0) for field in _FIELDS))
    cues: Cues = np.array(rows, _FIELDS).view(np.recarray)
    cues.sentence = np.searchsorted(sentence_edges(document), cues.start, "right")
    # In the order of heads, it is known who "his" is when "his father" is linked.
    places = (cues.head if cue_set > 1 else cues.start).astype(float)
    _add_dialogue(cues, places, document, spans, lexicon)
    if set(document.speakers or ()).difference(_NO_SPEAKER):
        _add_given_speakers(cues, document.speakers or [], numbers, lexicon)
    cues.anchor = np.where(cues.kind == Kind.ME, cues.voice, cues.anchor)
    cues = cues[np.argsort(places, kind="stable")]
    cues.order = np.arange(len(cues))
    return cues


def own_features(cues: Cues) -> Bool[np.ndarray, "mentions features"]:
    columns = [
        *(cues.kind == kind for kind in Kind),
        *(cues.gender == gender for gender in Gender),
        *(cues.role == role for role in Role),
        *buckets(cues.stop - cues.start, [2, 3, 5, 9]),
        cues.title > 0,
        cues.is_quoted,
        cues.is_owner,
        cues.is_indefinite,
    ]
    return np.stack(columns, axis=-1)


def no_cues() -> Cues:
    return np.zeros(0, _FIELDS).view(np.recarray)


def _add_dialogue(
    cues: Cues, places: np.ndarray, document: Document, spans: list[Edges], lexicon: Lexicon
) -> None:
    """It may move a mention to a later place in the order of linking."""
    words, index_of = spelled(document), {span: n for n, span in enumerate(spans)}
    voices: dict[int, int] = {}
    cues.turn = -1
    cues.role = np.select(
        [cues.kind == Kind.ME, cues.kind == Kind.YOU], [Role.SPEAKER, Role.HEARER]
    )
    starts = np.array(cues.start)
    for quotation in with_speakers(document, spans, lexicon):
        inside = slice(*np.searchsorted(starts, [quotation.start, quotation.stop]))
        cues.turn[inside], cues.speech[inside] = quotation.turn, quotation.speech
        cues.is_quoted[inside] = True
        for index in range(inside.start, inside.stop):
            if cues.kind[index] <= Kind.NAME and is_vocative(words, spans[index]):
                cues.role[index] = Role.HEARER
        for role, span in [(Role.SPEAKER, quotation.speaker), (Role.HEARER, quotation.hearer)]:
            if span:
                tag = cues[index_of[span]]
                tag.turn, tag.speech, tag.role = quotation.turn, quotation.speech, role
        if quotation.speaker:
            voices.setdefault(quotation.speech, cues.anchor[index_of[quotation.speaker]])
            # Who "I" is can be decided better once the tag has been read.
            places[inside] = np.maximum(places[inside], quotation.tag_stop - 0.5)
    cues.voice = [voices.get(speech, 0) for speech in cues.speech.tolist()]


def _add_given_speakers(
    cues: Cues, speakers: Sequence[str], numbers: dict[str, int], lexicon: Lexicon
) -> None:
    """In a transcript, each run of one speaker is a turn. Its quotations are someone else's."""
    changes = np.cumsum([a != b for a, b in itertools.pairwise([None, *speakers])])
    first = cues.speech.max(initial=0) + 1
    for index in np.flatnonzero(cues.turn < 0):
        if (speaker := speakers[cues.start[index]]) not in _NO_SPEAKER:
            name = map(plain, speaker.replace("_", " ").split())
            cues.turn[index] = cues.speech[index] = first + changes[cues.start[index]]
            cues.voice[index] = numbers[lexicon.bare(list(name))]


def buckets(values: np.ndarray, edges: list[int]) -> list[np.ndarray]:
    bucket = np.searchsorted(edges, values, "right")
    return [bucket == number for number in range(len(edges) + 1)]
