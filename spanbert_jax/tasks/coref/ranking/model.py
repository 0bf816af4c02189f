"""Coarse-to-fine, higher-order coreference (Lee, He and Zettlemoyer, 2018) over BERT's segments.

Attribute names are the names of the weights in saved models.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from spanbert_jax.config.coref import CorefConfig
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense
from spanbert_jax.tasks.spans.scan import scan_span_widths

Example = dict[str, Array]
Tokens = Float[Array, "tokens hidden"]
Spans = Float[Array, "spans span_size"]
Pairs = Float[Array, "spans antecedents"]
Antecedents = Int[Array, "spans antecedents"]

# The smallest distance in each bucket but the first.
_DISTANCE_BUCKETS = np.array([1, 2, 3, 4, 5, 8, 16, 32, 64])
_SEGMENT_DISTANCES = 3


class KeptSpans(NamedTuple):
    """The spans that survive pruning, in the order of the text.

    Attributes:
        starts: Each span's first token.
        widths: Each span's length in tokens, minus one.
        valid: False for the padding that follows the last span.
    """

    starts: Int[Array, "*batch spans"]
    widths: Int[Array, "*batch spans"]
    valid: Bool[Array, "*batch spans"]


class Scores(NamedTuple):
    """The ranker's outputs.

    Attributes:
        candidates: The mention score of every span, which the paper calls s_m.
        kept: The spans that survive pruning.
        antecedents: For each kept span, the indices of its candidate antecedents.
        links: The score s(x, y) of each span and antecedent, or minus infinity for padding.
    """

    candidates: Float[Array, "*batch widths tokens"]
    kept: KeptSpans
    antecedents: Int[Array, "*batch spans antecedents"]
    links: Float[Array, "*batch spans antecedents"]


class FeedForwardScorer(nnx.Module):
    """A feed-forward network with one hidden layer that scores a concatenation of vectors.

    Each part of the concatenation can be projected separately. A token's vector is then projected
    once, instead of once for every span that holds the token.
    """

    def __init__(
        self, part_sizes: list[int], config: CorefConfig, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        """Create a scorer with one hidden layer, whose input joins vectors of `part_sizes`."""
        self.part_edges = tuple(np.cumsum([0, *part_sizes]).tolist())
        self.dropout_rate = config.dropout
        self.hidden = dense(sum(part_sizes), config.ffnn_size, execution, rngs)
        self.output = dense(config.ffnn_size, 1, Execution(), rngs)

    def project(
        self, part: int, inputs: Float[Array, "*shape inputs"]
    ) -> Float[Array, "*shape ffnn"]:
        """Multiply `inputs` by the rows of the hidden layer's kernel that belong to one part.

        The network's input is a concatenation of several vectors, and `part` is the index of one.
        Summing the results for all parts equals multiplying the concatenation by the whole kernel.
        """
        kernel = self.hidden.kernel[self.part_edges[part] : self.part_edges[part + 1]]
        inputs, kernel = inputs.astype(self.hidden.dtype), kernel.astype(self.hidden.dtype)
        return jnp.matmul(inputs, kernel, preferred_element_type=jnp.float32)

    def score(self, projected: Float[Array, "n ffnn"], keys: DropoutKeys) -> Float[Array, " n"]:
        """Return a scalar score for each row of the hidden layer's pre-activations.

        `projected` is the sum of the results of `project`. This method applies the bias, a ReLU,
        dropout (unless `keys` is None) and the output layer.
        """
        bias: Any = self.hidden.bias
        hidden = dropout(jax.nn.relu(projected + bias[...])[None], self.dropout_rate, keys)[0]
        return self.output(hidden)[:, 0]


class Prior(nnx.Module):
    """A learnt score for each value of a discrete feature, such as a span's width."""

    def __init__(self, values: int, config: CorefConfig, rngs: nnx.Rngs) -> None:
        """Create an embedding and a scorer for a discrete feature with `values` values."""
        self.table = _feature_embedding(values, config, rngs)
        self.scorer = FeedForwardScorer([config.feature_size], config, Execution(), rngs)

    def __call__(self) -> Float[Array, " values"]:
        """Return a learnt score for every value of a discrete feature, such as span width."""
        return self.scorer.score(self.scorer.project(0, self.table.embedding[...]), None)


