"""The results of a loaded model's `extract` method."""

import dataclasses
from typing import Any, NamedTuple, Self

from spanbert_jax.document import Document, Span
from spanbert_jax.tasks import page
from spanbert_jax.tasks.spans.entities.results import Entities, Entity
from spanbert_jax.tasks.spans.extraction.arcs import Arc, draw_arcs
from spanbert_jax.tasks.spans.extraction.features import UNTYPED


@dataclasses.dataclass(frozen=True)
class Relation:
    """A relation between two entities. `score` is the probability of `label`, given the two."""

    subject: Entity
    label: str
    object: Entity
    score: float

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, with the two entities, as plain JSON data."""
        return dataclasses.asdict(self)


class Triple(NamedTuple):
    """A relation whose subject and object are given as text."""

    subject: str
    label: str
    object: str


@dataclasses.dataclass(frozen=True)
class Extraction:
    """All that a model found in one text.

    Attributes:
      entities: The entities, from left to right.
      relations: The relations between them.
      clusters: The groups of mentions that refer to the same thing. A mention that is in a cluster,
        but is no entity, has an empty `label`.
      symmetric: The labels of the relations that have no direction.
    """

    entities: Entities
    relations: list[Relation]
    clusters: list[list[Entity]]
    symmetric: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    @classmethod
    def from_document(cls, predicted: Document, symmetric: list[str]) -> Self:
        """Collect a predicted document's entities, relations and clusters as the user's result.

        `symmetric` lists the labels of the relations that have no direction.
        """
        text, scores = predicted.text, predicted.scores
        mention_at = {}
        for span, score in scores.items():
            if isinstance(span, Span):
                start, end, label = (
                    span.start,
                    span.end,
                    "" if span.label == UNTYPED else span.label,
                )
                mention_at[start, end] = Entity(text[start:end], start, end, label, score)
        relations = [
            Relation(
                mention_at[relation.subject[:2]],
                relation.label,
                mention_at[relation.object[:2]],
                scores[relation],
            )
            for relation in sorted(predicted.relations)
        ]
        clusters = [
            [mention_at[edges] for edges in cluster] for cluster in predicted.clusters or ()
        ]
        return cls(Entities(predicted), relations, clusters, frozenset(symmetric))

    def to_dict(self) -> dict[str, Any]:
        """Return everything as plain JSON data, as in a row of `predict`.

        Each of the `relations` names its two `entities` by their `id`. Each of the `clusters` is a
        list of `[start, end]` offsets.
        """
        ids = {entity: number for number, entity in enumerate(self.entities)}
        relations = [
            {"from_id": ids[link.subject], "to_id": ids[link.object]}
            | {"type": link.label, "score": link.score}
            for link in self.relations
        ]
        return {
            "text": self.entities.text,
            "entities": [{"id": number} | entity.to_dict() for entity, number in ids.items()],
            "relations": relations,
            "clusters": [[[x.start, x.end] for x in cluster] for cluster in self.clusters],
        }

    def triples(self) -> list[Triple]:
        """Return the distinct (subject, relation, object) triples, as strings.

        An entity is named by the most informative mention in its coreference cluster.
        """
        return list(self.scored_triples())

    def scored_triples(self) -> dict[Triple, float]:
        """Map each distinct (subject, relation, object) triple of strings to its probability.

        An entity is named by the most informative mention in its coreference cluster. If several
        relations then give the same triple, it gets the highest of their probabilities.
        """
        best_mentions = self._best_mentions()
        first_spellings: dict[tuple[str, ...], Triple] = {}
        scores: dict[Triple, float] = {}
        for relation in self.relations:
            mentions = [relation.subject, relation.object]
            resolved = [best_mentions.get(mention, mention) for mention in mentions]
            # Two mentions of one cluster stay as they are, or they would give "X is part of X".
            if resolved[0] != resolved[1]:
                mentions = resolved
            subject, target = (" ".join(mention.text.split()) for mention in mentions)
            names = [subject.casefold(), target.casefold()]
            key = relation.label, *(sorted(names) if relation.label in self.symmetric else names)
            triple = first_spellings.setdefault(key, Triple(subject, relation.label, target))
            scores[triple] = max(relation.score, scores.get(triple, 0))
        return scores

    def html(self) -> str:
        """Return a self-contained HTML page with coloured entities and an arc for each relation."""
        return page.render_page("Extraction", {"": self._repr_html_()})

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows: highlighted entities, and relations as arcs."""
        names = {mention: best.text for mention, best in self._best_mentions().items()}
        arcs = [
            Arc(relation.subject, relation.object, relation.label, relation.label in self.symmetric)
            for relation in self.relations
        ]
        return self.entities._repr_html_() + draw_arcs(self.entities.text, arcs, names)

    def _best_mentions(self) -> dict[Entity, Entity]:
        """Map each mention in a cluster to the most informative mention of that cluster."""
        best_mentions: dict[Entity, Entity] = {}
        for cluster in self.clusters:
            best_mentions |= dict.fromkeys(cluster, max(cluster, key=_informativeness))
        return best_mentions


def _informativeness(mention: Entity) -> tuple[bool, bool, int, int]:
    """Return a sort key that prefers entities, then names, then longer, then earlier mentions.

    A name says more than a description, and a phrase more than "it" or "method". Any word may begin
    a sentence with a capital, so only a capital after the first letter shows a name.
    """
    is_name = any(map(str.isupper, mention.text[1:]))
    return bool(mention.label), is_name, len(mention.text.split()), -mention.start
