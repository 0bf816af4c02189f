"""The encoder and the layers that hold a user's module in the place of a built-in one."""

import functools
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys, fork
from spanbert_jax.models.encoder import BaseEncoder, Hidden, Ids
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.user_part import Replaceable, UserPart
from spanbert_jax.runtime.errors import UserError

_USER_DROPOUT_STREAM = 3  # A built-in layer uses the streams before it.


class UserEncoder(BaseEncoder):
    """An encoder that looks up the token embeddings, and leaves the rest to a user's module."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution = Execution(),
    ) -> None:
        """Build the token embeddings and the user's module, with random weights."""
        super().__init__(config, vocab_size, execution, rngs)
        _part_of(config).add_to(self, config, execution, rngs)

    def __call__(
        self,
        tokens: Ids,
        segment_ids: Ids | None = None,
        *,
        token_types: Ids | None = None,
        dropout_keys: DropoutKeys = None,
    ) -> Hidden:
        """Encode a batch of sequences. The arguments are those of `BaseEncoder`."""
        x = _part_of(self.config).call(
            self,
            self.execution.shard_batch(self.tokens(tokens)),
            jnp.ones_like(tokens) if segment_ids is None else segment_ids,
            dropout_keys,
            tokens=tokens,
            token_types=jnp.zeros_like(tokens) if token_types is None else token_types,
        )
        return self.execution.shard_batch(x.astype(self.execution.dtype))

    def embed(self, *_: Any, **__: Any) -> Any:
        """Refuse to run the encoder layer by layer, since only the user's module knows how."""
        raise UserError(
            f"This model reads single layers of its encoder, but {self.config.architecture} "
            "replaces the whole encoder, so its layers are not known. Use a config that reads only "
            "the last layer, or register your layer with replaces='layer'."
        )


@functools.cache
def layer_with_replacement(layer_class: Any, replaces: Replaceable) -> type[nnx.Module]:
    """Return a subclass of a built-in layer that calls a user's module for one of its methods."""
    method = "__call__" if replaces == "layer" else replaces
    built_in = getattr(layer_class, method)

    def build(self: Any, config: ModelConfig, execution: Execution, rngs: nnx.Rngs) -> None:
        """Build the layer, without the replaced weights unless the user's module calls on them."""
        layer_class.__init__(self, config, execution, rngs)
        part = _part_of(config)
        if "original" not in part.arguments:
            modules = [name for name, value in vars(self).items() if isinstance(value, nnx.Module)]
            for name in layer_class.modules_of.get(replaces, modules):
                delattr(self, name)
        part.add_to(self, config, execution, rngs)

    def call(self: Any, x: Hidden, index: Array, keys: DropoutKeys, *context: Any) -> Hidden:
        """Apply the user's module. `context` starts with the segment ids."""
        return _part_of(self.config).call(
            self,
            self.execution.shard_batch(x),
            context[0],
            fork(keys, _USER_DROPOUT_STREAM),
            layer_index=index,
            original=lambda vectors: built_in(self, vectors.astype(x.dtype), index, keys, *context),
        )

    return type(f"Changed{layer_class.__name__}", (layer_class,), {"__init__": build, method: call})


def _part_of(config: ModelConfig) -> UserPart:
    """Return the user's part of the architecture that a config names."""
    part = architecture_of(config).user_part
    assert part, "Only a user's architecture is built from these classes."
    return part
