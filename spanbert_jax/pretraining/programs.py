"""The arithmetic behind `encode`, `embed` and `fill`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.inference.packed import PACKED_INPUTS
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import EncoderModel, architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.heads import SpanBoundaryHead
from spanbert_jax.models.layers import embedding
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.training.programs import Program


class FillingHeads(nnx.Module):
    """Those that the model has, and the embeddings that they are tied to."""

    def __init__(self, model: Pretrained, _: Execution, rngs: nnx.Rngs) -> None:
        sizes, vocab_size = model.config.model, len(model.tokenizer.pieces)
        self.encoder = nnx.Dict(tokens=embedding(vocab_size, sizes.hidden_size, rngs))
        if model.has("mlm"):
            self.mlm = architecture_of(sizes).mlm_head(vocab_size, Execution(), rngs)
        if model.has("sbo"):
            self.sbo = SpanBoundaryHead(sizes, vocab_size, rngs=rngs)

    def __call__(self, blank: dict[str, Any]) -> dict[str, Float[Array, "pieces vocab"]]:
        """Gives log probabilities for some pieces of a blank, which are at those `offsets`."""
        vectors, offsets = {}, blank["offsets"][None]
        if hasattr(self, "mlm"):
            vectors["mlm"] = self.mlm(blank["inside"][None], jnp.arange(offsets.shape[1])[None])
        if hasattr(self, "sbo"):
            edges = jnp.ones_like(offsets)  # An empty span between rows 0 and 1.
            vectors["sbo"] = self.sbo(blank["boundaries"][None], 1 + offsets, edges, edges)
        tied = self.encoder["tokens"].embedding[...]
        return {
            head: jax.nn.log_softmax(x[0] @ tied.T + getattr(self, head).bias[...])
            for head, x in vectors.items()
        }


def programs_of(model: Pretrained) -> dict[str, Program]:
    sizes = model.config.model
    encoder = functools.partial(EncoderModel, architecture_of(sizes), len(model.tokenizer.pieces))
    programs = {"encoder": Program(encoder, PACKED_INPUTS)}
    if model.has("mlm") or model.has("sbo"):
        inputs = {
            "inside": f"float32[pieces, {sizes.hidden_size}]",
            "boundaries": f"float32[2, {sizes.hidden_size}]",
            "offsets": "int32[pieces]",
        }
        programs["fill"] = Program(functools.partial(FillingHeads, model), inputs, has_rows=False)
    return programs


def encoder_of(model: Pretrained) -> nnx.Module:
    """It has its own copy of the weights."""
    whole = AbstractModel(functools.partial(programs_of(model)["encoder"].build, Execution()))
    return whole.bind(jax.tree.map(jnp.array, whole.pick(model.weights))).encoder
