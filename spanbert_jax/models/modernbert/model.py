"""The ModernBERT architecture: its heads, and how transformers stores its weights and config."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from spanbert_jax.config.keys import Settings
from spanbert_jax.models.architecture import Architecture
from spanbert_jax.models.encoder import Hidden, Ids, positions_in_segments
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, gelu, layer_norm
from spanbert_jax.models.modernbert.encoder import ModernEncoder, ModernLayer, options_of
from spanbert_jax.models.tensor_names import TensorNames, dense_names, embedding_names, norm_names
from spanbert_jax.models.weights import EMBEDDINGS, Weights
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Framing, Tokenizer

_LAYER = "model.layers.{}"
_FIRST_NORM = "model.layers.0.attn_norm.weight"
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
_SUPPORTED_VALUES: dict[str, tuple[Any, ...]] = {
    "classifier_activation": ("gelu", "gelu_python"),
    **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), (False,)),
    "decoder_bias": (True,),
    "is_causal": (False,),
    "rope_scaling": (None,),
    "rope_type": ("default",),
}


def _transform_tensors(module: str) -> TensorNames:
    """Map our weight names to transformers' for the dense layer and norm of a ModernBERT head.

    `module` is the prefix of our names, such as "mlm" or "pooler".
    """
    return {
        **dense_names(f"{module}.dense", "head.dense", bias=False),
        **norm_names(f"{module}.norm", "head.norm", bias=False),
    }


class Transform(nnx.Module):
    """The dense layer, GELU and norm that every ModernBERT head starts with."""

    def __init__(
        self, architecture: Architecture, averages: bool, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        """Build the dense layer and the norm that every ModernBERT head starts with.

        With `averages`, the token vectors of each text will be mean-pooled first.
        """
        hidden = architecture.config.hidden_size
        self.averages = averages
        self.dense = dense(hidden, hidden, execution, rngs, use_bias=False)
        self.norm = layer_norm(hidden, execution, rngs, architecture.epsilon, use_bias=False)

    def __call__(self, x: Hidden, segment_ids: Ids) -> Hidden:
        """Apply a ModernBERT head's dense layer, GELU and norm to the encoder's token vectors.

        With mean pooling, the vectors of each packed text are first averaged, and that text's
        result is at the position of its first token.
        """
        if self.averages:
            starts = jnp.arange(x.shape[1]) - positions_in_segments(segment_ids)
            sum_segments = jax.vmap(functools.partial(jax.ops.segment_sum, num_segments=x.shape[1]))
            counts = sum_segments(jnp.ones(starts.shape), starts)
            x = sum_segments(x.astype(jnp.float32), starts) / jnp.maximum(counts, 1)[..., None]
        return self.norm(gelu(self.dense(x)))


class ModernBert(Architecture):
    """The ModernBERT architecture."""

    class_prefix = "ModernBert"
    model_types = ("modernbert",)
    encoder_class = ModernEncoder
    layer_class = ModernLayer
    framing = Framing(separators=1, token_types=False)
    default_epsilon = 1e-5
    default_dropout = 0.0
    has_biases = False
    config_names = "hidden_activation", "mlp_dropout", "attention_dropout"
    tensors: ClassVar = {
        **embedding_names("encoder.tokens", "model.embeddings.tok_embeddings"),
        **norm_names("encoder.embedding_norm", "model.embeddings.norm", bias=False),
        **norm_names("encoder.layers.attention_norm", f"{_LAYER}.attn_norm", bias=False),
        **dense_names("encoder.layers.query_key_value", f"{_LAYER}.attn.Wqkv", bias=False),
        **dense_names("encoder.layers.attention_output", f"{_LAYER}.attn.Wo", bias=False),
        **norm_names("encoder.layers.mlp_norm", f"{_LAYER}.mlp_norm", bias=False),
        **dense_names("encoder.layers.mlp_input", f"{_LAYER}.mlp.Wi", bias=False),
        **dense_names("encoder.layers.mlp_output", f"{_LAYER}.mlp.Wo", bias=False),
        **norm_names("encoder.final_norm", "model.final_norm", bias=False),
    }
    head_tensors: ClassVar = {
        "MaskedLM": _transform_tensors("mlm") | {"mlm.bias": ("decoder.bias",)},
        **dict.fromkeys(
            ("SequenceClassification", "QuestionAnswering", "TokenClassification"),
            _transform_tensors("pooler") | dense_names("output", "classifier"),
        ),
    }
    tied_tensors: ClassVar = {"decoder.weight": EMBEDDINGS}

    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> Transform:
        """Build the dense layer, GELU and norm that come before a ModernBERT head's last layer.

        If `head` is "SequenceClassification" and the config asks for mean pooling, the module first
        averages each text's token vectors.
        """
        averages = head == "SequenceClassification" and options_of(self.config).pooling == "mean"
        return Transform(self, averages, execution, rngs)

    def local_reach(self) -> int:
        """Return how many tokens to either side a token attends to in the local layers."""
        return options_of(self.config).window

    def flops(self, length: int) -> int:
        """Count the FLOPs of the encoder's forward and backward pass over one sequence."""
        config, options = self.config, options_of(self.config)
        hidden = config.hidden_size
        global_layers = len(range(0, config.num_layers, options.global_every))
        local_layers = config.num_layers - global_layers
        keys_per_token = global_layers * length + local_layers * min(length, 2 * options.window + 1)
        products = config.num_layers * (4 * hidden**2 + 3 * hidden * config.mlp_size)
        return 6 * length * (products + 2 * keys_per_token * hidden)

    def initial_finetuning_weights(self, weights: Weights) -> Weights:
        """Return initial values for a missing pooler, copied from the MLM head if there is one."""
        if "pooler.dense.kernel" in weights or "mlm.dense.kernel" not in weights:
            return {}
        log.info("  A new pooler starts as a copy of the MLM head's first layer.")
        return {f"pooler.{name}": weights[f"mlm.{name}"] for name in ("dense.kernel", "norm.scale")}

    @classmethod
    def standard_name(cls, tensor: str) -> str:
        """Convert a tensor's name in a ModernBERT checkpoint to the name that transformers uses.

        This removes the prefix that `torch.compile` adds, and adds a missing "model." prefix.
        """
        name = tensor.removeprefix("_orig_mod.")
        return (
            f"model.{name}" if name.startswith(("embeddings.", "layers.", "final_norm.")) else name
        )

    @classmethod
    def read_tensors(cls, tensors: Weights) -> Weights:
        """Return a checkpoint's tensors, with a dummy attention norm added for the first layer.

        ModernBERT's first layer has no such norm, but all layers need the same weights to be
        stacked into one array.
        """
        scale = tensors.get("model.final_norm.weight")
        return tensors if scale is None else tensors | {_FIRST_NORM: np.ones_like(scale)}

    def write_tensors(self, tensors: Weights, tokenizer: Tokenizer) -> Weights:
        """Return the tensors to export, less the first layer's dummy norm, which is only ours."""
        return {name: tensor for name, tensor in tensors.items() if name != _FIRST_NORM}

    @classmethod
    def read_config(cls, hf_config: dict[str, Any], weights: Weights, origin: str) -> Settings:
        """Convert a Hugging Face config.json to our settings, taking sizes from the weights.

        transformers 4 and 5 use different keys for the layers' types and for their rotary bases.
        """
        layers, mlp, hidden = weights["encoder.layers.mlp_output.kernel"].shape
        rope = hf_config.get("rope_parameters") or {}
        global_rope, local_rope = rope.get(_GLOBAL) or {}, rope.get(_LOCAL) or {}
        for part in (hf_config, global_rope, local_rope):
            cls.check_supported(part, _SUPPORTED_VALUES, origin)
        every = hf_config.get("global_attn_every_n_layers", 3)
        if layer_types := hf_config.get("layer_types"):
            intervals = (every, *range(1, layers + 1))
            every = next((n for n in intervals if _layer_types(layers, n) == layer_types), None)
            if every is None:
                raise UserError(
                    f"The global attention layers of {origin} are not evenly spaced, which is not "
                    "supported. Use another model."
                )
        global_theta = global_rope.get("rope_theta", hf_config.get("global_rope_theta", 160_000.0))
        local_theta = local_rope.get("rope_theta", hf_config.get("local_rope_theta", 10_000.0))
        epsilon = hf_config.get("norm_eps")
        return {
            "model.num_layers": layers,
            "model.hidden_size": hidden,
            "model.mlp_size": mlp,
            "model.num_heads": hf_config.get("num_attention_heads", 12),
            "model.max_positions": hf_config.get("max_position_embeddings", 8192),
            "model.norm_epsilon": None if epsilon == cls.default_epsilon else epsilon,
            "modernbert.global_every": every,
            "modernbert.window": hf_config.get("local_attention", 128) // 2,
            "modernbert.global_theta": global_theta,
            "modernbert.local_theta": local_theta or global_theta,
            "modernbert.pooling": hf_config.get("classifier_pooling", "cls"),
        }

    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """Return the model's settings under the keys of transformers' `ModernBertConfig`."""
        config, options = self.config, options_of(self.config)
        special = tokenizer.special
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


def _layer_types(layers: int, global_every: int) -> list[str]:
    """Return the `layer_types` of a config.json, which say if each layer is global or local."""
    return [_LOCAL if index % global_every else _GLOBAL for index in range(layers)]
