"""What rules can say of each mention, and of each pair: words, names, nesting and dialogue."""

import collections
import enum
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Int8

from spanbert_jax.documents.document import Document, Edges
from spanbert_jax.tasks.coref.linking import english
from spanbert_jax.tasks.coref.linking.dialogue import is_vocative, with_speakers
from spanbert_jax.tasks.coref.linking.english import Gender, Kind
from spanbert_jax.tasks.coref.pieces import sentence_edges, spelled

# A record array, whose fields no type can express. It has a record for each mention, in the order
# in which they are linked.
Cues: TypeAlias = Any


class Role(enum.IntEnum):
    NONE = 0
    SPEAKER = 1
    HEARER = 2


_CONTENT_WORDS = 4
# A number stands for a text, and 0 for none.
_FIELDS: list[Any] = [
    *((x, int) for x in ("start", "stop", "sentence", "order")),
    *((x, int) for x in ("kind", "gender", "role", "text", "head_word", "title")),
    ("content", int, _CONTENT_WORDS),
    ("turn", int),  # -1 in narration.
    ("speech", int),
    ("voice", int),  # The name of who makes that speech, if that is known.
    ("anchor", int),  # Mentions with the same one are of one entity.
    ("is_quoted", bool),
    ("is_owner", bool),
    ("is_indefinite", bool),
]
_NO_SPEAKER = ("", "-", "_")
_MENTIONS_APART = [2, 3, 4, 6, 9, 16, 32, 64, 128]
_SENTENCES_APART = [1, 2, 3, 5, 10]


def cues_of(document: Document, mentions: Iterable[Edges]) -> Cues:
    spans = sorted(mentions, key=lambda span: (span[0], -span[1]))
    words = spelled(document)
    plain, names = list(map(english.plain, words)), english.Names(words)
    numbers: dict[str, int] = collections.defaultdict(itertools.count(1).__next__)
    rows = []
    for start, stop in spans:
        own, is_name = plain[start:stop], words[start:stop] in names
        head, kind = english.head_of(own), english.PRONOUNS.get(" ".join(own), Kind(is_name))
        content = [x for x in own[: head + 1] if x not in english.FUNCTION_WORDS]
        title = content.pop(0) if is_name and content[1:] and content[0] in english.TITLES else None
        content = [] if kind > Kind.NAME else content[-_CONTENT_WORDS:]
        values = {
            "start": start,
            "stop": stop,
            "kind": kind,
            "gender": english.gender_of(own, head, is_name),
            "text": numbers[_text(own)],
            "head_word": numbers[own[head]],
            "title": numbers[title] if title else 0,
            "content": [numbers[x] for x in content] + [0] * (_CONTENT_WORDS - len(content)),
            "anchor": numbers[_text(own)] if is_name else 0,
            "is_owner": own[0] in english.POSSESSIVES,
            "is_indefinite": own[0] in ("a", "an", "some", "any", "no", "another", "every"),
        }
        rows.append(tuple(values.get(field[0], 0) for field in _FIELDS))
    cues: Cues = np.array(rows, _FIELDS).view(np.recarray)
    cues.sentence = np.searchsorted(sentence_edges(document), cues.start, "right")
    places = _add_dialogue(cues, document, spans, numbers)
    cues = cues[np.argsort(places, kind="stable")]
    cues.order = np.arange(len(cues))
    return cues


def own_features(cues: Cues) -> Bool[np.ndarray, "mentions features"]:
    columns = [
        *(cues.kind == kind for kind in Kind),
        *(cues.gender == gender for gender in Gender),
        *(cues.role == role for role in Role),
        *_buckets(cues.stop - cues.start, [2, 3, 5, 9]),
        cues.title > 0,
        cues.is_quoted,
        cues.is_owner,
        cues.is_indefinite,
    ]
    return np.stack(columns, axis=-1)