class Ranker(nnx.Module):
    """The paper's coreference head. It scores one window, whose segments lie end to end.

    Args:
        config: The `coref` section of the config.
        hidden_size: The size of the encoder's vectors.
        genres: The number of genres in the training data.
        execution: The platform's choices, such as the precision.
        rngs: The random keys for the initial weights.
    """

    def __init__(
        self,
        config: CorefConfig,
        hidden_size: int,
        genres: int,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        """Create the layers that score spans as mentions, and pairs of spans as coreferent.

        `hidden_size` is the size of the encoder's vectors, and `genres` is the number of document
        genres to embed. `execution` sets the precision.
        """
        self.config = config
        buckets = len(_DISTANCE_BUCKETS) + 1
        span_parts = [hidden_size, hidden_size, config.feature_size, hidden_size]
        span_size = sum(span_parts)
        self.attention = dense(hidden_size, 1, Execution(), rngs)
        self.widths = _feature_embedding(config.max_span_length, config, rngs)
        self.mention = FeedForwardScorer(span_parts, config, execution, rngs)
        self.width_prior = Prior(config.max_span_length, config, rngs)

        # Random values would drown the mention scores in a sum of `span_size` squared terms.
        self.bilinear = nnx.Linear(
            span_size, span_size, use_bias=False, kernel_init=nnx.initializers.zeros, rngs=rngs
        )
        self.distance_prior = Prior(buckets, config, rngs)

        self.same_speaker = _feature_embedding(2, config, rngs)
        self.genres = _feature_embedding(max(genres, 1), config, rngs)
        self.segment_distances = _feature_embedding(_SEGMENT_DISTANCES, config, rngs)
        self.distances = _feature_embedding(buckets, config, rngs)
        pair_parts = [span_size, span_size, span_size, 4 * config.feature_size]
        self.pair = FeedForwardScorer(pair_parts, config, execution, rngs)
        self.gate = dense(2 * span_size, span_size, execution, rngs)

    def __call__(self, tokens: Tokens, example: Example, keys: DropoutKeys) -> Scores:
        """Score all spans as mentions, keep the best, and score their candidate antecedents."""
        candidates = self._score_every_span(tokens, fork(keys, 0))
        allowed = jnp.where(_by_width(example["is_candidate"]), candidates, -jnp.inf)
        kept = prune(allowed, example["spans_to_keep"], example["slots"].size)

        spans = self._span_vectors(tokens, kept)
        mention_scores = candidates[kept.widths, kept.starts]
        coarse, antecedents = self._best_antecedents(spans, mention_scores, kept, fork(keys, 1))
        features = self._pair_features(example, kept, antecedents)
        links = coarse + self._score_pairs(spans, antecedents, features, fork(keys, 2))
        for number in range(1, self.config.rounds):
            spans = self._refine_spans(spans, antecedents, links)
            links = coarse + self._score_pairs(spans, antecedents, features, fork(keys, 2 + number))
        return Scores(candidates, kept, antecedents, links)

    def _score_every_span(self, tokens: Tokens, keys: DropoutKeys) -> Float[Array, "widths tokens"]:
        """Score every span as a mention. The result is indexed by [length - 1, first token]."""
        project = self.mention.project
        as_first = project(0, tokens)
        width_parts = project(2, self.widths.embedding[...])

        def score_width(width: Array, ends: list[Array], attended: Array) -> Array:
            """Return the mention score of the span of `width + 1` tokens at each start."""
            projected = as_first + ends[0] + width_parts[width] + attended
            return self.mention.score(projected, fork(keys, width))

        scores = scan_span_widths(
            score_width,
            self.config.max_span_length,
            at_end=[project(1, tokens)],
            to_pool=project(3, tokens),
            attention_logits=self.attention(tokens),
        )
        return scores + self.width_prior()[:, None]

    def _span_vectors(self, tokens: Tokens, kept: KeptSpans) -> Spans:
        """Return a vector for each span that survived pruning.

        It concatenates the vectors of the span's first and last tokens, an embedding of its width,
        and the attention-weighted mean of its tokens.
        """
        offsets = jnp.arange(tokens.shape[0]) - kept.starts[:, None]
        inside = (offsets >= 0) & (offsets <= kept.widths[:, None])
        attended = jax.nn.softmax(jnp.where(inside, self.attention(tokens).T, -jnp.inf)) @ tokens
        first, last = tokens[kept.starts], tokens[kept.starts + kept.widths]
        return jnp.concatenate([first, last, self.widths(kept.widths), attended], axis=1)

    def _best_antecedents(
        self,
        spans: Spans,
        mention_scores: Float[Array, " spans"],
        kept: KeptSpans,
        keys: DropoutKeys,
    ) -> tuple[Pairs, Antecedents]:
        """Select each span's top candidate antecedents with a cheap bilinear score.

        The results are those coarse scores, and the candidates' indices among the spans.
        """
        count = spans.shape[0]
        distances = jnp.arange(count)[:, None] - jnp.arange(count)
        left, right = (dropout(spans[None], self.config.dropout, fork(keys, n))[0] for n in (0, 1))
        coarse = mention_scores[:, None] + mention_scores + self.bilinear(left) @ right.T
        coarse += _one_hot_distances(distances) @ self.distance_prior()
        coarse = jnp.where((distances > 0) & kept.valid[:, None], coarse, -jnp.inf)
        max_antecedents = jax.core.min_dim(self.config.max_antecedents, count)
        scores, antecedents = jax.lax.top_k(coarse, max_antecedents)
        return scores, antecedents

    def _pair_features(
        self, example: Example, kept: KeptSpans, antecedents: Antecedents
    ) -> Float[Array, "spans antecedents features"]:
        """Return feature embeddings for each pair of a span and a candidate antecedent.

        The features are whether the two have the same speaker, the document's genre, and their
        distance in encoder segments and in spans.
        """
        speakers = example["speakers"].ravel()[kept.starts]
        segments = kept.starts // example["tokens"].shape[1]
        segments_apart = jnp.clip(
            segments[:, None] - segments[antecedents], 0, _SEGMENT_DISTANCES - 1
        )
        spans_apart = jnp.arange(segments.shape[0])[:, None] - antecedents
        genres = self.genres.embedding[...]
        genre = jnp.where(example["genre"] < 0, genres.mean(axis=0), genres[example["genre"]])
        parts = [
            self.same_speaker((speakers[:, None] == speakers[antecedents]).astype(jnp.int32)),
            jnp.broadcast_to(genre, (*antecedents.shape, len(genre))),
            self.segment_distances(segments_apart),
            _one_hot_distances(spans_apart) @ self.distances.embedding[...],
        ]
        return jnp.concatenate(parts, axis=-1)

    def _score_pairs(
        self,
        spans: Spans,
        antecedents: Antecedents,
        features: Float[Array, "spans antecedents features"],
        keys: DropoutKeys,
    ) -> Pairs:
        """Score each span with each candidate antecedent, using the feed-forward network.

        One antecedent of every span is scored at a time, which bounds the memory of a prediction.
        """
        project = self.pair.project
        as_anaphor, as_antecedent = project(0, spans), project(1, spans)

        def score_column(column: tuple[Array, Array, Array]) -> Array:
            """Score every span against its candidate antecedent of one rank."""
            number, antecedent, pair_features = column
            projected = as_anaphor + as_antecedent[antecedent]
            projected += project(2, spans * spans[antecedent])
            projected += project(3, pair_features)
            return self.pair.score(projected, fork(keys, number))

        columns = jnp.arange(antecedents.shape[1]), antecedents.T, features.swapaxes(0, 1)
        return jax.lax.map(score_column, columns).T

    def _refine_spans(self, spans: Spans, antecedents: Antecedents, links: Pairs) -> Spans:
        """Mix each span's vector with its expected antecedent's, for higher-order inference.

        `links` holds the current antecedent scores, whose softmax weights the antecedents. The
        choice of having no antecedent contributes the span's own vector.
        """
        count = spans.shape[0]
        indices = jnp.arange(count)[:, None]
        choices = jnp.hstack([indices, antecedents])
        probabilities = jax.nn.softmax(prepend_dummy(links))
        expected = jnp.zeros((count, count)).at[indices, choices].add(probabilities) @ spans
        gate = jax.nn.sigmoid(self.gate(jnp.hstack([spans, expected])))
        return gate * expected + (1 - gate) * spans


def prune(scores: Float[Array, "widths tokens"], count: Int[Array, ""], size: int) -> KeptSpans:
    """Greedily keep the best-scoring spans, of which no two may cross. They may nest.

    Args:
        scores: The score of each span, or minus infinity if it is no candidate.
        count: The number of spans to keep.
        size: The length of the result, which is padded. It is at least `count`.
    """
    max_width, token_count = scores.shape
    starts = jnp.arange(token_count)
    ends = starts + jnp.arange(max_width)[:, None]

    def take_best(remaining: Array, _: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        """Pick the best remaining span, and mask it and every span that crosses it."""
        start = remaining.max(axis=0).argmax()
        width = remaining[:, start].argmax()
        end = start + width
        crosses_start = (starts < start) & (start <= ends) & (ends < end)
        crosses_end = (start < starts) & (starts <= end) & (end < ends)
        is_excluded = crosses_start | crosses_end | ((starts == start) & (ends == end))
        is_found = remaining[width, start] > -jnp.inf
        return jnp.where(is_excluded, -jnp.inf, remaining), (start, width, is_found)

    ranks = jnp.arange(size)
    taken: Any = jax.lax.scan(take_best, jax.lax.stop_gradient(scores), ranks)[1]
    kept_starts, kept_widths, is_found = taken
    valid = is_found & (ranks < count)
    order = jnp.argsort(jnp.where(valid, kept_starts * max_width + kept_widths, scores.size))
    return KeptSpans(kept_starts[order], kept_widths[order], valid[order])


def prepend_dummy(links: Pairs) -> Float[Array, "spans choices"]:
    """Prepend a score of 0, for having no antecedent, to each span's antecedent scores."""
    return jnp.pad(links, [(0, 0), (1, 0)])


def antecedent_losses(scores: Scores, example: Example) -> Float[Array, " spans"]:
    """Return the coreference loss of each span that survived pruning.

    It is the negative log of the total probability of the span's gold antecedents, or of having no
    antecedent if none of its candidates is gold.
    """
    clusters = _by_width(example["clusters"])[scores.kept.widths, scores.kept.starts][:, None]
    same_cluster = (clusters > 0) & (clusters == clusters[scores.antecedents, 0])
    is_gold = same_cluster & (scores.links > -jnp.inf)
    is_gold = jnp.hstack([~is_gold.any(axis=1, keepdims=True), is_gold])
    choices = prepend_dummy(scores.links)
    gold_choices = jnp.where(is_gold, choices, -jnp.inf)
    return jax.nn.logsumexp(choices, axis=1) - jax.nn.logsumexp(gold_choices, axis=1)


def mention_losses(scores: Scores, example: Example) -> Float[Array, "widths tokens"]:
    """Return each candidate span's binary cross-entropy for whether it is a gold mention."""
    is_mention = _by_width(example["clusters"]) > 0
    losses = optax.sigmoid_binary_cross_entropy(scores.candidates, is_mention)
    return jnp.where(_by_width(example["is_candidate"]), losses, 0)


def _by_width(spans: Array) -> Array:
    """Rearrange an array of spans from `[segments, length, widths]` to `[widths, tokens]`."""
    return spans.reshape(-1, spans.shape[-1]).T


def _one_hot_distances(distances: Int[Array, "*shape"]) -> Float[Array, "*shape buckets"]:
    """Put each distance into a roughly logarithmic bucket, and return that as a one-hot vector.

    A product with it has a cheaper gradient than a table look-up.
    """
    buckets = (distances[..., None] >= _DISTANCE_BUCKETS).sum(axis=-1)
    return jax.nn.one_hot(buckets, len(_DISTANCE_BUCKETS) + 1)


def _feature_embedding(values: int, config: CorefConfig, rngs: nnx.Rngs) -> nnx.Embed:
    """Create an embedding table for a discrete feature that has `values` possible values.

    It is initialised with unit variance, which is the scale of the encoder's outputs.
    """
    initializer = nnx.initializers.normal(1)
    return nnx.Embed(values, config.feature_size, embedding_init=initializer, rngs=rngs)
