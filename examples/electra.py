"""ELECTRA (Clark et al., 2020): the encoder must spot the tokens that a small generator replaced.

    spanbert train --config=examples/electra.py:modern:tiny --config.data.train=CORPUS

As in the paper, the generator is a narrower encoder that shares the token embeddings, and the
discriminator's loss weighs 50 times the generator's. Unlike there, the embeddings are as wide as
the encoder, and the architecture, optimiser and masking rate are those of the base config.
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import spanbert_jax


def draw(key, probabilities):
    """Sample a token. `jax.random.categorical` would draw a random number for every logit."""
    return jax.random.choice(key, len(probabilities), p=probabilities)


@spanbert_jax.pretraining_loss
class Electra(nnx.Module):
    """Replaced token detection, with the generator and the discriminator's head."""

    def __init__(self, config, vocab_size, *, rngs, context, shrink: int = 4, scale: float = 50.0):
        width, heads = config.hidden_size, max(config.num_heads // shrink, 1)
        narrow, self.scale = width // shrink, scale
        self.generator = context.new_encoder(
            rngs, hidden_size=narrow, num_heads=heads, mlp_size=config.mlp_size // shrink
        )
        del self.generator.tokens  # It reads the encoder's embeddings instead, through `narrow`.
        self.narrow = nnx.Linear(width, narrow, rngs=rngs)
        self.widen = nnx.Sequential(
            nnx.Linear(narrow, width, rngs=rngs), nnx.gelu, nnx.LayerNorm(width, rngs=rngs)
        )
        self.bias = nnx.Param(jnp.zeros(vocab_size))
        self.detect = nnx.Sequential(
            nnx.Linear(width, width, rngs=rngs),
            nnx.gelu,
            nnx.Linear(width, 1, kernel_init=nnx.initializers.normal(0.02), rngs=rngs),
        )

    def rewrite(self, batch):
        """Fill the masks with the generator's samples, and hand its loss on to `__call__`."""
        generator, spans = nnx.clone(self.generator), batch.spans
        generator.tokens = lambda ids: self.narrow(batch.embeddings[ids])
        hidden = generator(spans.inputs, batch.segment_ids, dropout_keys=batch.dropout_keys)
        vectors = self.widen(spanbert_jax.vectors_at(hidden, spans.positions))
        logits = vectors @ batch.embeddings.T + self.bias[...]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, spans.labels)
        keys = jax.vmap(lambda key: jax.random.split(key, logits.shape[1]))(batch.keys)
        samples = jax.vmap(jax.vmap(draw))(keys, jax.lax.stop_gradient(jax.nn.softmax(logits)))
        return batch.replace_targets(samples), losses

    def __call__(self, batch, generator_losses):
        """Return both losses. A sample that equals the original token counts as not replaced."""
        is_replaced = batch.spans.inputs != batch.tokens
        logits = self.detect(batch.vectors)[..., 0]
        losses = optax.sigmoid_binary_cross_entropy(logits, is_replaced)
        return {
            "generator_loss": (generator_losses, batch.spans.valid),
            "discriminator_loss": (self.scale * losses, batch.is_text),
            "recall": spanbert_jax.LogOnly(100 * (logits > 0), is_replaced),
        }


def get_config(base="tiny"):
    """Return a base config with ELECTRA's losses in place of MLM and SBO."""
    config = spanbert_jax.load_config(base)
    config.objective.losses = ["electra"]
    config.objective.mlm_weight = config.objective.sbo_weight = 0.0
    config.masking.scheme = "subword"
    config.masking.mask_probability, config.masking.random_probability = 0.85, 0.0
    return config
