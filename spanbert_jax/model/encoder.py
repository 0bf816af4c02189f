"""BERT's encoder, on rows that may hold several blocks."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from spanbert_jax.config import ModelConfig
from spanbert_jax.model.attention import attend
from spanbert_jax.model.dropout import DropoutKeys, dropout, fork
from spanbert_jax.model.execution import Execution
from spanbert_jax.model.layers import dense, embedding, gelu, layer_norm

Hidden = Float[Array, "batch length hidden"]
Ids = Int[Array, "batch length"]

_KEPT = "kept"


class EncoderLayer(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, rngs: nnx.Rngs) -> None:
        self.config, self.execution = config, execution
        hidden = config.hidden_size
        self.query_key_value = dense(hidden, 3 * hidden, execution, rngs)
        self.attention_output = dense(hidden, hidden, execution, rngs)
        self.attention_norm = layer_norm(hidden, execution, rngs)
        self.mlp_input = dense(hidden, config.mlp_size, execution, rngs)
        self.mlp_output = dense(config.mlp_size, hidden, execution, rngs)
        self.mlp_norm = layer_norm(hidden, execution, rngs)

    def __call__(self, x: Hidden, segment_ids: Ids, keys: DropoutKeys) -> Hidden:
        config = self.config
        x = self.execution.shard_rows(x)
        projected = self.query_key_value(x).reshape(*segment_ids.shape, 3, config.num_heads, -1)
        query, key, value = jnp.unstack(_keep(projected.transpose(2, 0, 3, 1, 4)))
        attended = attend(
            query, key, value, segment_ids, config.attention_dropout, fork(keys, 0), self.execution
        )
        update = self.attention_output(_keep(attended.swapaxes(1, 2).reshape(x.shape)))
        x = self.attention_norm(_keep(x + dropout(update, config.dropout, fork(keys, 1))))
        update = self.mlp_output(gelu(_keep(self.execution.shard_rows(self.mlp_input(x)))))
        return self.mlp_norm(_keep(x + dropout(update, config.dropout, fork(keys, 2))))


class Encoder(nnx.Module):
    """Token ids in, one vector per token out. The layers' weights are stacked on a first axis."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution = Execution(),
    ) -> None:
        self.config, self.execution = config, execution
        self.tokens = embedding(vocab_size, config.hidden_size, rngs)
        self.positions = embedding(config.max_positions, config.hidden_size, rngs)
        self.token_types = embedding(2, config.hidden_size, rngs)
        # Zero marks the second type as never trained, which fine-tuning can then see.
        self.token_types.embedding[...] = self.token_types.embedding[...].at[1].set(0)
        self.embedding_norm = layer_norm(config.hidden_size, execution, rngs)
        make_layers = nnx.vmap(lambda key: EncoderLayer(config, execution, nnx.Rngs(key)))
        self.layers = make_layers(jax.random.split(rngs.params(), config.num_layers))

    def __call__(
        self,
        tokens: Ids,
        segment_ids: Ids | None = None,
        *,
        token_types: Ids | None = None,
        dropout_keys: DropoutKeys = None,
    ) -> Hidden:
        """Each run of equal `segment_ids` is encoded as if it stood alone; give padding its own.

        Dropout is on when `dropout_keys` holds two random uint32 for each row.
        """
        if tokens.shape[1] > self.config.max_positions:
            raise ValueError(
                f"Rows of {tokens.shape[1]} tokens exceed the model's "
                f"{self.config.max_positions} positions."
            )
        segments = jnp.ones_like(tokens) if segment_ids is None else segment_ids
        x = self.tokens(tokens) + self.positions(_positions_in_segments(segments))
        x += self.token_types.embedding[0] if token_types is None else self.token_types(token_types)
        x = dropout(self.embedding_norm(x), self.config.dropout, fork(dropout_keys, 0))
        return self.execution.shard_rows(self._run_layers(x, segments, fork(dropout_keys, 1)))

    def _run_layers(self, x: Hidden, segment_ids: Ids, keys: DropoutKeys) -> Hidden:
        structure, weights = nnx.split(self.layers)
        stacked = (jnp.arange(self.config.num_layers), weights)

        def run_layer(x: Hidden, layer: tuple[Array, nnx.State]) -> tuple[Hidden, None]:
            index, layer_weights = layer
            return nnx.merge(structure, layer_weights)(x, segment_ids, fork(keys, index)), None

        body = run_layer
        if self.execution.remat:
            body = jax.checkpoint(run_layer)
        elif self.execution.remat_cheap_parts:
            policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
            body = jax.checkpoint(
                run_layer, policy=policy, prevent_cse=not self.execution.scan_layers
            )
        if self.execution.scan_layers:
            return jax.lax.scan(body, x, stacked)[0]
        leaves, tree = jax.tree.flatten(stacked)
        body = jax.jit(body)  # Traced once for all the layers.
        for layer in zip(*map(jnp.unstack, leaves), strict=True):
            x, _ = body(x, jax.tree.unflatten(tree, layer))
        return x


def _keep(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Marks what `remat_cheap_parts` keeps for the backward pass."""
    return checkpoint_name(x, _KEPT)


def _positions_in_segments(segment_ids: Ids) -> Ids:
    index = jnp.arange(segment_ids.shape[1])
    opens_segment = segment_ids != jnp.roll(segment_ids, 1, axis=1)
    return index - jax.lax.cummax(jnp.where(opens_segment, index, 0), axis=1)
