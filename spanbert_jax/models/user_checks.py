"""Checks a user's architecture before it is trained or used."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import EncoderModel, architecture_of
from spanbert_jax.models.compilation import safe_jit
from spanbert_jax.models.encoder import Hidden, Ids
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Pretrained, module_of
from spanbert_jax.runtime.errors import UserError

_LENGTH = 32
_VOCAB_SIZE = 64
# These are fractions of the largest output. Moving a text changes the order in which numbers are
# added, so it needs the wider tolerance.
_MAX_CHANGE_FROM_NEIGHBOURS = 1e-4
_MAX_CHANGE_FROM_MOVING = 2e-3


def check_keeps_texts_apart(config: ModelConfig) -> None:
    """Raise a `UserError` if a user's encoder lets packed texts affect each other's vectors.

    The encoder is run with random weights on a text between two others. The text's vectors must
    stay the same when all other texts in the batch change, and when it moves to the start.
    """
    architecture = architecture_of(config)
    if architecture.user_part is None:
        return
    title, execution = architecture.user_part.module.__name__, Execution()

    @safe_jit
    def encode(tokens: Ids, segment_ids: Ids) -> Hidden:
        """Build the encoder with random weights, and run it."""
        rngs = nnx.Rngs(0)
        structure, weights, *rest = nnx.split(
            architecture.encoder(_VOCAB_SIZE, execution, rngs), nnx.Param, ...
        )
        # A branch that starts at zero would hide a leak until it has been trained.
        noise = jax.random.normal(rngs.params(), (_VOCAB_SIZE - 3,))
        weights = jax.tree.map(functools.partial(_replace_zeros, noise), weights)
        with execution.precision():
            return nnx.merge(structure, weights, *rest)(tokens, segment_ids)

    length = min(_LENGTH, config.max_positions)
    start, end = length // 4, 3 * length // 4
    rng = np.random.default_rng(0)
    tokens, other_tokens = rng.integers(_VOCAB_SIZE, size=(2, 2, length), dtype=np.int32)
    other_tokens[0, start:end] = tokens[0, start:end]
    segment_ids = np.tile(np.digitize(np.arange(length), [0, start, end]), (2, 1)).astype(np.int32)
    moved_segment_ids = np.tile(np.arange(length) < end - start, (2, 1)).astype(np.int32)

    expected = np.asarray(encode(tokens, segment_ids))[0, start:end]
    among_others = np.asarray(encode(other_tokens, segment_ids))[0, start:end]
    moved = np.asarray(encode(np.roll(tokens, -start, axis=1), moved_segment_ids))
    if not (np.isfinite(expected).all() and np.isfinite(moved).all()):
        raise UserError(
            f"{title} gives NaN or infinite vectors with random weights. Check its divisions, and "
            "that a padding token, whose segment id is 0, can attend to itself."
        )
    scale = np.abs(expected).max()
    if np.abs(among_others - expected).max() > _MAX_CHANGE_FROM_NEIGHBOURS * scale:
        raise UserError(
            f"{title} lets texts leak into each other: a text's vectors changed when only the "
            "other texts in its batch did. Several texts are packed into each sequence. Ask for "
            "segment_ids in __call__, and combine two tokens only if their ids are equal, or ask "
            "for attend, which does that."
        )
    if np.abs(moved[0, : end - start] - expected).max() > _MAX_CHANGE_FROM_MOVING * scale:
        raise UserError(
            f"{title} gives a text other vectors when it is packed at another place in a sequence. "
            "Ask for positions in __call__, which start at 0 in each text, and use segment_ids "
            "only to compare tokens with each other."
        )


def check_weights_match_code(model: Pretrained) -> None:
    """Raise a `UserError` if a user's encoder now has other weights than a trained model holds."""
    architecture = architecture_of(model.config.model)
    vocab_size = len(model.tokenizer.vocabulary)
    built = AbstractModel(functools.partial(EncoderModel, architecture, vocab_size, Execution()))
    needed = {name: weight.shape for name, weight in built.shapes.items()}
    stored = {
        name: weight.shape for name, weight in model.weights.items() if module_of(name) == "encoder"
    }
    if different := needed.items() ^ stored.items():
        name = min(different)[0]
        raise UserError(
            f"The code of the architecture {model.config.model.architecture} has changed since "
            f"{model.name} was trained. The weight {name} is {stored.get(name, 'absent')} in the "
            f"model and {needed.get(name, 'absent')} in the code. Name the version of the file "
            "that trained it."
        )


def _replace_zeros(noise: jax.Array, weight: jax.Array) -> jax.Array:
    """Return the weight, or small values from `noise` in its shape if it is all zeros."""
    width = weight.shape[-1] if weight.ndim else 1
    return jnp.where(weight.any(), weight, jnp.resize(noise, weight.shape) * width**-0.5)
