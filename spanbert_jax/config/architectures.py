"""The config sections that belong to a single encoder architecture."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobertaConfig:
    """The options of `model.architecture=roberta`."""

    first_position: int = key(2, minimum=0, maximum=LARGEST_SIZE, fixed_by="encoder")
    """The index of the position embedding that a text's first token uses.

    Published RoBERTa models skip the first two embeddings.
    """

    multilingual: bool = key(False, fixed_by="encoder")
    """Whether the model is an XLM-RoBERTa.

    This only decides the model type that an export names.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBertConfig:
    """The options of `model.architecture=modernbert`.

    A *global* layer attends to the whole text, and a *local* layer only to nearby tokens.
    """

    global_every: int = key(3, minimum=1, fixed_by="encoder")
    """The interval between global layers.

    With 3, the first, the fourth, the seventh and so on are global.
    """

    window: int = key(64, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    """How many tokens to each side a token attends to in a local layer."""

    global_theta: float = key(160_000.0, minimum=1, fixed_by="encoder")
    """The base of the rotary position embeddings in global layers."""

    local_theta: float = key(10_000.0, minimum=1, fixed_by="encoder")
    """The base of the rotary position embeddings in local layers."""

    pooling: Literal["cls", "mean"] = key("mean", fixed_by="encoder")
    """What a classifier reads: the first token's vector (`cls`), or the `mean` of all vectors."""
