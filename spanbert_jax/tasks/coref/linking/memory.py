"""Chooses a bounded number of earlier mentions to represent the clusters of a long text."""

import collections
import itertools

import numpy as np

from spanbert_jax.config.coref import LinkingConfig
from spanbert_jax.tasks.coref.linking.cues import Cues
from spanbert_jax.tasks.coref.linking.lexicon import Kind


class Memory:
    """Records the cluster of each linked mention, and recalls the mentions worth comparing with.

    A mention is identified by its position in the order of linking, and a cluster by its first
    mention.

    Attributes:
        clusters: The cluster of each mention that has been linked so far.
        anchors: For each mention, the first one with the same anchor name, which may be itself.
        strengths: For each mention, how much its name counts towards a link.
    """

    def __init__(self, cues: Cues, options: LinkingConfig) -> None:
        """Start an empty record of the coreference cluster that each mention of a text joins.

        `cues` holds the hand-written features of all the text's mentions. From them, this finds the
        first mention of each name, and how strongly a repeated name argues for a link.
        """
        self.clusters: list[int] = []
        first_with_anchor: dict[int, int] = {}
        self.anchors = [
            first_with_anchor.setdefault(anchor, mention) if anchor else mention
            for mention, anchor in enumerate(cues.anchor.tolist())
        ]
        self.strengths = _name_strengths(cues, self.anchors, options)
        self._is_name = (cues.kind == Kind.NAME).tolist()
        self._title_strengths = np.where(cues.title > 0, options.title_strength, 0).tolist()
        # Both dicts are keyed by cluster, with the most recently mentioned cluster last.
        self._last_mentions: dict[int, int] = {}
        self._names: dict[int, int] = {}  # Its first name with a title, or else its first name.

    def add(self, cluster: int) -> None:
        """Record that the first mention that is not yet linked joins the cluster `cluster`."""
        mention = len(self.clusters)
        self.clusters.append(cluster)
        self._last_mentions.pop(cluster, None)
        self._last_mentions[cluster] = mention
        if cluster in self._names or self._is_name[mention]:
            name = self._names.pop(cluster, mention)
            self._names[cluster] = max(name, mention, key=self._title_strengths.__getitem__)

    def recall(self, upcoming: range, recent: int, capacity: int) -> list[int]:
        """Return the sorted indices of the earlier mentions to consider as antecedents.

        The most recent mentions have priority, and then the first mention of each name that an
        upcoming mention repeats. The remaining places go to the names and last mentions of other
        clusters.

        Args:
            upcoming: The mentions that are about to be linked.
            recent: How many of the latest mentions to include.
            capacity: The maximum number of mentions to return.
        """
        linked = len(self.clusters)
        named_clusters = itertools.islice(reversed(self._names.items()), capacity)
        by_priority = itertools.chain(
            range(max(linked - recent, 0), linked),
            (self.anchors[mention] for mention in upcoming if self.anchors[mention] < linked),
            *((name, self._last_mentions[cluster]) for cluster, name in named_clusters),
            itertools.islice(reversed(self._last_mentions.values()), capacity),
        )
        return sorted(list(dict.fromkeys(by_priority))[:capacity])


def _name_strengths(cues: Cues, anchors: list[int], options: LinkingConfig) -> list[float]:
    """Return, for each mention, the weight of the bonus for linking it to the same name.

    A name that occurs twice may belong to two people, but one that occurs often belongs to one
    person only. A matching acronym is seldom chance, so it counts like a frequent name at once.

    `anchors` gives each mention the index of the first mention with its name. The weight grows with
    the log of the name's frequency, unless `options.name_strength` fixes it.
    """
    if options.name_strength is not None:
        return [options.name_strength] * len(anchors)
    uses = collections.Counter(anchors)
    repeats = np.maximum([uses[anchor] - 1 for anchor in anchors], np.where(cues.is_acronym, 4, 1))
    return np.log2(repeats).tolist()
