"""The linker's network: it reads words, detects mentions, and scores them against clusters.

The modules work on one example, without a batch axis. An array of pairs of mentions has the
earlier mention on its first axis. Attribute names are the names of the weights in saved models.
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
from spanbert_jax.tasks.coref.linking.cues import empty_cues, mention_features
from spanbert_jax.tasks.coref.linking.rows import max_clusters
from spanbert_jax.tasks.coref.linking.vectors import VECTOR_SCALE, encoder_layers, vector_size
from spanbert_jax.tasks.spans.scan import scan_span_widths

Example = dict[str, Array]
Words = Float[Array, "words size"]
Mentions = Float[Array, "mentions size"]

MENTION_FEATURES = mention_features(empty_cues()).shape[-1]
_MASKED_SCORE = -1e9  # Unlike minus infinity, it leaves gradients finite.
# The number and the rank of the bilinear forms that compare two mentions.
_BILINEAR_FORMS = 8
_BILINEAR_RANK = 32
_MENTION_PRIOR = -5.0  # Added to every detection logit, since few spans are mentions.


class LayerFactory:
    """Creates the linker's layers, all with the same initialiser and precision."""

    def __init__(self, execution: Execution, rngs: nnx.Rngs) -> None:
        """Store the precision settings and the random keys with which layers are created."""
        self._execution = execution.for_small_layers()
        self.rngs = rngs

    def dense(self, inputs: int, outputs: int) -> nnx.Linear:
        """Return a new dense layer with the given numbers of input and output features."""
        initializer = nnx.initializers.variance_scaling(0.5, "fan_in", "normal")
        return dense(inputs, outputs, self._execution, self.rngs, kernel_init=initializer)

    def norm(self, size: int) -> nnx.LayerNorm:
        """Return a new layer normalisation over `size` features."""
        return layer_norm(size, self._execution, self.rngs, 1e-5)


