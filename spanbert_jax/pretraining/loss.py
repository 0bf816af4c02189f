"""What a pre-training loss is given, and what it returns.

A loss is a Flax module that holds its head's weights. It is built as
`Loss(model_config, vocab_size, rngs=rngs)` and called with an `EncodedBatch`. It returns either
`LossValues`, or `TokenPredictions` if it predicts the masked tokens. MLM, SBO, NSP and span
selection are written in this way, and so is a loss that a user registers.

A loss with several terms or metrics returns a dict of `LossValues` and `LogOnly`. A loss that has a
method `rewrite` can change the tokens before the encoder reads them.
"""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from spanbert_jax.config.registry import LOSSES, key_arguments
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.masker import MaskedSpans
from spanbert_jax.models.dropout import DropoutKeys, fork
from spanbert_jax.models.encoder import Hidden, Ids
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.gpu.lookup import select_vectors
from spanbert_jax.pretraining.inputs.queries import Question
from spanbert_jax.runtime.errors import UserError

Positions = Int[Array, "batch targets"]
TargetVectors = Float[Array, "batch targets hidden"]

# The logit of a choice that must get no probability. It is finite, so that no gradient is NaN.
IMPOSSIBLE = -1e9
_FIRST_PASS_DROPOUT_STREAM = 2  # An encoder that the loss holds uses the streams before it.


class MaskedBatch(NamedTuple):
    """The input of the pre-training model: one masked sequence, or a batch of them.

    Attributes:
      spans: The masked token ids, and the position, label and span of each target.
      segment_ids: The block of text that each token belongs to, counted from 1. Padding has 0.
      token_types: 1 for the tokens of a second text, if the sequences have one.
      is_next: With NSP, whether the second text follows the first in the corpus.
      question: With span selection, the query and its answer.
      negatives: With a sampled softmax, the tokens that stand in for the whole vocabulary.
      progress: For a user's losses, how far training has come, from 0 to 1.
      tokens: For a user's losses, the token ids before masking.
      is_text: For a user's losses, False at [CLS], [SEP] and padding.
      key_data: For a user's losses, the data of a random key.
    """

    spans: MaskedSpans
    segment_ids: Int[Array, "*batch length"]
    token_types: Int[Array, "*batch length"] | None = None
    is_next: Bool[Array, "*batch"] | None = None
    question: Question | None = None
    negatives: Int[Array, "*batch negatives"] | None = None
    progress: Float[Array, "*batch"] | None = None
    tokens: Int[Array, "*batch length"] | None = None
    is_text: Bool[Array, "*batch length"] | None = None
    key_data: UInt32[Array, "*batch 2"] | None = None


@dataclasses.dataclass(frozen=True)
class EncodedBatch:
    """What every loss is called with.

    Attributes:
      model: The `PretrainingModel` that is being trained.
      inputs: The masked sequences that the encoder read.
      hidden: The encoder's output, in the precision that training computes in.
      pooled: The same after the architecture's pooler, which a model has with NSP or selection.
      dropout_keys: The dropout keys for an encoder that the loss holds. None in validation.
      caller: The names of the loss and of its method, from which its random keys are derived.
    """

    model: Any
    inputs: MaskedBatch
    hidden: Hidden
    pooled: Hidden
    dropout_keys: DropoutKeys = None
    caller: str = ""
    _pass_streams: Iterator[int] = dataclasses.field(
        default_factory=lambda: itertools.count(_FIRST_PASS_DROPOUT_STREAM)
    )

    @property
    def vectors(self) -> Hidden:
        """The encoder's output in float32."""
        if self.hidden is None:
            raise UserError(
                f"{self.caller} reads batch.vectors, but it is called before the encoder. To run "
                "the encoder there, call batch.encode(batch.spans.inputs)."
            )
        return self.hidden.astype(jnp.float32)

    @property
    def embeddings(self) -> Float[Array, "vocab hidden"]:
        """The input embeddings, for a head that is tied to them."""
        return self.model.encoder.tokens.embedding[...]

    @property
    def spans(self) -> MaskedSpans:
        """The ids after masking, and each masked token's position, original id and span."""
        return self.inputs.spans

    @property
    def segment_ids(self) -> Int[Array, "batch length"]:
        """The number, from 1, of the packed text that each token belongs to. Padding has 0."""
        return self.inputs.segment_ids

    @property
    def token_types(self) -> Ids | None:
        """1 for the tokens of a second text, or None if the sequences have only one."""
        return self.inputs.token_types

    @property
    def is_text(self) -> Bool[Array, "batch length"]:
        """False at [CLS], [SEP] and padding."""
        assert self.inputs.is_text is not None
        return self.inputs.is_text

    @property
    def is_masked(self) -> Bool[Array, "batch length"]:
        """Whether each token is a target, even if it was left unchanged."""
        return self._put_at_targets(jnp.zeros(self.segment_ids.shape, bool), self.spans.valid)

    @property
    def tokens(self) -> Ids:
        """The token ids before masking."""
        assert self.inputs.tokens is not None
        return self.inputs.tokens

    @property
    def progress(self) -> Float[Array, ""]:
        """How far training has come: 0 at the first step, and 1 at the last and in validation."""
        assert self.inputs.progress is not None
        return self.inputs.progress.max()  # Every sequence has the same value.

    @property
    def keys(self) -> PRNGKeyArray:
        """One random key for each sequence, which does not depend on the device layout."""
        assert self.inputs.key_data is not None
        keys = jax.random.wrap_key_data(self.inputs.key_data, impl="threefry2x32")
        return jax.vmap(jax.random.fold_in, (0, None))(keys, zlib.crc32(self.caller.encode()) >> 1)

    def replace_targets(self, ids: Int[Array, "batch targets"]) -> Ids:
        """Return the encoder's input, with these token ids at the masked positions."""
        return self._put_at_targets(self.spans.inputs, ids)

    def encode(self, tokens: Ids) -> Hidden:
        """Run the encoder again, on other tokens in the same positions and with new dropout."""
        inputs = self.inputs._replace(spans=self.spans._replace(inputs=tokens))
        dropout_keys = fork(self.dropout_keys, next(self._pass_streams))
        return self.model.encode(inputs, dropout_keys).astype(jnp.float32)

    def mlm_logits(self, vectors: TargetVectors) -> Float[Array, "batch targets vocab"]:
        """Return the MLM head's logits over the vocabulary for some of the encoder's vectors."""
        if not hasattr(self.model, "mlm"):
            raise UserError(
                f"{self.caller} uses the MLM head, which objective.mlm_weight=0 removes. To keep "
                "the head, give it a tiny weight such as 1e-9."
            )
        return self.model.mlm.logits(vectors, self.embeddings)

    def _put_at_targets(self, array: Array, values: Array) -> Array:
        """Return an array over the tokens, with one of `values` at each target's position."""
        positions = jnp.where(self.spans.valid, self.spans.positions, array.shape[1])
        return jax.vmap(lambda row, at, new: row.at[at].set(new, mode="drop"))(
            array, positions, values.astype(array.dtype)
        )


