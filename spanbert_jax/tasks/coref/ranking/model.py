"""Coarse-to-fine, higher-order coreference (Lee, He and Zettlemoyer, 2018) over BERT's segments."""

import functools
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

Tokens = Float[Array, "tokens hidden"]
Spans = Float[Array, "spans span_size"]
Pairs = Float[Array, "spans antecedents"]

_DISTANCE_BUCKETS = np.array([1, 2, 3, 4, 5, 8, 16, 32, 64])  # Where each but the first begins.
_SEGMENT_DISTANCES = 3


class Kept(NamedTuple):
    """Spans in the order of the text. The slots after the last one are not `valid`."""

    starts: Int[Array, "*batch spans"]
    widths: Int[Array, "*batch spans"]  # The length less one.
    valid: Bool[Array, "*batch spans"]


class Scores(NamedTuple):
    candidates: Float[Array, "*batch widths tokens"]  # s_m of every span.
    kept: Kept
    antecedents: Int[Array, "*batch spans antecedents"]
    links: Float[Array, "*batch spans antecedents"]  # s(x, y), or minus infinity in a spare slot.


class Scorer(nnx.Module):
    """An FFNN with one hidden layer. Its input is a concatenation, of which each part can be
    projected by itself: once for a token, instead of once for each span that holds the token."""

    def __init__(
        self, parts: list[int], config: CorefConfig, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.edges, self.rate = tuple(np.cumsum([0, *parts]).tolist()), config.dropout
        self.hidden = dense(sum(parts), config.ffnn_size, execution, rngs)
        self.output = dense(config.ffnn_size, 1, Execution(), rngs)

    def project(self, part: int, x: Float[Array, "*shape inputs"]) -> Float[Array, "*shape ffnn"]:
        kernel = self.hidden.kernel[self.edges[part] : self.edges[part + 1]]
        x, kernel = x.astype(self.hidden.dtype), kernel.astype(self.hidden.dtype)
        return jnp.matmul(x, kernel, preferred_element_type=jnp.float32)

    def score(self, projected: Float[Array, "n ffnn"], keys: DropoutKeys) -> Float[Array, " n"]:
        bias: Any = self.hidden.bias
        hidden = dropout(jax.nn.relu(projected + bias[...])[None], self.rate, keys)[0]
        return self.output(hidden)[:, 0]


class Prior(nnx.Module):
    """A score for each width, or for each bucket of distances."""

    def __init__(self, rows: int, config: CorefConfig, rngs: nnx.Rngs) -> None:
        self.table = _features(rows, config, rngs)
        self.scorer = Scorer([config.feature_size], config, Execution(), rngs)

    def __call__(self) -> Float[Array, " rows"]:
        return self.scorer.score(self.scorer.project(0, self.table.embedding[...]), None)


class CoreferenceHead(nnx.Module):
    """Scores one row, whose segments lie end to end."""

    def __init__(
        self, config: CorefConfig, hidden: int, genres: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.config, buckets = config, len(_DISTANCE_BUCKETS) + 1
        span_parts = [hidden, hidden, config.feature_size, hidden]
        size = sum(span_parts)
        self.attention = dense(hidden, 1, Execution(), rngs)
        self.widths = _features(config.max_span_length, config, rngs)
        self.mention = Scorer(span_parts, config, execution, rngs)
        self.width_prior = Prior(config.max_span_length, config, rngs)

        # Random values would drown the mention scores in a sum of `size` squared terms.
        zeros = nnx.initializers.zeros
        self.bilinear = nnx.Linear(size, size, use_bias=False, kernel_init=zeros, rngs=rngs)
        self.distance_prior = Prior(buckets, config, rngs)

        self.same_speaker = _features(2, config, rngs)
        self.genres = _features(max(genres, 1), config, rngs)
        self.segment_distances = _features(_SEGMENT_DISTANCES, config, rngs)
        self.distances = _features(buckets, config, rngs)
        self.pair = Scorer([size, size, size, 4 * config.feature_size], config, execution, rngs)
        self.gate = dense(2 * size, size, execution, rngs)

    def __call__(self, x: Tokens, row: dict[str, Array], keys: DropoutKeys) -> Scores:
        candidates = self._score_every_span(x, fork(keys, 0))
        allowed = jnp.where(by_width(row["is_candidate"]), candidates, -jnp.inf)
        kept = prune(allowed, row["spans_to_keep"], row["slots"].size)

        g = self._span_vectors(x, kept)
        mention_scores = candidates[kept.widths, kept.starts]
        coarse, antecedents = self._best_antecedents(g, mention_scores, kept, fork(keys, 1))
        features = self._pair_features(row, kept, antecedents)
        links = coarse + self._score_pairs(g, antecedents, features, fork(keys, 2))
        for number in range(1, self.config.rounds):
            g = self._refine(g, antecedents, links)
            links = coarse + self._score_pairs(g, antecedents, features, fork(keys, 2 + number))
        return Scores(candidates, kept, antecedents, links)

    def _score_every_span(self, x: Tokens, keys: DropoutKeys) -> Float[Array, "widths tokens"]:
        """Grows all spans a piece at a time, so no array has a vector for each of them."""
        widths, project = self.config.max_span_length, self.mention.project
        starts, width_parts = project(0, x), project(2, self.widths.embedding[...])
        padded = [
            jnp.pad(each, [(0, widths), (0, 0)])
            for each in (project(1, x), project(3, x), self.attention(x))
        ]

        @jax.checkpoint
        def grow(so_far: tuple[Array, Array], width: Array) -> tuple[tuple[Array, Array], Array]:
            ends, piece, logit = (
                jax.lax.dynamic_slice_in_dim(y, width, x.shape[0]) for y in padded
            )
            attended, log_total = so_far[0], jnp.logaddexp(so_far[1], logit)
            attended += jnp.exp(logit - log_total) * (piece - attended)
            projected = starts + ends + width_parts[width] + attended
            return (attended, log_total), self.mention.score(projected, fork(keys, width))

        first = padded[1][: x.shape[0]], jnp.full((x.shape[0], 1), jnp.finfo(jnp.float32).min)
        return jax.lax.scan(grow, first, jnp.arange(widths))[1] + self.width_prior()[:, None]

    def _span_vectors(self, x: Tokens, kept: Kept) -> Spans:
        offsets = jnp.arange(x.shape[0]) - kept.starts[:, None]
        inside = (offsets >= 0) & (offsets <= kept.widths[:, None])
        attended = jax.nn.softmax(jnp.where(inside, self.attention(x).T, -jnp.inf)) @ x
        parts = [x[kept.starts], x[kept.starts + kept.widths], self.widths(kept.widths), attended]
        return jnp.concatenate(parts, axis=1)

    def _best_antecedents(
        self, g: Spans, mention_scores: Float[Array, " spans"], kept: Kept, keys: DropoutKeys
    ) -> tuple[Pairs, Int[Array, "spans antecedents"]]:
        distances = jnp.arange(g.shape[0])[:, None] - jnp.arange(g.shape[0])
        left, right = (dropout(g[None], self.config.dropout, fork(keys, n))[0] for n in (0, 1))
        coarse = mention_scores[:, None] + mention_scores + self.bilinear(left) @ right.T
        coarse += _bucket(distances) @ self.distance_prior()
        coarse = jnp.where((distances > 0) & kept.valid[:, None], coarse, -jnp.inf)
        scores, antecedents = jax.lax.top_k(
            coarse, jax.core.min_dim(self.config.max_antecedents, g.shape[0])
        )
        return scores, antecedents

    def _pair_features(
        self, row: dict[str, Array], kept: Kept, antecedents: Int[Array, "spans antecedents"]
    ) -> Float[Array, "spans antecedents features"]:
        speakers = row["speakers"].ravel()[kept.starts]
        segments, genres = kept.starts // row["tokens"].shape[1], self.genres.embedding[...]
        segments_apart = jnp.clip(segments[:, None] - segments[antecedents], 0, 2)
        genre = jnp.where(row["genre"] < 0, genres.mean(axis=0), genres[row["genre"]])
        parts = [
            self.same_speaker((speakers[:, None] == speakers[antecedents]).astype(jnp.int32)),
            jnp.broadcast_to(genre, (*antecedents.shape, len(genre))),
            self.segment_distances(segments_apart),
            _bucket(jnp.arange(segments.shape[0])[:, None] - antecedents)
            @ self.distances.embedding[...],
        ]
        return jnp.concatenate(parts, axis=-1)

    def _score_pairs(
        self,
        g: Spans,
        antecedents: Int[Array, "spans antecedents"],
        features: Float[Array, "spans antecedents features"],
        keys: DropoutKeys,
    ) -> Pairs:
        """One antecedent of every span at a time, which bounds the memory of a prediction."""
        project = self.pair.project
        as_anaphor, as_antecedent = project(0, g), project(1, g)

        def score(slot: tuple[Array, Array, Array]) -> Array:
            number, y, phi = slot
            projected = as_anaphor + as_antecedent[y] + project(2, g * g[y]) + project(3, phi)
            return self.pair.score(projected, fork(keys, number))

        slots = jnp.arange(antecedents.shape[1]), antecedents.T, features.swapaxes(0, 1)
        return jax.lax.map(score, slots).T

    def _refine(
        self, g: Spans, antecedents: Int[Array, "spans antecedents"], links: Pairs
    ) -> Spans:
        """The dummy antecedent stands for the span itself."""
        own = jnp.arange(g.shape[0])[:, None]
        chances = jnp.zeros((g.shape[0], g.shape[0])).at[own, jnp.hstack([own, antecedents])]
        expected = chances.add(jax.nn.softmax(with_dummy(links))) @ g
        gate = jax.nn.sigmoid(self.gate(jnp.hstack([g, expected])))
        return gate * expected + (1 - gate) * g


def score_documents(model: Any, rows: dict[str, Array], dropout_keys: DropoutKeys = None) -> Scores:
    batch, segments, length = rows["tokens"].shape
    segment_keys = head_keys = None
    if dropout_keys is not None:
        fork_each = jax.vmap(functools.partial(fork, fork(dropout_keys, 0)), out_axes=1)
        segment_keys = fork_each(jnp.arange(segments)).reshape(-1, 2)  # type: ignore[union-attr]
        head_keys = fork(dropout_keys, 1)[:, None]  # type: ignore[index]
    tokens, segment_ids = (rows[name].reshape(-1, length) for name in ("tokens", "segment_ids"))
    encoded = model.encoder(tokens, segment_ids, dropout_keys=segment_keys).astype(jnp.float32)
    return jax.vmap(model.coref)(encoded.reshape(batch, segments * length, -1), rows, head_keys)


def prune(scores: Float[Array, "widths tokens"], count: Int[Array, ""], slots: int) -> Kept:
    """Greedily keeps `count` spans, which may nest. What is no candidate scores minus infinity."""
    widths, tokens = scores.shape
    starts = jnp.arange(tokens)
    ends = starts + jnp.arange(widths)[:, None]

    def take_best(left: Array, _: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        start = left.max(axis=0).argmax()
        width = left[:, start].argmax()
        end = start + width
        from_before = (starts < start) & (start <= ends) & (ends < end)
        from_inside = (start < starts) & (starts <= end) & (end < ends)
        is_out = from_before | from_inside | ((starts == start) & (ends == end))
        return jnp.where(is_out, -jnp.inf, left), (start, width, left[width, start] > -jnp.inf)

    turns = jnp.arange(slots)
    taken: Any = jax.lax.scan(take_best, jax.lax.stop_gradient(scores), turns)[1]
    start, width, found = taken
    valid = found & (turns < count)
    order = jnp.argsort(jnp.where(valid, start * widths + width, scores.size))
    return Kept(start[order], width[order], valid[order])


def with_dummy(links: Pairs) -> Float[Array, "spans choices"]:
    return jnp.pad(links, [(0, 0), (1, 0)])


def by_width(spans: Array) -> Array:
    """From a row's `[segments, length, widths]` to `[widths, tokens]`."""
    return spans.reshape(-1, spans.shape[-1]).T


def _bucket(distances: Int[Array, "*shape"]) -> Float[Array, "*shape buckets"]:
    """One-hot, since a product's gradient is cheaper than a look-up's."""
    buckets = (distances[..., None] >= _DISTANCE_BUCKETS).sum(axis=-1)
    return jax.nn.one_hot(buckets, len(_DISTANCE_BUCKETS) + 1)


def _features(rows: int, config: CorefConfig, rngs: nnx.Rngs) -> nnx.Embed:
    # At the scale of the encoder's outputs, beside which they are read.
    return nnx.Embed(
        rows, config.feature_size, embedding_init=nnx.initializers.normal(1), rngs=rngs
    )


def antecedent_losses(scores: Scores, row: dict[str, Array]) -> Float[Array, " spans"]:
    """For each kept span, the negative log of the total probability of its gold antecedents."""
    clusters = by_width(row["clusters"])[scores.kept.widths, scores.kept.starts][:, None]
    same_cluster = (clusters > 0) & (clusters == clusters[scores.antecedents, 0])
    is_gold = same_cluster & (scores.links > -jnp.inf)
    is_gold = jnp.hstack([~is_gold.any(axis=1, keepdims=True), is_gold])
    choices = with_dummy(scores.links)
    gold_choices = jnp.where(is_gold, choices, -jnp.inf)
    return jax.nn.logsumexp(choices, axis=1) - jax.nn.logsumexp(gold_choices, axis=1)


def mention_losses(scores: Scores, row: dict[str, Array]) -> Float[Array, "widths tokens"]:
    """For each candidate, the cross-entropy of s_m as the logit of its being a mention."""
    losses = optax.sigmoid_binary_cross_entropy(scores.candidates, by_width(row["clusters"]) > 0)
    return jnp.where(by_width(row["is_candidate"]), losses, 0)
