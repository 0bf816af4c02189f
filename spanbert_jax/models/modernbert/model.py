"""ModernBERT's heads, and its tensors and config as transformers has them."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from spanbert_jax.config.keys import Settings
from spanbert_jax.models.architecture import Architecture
from spanbert_jax.models.encoder import Hidden, Ids, positions_in_blocks
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, gelu, layer_norm
from spanbert_jax.models.modernbert.encoder import ModernEncoder, options_of
from spanbert_jax.models.tensor_names import TensorNames, linear, norm, table
from spanbert_jax.models.weights import EMBEDDINGS, Weights
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Framing, Tokenizer

_LAYER = "model.layers.{}"
_FIRST_NORM = "model.layers.0.attn_norm.weight"
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
_REQUIRED: dict[str, tuple[Any, ...]] = {
    "classifier_activation": ("gelu", "gelu_python"),
    **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), (False,)),
    "decoder_bias": (True,),
    "is_causal": (False,),
    "rope_scaling": (None,),
    "rope_type": ("default",),
}


def _transform(ours: str) -> TensorNames:
    return linear(f"{ours}.dense", "head.dense", bias=False) | norm(
        f"{ours}.norm", "head.norm", bias=False
    )


class Transform(nnx.Module):
    """Every head starts with this, as the MLM head does."""

    def __init__(
        self, architecture: Architecture, averages: bool, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        hidden, self.averages = architecture.config.hidden_size, averages
        self.dense = dense(hidden, hidden, execution, rngs, use_bias=False)
        self.norm = layer_norm(hidden, execution, rngs, architecture.epsilon, use_bias=False)

    def __call__(self, x: Hidden, segment_ids: Ids) -> Hidden:
        if self.averages:
            firsts = jnp.arange(x.shape[1]) - positions_in_blocks(segment_ids)
            add_up = jax.vmap(functools.partial(jax.ops.segment_sum, num_segments=x.shape[1]))
            counts = add_up(jnp.ones(firsts.shape), firsts)
            x = add_up(x.astype(jnp.float32), firsts) / jnp.maximum(counts, 1)[..., None]
        return self.norm(gelu(self.dense(x)))


class ModernBert(Architecture):
    class_prefix, model_types, encoder_class = "ModernBert", ("modernbert",), ModernEncoder
    framing, usual_epsilon, has_biases = Framing(separators=1, token_types=False), 1e-5, False
    config_names, usual_dropout = ("hidden_activation", "mlp_dropout", "attention_dropout"), 0.0
    tensors: ClassVar = {
        **table("encoder.tokens", "model.embeddings.tok_embeddings"),
        **norm("encoder.embedding_norm", "model.embeddings.norm", bias=False),
        **norm("encoder.layers.attention_norm", f"{_LAYER}.attn_norm", bias=False),
        **linear("encoder.layers.query_key_value", f"{_LAYER}.attn.Wqkv", bias=False),
        **linear("encoder.layers.attention_output", f"{_LAYER}.attn.Wo", bias=False),
        **norm("encoder.layers.mlp_norm", f"{_LAYER}.mlp_norm", bias=False),
        **linear("encoder.layers.mlp_input", f"{_LAYER}.mlp.Wi", bias=False),
        **linear("encoder.layers.mlp_output", f"{_LAYER}.mlp.Wo", bias=False),
        **norm("encoder.final_norm", "model.final_norm", bias=False),
    }
    head_tensors: ClassVar = {
        "MaskedLM": _transform("mlm") | {"mlm.bias": ("decoder.bias",)},
        **dict.fromkeys(
            ("SequenceClassification", "QuestionAnswering", "TokenClassification"),
            _transform("pooler") | linear("output", "classifier"),
        ),
    }
    tied_tensors: ClassVar = {"decoder.weight": EMBEDDINGS}

    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> Transform:
        averages = head == "SequenceClassification" and options_of(self.config).pooling == "mean"
        return Transform(self, averages, execution, rngs)

    def local_reach(self) -> int:
        return options_of(self.config).window

    def flops(self, length: int) -> int:
        config, options = self.config, options_of(self.config)
        hidden, wide = config.hidden_size, len(range(0, config.num_layers, options.global_every))
        seen = wide * length + (config.num_layers - wide) * min(length, 2 * options.window + 1)
        products = config.num_layers * (4 * hidden**2 + 3 * hidden * config.mlp_size)
        return 6 * length * (products + 2 * seen * hidden)

    def for_finetuning(self, weights: Weights) -> Weights:
        if "pooler.dense.kernel" in weights or "mlm.dense.kernel" not in weights:
            return {}
        log.info("  A new pooler starts as a copy of the MLM head's first layer.")
        return {f"pooler.{x}": weights[f"mlm.{x}"] for x in ("dense.kernel", "norm.scale")}

    @classmethod
    def standard_name(cls, tensor: str) -> str:
        name = tensor.removeprefix("_orig_mod.")  # From torch.compile.
        return (
            f"model.{name}" if name.startswith(("embeddings.", "layers.", "final_norm.")) else name
        )

    @classmethod
    def read_tensors(cls, tensors: Weights) -> Weights:
        scale = tensors.get("model.final_norm.weight")
        return tensors if scale is None else tensors | {_FIRST_NORM: np.ones_like(scale)}

    def write_tensors(self, tensors: Weights, tokenizer: Tokenizer) -> Weights:
        return {name: tensor for name, tensor in tensors.items() if name != _FIRST_NORM}

    @classmethod
    def read_config(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Settings:
        """transformers 4 and 5 spell the layers' kinds and their thetas differently."""
        layers, mlp, hidden = weights["encoder.layers.mlp_output.kernel"].shape
        rope = {x: (theirs.get("rope_parameters") or {}).get(x) or {} for x in (_GLOBAL, _LOCAL)}
        for described in (theirs, *rope.values()):
            cls.require(described, _REQUIRED, origin)
        every = theirs.get("global_attn_every_n_layers", 3)
        if kinds := theirs.get("layer_types"):
            fitting = (n for n in (every, *range(1, layers + 1)) if _kinds(layers, n) == kinds)
            if (every := next(fitting, None)) is None:
                raise UserError(
                    f"{origin}: its global layers are not evenly spaced. Use another model."
                )
        wide = rope[_GLOBAL].get("rope_theta", theirs.get("global_rope_theta", 160_000.0))
        near = rope[_LOCAL].get("rope_theta", theirs.get("local_rope_theta", 10_000.0))
        return {
            "model.num_layers": layers,
            "model.hidden_size": hidden,
            "model.mlp_size": mlp,
            "model.num_heads": theirs.get("num_attention_heads", 12),
            "model.max_positions": theirs.get("max_position_embeddings", 8192),
            "model.norm_epsilon": None if (x := theirs.get("norm_eps")) == cls.usual_epsilon else x,
            "modernbert.global_every": every,
            "modernbert.window": theirs.get("local_attention", 128) // 2,
            "modernbert.global_theta": wide,
            "modernbert.local_theta": near or wide,
            "modernbert.pooling": theirs.get("classifier_pooling", "cls"),
        }

    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        config, options, special = self.config, options_of(self.config), tokenizer.special
        return {
            "hidden_size": config.hidden_size,
            "num_hidden_layers": config.num_layers,
            "num_attention_heads": config.num_heads,
            "intermediate_size": config.mlp_size,
            "max_position_embeddings": config.max_positions,
            "norm_eps": self.epsilon,
            "global_attn_every_n_layers": options.global_every,
            "local_attention": 2 * options.window,
            "global_rope_theta": options.global_theta,
            "local_rope_theta": options.local_theta,
            "classifier_pooling": options.pooling,
            "embedding_dropout": config.dropout,
            **dict.fromkeys(("bos_token_id", "cls_token_id"), special.cls),
            **dict.fromkeys(("eos_token_id", "sep_token_id"), special.sep),
        }


def _kinds(layers: int, global_every: int) -> list[str]:
    return [_LOCAL if index % global_every else _GLOBAL for index in range(layers)]
