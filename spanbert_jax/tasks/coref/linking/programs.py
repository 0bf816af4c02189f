"""The linker's compiled programs, which JAX or ONNX Runtime runs to resolve a text.

`vectors` encodes a segment, `read` scores the spans of a stretch of words, `describe` computes a
vector for each mention, and `link` assigns mentions to clusters. The names of the programs and of
their inputs and outputs are stored in ONNX exports, so they must not change.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, Int8

from spanbert_jax.config.schema import Config
from spanbert_jax.models.architecture import EncoderModel, architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.coref.linking.model import (
    MENTION_FEATURES,
    Example,
    Linker,
    prepend_new_cluster,
)
from spanbert_jax.tasks.coref.linking.vectors import (
    SEGMENT_INPUTS,
    VECTOR_SCALE,
    encoder_layers,
    vector_size,
)
from spanbert_jax.training.programs import Program

# That "Miss Darcy" is not "Mr. Darcy" is more certain than that "Lizzy" is not "Elizabeth".
_TITLE_CLASH_STRENGTH = 4.0
_MAX_PENALTY = 99.0


def linker_programs(config: Config, conventions: int, vocab_size: int) -> dict[str, Program]:
    """Return the four functions that are compiled to predict coreference, by name.

    `vectors` runs the encoder, `read` scores spans as mentions, `describe` computes a vector for
    each mention, and `link` assigns the mentions to clusters. Each call depends on the result of
    the one before, so none is split across devices.

    Args:
        config: The model's config.
        conventions: The number of annotation schemes in the training corpora. Each has its own
            output for mention detection.
        vocab_size: The number of tokens in the encoder's vocabulary.
    """
    size, vector = config.linking.size, vector_size(config)
    read_inputs = {
        "vectors": f"int8[words, {vector}]",
        "flags": f"bool[words, {config.linking.word_flags}]",
        "is_word": "bool[words]",
    }
    describe_inputs = {
        "vectors": f"int8[words, {vector}]",
        "read": f"float32[words, {size}]",
        **dict.fromkeys(("starts", "heads", "lasts"), "int32[mentions]"),
    }
    link_inputs = {
        "mentions": f"float32[earlier, {size}]",
        "head_vectors": f"int8[earlier, {vector}]",
        "doubts": "float32[earlier]",
        "own_features": f"bool[earlier, {MENTION_FEATURES}]",
        "entities": "int32[earlier]",
        "slots": "int32[later]",
        "anchors": "int32[later]",
        "anchor_strengths": "float32[later]",
        "names": "int8[earlier, later]",
        "pair_features": f"bool[earlier, later, {config.linking.pair_features}]",
    }

    def build_linker(execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        """Build the coreference head, without the encoder, under the name of its weights."""
        return nnx.Dict(linker=Linker(config, conventions, execution, rngs))

    def read(model: Any, inputs: Example) -> Example:
        """Return contextual word vectors, and mention logits for each annotation scheme."""
        words = model.linker.encode_words(inputs)
        logits = [model.linker.detector(words, convention) for convention in range(conventions)]
        return {"words": words, "logits": jnp.stack(logits)}

    def describe(model: Any, inputs: Example) -> Array:
        """Return a vector for each mention, from the word vectors in `inputs["read"]`."""
        return model.linker.encode_mentions(inputs["read"], inputs)

    def link(model: Any, inputs: Example) -> Example:
        """Return each new mention's coreference cluster, and the probability of that choice."""
        clusters, probabilities = link_in_order(
            model.linker, inputs, config.linking.margin, config.linking.name_weight
        )
        return {"entities": clusters, "probabilities": probabilities}

    build_encoder = functools.partial(EncoderModel, architecture_of(config.model), vocab_size)
    encode = functools.partial(_word_vectors, encoder_layers(config))
    program = functools.partial(Program, has_batch_axis=False)
    return {
        "vectors": program(build_encoder, SEGMENT_INPUTS, encode),
        "read": program(build_linker, read_inputs, read),
        "describe": program(build_linker, describe_inputs, describe),
        "link": program(build_linker, link_inputs, link),
    }


