"""The arithmetic of resolving a text: its words' vectors, and the linker's three steps."""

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
    OWN_FEATURES,
    Linker,
    Row,
    pair_feature_count,
    with_new_entity,
)
from spanbert_jax.tasks.coref.linking.texts import flag_count
from spanbert_jax.tasks.coref.linking.vectors import SEGMENT_INPUTS, USUAL_SIZE, layers_of
from spanbert_jax.training.programs import Program

_TITLE_CLASH = 4.0  # "Miss Darcy" is surer not to be "Mr. Darcy" than "Lizzy" not "Elizabeth".


def programs_of(config: Config, conventions: int, vocab_size: int) -> dict[str, Program]:
    """Each step needs the one before, so none is shared among devices."""
    layers, size = layers_of(config), config.linking.size
    encoder = functools.partial(EncoderModel, architecture_of(config.model), vocab_size)
    inputs = len(layers) * config.model.hidden_size
    vectors = {"vectors": f"int8[words, {inputs}]"}
    words = vectors | {"flags": f"bool[words, {flag_count(config)}]", "is_word": "bool[words]"}
    spans = vectors | {"read": f"float32[words, {size}]"}
    spans |= dict.fromkeys(("starts", "heads", "lasts"), "int32[mentions]")
    mentions = {
        "mentions": f"float32[earlier, {size}]",
        "head_vectors": f"int8[earlier, {inputs}]",
        "doubts": "float32[earlier]",
        "own_features": f"bool[earlier, {OWN_FEATURES}]",
        "entities": "int32[earlier]",
        "slots": "int32[later]",
        "anchors": "int32[later]",
        "anchor_strengths": "float32[later]",
        "names": "int8[earlier, later]",
        "pair_features": f"bool[earlier, later, {pair_feature_count(config)}]",
    }

    def linker(execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return nnx.Dict(linker=Linker(config, conventions, execution, rngs))

    def read(model: Any, row: Row) -> Row:
        words = model.linker.read(row)
        logits = [model.linker.detector(words, n) for n in range(max(conventions, 1))]
        return {"words": words, "logits": jnp.stack(logits)}

    def describe(model: Any, row: Row) -> Array:
        return model.linker.describe(row["read"], row)

    def link(model: Any, row: Row) -> Row:
        entities, probabilities = link_in_order(
            model.linker, row, config.linking.margin, config.linking.name_weight
        )
        return {"entities": entities, "probabilities": probabilities}

    program = functools.partial(Program, has_rows=False)
    return {
        "vectors": program(encoder, SEGMENT_INPUTS, functools.partial(_word_vectors, layers)),
        "read": program(linker, words, read),
        "describe": program(linker, spans, describe),
        "link": program(linker, mentions, link),
    }


def _word_vectors(layers: tuple[int, ...], model: Any, row: Row) -> Int8[Array, "length inputs"]:
    every = model.encoder.first_layers(row["tokens"][None], row["segment_ids"][None], max(layers))
    chosen: Float[Array, "layers length hidden"] = every[np.array(layers) - 1, 0]
    sums = jax.ops.segment_sum(chosen.swapaxes(0, 1), row["words"], length := row["words"].size)
    scaled = USUAL_SIZE * sums / (jnp.abs(sums).mean(axis=-1, keepdims=True) + 1e-9)
    return jnp.clip(jnp.round(scaled), -127, 127).astype(jnp.int8).reshape(length, -1)


def link_in_order(
    linker: Linker, row: dict[str, Array], margin: float, name_weight: float
) -> tuple[Int[Array, " later"], Float[Array, " later"]]:
    """Gives the mentions at `slots` their entities, each in the light of those before it."""
    mentions, doubts = linker.with_cues(row["mentions"], row["own_features"]), row["doubts"]
    pairs = linker.compare(mentions, row["head_vectors"], row["slots"], row["pair_features"])

    def link(entities: Array, mention: tuple[Any, ...]) -> tuple[Array, Any]:
        own, names, slot, anchor, strength = mention
        is_before, count = jnp.arange(entities.size) < slot, entities.size

        def has(is_wanted: Array) -> Array:
            return jnp.zeros(count, bool).at[entities].max(is_before & is_wanted)

        # Short training texts cannot show how far one slip with a name spreads in a long one.
        clash = jnp.maximum(strength, 1) * (has(names < 0) & ~has(names > 0))
        clash += _TITLE_CLASH * (has(names == -2) & ~has(names == 2))
        is_anchor = (jnp.arange(count) == entities[anchor]) & (anchor < slot)
        scores = linker.judge(own, is_before, entities, count)
        scores += name_weight * jnp.where(is_anchor, strength, -clash)
        least_doubt = jnp.full(count, 99.0).at[entities].min(jnp.where(is_before, doubts, 99))
        scores -= least_doubt + doubts[slot]
        probabilities = jax.nn.softmax(with_new_entity(scores))
        # A wrong link spreads, as later mentions follow it, while a missed one stays small.
        best = with_new_entity(scores - margin).argmax()
        entity = jnp.where(best > 0, best - 1, slot)
        return entities.at[slot].set(entity), (entity, probabilities[best])

    pairs, names = jax.tree.map(lambda x: x.swapaxes(0, 1), (pairs, row["names"]))
    each = pairs, names, row["slots"], row["anchors"], row["anchor_strengths"]
    return jax.lax.scan(link, row["entities"], each)[1]
