"""Chooses the earlier mentions that stand for the entities of a text, however long it is."""

import itertools

from spanbert_jax.tasks.coref.linking.cues import Cues
from spanbert_jax.tasks.coref.linking.lexicon import Kind


class Memory:
    """Mentions are known by their places in the order of linking, and an entity by its first."""

    def __init__(self, cues: Cues) -> None:
        self.entities: list[int] = []  # Of the mentions so far.
        self._is_name = (cues.kind == Kind.NAME).tolist()
        firsts: dict[int, int] = {}
        # For each mention, the first with its anchor. That may be itself.
        self.anchors = [
            firsts.setdefault(x or -n - 1, n) for n, x in enumerate(cues.anchor.tolist())
        ]
        # Each entity's last mention, and the first name of those that have one, by recency.
        self._lasts: dict[int, int] = {}
        self._names: dict[int, int] = {}

    def add(self, entity: int) -> None:
        mention = len(self.entities)
        self.entities.append(entity)
        self._lasts.pop(entity, None)
        self._lasts[entity] = mention
        if entity in self._names or self._is_name[mention]:
            self._names[entity] = self._names.pop(entity, mention)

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
