"""What `extract` returns."""

import dataclasses
from typing import NamedTuple, Self

from spanbert_jax.document import Document, Span
from spanbert_jax.tasks import page
from spanbert_jax.tasks.spans.entities.results import Entities, Entity
from spanbert_jax.tasks.spans.extraction.arcs import Arc, drawn
from spanbert_jax.tasks.spans.extraction.features import UNTYPED


@dataclasses.dataclass(frozen=True)
class Relation:
    """`score` is the probability of `label`, given the two entities."""

    subject: Entity
    label: str
    object: Entity
    score: float


class Triple(NamedTuple):
    subject: str
    label: str
    object: str


@dataclasses.dataclass(frozen=True)
class Extraction:
    """A mention that is in a cluster, but is no entity, has an empty `label`."""

    entities: Entities
    relations: list[Relation]
    clusters: list[list[Entity]]
    symmetric: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    @classmethod
    def of(cls, predicted: Document, symmetric: list[str]) -> Self:
        text, scores = predicted.text, predicted.scores
        found = {
            x[:2]: Entity(
                text[x.start : x.end], *x[:2], "" if x.label == UNTYPED else x.label, score
            )
            for x, score in scores.items()
            if isinstance(x, Span)
        }
        relations = [
            Relation(found[x.subject[:2]], x.label, found[x.object[:2]], scores[x])
            for x in sorted(predicted.relations)
        ]
        clusters = [[found[edges] for edges in x] for x in predicted.span_clusters or ()]
        return cls(Entities(predicted), relations, clusters, frozenset(symmetric))

    def triples(self) -> list[Triple]:
        """The relations without repeats, each argument named by its cluster's best mention."""
        return list(self.scored_triples())

    def scored_triples(self) -> dict[Triple, float]:
        """Each triple with the highest score of its relations."""
        names = {x: max(cluster, key=_merit) for cluster in self.clusters for x in cluster}
        firsts: dict[tuple[str, ...], Triple] = {}
        scores: dict[Triple, float] = {}
        for relation in self.relations:
            own = relation.subject, relation.object
            # Two mentions of one cluster would otherwise give "X is part of X".
            if (pair := (names.get(own[0], own[0]), names.get(own[1], own[1])))[0] == pair[1]:
                pair = own
            subject, target = (" ".join(x.text.split()) for x in pair)
            folded = [subject.casefold(), target.casefold()]
            key = relation.label, *(sorted(folded) if relation.label in self.symmetric else folded)
            triple = firsts.setdefault(key, Triple(subject, relation.label, target))
            scores[triple] = max(relation.score, scores.get(triple, 0))
        return scores

    def html(self) -> str:
        """A self-contained page with the entities coloured, and an arc for each relation."""
        return page.whole_page("Extraction", {"": self._repr_html_()})

    def _repr_html_(self) -> str:
        names = {x: max(cluster, key=_merit).text for cluster in self.clusters for x in cluster}
        arcs = [
            Arc(x.subject, x.object, x.label, x.label in self.symmetric) for x in self.relations
        ]
        return self.entities._repr_html_() + drawn(self.entities.text, arcs, names)


def _merit(mention: Entity) -> tuple[bool, bool, int, int]:
    """A name says more than a description, and a phrase more than "it" or "method".

    Any word may have a capital where a sentence begins, so only a later one shows a name.
    """
    is_name = any(map(str.isupper, mention.text[1:]))
    return bool(mention.label), is_name, len(mention.text.split()), -mention.start
