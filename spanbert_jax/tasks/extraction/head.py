"""The entity head and a head over pairs of mentions, on one pass of the encoder."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from spanbert_jax.models.abstract import params_of
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, embedding
from spanbert_jax.tasks.entities.head import entity_head
from spanbert_jax.tasks.extraction.features import NOT_COUNTED, ExtractionState
from spanbert_jax.tasks.extraction.forward import PAIR_WEIGHTS
from spanbert_jax.tasks.extraction.pairs import CUES, pair_logits
from spanbert_jax.tasks.finetuning.heads import Head, Rows, TokenLosses
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.parts import Context
from spanbert_jax.training.programs import Program

_UNRELATED_BIAS = -4.0  # Hardly any pair is related, which a new head should know.


class PairHead(nnx.Module):
    """Holds the weights of `pair_logits`, and passes the vectors on to it."""

    def __init__(
        self, hidden: int, size: int, types: int, relations: int, _: Execution, rngs: nnx.Rngs
    ) -> None:
        self.mentions = dense(5 * hidden, size, Execution(), rngs)
        self.types, self.cues = embedding(types, size, rngs), embedding(CUES, size, rngs)
        self.hidden = dense(3 * size + hidden, size, Execution(), rngs)
        bias = nnx.initializers.constant(_UNRELATED_BIAS)
        self.output = dense(size, 2 * relations + 1, Execution(), rngs, bias_init=bias)

    def __call__(self, vectors: Hidden) -> Hidden:
        return vectors.astype(jnp.float32)


class Extractor(Packed):
    def __init__(self, context: Context[ExtractionState]) -> None:
        hidden, state = context.config.model.hidden_size, context.state
        sizes = hidden, context.config.extraction.ffnn_size, len(state.labels), len(state.relations)
        build = functools.partial(PairHead, *sizes)
        pairs = Head("pairs", build, _losses, has_dropout=True, outputs=hidden)
        super().__init__(context, entity_head(context), pairs)

    def training_outputs(self, model: Any, rows: Rows, dropout_keys: DropoutKeys) -> Any:
        outputs, targets = model(rows, dropout_keys), rows["token_targets"]
        count, length = rows["tokens"].shape
        index = jnp.arange(length)
        logits = jax.vmap(functools.partial(pair_logits, params_of(model.pairs)))(
            outputs["pairs"],
            targets["places"] + index[:, None],
            targets["types"],
            (targets["pairs"] + index[:, None, None]).reshape(count, -1, 2),
            targets["cues"].reshape(count, -1, targets["cues"].shape[-1]),
        )
        return outputs | {"pairs": logits.reshape(targets["wanted"].shape)}

    def programs(self, vocab_size: int) -> dict[str, Program]:
        def build(execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
            return nnx.Dict(pairs=self.heads[1].build(execution, rngs))

        weights = Program(build, {}, lambda model, _: params_of(model.pairs), has_rows=False)
        return super().programs(vocab_size) | {PAIR_WEIGHTS: weights}


def _losses(logits: jax.Array, rows: Rows) -> TokenLosses:
    """They are divided by the number of tokens, much as the entities' are."""
    wanted, is_real = rows["token_targets"]["wanted"], rows["segment_ids"] > 0
    each = optax.sigmoid_binary_cross_entropy(logits, wanted == 1)
    return each.sum(axis=(2, 3), where=wanted != NOT_COUNTED), is_real
