"""What rules can say of a pair of mentions. The linker learns how far to trust each."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Bool, Int8

from spanbert_jax.tasks.coref.linking.cues import Cues, buckets
from spanbert_jax.tasks.coref.linking.lexicon import Kind

_MENTIONS_APART = [2, 3, 4, 6, 9, 16, 32, 64, 128]
_SENTENCES_APART = [1, 2, 3, 5, 10]


def pair_features(
    earlier: Cues, later: Cues, cue_set: int
) -> Bool[np.ndarray, "earlier later features"]:
    a, b = earlier[:, None], later[None, :]
    are_names = (a.kind == Kind.NAME) & (b.kind == Kind.NAME)
    are_pronouns = (a.kind > Kind.NAME) & (b.kind > Kind.NAME)
    # Few corpora have enough abbreviations to learn from, so one also counts as the same words.
    abbreviates, shared = _abbreviates(a, b), _shared(a.content, b.content)
    a_size, b_size = ((x.content > 0).sum(axis=-1) for x in (a, b))
    in_dialogue = (a.turn >= 0) & (b.turn >= 0)
    turns, take_part = abs(b.turn - a.turn), in_dialogue & (a.role > 0) & (b.role > 0)
    # Two people take turns, so beyond the first few only the parity says much.
    by_turns = buckets(np.where(turns > 3, 4 + turns % 2, turns), [1, 2, 3, 4, 5])
    have_voices = take_part & (a.voice > 0) & (b.voice > 0)
    columns = [
        *buckets(b.order - a.order, _MENTIONS_APART),
        *buckets(abs(b.sentence - a.sentence), _SENTENCES_APART),
        (a.start <= b.start) & (b.stop <= a.stop),
        (a.stop <= b.start) & (b.start <= a.stop + 1),
        (a.text == b.text) & ~are_pronouns | abbreviates,
        (a.head_word == b.head_word) & ~are_pronouns | abbreviates,
        *(
            own & (shared > 0)
            for own in (shared >= a_size, shared >= b_size, ~are_names, are_names)
        ),
        are_names & (shared == 0) & ~abbreviates,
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
    if cue_set > 1:
        share_capitals = _shared(a.capitals, b.capitals) > 0
        columns += [
            (b.start <= a.start) & (a.stop <= b.stop),
            abbreviates,
            share_capitals,
            (a.capitals[..., 0] > 0) & (b.capitals[..., 0] > 0) & ~share_capitals & ~abbreviates,
            _shared(a.capitals, b.head_word[..., None]) > 0,
            _shared(b.capitals, a.head_word[..., None]) > 0,
            (a.stem == b.stem) & ~are_pronouns,
        ]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def name_agreement(earlier: Cues, later: Cues, cue_set: int) -> Int8[np.ndarray, "earlier later"]:
    """For two names, 1 if they fit and -1 if not, or twice that if their titles say so."""
    a, b = earlier[:, None], later[None, :]
    fit = (_shared(a.content, b.content) > 0) & ~_titles_differ(a, b) | _abbreviates(a, b)
    by_titles = (a.title > 0) & (b.title > 0) & (cue_set > 1)
    are_names = (a.kind == Kind.NAME) & (b.kind == Kind.NAME)
    return (np.where(fit, 1, -1) * (1 + by_titles) * are_names).astype(np.int8)


def _shared(a: np.ndarray, b: np.ndarray) -> Any:
    places = itertools.product(range(a.shape[-1]), range(b.shape[-1]))
    return sum((a[..., m] == b[..., n]) & (a[..., m] > 0) for m, n in places)


def _titles_differ(a: Cues, b: Cues) -> Any:
    return (a.title > 0) & (b.title > 0) & (a.title != b.title)


def _abbreviates(a: Cues, b: Cues) -> Any:
    return (a.initials > 0) & (a.initials == b.initials) & (a.is_acronym != b.is_acronym)
