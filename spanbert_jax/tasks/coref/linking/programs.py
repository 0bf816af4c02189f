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
    PAIR_FEATURES,
    Linker,
    Pairs,
    Row,
    with_new_entity,
)
from spanbert_jax.tasks.coref.linking.texts import FLAGS
from spanbert_jax.tasks.coref.linking.vectors import SEGMENT_INPUTS, USUAL_SIZE, layers_of
from spanbert_jax.training.programs import Program


def programs_of(config: Config, vocab_size: int) -> dict[str, Program]:
    """Each step needs the one before, so none is shared among devices."""
    layers, size = layers_of(config), config.linking.size
    encoder = functools.partial(EncoderModel, architecture_of(config.model), vocab_size)
    vectors = {"vectors": f"int8[words, {len(layers) * config.model.hidden_size}]"}
    words = vectors | {"flags": f"bool[words, {FLAGS}]", "is_word": "bool[words]"}
    spans = vectors | {"read": f"float32[words, {size}]"}
    spans |= dict.fromkeys(("starts", "heads", "lasts"), "int32[mentions]")
    mentions = {
        "mentions": f"float32[earlier, {size}]",
        "own_features": f"bool[earlier, {OWN_FEATURES}]",
        "entities": "int32[earlier]",
        "slots": "int32[later]",
        "anchors": "int32[later]",
        "names": "int8[earlier, later]",
        "pair_features": f"bool[earlier, later, {PAIR_FEATURES}]",
    }

    def linker(execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return nnx.Dict(linker=Linker(config, execution, rngs))

    def read(model: Any, row: Row) -> Row:
        words = model.linker.read(row)
        return {"words": words, "logits": model.linker.detector(words)}

    def describe(model: Any, row: Row) -> Array:
        return model.linker.describe(row["read"], row)

    def link(model: Any, row: Row) -> Row:
        entities, probabilities = link_in_order(model.linker, row, config.linking.margin)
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
    linker: Linker, row: dict[str, Array], margin: float
) -> tuple[Int[Array, " later"], Float[Array, " later"]]:
    """Gives the mentions at `slots` their entities, each in the light of those before it."""
    mentions = linker.with_cues(row["mentions"], row["own_features"])
    pairs = linker.compare(mentions, mentions[row["slots"]], row["pair_features"])

    def link(entities: Array, mention: tuple[Pairs, Array, Array, Array]) -> tuple[Array, Any]:
        own, names, slot, anchor = mention
        is_before, count = jnp.arange(entities.size) < slot, entities.size
        # A name's later mentions all follow its first, so one slip there would merge two people.
        agrees, differs = (
            jnp.zeros(count, bool).at[entities].max(is_before & (names == x)) for x in (1, -1)
        )
        scores = linker.judge(own, is_before, entities, count)
        scores = jnp.where(differs & ~agrees, -jnp.inf, scores)
        probabilities = jax.nn.softmax(with_new_entity(scores))
        # A wrong link spreads, as later mentions follow it, while a missed one stays small.
        best, is_anchored = with_new_entity(scores - margin).argmax(), anchor < slot
        entity = jnp.select([is_anchored, best > 0], [entities[anchor], best - 1], slot)
        return entities.at[slot].set(entity), (
            entity,
            jnp.where(is_anchored, 1, probabilities[best]),
        )

    pairs, names = jax.tree.map(lambda x: x.swapaxes(0, 1), (pairs, row["names"]))
    return jax.lax.scan(link, row["entities"], (pairs, names, row["slots"], row["anchors"]))[1]
