"""The result that both coreference models give for a document."""

from typing import NamedTuple

from spanbert_jax.document import Clusters, Edges


class Clustering(NamedTuple):
    """The predicted clusters of one document. Spans count in words.

    Attributes:
        clusters: The clusters, including singletons.
        loss: The model's loss on the document's gold clusters, if it has any.
        confidences: For each mention, the probability that it joins its cluster or begins it.
    """

    clusters: Clusters
    loss: float
    confidences: dict[Edges, float]
