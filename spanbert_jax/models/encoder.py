"""What all encoders share. They work on rows that may hold several blocks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.dropout import DropoutKeys, fork
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import embedding

Hidden = Float[Array, "batch length hidden"]
Ids = Int[Array, "batch length"]

_KEPT = "kept"


class BaseEncoder(nnx.Module):
    """Token ids in, one vector per token out. An architecture adds `layers` and `embed`."""

    layers: Any  # One module with stacked weights. Each layer is also told its index.

    def __init__(
        self, config: ModelConfig, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.config, self.execution = config, execution
        self.tokens = embedding(vocab_size, config.hidden_size, rngs)

    def __call__(
        self,
        tokens: Ids,
        segment_ids: Ids | None = None,
        *,
        token_types: Ids | None = None,
        dropout_keys: DropoutKeys = None,
    ) -> Hidden:
        """Encodes rows of ids.

        Args:
          tokens: The ids, with the special tokens.
          segment_ids: A run of equal values is encoded as if it stood alone. Give padding its own.
          token_types: 1 in the second text of a pair.
          dropout_keys: Two random uint32 for each row, which switch dropout on.

        Returns:
          The last layer's vector for each token.
        """
        length = tokens.shape[1]
        if not jax.export.is_symbolic_dim(length) and length > self.config.max_positions:
            raise ValueError(
                f"Rows of {length} tokens exceed the model's {self.config.max_positions} positions."
            )
        segments = jnp.ones_like(tokens) if segment_ids is None else segment_ids
        x, context = self.embed(tokens, segments, token_types, fork(dropout_keys, 0))
        x = self._run_layers(x, fork(dropout_keys, 1), context)
        return self.execution.shard_rows(self.finish(x))

    def embed(
        self, tokens: Ids, segment_ids: Ids, token_types: Ids | None, keys: DropoutKeys
    ) -> tuple[Hidden, tuple[Any, ...]]:
        """The first layer's input, and what every layer takes beside it."""
        raise TypeError("Each architecture's encoder defines this.")

    def finish(self, x: Hidden) -> Hidden:
        """What follows the last layer."""
        return x

    def first_layers(
        self, tokens: Ids, segment_ids: Ids, count: int
    ) -> Float[Array, "layers batch length hidden"]:
        """The output of each of so many layers, without dropout."""
        x, context = self.embed(tokens, segment_ids, None, None)
        step, numbered = self._layer_step(None, context)
        if not self.execution.scan_layers:
            return jnp.stack(_unrolled(step, x, numbered, count))

        def run_layer(x: Hidden, index: Array) -> tuple[Hidden, Hidden]:
            x, _ = step(x, jax.tree.map(lambda stack: stack[index], numbered))
            return x, x

        return jax.lax.scan(run_layer, x, jnp.arange(count))[1]

    def _layer_step(self, keys: DropoutKeys, context: tuple[Any, ...]) -> tuple[Any, Any]:
        """The body of a scan over the layers, and what it scans."""
        structure, weights = nnx.split(self.layers)
        numbered = (jnp.arange(len(jax.tree.leaves(weights)[0])), weights)

        def run_layer(x: Hidden, layer: tuple[Array, nnx.State]) -> tuple[Hidden, None]:
            index, layer_weights = layer
            return nnx.merge(structure, layer_weights)(x, index, fork(keys, index), *context), None

        return run_layer, numbered

    def _run_layers(self, x: Hidden, keys: DropoutKeys, context: tuple[Any, ...]) -> Hidden:
        run_layer, numbered = self._layer_step(keys, context)
        body = run_layer
        if self.execution.remat:
            body = jax.checkpoint(run_layer)
        elif self.execution.remat_cheap_parts:
            policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
            body = jax.checkpoint(
                run_layer, policy=policy, prevent_cse=not self.execution.scan_layers
            )
        if self.execution.scan_layers:
            return jax.lax.scan(body, x, numbered)[0]
        return _unrolled(body, x, numbered, len(numbered[0]))[-1]


def _unrolled(step: Any, x: Hidden, numbered: Any, count: int) -> list[Hidden]:
    """The outputs of the first layers."""
    (leaves, tree), outputs = jax.tree.flatten(numbered), [x]
    step = jax.jit(step)  # Traced once for all the layers.
    for layer in list(zip(*map(jnp.unstack, leaves), strict=True))[:count]:
        outputs.append(step(outputs[-1], jax.tree.unflatten(tree, layer))[0])
    return outputs[1:]


def stacked(build: Callable[[nnx.Rngs], nnx.Module], count: int, rngs: nnx.Rngs) -> Any:
    return nnx.vmap(lambda key: build(nnx.Rngs(key)))(jax.random.split(rngs.params(), count))


def keep(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Marks what `remat_cheap_parts` keeps for the backward pass."""
    return checkpoint_name(x, _KEPT)


def positions_in_blocks(segment_ids: Ids) -> Ids:
    index = jnp.arange(segment_ids.shape[1])
    opens_block = segment_ids != jnp.roll(segment_ids, 1, axis=1)
    return index - jax.lax.cummax(jnp.where(opens_block, index, 0), axis=1)
