"""The computations behind `encode`, `embed` and `fill`, which JAX runs or ONNX exports."""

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
from spanbert_jax.models.layers import embedding
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.pretraining.mlm import MaskedLanguageLoss
from spanbert_jax.pretraining.sbo import SpanBoundaryHead
from spanbert_jax.training.programs import Program


class FillingHeads(nnx.Module):
    """A model's MLM and SBO heads, as far as it has them, with the embeddings they are tied to."""

    def __init__(self, model: Pretrained, execution: Execution, rngs: nnx.Rngs) -> None:
        """Build the heads with which `model` predicts masked tokens, and their tied embeddings.

        These are the masked language modelling head and the span boundary head, as far as the model
        has them. Its trained weights are supplied later.
        """
        # The heads ignore `execution`: they are small enough to run in float32 everywhere.
        config, vocab_size = model.config.model, len(model.tokenizer.vocabulary)
        self.encoder = nnx.Dict(tokens=embedding(vocab_size, config.hidden_size, rngs))
        if model.has_module("mlm"):
            self.mlm = MaskedLanguageLoss(config, vocab_size, rngs=rngs)
        if model.has_module("sbo"):
            self.sbo = SpanBoundaryHead(config, vocab_size, rngs=rngs)

    def __call__(self, blank: dict[str, Any]) -> dict[str, Float[Array, "tokens vocab"]]:
        """Return each head's log probabilities over the vocabulary for tokens of one masked span.

        Args:
          blank: `inside` has the encoder's vectors at those tokens, `offsets` their positions
            within the blank, and `boundaries` the vectors just before and after the blank.
        """
        vectors = {}
        if hasattr(self, "mlm"):
            vectors["mlm"] = self.mlm.transform(blank["inside"][None])
        if hasattr(self, "sbo"):
            offsets = blank["offsets"][None]
            ones = jnp.ones_like(offsets)  # A span that starts and ends at 1 lies between 0 and 1.
            vectors["sbo"] = self.sbo(blank["boundaries"][None], 1 + offsets, ones, ones)
        embeddings = self.encoder["tokens"].embedding[...]
        return {
            head: jax.nn.log_softmax(batch[0] @ embeddings.T + getattr(self, head).bias[...])
            for head, batch in vectors.items()
        }


def programs_of(model: Pretrained) -> dict[str, Program]:
    """Return a model's JAX computations by name, for compiling them or exporting them to ONNX.

    "encoder" gives token vectors, and "fill" predicts masked tokens if the model has a head for
    that.
    """
    config = model.config.model
    encoder = functools.partial(
        EncoderModel, architecture_of(config), len(model.tokenizer.vocabulary)
    )
    programs = {"encoder": Program(encoder, PACKED_INPUTS)}
    if model.has_module("mlm") or model.has_module("sbo"):
        inputs = {
            "inside": f"float32[pieces, {config.hidden_size}]",
            "boundaries": f"float32[2, {config.hidden_size}]",
            "offsets": "int32[pieces]",
        }
        programs["fill"] = Program(
            functools.partial(FillingHeads, model), inputs, has_batch_axis=False
        )
    return programs


def encoder_of(model: Pretrained) -> nnx.Module:
    """Return a model's encoder as a Flax module that has a separate copy of the weights."""
    abstract = AbstractModel(functools.partial(programs_of(model)["encoder"].build, Execution()))
    return abstract.bind(jax.tree.map(jnp.array, abstract.select_params(model.weights))).encoder