class Mixer(nnx.Module):
    """Mixes context into each word's vector, also across the borders of encoder segments.

    It applies a convolution of width 3, and then a gated running mean in each direction.
    """

    def __init__(self, size: int, layers: LayerFactory) -> None:
        """Create a layer that mixes context into word vectors of `size` features.

        It has a convolution of width 3, and a gated running mean in each direction.
        """
        self.norm = layers.norm(size)
        # `near` is the convolution. Stored weights need it to keep this name.
        self.near = layers.dense(3 * size, size)
        self.gated = layers.dense(size, 4 * (size // 2))
        self.output = layers.dense(size + 2 * (size // 2), size)

    def __call__(self, words: Words, is_word: Bool[Array, " words"]) -> Words:
        """Return a residual update that mixes the surrounding words into each word's vector.

        `is_word` is false for padding.
        """
        padded = jnp.pad(self.norm(words) * is_word[:, None], [(1, 1), (0, 0)])
        local = gelu(self.near(jnp.hstack([padded[:-2], padded[1:-1], padded[2:]])))
        forward, backward = jnp.split(self.gated(local) * is_word[:, None], 2, axis=1)
        gates, values = jnp.split(jnp.stack([forward, backward[::-1]], axis=1), 2, axis=2)
        # Some channels start with a short memory, and some with a long one.
        decays = jax.nn.sigmoid(gates + jnp.linspace(0, 4, gates.shape[2]))

        def update_mean(mean: Array, word: tuple[Array, Array]) -> tuple[Array, Array]:
            """Advance the running mean by one word, as a step of `jax.lax.scan`."""
            decay, increment = word
            mean = decay * mean + increment
            return mean, mean

        increments = (1 - decays) * values
        _, means = jax.lax.scan(update_mean, jnp.zeros_like(values[0]), (decays, increments))
        return self.output(jnp.hstack([local, means[:, 0], means[::-1, 1]]))


class Detector(nnx.Module):
    """Scores every span as a mention, from its first word, its last word and its mean word.

    Each annotation convention has a separate output, so what one corpus leaves unmarked is no
    evidence against what another corpus marks.
    """

    def __init__(self, size: int, max_width: int, conventions: int, layers: LayerFactory) -> None:
        """Create a mention detector that scores every span of up to `max_width` words.

        `size` is the size of the word vectors. `conventions` is the number of annotation schemes in
        the training corpora, each of which gets a separate output.
        """
        self.parts = layers.dense(size, 5 * (size // 2))
        self.widths = embedding(max_width, size // 2, layers.rngs)
        self.output = layers.dense(size // 2, conventions)

    def __call__(
        self, words: Words, convention: int | Int[Array, ""]
    ) -> Float[Array, "widths words"]:
        """Return each span's logit of being a mention, indexed by [length - 1, first word].

        Corpora differ in which mentions they mark, so the detector has an output for each
        annotation scheme. `convention` is the index of the one to use.
        """
        widths, weights = self.widths.embedding[...], self.output.kernel[:, convention]
        as_first, query, as_last, key, as_inside = jnp.split(self.parts(words), 5, axis=1)

        def score_width(width: Array, ends: list[Array], mean: Array) -> Array:
            """Return the mention score of the span of `width + 1` words at each start."""
            last, last_key = ends
            hidden = jax.nn.relu(as_first + last + mean + widths[width])
            return (hidden * weights + query * last_key / len(weights) ** 0.5).sum(axis=1)

        scores = scan_span_widths(score_width, len(widths), [as_last, key], as_inside)
        bias = cast(nnx.Param[Array], self.output.bias)
        return scores + bias[convention] + _MENTION_PRIOR


class WeightedDotProduct(nnx.Module):
    """Compares two words' encoder vectors, which tend to be similar if the words corefer."""

    def __init__(self, products: int, layers: int, hidden_size: int, rngs: nnx.Rngs) -> None:
        """Create the per-dimension weights of `products` dot products for each encoder layer."""
        noise = jax.random.normal(rngs.params(), (products, layers, hidden_size))
        self.scale = nnx.Param(1 + noise / 4)

    def __call__(
        self, earlier: Float[Array, "earlier vector"], later: Float[Array, "later vector"]
    ) -> Float[Array, "earlier later similarities"]:
        """Return the similarities of each word vector in `earlier` to each one in `later`.

        A vector concatenates several encoder layers. Each layer gives several dot products, which
        weight the dimensions differently.
        """
        _, layers, hidden_size = self.scale.shape
        earlier, later = (side.reshape(-1, layers, hidden_size) for side in (earlier, later))
        products = jnp.einsum("ald,bfld->abfl", earlier, later[:, None] * self.scale[...])
        return products.reshape(*products.shape[:2], -1) * 6 / hidden_size - 3


class PairScores(NamedTuple):
    """What the linker computes for each pair of an earlier and a later mention.

    Attributes:
        hidden: The pair's hidden vector.
        features: The pair's rule-based features.
        links: The earlier mention's score as the antecedent. Beginning a new cluster scores 0.
        same: The logit that the two mentions corefer.
    """

    hidden: Float[Array, "earlier *later pair_size"]
    features: Bool[Array, "earlier *later features"]
    links: Float[Array, "earlier *later"]
    same: Float[Array, "earlier *later"]


class Linker(nnx.Module):
    """The linker's head. It reads word vectors that a frozen encoder computed beforehand.

    Args:
        config: The model's config.
        conventions: The number of annotation conventions for which mentions are detected.
        execution: The platform's choices, such as the precision.
        rngs: The random keys for the initial weights.
    """

    def __init__(
        self,
        config: Config,
        conventions: int,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        """Create the coreference head that detects mentions and links them to clusters.

        `conventions` is the number of annotation schemes in the training corpora, each of which
        gets a separate output for mention detection. `execution` sets the precision.
        """
        layers = LayerFactory(execution, rngs)
        options = config.linking
        size, pair_size = options.size, options.pair_size
        self.dropout_rate = config.coref.dropout
        self.max_mentions = options.mentions

        self.input = layers.dense(vector_size(config), size)
        self.flags = layers.dense(options.word_flags, size)
        self.mixers = nnx.List([Mixer(size, layers) for _ in range(options.depth)])
        self.word_norm = layers.norm(size)
        self.detector = Detector(size, config.coref.max_span_length, conventions, layers)

        self.head_word = layers.dense(vector_size(config), size)
        self.mention = layers.dense(4 * size, size)
        # `cues` projects a mention's hand-written features. Stored weights need this name.
        self.cues = layers.dense(MENTION_FEATURES, size)
        self.mention_norm = layers.norm(size)

        projection_size = pair_size + _BILINEAR_FORMS * _BILINEAR_RANK
        self.as_earlier = layers.dense(size + MENTION_FEATURES, projection_size)
        self.as_later = layers.dense(size + MENTION_FEATURES, projection_size)
        products, layer_count = options.dot_products, len(encoder_layers(config))
        # `likeness` holds the weighted dot products. Stored weights need it to keep this name.
        self.likeness = (
            WeightedDotProduct(products, layer_count, config.model.hidden_size, rngs)
            if products
            else None
        )
        similarities = _BILINEAR_FORMS + products * layer_count
        self.pair = layers.dense(similarities + options.pair_features, pair_size)
        self.pair_scores = layers.dense(pair_size, 2)
        # These two layers score a cluster. Stored weights need them to keep the name "entity".
        self.entity = layers.dense(2 * pair_size + options.pair_features + 4, pair_size)
        self.entity_score = layers.dense(pair_size, 1)

    def encode_words(self, example: Example, keys: DropoutKeys = None) -> Words:
        """Return a contextual vector for each word of an example.

        The inputs are each word's vector from the frozen encoder and its binary features (`flags`),
        such as whether it is quoted. Without `keys` there is no dropout.
        """
        words = self.input(self._dropout(example["vectors"] / VECTOR_SCALE, fork(keys, 0)))
        words += self.flags(example["flags"].astype(words.dtype))
        for number, mixer in enumerate(self.mixers, 2):
            words += self._dropout(mixer(words, example["is_word"]), fork(keys, number))
        return self._dropout(self.word_norm(words), fork(keys, 1))

    def encode_mentions(self, words: Words, example: Example, keys: DropoutKeys = None) -> Mentions:
        """Return a vector for each mention, from the vectors of its first, head and last words.

        `example` has their positions under `starts`, `heads` and `lasts`.
        """
        head_vectors = self._dropout(example["vectors"][example["heads"]] / VECTOR_SCALE, keys)
        parts = [words[example[name]] for name in ("starts", "heads", "lasts")]
        return self.mention(jnp.hstack([*parts, self.head_word(head_vectors)]))

    def add_cues(
        self,
        mentions: Mentions,
        features: Bool[Array, "mentions features"],
        keys: DropoutKeys = None,
    ) -> Float[Array, "mentions size_and_features"]:
        """Mix each mention's rule-based features into its vector, and append them to it.

        This is a separate step, because some features, such as whether a mention names the speaker
        of a quotation, are known only once all mentions have been detected.
        """
        cues = features.astype(mentions.dtype)
        mixed = self.mention_norm(gelu(mentions + self.cues(cues)))
        return jnp.hstack([self._dropout(mixed, keys), cues])

    def score_pairs(
        self,
        mentions: Float[Array, "earlier size"],
        head_vectors: Int8[Array, "earlier vector"],
        later: slice | Int[Array, " later"],
        features: Bool[Array, "earlier later features"],
    ) -> PairScores:
        """Score every mention as an antecedent of each of the mentions that `later` selects.

        Args:
            mentions: The vectors of all mentions, from `add_cues`.
            head_vectors: The encoder's vector of each mention's head word.
            later: The indices of the mentions that are to be linked.
            features: The rule-based features of each pair.
        """
        split_at = [self.pair.out_features]
        as_earlier, keys = jnp.split(self.as_earlier(mentions), split_at, axis=1)
        as_later, queries = jnp.split(self.as_later(mentions[later]), split_at, axis=1)
        keys = keys.reshape(-1, _BILINEAR_FORMS, _BILINEAR_RANK)
        queries = queries.reshape(-1, _BILINEAR_FORMS, _BILINEAR_RANK)
        similarities = jnp.einsum("afk,bfk->abf", keys, queries) / _BILINEAR_RANK**0.5
        if self.likeness:
            heads = head_vectors / VECTOR_SCALE
            dot_products = self.likeness(heads, heads[later])
            similarities = jnp.concatenate([similarities, dot_products], axis=-1)
        # Few features are on at a time, so each must count for more.
        mixed = self.pair(jnp.concatenate([similarities, 3.0 * features], axis=-1))
        hidden = jax.nn.relu(as_earlier[:, None] + as_later + mixed)
        links, same = jnp.unstack(self.pair_scores(hidden), axis=-1)
        return PairScores(hidden, features, links, same)

    def score_clusters(
        self,
        pairs: PairScores,
        is_before: Bool[Array, "earlier *later"],
        clusters: Int[Array, " earlier"],
        cluster_count: int,
    ) -> Float[Array, "clusters *later"]:
        """Score each coreference cluster as the one that a mention joins. A new one scores 0.

        A score depends on all of a cluster's mentions so far, because one good link is not enough:
        a cluster that also holds a "he", or another name, is a worse match for "Mrs. Long".

        Args:
            pairs: The scores of the pairs of mentions.
            is_before: Whether each earlier mention really precedes each later one.
            clusters: The cluster of each earlier mention.
            cluster_count: The number of clusters to score. An empty one gets a very low score.
        """
        total = functools.partial(
            jax.ops.segment_sum, segment_ids=clusters, num_segments=cluster_count
        )
        links = jnp.where(is_before, pairs.links, _MASKED_SCORE)
        best_links = jax.ops.segment_max(jax.lax.stop_gradient(links), clusters, cluster_count)
        weights = jnp.exp(links - best_links[clusters]) * is_before
        members = is_before.astype(float)
        sizes = total(members)
        divisors = jnp.maximum(sizes, 1)
        weight_sums = jnp.where(sizes > 0, total(weights), 1)
        link = jnp.where(sizes > 0, best_links, 0) + jnp.log(weight_sums)
        same = total(members * pairs.same) / divisors
        summary = [
            total(weights[..., None] * pairs.hidden) / weight_sums[..., None],
            total(members[..., None] * pairs.hidden) / divisors[..., None],
            jnp.minimum(total(members[..., None] * pairs.features), 1),
            jnp.stack([jnp.log(divisors), sizes == 1, link / 4, same / 4], axis=-1),
        ]
        hidden = jax.nn.relu(self.entity(jnp.concatenate(summary, axis=-1)))
        return jnp.where(sizes > 0, link + self.entity_score(hidden)[..., 0], _MASKED_SCORE)

    def detection_loss(self, words: Words, example: Example) -> Float[Array, ""]:
        """Return the binary cross-entropy of mention detection, summed over labelled spans."""
        logits = self.detector(words, example.get("convention", 0))
        losses = optax.sigmoid_binary_cross_entropy(logits, example["is_mention"])
        return losses.sum(where=example["is_known"])

    def losses(self, example: Example, keys: DropoutKeys) -> dict[str, Float[Array, ""]]:
        """Return one example's summed losses of mention detection and coreference, by name.

        Linking is teacher-forced: each mention is scored against the gold clusters before it.
        """
        words = self.encode_words(example, fork(keys, 0))
        mentions = self.encode_mentions(words, example, fork(keys, 1))
        mentions = self.add_cues(mentions, example["own_features"], fork(keys, 2))
        head_vectors = example["vectors"][example["heads"]]
        pairs = self.score_pairs(mentions, head_vectors, slice(None), example["pair_features"])

        clusters, texts, weights = example["entities"], example["texts"], example["weights"]
        order, cluster_count = jnp.arange(len(clusters)), max_clusters(len(clusters))
        is_before = (order[:, None] < order) & (texts[:, None] == texts) & (texts > 0)
        is_antecedent = is_before & (clusters[:, None] == clusters)
        joins = (jnp.arange(cluster_count)[:, None] == clusters) & is_antecedent.any(axis=0)

        cluster_scores = self.score_clusters(pairs, is_before, clusters, cluster_count)
        cluster_losses = _marginal_losses(cluster_scores, joins)
        antecedent_scores = jnp.where(is_before, pairs.links, _MASKED_SCORE)
        antecedent_losses = _marginal_losses(antecedent_scores, is_antecedent)
        pair_losses = optax.sigmoid_binary_cross_entropy(pairs.same, is_antecedent)
        return {
            "mention_loss": self.detection_loss(words, example),
            "entity_loss": (cluster_losses * weights).sum(),
            "antecedent_loss": (antecedent_losses * weights).sum() / 2,
            "pair_loss": pair_losses.sum(0, where=is_before).sum() * 8 / self.max_mentions,
        }

    def _dropout(self, values: Float[Array, "*shape"], keys: DropoutKeys) -> Float[Array, "*shape"]:
        """Apply dropout to an array without a batch axis. If `keys` is None, change nothing."""
        return dropout(values[None], self.dropout_rate, keys)[0]


def prepend_new_cluster(scores: Float[Array, "choices *later"]) -> Float[Array, "more *later"]:
    """Prepend a score of 0, for starting a new coreference cluster, to a mention's choices."""
    return jnp.concatenate([jnp.zeros_like(scores[:1]), scores])


def _marginal_losses(
    scores: Float[Array, "choices later"], is_correct: Bool[Array, "choices later"]
) -> Float[Array, " later"]:
    """Return, for each mention, the negative log of the total probability of its correct choices.

    If none of the choices is correct, the correct one is to begin a new cluster.
    """
    correct_scores = jnp.where(is_correct, scores, _MASKED_SCORE)
    correct = jnp.where(is_correct.any(axis=0), jax.nn.logsumexp(correct_scores, axis=0), 0)
    return jax.nn.logsumexp(prepend_new_cluster(scores), axis=0) - correct
