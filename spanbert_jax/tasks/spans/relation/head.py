"""Classifies a pair of marked entities from the vectors at the two entities and between them.

A sentence is encoded once for each of its pairs, and only the markers move. A head on [CLS] must
first learn to attend to those new tokens, and until then can only answer "no relation".
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from spanbert_jax.models.abstract import params_of
from spanbert_jax.models.encoder import Hidden, Ids
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, gelu
from spanbert_jax.tasks.spans.pair_scoring import pair_mlp, pool_pairs
from spanbert_jax.tasks.spans.relation.features import ROLES

_MIN_INPUT_LENGTH = 4  # [CLS], two placeholders and [SEP].


class MarkedPairHead(nnx.Module):
    """Scores each input from its entities' first tokens and means, and the mean between them.

    Args:
      size: The size of the encoder's vectors.
      num_labels: The number of relations, including "no relation".
      markers: The token id of each marker and placeholder, by its name, such as "[SUBJ-PERSON]".
      rngs: The random numbers for the initial weights.
    """

    def __init__(
        self, size: int, num_labels: int, markers: Mapping[str, int], rngs: nnx.Rngs
    ) -> None:
        """Create a head that classifies the relation between a subject and an object.

        `size` is the size of the encoder's vectors. `markers` maps the special tokens that mark the
        two entities, such as "[SUBJ-PERSON]", to their ids.
        """
        self.markers_by_role = nnx.static(
            tuple(
                tuple(
                    token for name, token in markers.items() if name.lstrip("[/").startswith(role)
                )
                for role in ROLES
            )
        )
        self.hidden = dense(5 * size, size, Execution(), rngs)
        self.output = dense(size, num_labels, Execution(), rngs)

    def __call__(
        self, vectors: Hidden, tokens: Ids, segment_ids: Ids
    ) -> Float[Array, "batch length labels"]:
        """Return the relation logits of each sentence, repeated at every one of its tokens.

        Several sentences may be packed into one sequence, and `segment_ids` tells them apart.
        """
        extents = self._find_entities(tokens, segment_ids)
        num_inputs = extents.shape[1] // 2
        pairs = jnp.arange(2 * num_inputs).reshape(num_inputs, 2)
        pool = jax.vmap(pool_pairs, in_axes=(0, 0, 0, None))
        spans, between = pool(vectors.astype(jnp.float32), extents[..., :1], extents, pairs)
        subject_and_object = spans.reshape(*between.shape[:2], -1)
        logits = pair_mlp(params_of(self), [subject_and_object, between], gelu)
        return jnp.take_along_axis(logits, segment_ids[..., None], axis=1)

    def _find_entities(self, tokens: Ids, segment_ids: Ids) -> Int[Array, "batch entities 2"]:
        """Locate each packed sentence's subject and object by the special tokens that mark them.

        The result has the first and last token position of a subject, then of its object, and so
        on. There are entries for as many sentences as a sequence could hold. Nothing reads the
        spare ones.
        """
        batch_size, length = tokens.shape
        positions = jnp.arange(length)
        in_input = segment_ids[:, None] == jnp.arange(1 + length // _MIN_INPUT_LENGTH)[:, None]
        edges = []
        for markers in self.markers_by_role:
            is_marker = in_input & jnp.isin(tokens, jnp.array(markers))[:, None]
            edges.append(jnp.where(is_marker, positions, length - 1).min(axis=-1))
            edges.append(jnp.where(is_marker, positions, 0).max(axis=-1))
        return jnp.stack(edges, axis=-1).reshape(batch_size, -1, 2)
