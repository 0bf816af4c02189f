"""Scores pairs of spans. Both the extraction head and the marked-relation head use this.

`pool_pairs` describes each span and the text between the two, and `pair_mlp` turns that into
logits. Both work on NumPy and JAX arrays alike, and this module does not import JAX. That lets
extraction train in the compiled step, but predict on the host for any number of mentions.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxtyping import Float, Int


def pool_pairs(
    vectors: Float[Any, "tokens hidden"],
    boundaries: Int[Any, "spans boundaries"],
    extents: Int[Any, "spans 2"],
    pairs: Int[Any, "pairs 2"],
) -> tuple[Float[Any, "spans features"], Float[Any, "pairs hidden"]]:
    """Return a vector for each span, and the mean of the tokens between the spans of each pair.

    A span's vector joins the vectors at its boundaries and the mean of its tokens. If the two spans
    of a pair touch or overlap, the mean between them is zero.

    Args:
      vectors: The encoder's output for one sequence of tokens.
      boundaries: For each span, the tokens whose vectors describe it, such as its first and last.
      extents: The first and the last token of each span.
      pairs: The indices of each pair's two spans, in either order.
    """
    numpy = vectors.__array_namespace__()
    # With running sums, a mean takes the same time however many tokens it covers.
    sums = numpy.cumulative_sum(vectors, axis=0, include_initial=True)

    def mean(starts: Any, stops: Any) -> Any:
        """Return the mean token vector of each range `[start, stop)`, or zero if it is empty."""
        counts = (stops - starts)[:, None].astype(vectors.dtype)
        return numpy.where(counts > 0, sums[stops] - sums[starts], 0) / numpy.maximum(counts, 1)

    firsts, lasts = extents[:, 0], extents[:, 1]
    at_boundaries = vectors[boundaries].reshape(boundaries.shape[0], -1)
    spans = numpy.concat([at_boundaries, mean(firsts, lasts + 1)], axis=1)
    return spans, mean(lasts[pairs].min(axis=1) + 1, firsts[pairs].max(axis=1))


def pair_mlp(
    weights: Mapping[str, Any],
    parts: Sequence[Float[Any, "*pairs _"]],
    activation: Callable[[Any], Any],
    hidden_offset: Float[Any, "*pairs size"] | None = None,
) -> Float[Any, "*pairs outputs"]:
    """Return the logits of each pair of spans, from a network with one hidden layer.

    Args:
      weights: The parameters of the dense layers `hidden` and `output`.
      parts: The vectors that describe each pair. They are concatenated.
      activation: The hidden layer's activation function.
      hidden_offset: Added to the hidden layer before the activation, such as feature embeddings.
    """
    numpy = parts[0].__array_namespace__()
    hidden = apply_dense(weights["hidden"], numpy.concat(parts, axis=-1))
    if hidden_offset is not None:
        hidden += hidden_offset
    return apply_dense(weights["output"], activation(hidden))


def apply_dense(layer: Mapping[str, Any], inputs: Any) -> Any:
    """Apply a dense layer that is given as a dict with its `kernel` and its `bias`."""
    return inputs @ layer["kernel"] + layer["bias"]
