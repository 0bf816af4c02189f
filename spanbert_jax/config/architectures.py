"""The config sections that belong to a single encoder architecture."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobertaConfig:
    """The `roberta` section of a config.

    Attributes:
        first_position: The row of the position embeddings that a text's first token uses.
        multilingual: Whether the model is an XLM-R. This only decides which of transformers'
            classes an export names.
    """

    first_position: int = key(2, minimum=0, maximum=LARGEST_SIZE, fixed_by="encoder")
    multilingual: bool = key(False, fixed_by="encoder")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBertConfig:
    """The `modernbert` section of a config.

    Attributes:
        global_every: The interval between the layers that attend to the whole text, starting with
            the first layer. The other layers attend locally.
        window: How many tokens to either side a token attends to in a local layer.
        global_theta: The base of the rotary position embeddings in global layers.
        local_theta: The base of the rotary position embeddings in local layers.
        pooling: Whether a classifier reads the first token's vector or the mean of all of them.
    """

    global_every: int = key(3, minimum=1, fixed_by="encoder")
    window: int = key(64, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    global_theta: float = key(160_000.0, minimum=1, fixed_by="encoder")
    local_theta: float = key(10_000.0, minimum=1, fixed_by="encoder")
    pooling: Literal["cls", "mean"] = key("mean", fixed_by="encoder")
