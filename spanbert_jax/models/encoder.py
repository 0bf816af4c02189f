"""The base class of all encoders, which read sequences that may have several packed segments."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.dropout import DropoutKeys, fork
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import embedding

Hidden = Float[Array, "batch length hidden"]
Ids = Int[Array, "batch length"]

_SAVED_FOR_BACKWARD = "kept"


class BaseLayer(nnx.Module):
    """A Transformer layer, either half of which a user's module can replace.

    A subclass has the methods `attention` and `mlp`, which take the same arguments as the layer.

    Attributes:
        modules_of: The names of the modules that only one of those methods uses.
    """

    modules_of: ClassVar = {
        "attention": ("query_key_value", "attention_output"),
        "mlp": ("mlp_input", "mlp_output"),
    }


class BaseEncoder(nnx.Module):
    """Maps token ids to one vector for each token. A subclass adds `layers` and `embed`.

    Attributes:
        tokens: The token embeddings.
        layers: One module that holds the weights of all the layers, stacked on a first axis. A
            layer is called with its input, its index, its dropout keys and the context from
            `embed`.
    """

    layers: Any

    def __init__(
        self, config: ModelConfig, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        """Build the token embeddings that every encoder has. A subclass adds the other layers."""
        self.config = config
        self.execution = execution
        self.tokens = embedding(vocab_size, config.hidden_size, rngs, execution)

    def __call__(
        self,
        tokens: Ids,
        segment_ids: Ids | None = None,
        *,
        token_types: Ids | None = None,
        dropout_keys: DropoutKeys = None,
    ) -> Hidden:
        """Encode a batch of sequences.

        Args:
            tokens: The token ids, including the special tokens.
            segment_ids: Each run of equal values is encoded as if it were alone in its sequence.
                Give padding a value of its own.
            token_types: 1 for the tokens of a pair's second text, and 0 for all others.
            dropout_keys: Two random uint32 values for each sequence. Giving them turns dropout on.

        Returns:
            The last layer's vector for each token.
        """
        length = tokens.shape[1]
        if not jax.export.is_symbolic_dim(length) and length > self.config.max_positions:
            raise ValueError(
                f"Sequences of {length} tokens exceed the model's {self.config.max_positions} "
                "positions. Split them, or build the model with a larger max_positions."
            )
        segments = jnp.ones_like(tokens) if segment_ids is None else segment_ids
        x, context = self.embed(tokens, segments, token_types, fork(dropout_keys, 0))
        x = self.run_layers(x, fork(dropout_keys, 1), context)
        return self.execution.shard_batch(self.finish(x))

    def embed(
        self, tokens: Ids, segment_ids: Ids, token_types: Ids | None, keys: DropoutKeys
    ) -> tuple[Hidden, tuple[Any, ...]]:
        """Embed token ids as the first Transformer layer's input. A subclass must implement this.

        The second result is a tuple of further arguments that every layer is called with, such as
        the segment ids. `keys` are the dropout keys, or None for no dropout.
        """
        raise TypeError(f"{type(self).__name__} must define the method embed of BaseEncoder.")

    def finish(self, x: Hidden) -> Hidden:
        """Apply any final step, such as a norm, to the last layer's output. Here there is none."""
        return x

    def first_layers(
        self, tokens: Ids, segment_ids: Ids, count: int
    ) -> Float[Array, "layers batch length hidden"]:
        """Return the output of each of the first `count` layers, computed without dropout."""
        x, context = self.embed(tokens, segment_ids, None, None)
        step, layers = self._scan_arguments(None, context)
        if not self.execution.scan_layers:
            return jnp.stack(_run_unrolled(step, x, layers, slice(count)))

        def run_layer(x: Hidden, index: Array) -> tuple[Hidden, Hidden]:
            """Apply the layer with this index, and return its output as scan carry and result."""
            x, _ = step(x, jax.tree.map(lambda stack: jnp.asarray(stack)[index], layers))
            return x, x

        return jax.lax.scan(run_layer, x, jnp.arange(count))[1]

    def _scan_arguments(self, keys: DropoutKeys, context: tuple[Any, ...]) -> tuple[Any, Any]:
        """Return the step function and the `xs` for a `jax.lax.scan` over the encoder's layers.

        The `xs` are the layers' indices and stacked weights. Each layer is also passed dropout keys
        that derive from `keys`, and the arguments in `context`.
        """
        structure, weights = nnx.split(self.layers)
        # These are constants, so that XLA can drop what an unrolled layer's index rules out.
        indices = np.arange(len(jax.tree.leaves(weights)[0]), dtype=np.int32)

        def run_layer(x: Hidden, layer: tuple[Array, nnx.State]) -> tuple[Hidden, None]:
            """Apply one layer, given as its index and weights, as a step of `jax.lax.scan`."""
            index, layer_weights = layer
            return nnx.merge(structure, layer_weights)(x, index, fork(keys, index), *context), None

        return run_layer, (indices, weights)

    def run_layers(
        self, x: Hidden, keys: DropoutKeys, context: tuple[Any, ...], part: slice | None = None
    ) -> Hidden:
        """Run the Transformer layers, or the `part` of them, on `x`, and return the last output.

        The encoder's execution settings decide whether the loop is scanned or unrolled, and what
        the backward pass recomputes. `context` holds further arguments for every layer.
        """
        step, layers = self._scan_arguments(keys, context)
        if self.execution.remat:
            step = jax.checkpoint(step)
        elif self.execution.remat_cheap_parts:
            policy = jax.checkpoint_policies.save_only_these_names(_SAVED_FOR_BACKWARD)
            step = jax.checkpoint(step, policy=policy, prevent_cse=not self.execution.scan_layers)
        if self.execution.scan_layers:
            chosen = jax.tree.map(lambda stack: stack[part], layers) if part else layers
            return jax.lax.scan(step, x, chosen)[0]
        return _run_unrolled(step, x, layers, part or slice(None))[-1]


def _run_unrolled(step: Any, x: Hidden, layers: Any, part: slice) -> list[Hidden]:
    """Run a scan's body on a `part` of the layers in a Python loop, and return each output."""
    indices, weights = layers
    leaves, tree = jax.tree.flatten(weights)
    step = jax.jit(step)  # So it is traced only once for all the layers.
    outputs = []
    for index, *layer in list(zip(indices, *map(jnp.unstack, leaves), strict=True))[part]:
        x, _ = step(x, (index, jax.tree.unflatten(tree, layer)))
        outputs.append(x)
    return outputs


def stack_layers(build: Callable[[nnx.Rngs], nnx.Module], count: int, rngs: nnx.Rngs) -> Any:
    """Build `count` independently initialised layers, as one module with stacked weights."""
    return nnx.vmap(lambda key: build(nnx.Rngs(key)))(jax.random.split(rngs.params(), count))


def save_for_backward(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `x`, tagged so that selective gradient checkpointing stores it, not recomputes it."""
    return checkpoint_name(x, _SAVED_FOR_BACKWARD)


def positions_in_segments(segment_ids: Ids) -> Ids:
    """Return each token's position within its segment, counted from 0.

    A segment is one of the texts that are packed into a sequence. Its tokens are a run of equal
    `segment_ids`.
    """
    index = jnp.arange(segment_ids.shape[1])
    starts_segment = segment_ids != jnp.roll(segment_ids, 1, axis=1)
    return index - jax.lax.cummax(jnp.where(starts_segment, index, 0), axis=1)