def _word_vectors(
    layers: tuple[int, ...], model: Any, inputs: Example
) -> Int8[Array, "length vector"]:
    """Run the encoder on one segment of text, and return an int8 vector for each word.

    In each of the encoder's `layers` (counted from 1), the vectors of a word's tokens are summed,
    rescaled and quantised. The layers' results are concatenated.
    """
    tokens, segment_ids, words = (inputs[name] for name in SEGMENT_INPUTS)
    hidden_states = model.encoder.first_layers(tokens[None], segment_ids[None], max(layers))
    chosen: Float[Array, "layers length hidden"] = hidden_states[np.array(layers) - 1, 0]
    sums = jax.ops.segment_sum(chosen.swapaxes(0, 1), words, words.size)
    scaled = VECTOR_SCALE * sums / (jnp.abs(sums).mean(axis=-1, keepdims=True) + 1e-9)
    return jnp.clip(jnp.round(scaled), -127, 127).astype(jnp.int8).reshape(words.size, -1)


def link_in_order(
    linker: Linker, inputs: Example, margin: float, name_weight: float
) -> tuple[Int[Array, " later"], Float[Array, " later"]]:
    """Greedily assign mentions to coreference clusters, each given the choices before it.

    Args:
        linker: The network.
        inputs: The arrays of the `link` program. A slot is an index into its mentions, `slots`
            lists those that are to be linked, and a cluster is named by its first mention's slot.
            `doubts` is a penalty for linking each mention, and `names` is `name_agreement`.
        margin: The log odds by which joining a cluster must beat beginning a new one.
        name_weight: The log odds for a repeated name, and against a clashing one.

    Returns:
        The cluster of each linked mention, and the probability of that choice.
    """
    mentions = linker.add_cues(inputs["mentions"], inputs["own_features"])
    doubts = inputs["doubts"]
    all_pairs = linker.score_pairs(
        mentions, inputs["head_vectors"], inputs["slots"], inputs["pair_features"]
    )

    def link_mention(clusters: Array, mention: tuple[Any, ...]) -> tuple[Array, Any]:
        """Let one mention join its best cluster or begin a new one, as a step of a scan.

        The results are every mention's cluster, and this one's cluster and probability.
        """
        pairs, agreement, slot, anchor, strength = mention
        count = clusters.size
        is_before = jnp.arange(count) < slot

        def any_in_cluster(condition: Array) -> Array:
            """Return, for each cluster, whether an earlier mention in it meets `condition`."""
            return jnp.zeros(count, bool).at[clusters].max(is_before & condition)

        # Short training texts cannot teach how far one mistake with a name spreads in a long one.
        names_clash = any_in_cluster(agreement < 0) & ~any_in_cluster(agreement > 0)
        titles_clash = any_in_cluster(agreement < -1) & ~any_in_cluster(agreement > 1)
        clash = jnp.maximum(strength, 1) * names_clash + _TITLE_CLASH_STRENGTH * titles_clash
        has_anchor = (jnp.arange(count) == clusters[anchor]) & (anchor < slot)
        scores = linker.score_clusters(pairs, is_before, clusters, count)
        scores += name_weight * jnp.where(has_anchor, strength, -clash)
        earlier_doubts = jnp.where(is_before, doubts, _MAX_PENALTY)
        cluster_doubts = jnp.full(count, _MAX_PENALTY).at[clusters].min(earlier_doubts)
        scores -= cluster_doubts + doubts[slot]
        probabilities = jax.nn.softmax(prepend_new_cluster(scores))
        # A wrong link spreads, because later mentions follow it, while a missed one stays small.
        best = prepend_new_cluster(scores - margin).argmax()
        cluster = jnp.where(best > 0, best - 1, slot)
        return clusters.at[slot].set(cluster), (cluster, probabilities[best])

    by_later = jax.tree.map(lambda array: array.swapaxes(0, 1), (all_pairs, inputs["names"]))
    steps = *by_later, inputs["slots"], inputs["anchors"], inputs["anchor_strengths"]
    return jax.lax.scan(link_mention, inputs["entities"], steps)[1]
