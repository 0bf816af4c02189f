"""Computes rule-based features of pairs of mentions. The linker learns how far to trust each.

In this module, `a` holds the cues of the earlier mentions and `b` those of the later ones. They
broadcast against each other, so a result has one row for each `a` and one column for each `b`.
"""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Bool, Int8

from spanbert_jax.config.coref import LinkingConfig
from spanbert_jax.tasks.coref.linking.cues import Cues, one_hot_buckets
from spanbert_jax.tasks.coref.linking.lexicon import Kind

_MENTION_DISTANCE_BUCKETS = [2, 3, 4, 6, 9, 16, 32, 64, 128]
_SENTENCE_DISTANCE_BUCKETS = [1, 2, 3, 5, 10]


def pair_features(
    earlier: Cues, later: Cues, options: LinkingConfig
) -> Bool[np.ndarray, "earlier later features"]:
    """Return binary coreference features for every pair of an earlier and a later mention.

    The arguments hold a record of hand-written features for each mention. The result describes the
    distance between the two mentions, the words that they share, their agreement in gender, and
    whether they are speakers or hearers in a dialogue.
    """
    a, b = earlier[:, None], later[None, :]
    are_names = (a.kind == Kind.NAME) & (b.kind == Kind.NAME)
    are_pronouns = (a.kind > Kind.NAME) & (b.kind > Kind.NAME)
    # Few corpora have enough acronyms to learn from, so an acronym also counts as equal words.
    abbreviates = _one_abbreviates_other(a, b)
    shared_words = _count_shared_ids(a.content, b.content)
    share_a_word = shared_words > 0
    share_capitals = _count_shared_ids(a.capitals, b.capitals) > 0
    # A trained linker depends on the order of the columns, so add new ones at the end.
    columns = [
        *one_hot_buckets(b.order - a.order, _MENTION_DISTANCE_BUCKETS),
        *one_hot_buckets(abs(b.sentence - a.sentence), _SENTENCE_DISTANCE_BUCKETS),
        (a.start <= b.start) & (b.stop <= a.stop),
        (a.stop <= b.start) & (b.start <= a.stop + 1),
        (a.text == b.text) & ~are_pronouns | abbreviates,
        (a.head_word == b.head_word) & ~are_pronouns | abbreviates,
        share_a_word & (shared_words >= (a.content > 0).sum(axis=-1)),
        share_a_word & (shared_words >= (b.content > 0).sum(axis=-1)),
        share_a_word & ~are_names,
        share_a_word & are_names,
        are_names & ~share_a_word & ~abbreviates,
        _titles_differ(a, b),
        are_pronouns & (a.kind == b.kind),
        are_pronouns & (a.kind != b.kind),
        (a.gender > 0) & (a.gender == b.gender),
        (a.gender > 0) & (b.gender > 0) & (a.gender != b.gender),
        *_dialogue_features(a, b),
        (b.start <= a.start) & (a.stop <= b.stop),
        abbreviates,
        share_capitals,
        (a.capitals[..., 0] > 0) & (b.capitals[..., 0] > 0) & ~share_capitals & ~abbreviates,
        _count_shared_ids(a.capitals, b.head_word[..., None]) > 0,
        _count_shared_ids(b.capitals, a.head_word[..., None]) > 0,
        (a.stem == b.stem) & ~are_pronouns,
    ]
    return np.stack(np.broadcast_arrays(*columns[: options.pair_features]), axis=-1)


def name_agreement(
    earlier: Cues, later: Cues, options: LinkingConfig
) -> Int8[np.ndarray, "earlier later"]:
    """Return, for every pair of mentions, whether they are names that may belong to one entity.

    The value is 1 if the names are compatible, -1 if they clash, and 0 unless both mentions are
    names. If both names have a title such as "Mr.", the magnitude grows by
    `options.title_strength`.
    """
    a, b = earlier[:, None], later[None, :]
    share_a_word = _count_shared_ids(a.content, b.content) > 0
    are_compatible = share_a_word & ~_titles_differ(a, b) | _one_abbreviates_other(a, b)
    size = np.where((a.title > 0) & (b.title > 0), 1 + options.title_strength, 1)
    are_names = (a.kind == Kind.NAME) & (b.kind == Kind.NAME)
    return np.where(are_names, np.where(are_compatible, size, -size), 0).astype(np.int8)


def _dialogue_features(a: Cues, b: Cues) -> list[Any]:
    """Return boolean arrays that compare the places of earlier and later mentions in a dialogue.

    `a` and `b` are the mentions' feature records, and broadcast against each other. The arrays
    tell, for example, how many turns apart two mentions are, and whether both refer to the speaker
    of their turn.
    """
    in_dialogue = (a.turn >= 0) & (b.turn >= 0)
    have_roles = in_dialogue & (a.role > 0) & (b.role > 0)
    have_voices = have_roles & (a.voice > 0) & (b.voice > 0)
    turns_apart = abs(b.turn - a.turn)
    # Two people take turns, so beyond the first few turns only the parity says much.
    turn_buckets = one_hot_buckets(
        np.where(turns_apart > 3, 4 + turns_apart % 2, turns_apart), [1, 2, 3, 4, 5]
    )
    return [
        (a.kind == Kind.ME) & (b.kind == Kind.ME) & (a.turn < 0) & (b.turn < 0),
        a.is_quoted != b.is_quoted,
        in_dialogue & (turns_apart == 0),
        in_dialogue & (a.speech == b.speech),
        *(have_roles & (a.role == b.role) & bucket for bucket in turn_buckets),
        *(have_roles & (a.role != b.role) & bucket for bucket in turn_buckets),
        have_voices & (a.role == b.role) & (a.voice != b.voice),
        have_voices & (a.role != b.role) & (a.voice == b.voice),
    ]


def _count_shared_ids(first: np.ndarray, second: np.ndarray) -> Any:
    """Count the pairs of equal ids along the last axes of two arrays. The id 0 is padding."""
    columns = itertools.product(range(first.shape[-1]), range(second.shape[-1]))
    return sum((first[..., m] == second[..., n]) & (first[..., m] > 0) for m, n in columns)


def _titles_differ(a: Cues, b: Cues) -> Any:
    """Return a mask of the pairs of mentions that have different titles, such as "Mr." and "Dr.".

    `a` and `b` are the mentions' feature records, and broadcast against each other.
    """
    return (a.title > 0) & (b.title > 0) & (a.title != b.title)


def _one_abbreviates_other(a: Cues, b: Cues) -> Any:
    """Return a mask of the pairs of mentions in which one is an acronym of the other.

    `a` and `b` are the mentions' feature records, and broadcast against each other.
    """
    return (a.initials > 0) & (a.initials == b.initials) & (a.is_acronym != b.is_acronym)