def pair_features(earlier: Cues, later: Cues) -> Bool[np.ndarray, "earlier later features"]:
    a, b = earlier[:, None], later[None, :]
    are_names = (a.kind == Kind.NAME) & (b.kind == Kind.NAME)
    are_pronouns = (a.kind > Kind.NAME) & (b.kind > Kind.NAME)
    shared = _shared_words(a, b)
    a_size, b_size = ((x.content > 0).sum(axis=-1) for x in (a, b))
    in_dialogue = (a.turn >= 0) & (b.turn >= 0)
    turns, take_part = abs(b.turn - a.turn), in_dialogue & (a.role > 0) & (b.role > 0)
    # Two people take turns, so beyond the first few only the parity says much.
    by_turns = _buckets(np.where(turns > 3, 4 + turns % 2, turns), [1, 2, 3, 4, 5])
    have_voices = take_part & (a.voice > 0) & (b.voice > 0)
    columns = [
        *_buckets(b.order - a.order, _MENTIONS_APART),
        *_buckets(abs(b.sentence - a.sentence), _SENTENCES_APART),
        (a.start <= b.start) & (b.stop <= a.stop),
        (a.stop <= b.start) & (b.start <= a.stop + 1),
        (a.text == b.text) & ~are_pronouns,
        (a.head_word == b.head_word) & ~are_pronouns,
        *(
            own & (shared > 0)
            for own in (shared >= a_size, shared >= b_size, ~are_names, are_names)
        ),
        are_names & (shared == 0),
        _titles_differ(a, b),
        are_pronouns & (a.kind == b.kind),
        are_pronouns & (a.kind != b.kind),
        (a.gender > 0) & (a.gender == b.gender),
        (a.gender > 0) & (b.gender > 0) & (a.gender != b.gender),
        (a.kind == Kind.ME) & (b.kind == Kind.ME) & (a.turn < 0) & (b.turn < 0),
        a.is_quoted != b.is_quoted,
        in_dialogue & (turns == 0),
        in_dialogue & (a.speech == b.speech),
        *(take_part & (a.role == b.role) & own for own in by_turns),
        *(take_part & (a.role != b.role) & own for own in by_turns),
        have_voices & (a.role == b.role) & (a.voice != b.voice),
        have_voices & (a.role != b.role) & (a.voice == b.voice),
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def name_agreement(earlier: Cues, later: Cues) -> Int8[np.ndarray, "earlier later"]:
    """For two names, 1 if they share a word and no titles differ, or else -1. Otherwise 0."""
    a, b = earlier[:, None], later[None, :]
    agree = (_shared_words(a, b) > 0) & ~_titles_differ(a, b)
    return (np.where(agree, 1, -1) * (a.kind == Kind.NAME) * (b.kind == Kind.NAME)).astype(np.int8)


def no_cues() -> Cues:
    return np.zeros(0, _FIELDS).view(np.recarray)


def _add_dialogue(
    cues: Cues, document: Document, spans: list[Edges], numbers: dict[str, int]
) -> np.ndarray:
    """Returns each mention's place in the order of linking."""
    words, index_of = spelled(document), {span: n for n, span in enumerate(spans)}
    places = cues.start.astype(float)
    voices: dict[int, int] = {}
    cues.turn = -1
    cues.role = np.select(
        [cues.kind == Kind.ME, cues.kind == Kind.YOU], [Role.SPEAKER, Role.HEARER]
    )
    starts = np.array(cues.start)
    for quotation in with_speakers(document, spans):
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
    if set(document.speakers or ()).difference(_NO_SPEAKER):
        _add_given_speakers(cues, document.speakers or [], numbers)
    cues.anchor = np.where(cues.kind == Kind.ME, cues.voice, cues.anchor)
    return places


def _add_given_speakers(cues: Cues, speakers: Sequence[str], numbers: dict[str, int]) -> None:
    """In a transcript, each run of one speaker is a turn. Its quotations are someone else's."""
    changes = np.cumsum([a != b for a, b in itertools.pairwise([None, *speakers])])
    first = cues.speech.max(initial=0) + 1
    for index in np.flatnonzero(cues.turn < 0):
        if (speaker := speakers[cues.start[index]]) not in _NO_SPEAKER:
            name = map(english.plain, speaker.replace("_", " ").split())
            cues.turn[index] = cues.speech[index] = first + changes[cues.start[index]]
            cues.voice[index] = numbers[_text(list(name))]


def _shared_words(a: Cues, b: Cues) -> Any:
    return sum(
        (a.content[..., m] == b.content[..., n]) & (a.content[..., m] > 0)
        for m, n in itertools.product(range(_CONTENT_WORDS), repeat=2)
    )


def _titles_differ(a: Cues, b: Cues) -> Any:
    return (a.title > 0) & (b.title > 0) & (a.title != b.title)


def _text(words: list[str]) -> str:
    return " ".join(words).removeprefix("the ").removesuffix(" 's").removesuffix(" ’s")


def _buckets(values: np.ndarray, edges: list[int]) -> list[np.ndarray]:
    bucket = np.searchsorted(edges, values, "right")
    return [bucket == number for number in range(len(edges) + 1)]
