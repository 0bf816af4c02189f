"""Reads words, detects mentions among their spans, and scores a mention against each entity.

The modules work on one row. A pair's arrays have the earlier mention first.
"""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Int8

from spanbert_jax.config.schema import Config
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, embedding, gelu, layer_norm
from spanbert_jax.tasks.coref.linking.cues import no_cues, own_features
from spanbert_jax.tasks.coref.linking.pairs import pair_features
from spanbert_jax.tasks.coref.linking.rows import entity_slots
from spanbert_jax.tasks.coref.linking.texts import flag_count
from spanbert_jax.tasks.coref.linking.vectors import USUAL_SIZE, layers_of

Row = dict[str, Array]
Words = Float[Array, "words size"]
Mentions = Float[Array, "mentions size"]

_NEVER = -1e9  # Unlike minus infinity, it leaves gradients finite.
_FORMS, _FORM_SIZE = 8, 32  # The bilinear forms that compare two mentions.
_LIKENESSES = 2  # For each layer of the encoder that is read.
_NO_MENTION_BIAS = -5.0
OWN_FEATURES = own_features(no_cues()).shape[-1]


def pair_feature_count(config: Config) -> int:
    return pair_features(no_cues(), no_cues(), config.linking.cue_set).shape[-1]


class Parts:
    """Makes the layers, all alike."""

    def __init__(self, execution: Execution, rngs: nnx.Rngs) -> None:
        self._execution, self.rngs = execution.for_small_layers(), rngs

    def dense(self, inputs: int, outputs: int) -> nnx.Linear:
        start = nnx.initializers.variance_scaling(0.5, "fan_in", "normal")
        return dense(inputs, outputs, self._execution, self.rngs, kernel_init=start)

    def norm(self, size: int) -> nnx.LayerNorm:
        return layer_norm(size, self._execution, self.rngs, 1e-5)


