"""Runs an encoder in two parts, so that the frozen part can be cached and any layers can be read.

Layers are numbered from 1, and 0 stands for the embeddings.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from flax import nnx

from spanbert_jax.config.schema import Config
from spanbert_jax.models.dropout import DropoutKeys, fork
from spanbert_jax.models.encoder import BaseEncoder, Hidden
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.encoder_cache import FROZEN_VECTORS


@dataclasses.dataclass(frozen=True)
class LayerPlan:
    """Which of an encoder's layers are frozen, and which ones the heads read.

    Attributes:
      last_frozen: The highest layer that is frozen, or None if even the embeddings are trained.
      read: The layers that the heads read, in ascending order. The last is the encoder's top layer.
    """

    last_frozen: int | None
    read: tuple[int, ...]

    @classmethod
    def of(cls, config: Config) -> "LayerPlan | None":
        """Return a config's plan, or None if it simply runs the whole encoder."""
        model, trained = config.model, config.train.encoder_layers
        if trained is None and not model.head_layers:
            return None
        last_frozen = None if trained is None else model.num_layers - trained
        return cls(last_frozen, model.head_layers or (model.num_layers,))

    @property
    def cached(self) -> list[int]:
        """The frozen layers whose outputs are needed: the highest, and any that the heads read."""
        assert self.last_frozen is not None, "No layer is frozen."
        return [*(number for number in self.read if number < self.last_frozen), self.last_frozen]

    def frozen_vectors(self, encoder: BaseEncoder, batch: dict[str, Any]) -> Hidden:
        """Run the frozen layers without dropout, and concatenate the outputs that are needed."""
        embedded, context = _embed(encoder, batch, None)
        outputs = _run_up_to(self.cached, encoder, {0: embedded}, context, None)
        return jnp.concatenate([outputs[n].astype(jnp.float32) for n in self.cached], axis=-1)

    def head_vectors(
        self, encoder: BaseEncoder, batch: dict[str, Any], keys: DropoutKeys
    ) -> Hidden:
        """Return the concatenated outputs of the layers that the heads read.

        The frozen layers are skipped if the batch already holds their result as `FROZEN_VECTORS`.
        """
        # When layers are frozen, only `context` is used, so the compiler removes the embeddings.
        embedded, context = _embed(encoder, batch, fork(keys, 0))
        outputs = {0: embedded}
        if self.last_frozen is not None:
            is_cached = FROZEN_VECTORS in batch
            frozen = batch[FROZEN_VECTORS] if is_cached else self.frozen_vectors(encoder, batch)
            parts = jnp.split(frozen.astype(embedded.dtype), len(self.cached), axis=-1)
            outputs = dict(zip(self.cached, parts, strict=True))
        outputs = _run_up_to(self.read, encoder, outputs, context, fork(keys, 1))
        *lower, top = (outputs[number] for number in self.read)
        return encoder.execution.shard_batch(jnp.concatenate([*lower, encoder.finish(top)], -1))


class Standardizer(nnx.Module):
    """Shifts and scales each component of the heads' input to a mean of 0 and a variance of 1.

    The outputs of inner layers have a few components that are far larger than the rest, and a head
    learns poorly from them as they are. The two weights are measured on the training data before
    the first step, and are not trained.

    Args:
      size: The size of the vectors.
      equalizes_lengths: Whether all the results are scaled to the same length. This suits the mean
        of a text's vectors, whose length says more about the text's size than about its meaning.
    """

    def __init__(self, size: int, equalizes_lengths: bool) -> None:
        """Create a standardiser that shifts and scales no component until it is measured."""
        self.mean = nnx.Param(jnp.zeros(size))
        self.scale = nnx.Param(jnp.ones(size))
        self.equalizes_lengths = equalizes_lengths

    def __call__(self, vectors: Hidden) -> Hidden:
        """Return the standardised vectors, in float32."""
        result = (vectors.astype(jnp.float32) - self.mean[...]) * self.scale[...]
        if not self.equalizes_lengths:
            return result
        return result / jnp.sqrt(jnp.square(result).mean(axis=-1, keepdims=True) + 1e-6)


def check_runs_in_parts(encoder: BaseEncoder) -> None:
    """Refuse an encoder whose forward pass is not just its `embed`, its layers and its `finish`."""
    if type(encoder).__call__ is not BaseEncoder.__call__:
        raise UserError(
            f"{type(encoder).__name__} defines its own __call__, so its layers cannot be run "
            "separately. Move that code into its methods embed and finish, or unset "
            "train.encoder_layers and model.head_layers."
        )


def _embed(
    encoder: BaseEncoder, batch: dict[str, Any], keys: DropoutKeys
) -> tuple[Hidden, tuple[Any, ...]]:
    """Return the first layer's input for a batch, and the further arguments of every layer."""
    return encoder.embed(batch["tokens"], batch["segment_ids"], batch["token_types"], keys)


def _run_up_to(
    numbers: Iterable[int],
    encoder: BaseEncoder,
    outputs: dict[int, Hidden],
    context: tuple[Any, ...],
    keys: DropoutKeys,
) -> dict[int, Hidden]:
    """Continue from the highest layer in `outputs`, and add the outputs of the layers `numbers`."""
    outputs = dict(outputs)
    for number in numbers:
        if number > (done := max(outputs)):
            outputs[number] = encoder.run_layers(outputs[done], keys, context, slice(done, number))
    return outputs
