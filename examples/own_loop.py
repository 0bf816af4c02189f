"""Uses the masker, the encoder and the SBO head directly, as your own training loop would."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import spanbert_jax

vocabulary = spanbert_jax.MaskingVocabulary.from_counts(
    np.ones(100), pad_id=0, cls_id=1, sep_id=2, mask_id=3
)
tokens = jnp.array([[1, *range(10, 40), 2]])
keys = jax.random.split(jax.random.key(0), 1)
word_starts = jnp.ones(tokens.shape, bool)  # Here every token is a whole word.
masked = jax.vmap(spanbert_jax.mask_spans, (0, 0, 0, None))(keys, tokens, word_starts, vocabulary)

sizes = spanbert_jax.ModelConfig(num_layers=2, hidden_size=64, num_heads=2, mlp_size=128)
encoder = spanbert_jax.Encoder(sizes, 100, rngs=nnx.Rngs(0))
head = spanbert_jax.SpanBoundaryHead(sizes, 100, rngs=nnx.Rngs(1))
vectors = head(encoder(masked.inputs), masked.positions, masked.span_starts, masked.span_ends)
logits = vectors @ encoder.tokens.embedding[...].T + head.bias[...]
print(logits.shape, masked.labels[masked.valid])