class Mixer(nnx.Module):
    """A convolution, and a gated running mean in each direction, which crosses segments."""

    def __init__(self, size: int, parts: Parts) -> None:
        self.norm, self.near = parts.norm(size), parts.dense(3 * size, size)
        self.gated = parts.dense(size, 4 * (size // 2))
        self.output = parts.dense(size + 2 * (size // 2), size)

    def __call__(self, x: Words, is_word: Bool[Array, " words"]) -> Words:
        y = jnp.pad(self.norm(x) * is_word[:, None], [(1, 1), (0, 0)])
        near = gelu(self.near(jnp.hstack([y[:-2], y[1:-1], y[2:]])))
        onward, back = jnp.split(self.gated(near) * is_word[:, None], 2, axis=1)
        gates, values = jnp.split(jnp.stack([onward, back[::-1]], axis=1), 2, axis=2)
        # Some channels start with a short memory, and some with a long one.
        kept = jax.nn.sigmoid(gates + jnp.linspace(0, 4, gates.shape[2]))

        def step(mean: Array, word: tuple[Array, Array]) -> tuple[Array, Array]:
            mean = word[0] * mean + word[1]
            return mean, mean

        _, means = jax.lax.scan(step, jnp.zeros_like(values[0]), (kept, (1 - kept) * values))
        return self.output(jnp.hstack([near, means[:, 0], means[::-1, 1]]))


class Detector(nnx.Module):
    """The logit that a span is a mention, from its two edges and the mean of its words.

    Each convention has an output of its own, so what one corpus leaves unmarked is no evidence
    against what another marks.
    """

    def __init__(self, size: int, widths: int, conventions: int, parts: Parts) -> None:
        self.parts = parts.dense(size, 5 * (size // 2))
        self.widths = embedding(widths, size // 2, parts.rngs)
        self.output = parts.dense(size // 2, conventions)

    def __call__(self, x: Words, convention: int | Int[Array, ""]) -> Float[Array, "widths words"]:
        widths, weights = self.widths.embedding[...], self.output.kernel[:, convention]
        first, query, *ends = jnp.split(self.parts(x), 5, axis=1)
        ends = [jnp.pad(each, [(0, len(widths)), (0, 0)]) for each in ends]

        @jax.checkpoint
        def score(total: Array, width: Array) -> tuple[Array, Array]:
            last, key, inside = (jax.lax.dynamic_slice_in_dim(y, width, x.shape[0]) for y in ends)
            total += inside
            hidden = jax.nn.relu(first + last + total / (width + 1) + widths[width])
            return total, (hidden * weights + query * key / len(weights) ** 0.5).sum(axis=1)

        _, scores = jax.lax.scan(score, jnp.zeros_like(first), jnp.arange(len(widths)))
        bias = cast(nnx.Param[Array], self.output.bias)
        return scores + bias[convention] + _NO_MENTION_BIAS


class Likeness(nnx.Module):
    """Weighted products of two words' vectors, which the encoder makes alike if they corefer."""

    def __init__(self, layers: int, hidden: int, rngs: nnx.Rngs) -> None:
        self.scale = nnx.Param(
            1 + jax.random.normal(rngs.params(), (_LIKENESSES, layers, hidden)) / 4
        )

    def __call__(
        self, earlier: Float[Array, "earlier inputs"], later: Float[Array, "later inputs"]
    ) -> Float[Array, "earlier later likenesses"]:
        _, layers, hidden = self.scale.shape
        a, b = (x.reshape(-1, layers, hidden) for x in (earlier, later))
        products = jnp.einsum("ald,bfld->abfl", a, b[:, None] * self.scale[...])
        return products.reshape(*products.shape[:2], -1) * 6 / hidden - 3


class Pairs(NamedTuple):
    hidden: Float[Array, "earlier *later pair_size"]
    features: Bool[Array, "earlier *later features"]
    links: Float[Array, "earlier *later"]  # Against 0 for beginning an entity.
    same: Float[Array, "earlier *later"]  # The logit that both are of one entity.


class Linker(nnx.Module):
    def __init__(
        self, config: Config, conventions: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        parts, size, pair = Parts(execution, rngs), config.linking.size, config.linking.pair_size
        inputs, self.rate = len(layers_of(config)) * config.model.hidden_size, config.coref.dropout
        self.slots = config.linking.mentions
        self.input, self.flags = parts.dense(inputs, size), parts.dense(flag_count(config), size)
        self.mixers = nnx.List([Mixer(size, parts) for _ in range(config.linking.depth)])
        self.word_norm = parts.norm(size)
        self.detector = Detector(size, config.coref.max_span_length, max(conventions, 1), parts)

        self.head_word = parts.dense(inputs, size)
        self.mention, self.cues = parts.dense(4 * size, size), parts.dense(OWN_FEATURES, size)
        self.mention_norm = parts.norm(size)
        self.as_earlier, self.as_later = (
            parts.dense(size + OWN_FEATURES, pair + _FORMS * _FORM_SIZE) for _ in range(2)
        )
        features, layers = pair_feature_count(config), len(layers_of(config))
        likenesses = _LIKENESSES * layers if config.linking.cue_set > 1 else 0
        self.likeness = Likeness(layers, config.model.hidden_size, rngs) if likenesses else None
        self.pair = parts.dense(_FORMS + likenesses + features, pair)
        self.pair_scores = parts.dense(pair, 2)
        self.entity = parts.dense(2 * pair + features + 4, pair)
        self.entity_score = parts.dense(pair, 1)

    def read(self, row: Row, keys: DropoutKeys = None) -> Words:
        x = self.input(self._drop(row["vectors"] / USUAL_SIZE, fork(keys, 0)))
        x += self.flags(row["flags"].astype(x.dtype))
        for number, mixer in enumerate(self.mixers, 2):
            x += self._drop(mixer(x, row["is_word"]), fork(keys, number))
        return self._drop(self.word_norm(x), fork(keys, 1))

    def describe(self, x: Words, row: Row, keys: DropoutKeys = None) -> Mentions:
        """Those at the row's `starts`, `heads` and `lasts`."""
        raw = self._drop(row["vectors"][row["heads"]] / USUAL_SIZE, keys)
        parts = [*(x[row[name]] for name in ("starts", "heads", "lasts")), self.head_word(raw)]
        return self.mention(jnp.hstack(parts))

    def with_cues(
        self, mentions: Mentions, own: Bool[Array, "mentions features"], keys: DropoutKeys = None
    ) -> Float[Array, "mentions more"]:
        """Cues such as a mention's role in a dialogue are known only once all are detected."""
        cues = own.astype(mentions.dtype)
        mixed = self.mention_norm(gelu(mentions + self.cues(cues)))
        return jnp.hstack([self._drop(mixed, keys), cues])

    def compare(
        self,
        mentions: Float[Array, "earlier size"],
        head_vectors: Int8[Array, "earlier inputs"],
        later: slice | Int[Array, " later"],
        features: Bool[Array, "earlier later features"],
    ) -> Pairs:
        edge = [self.pair.out_features]
        a, keys = jnp.split(self.as_earlier(mentions), edge, axis=1)
        b, queries = jnp.split(self.as_later(mentions[later]), edge, axis=1)
        keys, queries = (x.reshape(-1, _FORMS, _FORM_SIZE) for x in (keys, queries))
        forms = jnp.einsum("afk,bfk->abf", keys, queries) / _FORM_SIZE**0.5
        if self.likeness:
            raw = head_vectors / USUAL_SIZE
            forms = jnp.concatenate([forms, self.likeness(raw, raw[later])], axis=-1)
        # Few features are on at a time, so each must count for more.
        mixed = self.pair(jnp.concatenate([forms, 3.0 * features], axis=-1))
        hidden = jax.nn.relu(a[:, None] + b + mixed)
        links, same = jnp.unstack(self.pair_scores(hidden), axis=-1)
        return Pairs(hidden, features, links, same)

    def judge(
        self,
        pairs: Pairs,
        is_before: Bool[Array, "earlier *later"],
        entities: Int[Array, " earlier"],
        count: int,
    ) -> Float[Array, "entities *later"]:
        """Scores each entity by all its mentions so far, against 0 for a new one.

        One good link is not enough: an entity that also holds a "he", or another name, is a
        worse match for "Mrs. Long".
        """
        total = functools.partial(jax.ops.segment_sum, segment_ids=entities, num_segments=count)
        links = jnp.where(is_before, pairs.links, _NEVER)
        best = jax.ops.segment_max(jax.lax.stop_gradient(links), entities, count)
        weights, members = jnp.exp(links - best[entities]) * is_before, is_before.astype(float)
        sizes = total(members)
        size, weight = jnp.maximum(sizes, 1), jnp.where(sizes > 0, total(weights), 1)
        link = jnp.where(sizes > 0, best, 0) + jnp.log(weight)
        same = total(members * pairs.same) / size
        summary = [
            total(weights[..., None] * pairs.hidden) / weight[..., None],
            total(members[..., None] * pairs.hidden) / size[..., None],
            jnp.minimum(total(members[..., None] * pairs.features), 1),
            jnp.stack([jnp.log(size), sizes == 1, link / 4, same / 4], axis=-1),
        ]
        hidden = jax.nn.relu(self.entity(jnp.concatenate(summary, axis=-1)))
        return jnp.where(sizes > 0, link + self.entity_score(hidden)[..., 0], _NEVER)

    def detection_loss(self, x: Words, row: Row) -> Float[Array, ""]:
        logits = self.detector(x, row.get("convention", 0))
        losses = optax.sigmoid_binary_cross_entropy(logits, row["is_mention"])
        return losses.sum(where=row["is_known"])

    def losses(self, row: Row, keys: DropoutKeys) -> dict[str, Float[Array, ""]]:
        """Linking learns from the row's mentions, in their gold entities."""
        x = self.read(row, fork(keys, 0))
        mentions, entities = self.describe(x, row, fork(keys, 1)), row["entities"]
        mentions = self.with_cues(mentions, row["own_features"], fork(keys, 2))
        heads = row["vectors"][row["heads"]]
        pairs = self.compare(mentions, heads, slice(None), row["pair_features"])
        order, texts, weights = jnp.arange(len(entities)), row["texts"], row["weights"]
        is_before = (order[:, None] < order) & (texts[:, None] == texts) & (texts > 0)
        is_same, count = is_before & (entities[:, None] == entities), entity_slots(len(order))
        is_own = (jnp.arange(count)[:, None] == entities) & is_same.any(axis=0)
        by_entity = _choice_losses(self.judge(pairs, is_before, entities, count), is_own)
        by_mention = _choice_losses(jnp.where(is_before, pairs.links, _NEVER), is_same)
        by_pair = optax.sigmoid_binary_cross_entropy(pairs.same, is_same).sum(0, where=is_before)
        return {
            "mention_loss": self.detection_loss(x, row),
            "entity_loss": (by_entity * weights).sum(),
            "antecedent_loss": (by_mention * weights).sum() / 2,
            "pair_loss": by_pair.sum() * 8 / self.slots,
        }

    def _drop(self, x: Float[Array, "*shape"], keys: DropoutKeys) -> Float[Array, "*shape"]:
        return dropout(x[None], self.rate, keys)[0]


def with_new_entity(scores: Float[Array, "choices *later"]) -> Float[Array, "more *later"]:
    return jnp.concatenate([jnp.zeros_like(scores[:1]), scores])


def _choice_losses(
    scores: Float[Array, "choices later"], is_right: Bool[Array, "choices later"]
) -> Float[Array, " later"]:
    """The negative log of the right choices' total probability. With none, an entity begins."""
    right = jnp.where(is_right, scores, _NEVER)
    wanted = jnp.where(is_right.any(axis=0), jax.nn.logsumexp(right, axis=0), 0)
    return jax.nn.logsumexp(with_new_entity(scores), axis=0) - wanted
