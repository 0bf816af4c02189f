"""A model is an encoder and one or more heads, which share its one pass over the rows."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flax import nnx
from jaxtyping import Array, Bool, Float

from spanbert_jax.models.architecture import Architecture, EncoderModel
from spanbert_jax.models.dropout import DropoutKeys, call_with_dropout, dropout, fork
from spanbert_jax.models.encoder import Hidden, Ids
from spanbert_jax.models.execution import Execution

Rows = dict[str, Any]
TokenLosses = tuple[Float[Array, "batch length"], Bool[Array, "batch length"]]


class Head(NamedTuple):
    """It takes hidden states, and owns no encoder."""

    name: str  # Its weights, its outputs and its loss go by this.
    build: Callable[[Execution, nnx.Rngs], nnx.Module]
    # A loss at each token, and which of them count. A whole input's loss is at its first token.
    losses: Callable[[Any, Rows], TokenLosses]
    pooler: str | None = None  # A head of transformers, whose pooling layer is to come first.
    # What is done to its input without any weights, given the segment ids.
    prepare: Callable[[Hidden, Ids], Hidden] = lambda hidden, segment_ids: hidden
    has_dropout: bool = False  # Whether its input gets the encoder's rate of dropout.
    per_input: bool = False  # Whether only the output at an input's first token is of use.
    outputs: int = 1  # The numbers that it gives for each token, which size prediction batches.


class HeadedModel(EncoderModel):
    def __init__(
        self,
        architecture: Architecture,
        heads: Sequence[Head],
        vocab_size: int,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(architecture, vocab_size, execution, rngs)
        self._heads = nnx.static(tuple(heads))
        kinds = {head.pooler for head in heads if head.pooler}
        assert len(kinds) <= 1, "A model has one pooler, as it has in transformers."
        self.pooler = architecture.pooler(kinds.pop(), execution, rngs) if kinds else None
        for head in heads:
            setattr(self, head.name, head.build(execution, rngs))

    def __call__(self, rows: Rows, dropout_keys: DropoutKeys = None) -> Any:
        # The encoder and each head get a stream of dropout. Stored runs depend on these numbers.
        forks_keys = any(head.has_dropout for head in self._heads)
        hidden = super().__call__(rows, fork(dropout_keys, 0) if forks_keys else dropout_keys)
        outputs = {}
        for number, head in enumerate(self._heads):
            x = self.pooler(hidden, rows["segment_ids"]) if head.pooler and self.pooler else hidden
            x = head.prepare(x, rows["segment_ids"])
            if head.has_dropout:
                x = dropout(x, self.encoder.config.dropout, fork(dropout_keys, 2 * number + 1))
            module, keys = getattr(self, head.name), fork(dropout_keys, 2 * number + 2)
            wanted = inspect.signature(module).parameters
            arrays = {name: rows[name] for name in ("tokens", "segment_ids") if name in wanted}
            outputs[head.name] = call_with_dropout(module, keys, x, **arrays)
        return outputs
