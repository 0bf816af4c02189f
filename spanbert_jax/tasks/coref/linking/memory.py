"""Chooses the earlier mentions that stand for the entities of a text, however long it is."""

import collections
import itertools

import numpy as np

from spanbert_jax.tasks.coref.linking.cues import Cues
from spanbert_jax.tasks.coref.linking.lexicon import Kind


class Memory:
    """Mentions are known by their places in the order of linking, and an entity by its first."""

    def __init__(self, cues: Cues, cue_set: int) -> None:
        self.entities: list[int] = []  # Of the mentions so far.
        self._is_name = (cues.kind == Kind.NAME).tolist()
        firsts: dict[int, int] = {}
        # For each mention, the first with its anchor. That may be itself.
        self.anchors = [
            firsts.setdefault(x or -n - 1, n) for n, x in enumerate(cues.anchor.tolist())
        ]
        self.strengths = _strengths(cues, self.anchors) if cue_set > 1 else [1.0] * len(cues)
        self._has_title = ((cues.title > 0) & (cue_set > 1)).tolist()
        # Each entity's last mention, and its first name with a title or else without, by recency.
        self._lasts: dict[int, int] = {}
        self._names: dict[int, int] = {}

    def add(self, entity: int) -> None:
        mention = len(self.entities)
        self.entities.append(entity)
        self._lasts.pop(entity, None)
        self._lasts[entity] = mention
        if entity in self._names or self._is_name[mention]:
            name = self._names.pop(entity, mention)
            self._names[entity] = max(name, mention, key=self._has_title.__getitem__)

    def recall(self, coming: range, recent: int, room: int) -> list[int]:
        """The `recent` last mentions, and in the rest of the room those that stand for others."""
        done = len(self.entities)
        named = itertools.islice(reversed(self._names.items()), room)
        wanted = itertools.chain(
            range(max(done - recent, 0), done),
            (self.anchors[mention] for mention in coming if self.anchors[mention] < done),
            *((name, self._lasts[entity]) for entity, name in named),
            itertools.islice(reversed(self._lasts.values()), room),
        )
        return sorted(list(dict.fromkeys(wanted))[:room])


def _strengths(cues: Cues, anchors: list[int]) -> list[float]:
    """How much each mention's name counts, beyond what the linker has learnt of equal words.

    A name that comes twice may be two people's, but one that comes often is one person's, and
    nobody else's. An acronym is seldom chance.
    """
    uses, least = collections.Counter(anchors), np.where(cues.is_acronym, 4, 1)
    return np.log2(np.maximum([uses[anchor] - 1 for anchor in anchors], least)).tolist()