class LossValues(NamedTuple):
    """The result of a loss. A plain tuple of the first two fields serves as well.

    Attributes:
      losses: Any number of losses for each sequence. Training minimises their mean over the batch.
      is_counted: Which of them enter that mean. This may depend on the input but not on the
        weights, because the losses are counted before the model runs.
      is_correct: Which predictions were right, if an accuracy is to be logged.
    """

    losses: Float[Array, "batch ..."]
    is_counted: Bool[Array, "batch ..."]
    is_correct: Bool[Array, "batch ..."] | None = None


class LogOnly(NamedTuple):
    """A metric that a pre-training loss reports, and that training does not minimise.

    Its mean over the batch is logged.

    Attributes:
      values: Any number of values for each sequence.
      is_counted: Which of them enter the mean.

    Example:
      ```python
      return {"loss": (losses, is_counted), "error": spanbert_jax.LogOnly(errors, is_counted)}
      ```
    """

    values: Array
    is_counted: Array


class TokenPredictions(NamedTuple):
    """The result of a loss that predicts the masked tokens, as MLM and SBO do.

    A token's logits are `vector @ embeddings.T + bias`, where `bias` is an attribute of the loss's
    module, and its loss is their cross-entropy. That product is the most costly part of a head, so
    `tied_softmax.py` computes it once for all such losses together.

    Attributes:
      vectors: One vector for each target in `spans`.
      is_counted: Which targets enter the mean loss.
    """

    vectors: TargetVectors
    is_counted: Bool[Array, "batch targets"]


def pretraining_loss(head: type[nnx.Module]) -> type[nnx.Module]:
    """Register a loss, so that its class's name in snake case can be listed in `objective.losses`.

    Use this as a decorator.

    Args:
      head: A module that is built as `head(model_config, vocab_size, rngs=rngs)`. It is called with
        the encoded batch, and returns losses of shape `[batch, any]` and booleans that say which of
        them count. It may also return a dict of such pairs and of `LogOnly` metrics. It gets a
        config section with its name, whose keys are `weight` and the constructor's keyword-only
        arguments that have defaults.

    Example:
      ```python
      @spanbert_jax.pretraining_loss
      class SmallVectors(nnx.Module):
          def __init__(self, config, vocab_size, *, rngs):
              pass

          def __call__(self, batch):
              return (batch.vectors**2).mean(axis=-1), batch.is_text
      ```
    """
    LOSSES.add_decorated(head, common_keys={"weight": 1.0})
    return head


def loss_weights(config: Config) -> dict[str, float]:
    """Return the weight of every loss that is switched on, by its name.

    A user's losses come first, so that their dropout does not depend on which others are on.
    """
    objective = config.objective
    built_in = {
        "mlm": objective.mlm_weight,
        "sbo": objective.sbo * objective.sbo_weight,
        "nsp": float(objective.nsp),
        "selection": objective.selection_weight,
        "anchor": objective.anchor_weight,
    }
    weights = {}
    for name in objective.losses:
        if built_in.get(name):
            raise UserError(
                f"objective.losses has a loss named {name}, which is also the name of a built-in "
                f"loss that is on. Rename your class, or set objective.{name}_weight=0."
            )
        LOSSES.entry(name)  # This raises if the name is unknown.
        weight = config.section(name).weight
        if weight < 0:
            raise UserError(f"{name}.weight must be at least 0, not {weight}.")
        if weight:
            # A loss that takes its weight as an argument multiplies by it itself.
            weights[name] = 1.0 if "weight" in key_arguments(LOSSES[name]) else weight
    return weights | {name: weight for name, weight in built_in.items() if weight}


def vectors_at(hidden: Hidden, positions: Positions) -> TargetVectors:
    """Return each sequence's vectors at the given positions, which are clipped to its length.

    Args:
      hidden: A vector for each token, such as `batch.vectors`.
      positions: Some positions in each sequence, such as `batch.spans.positions`.
    """
    return select_vectors(hidden, positions, Execution())
