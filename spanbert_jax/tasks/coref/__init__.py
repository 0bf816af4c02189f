"""Coreference resolution."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefConfig:
    method: Literal["ranking", "linking"] = key("ranking")
    max_span_length: int = key(30, least=1, most=510)
    spans_per_piece: float = key(0.4, least=0.001, most=2, adjustable=True)
    max_antecedents: int = key(50, least=1, adjustable=True)
    rounds: int = key(2, least=1, most=10)
    ffnn_size: int = key(3000, least=1, most=LARGEST_SIZE)
    feature_size: int = key(20, least=1, most=LARGEST_SIZE)
    dropout: float = key(0.3, least=0, most=0.99)
    training_segments: int = key(3, least=1, most=64)
    prediction_segments: int = key(8, least=2, most=64, adjustable=True)
    singletons: bool | None = key(None, adjustable=True)
    mention_loss: bool = key(False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinkingConfig:
    cue_set: int = key(2, least=1, most=2, fixed_by="linker")
    english: bool = key(True)
    layers: tuple[int, ...] = key(())
    size: int = key(192, least=2, most=LARGEST_SIZE)
    depth: int = key(2, least=0, most=64)
    pair_size: int = key(64, least=1, most=LARGEST_SIZE)
    words: int = key(1536, least=8, most=LARGEST_SIZE)
    mentions: int = key(256, least=8, most=4096)
    threshold: float = key(0.5, least=0.001, most=0.999, adjustable=True)
    candidate_threshold: float = key(0.05, least=0.001, most=0.999, adjustable=True)
    margin: float = key(0.0, least=0, adjustable=True)
    name_weight: float = key(3.0, least=0, adjustable=True)


TASKS.add(
    "coref",
    f"{__name__}.task:Coreference",
    sections={"coref": CorefConfig, "linking": LinkingConfig},
    flags={
        "replace": {
            "action": "store_const",
            "const": True,
            "help": "add the text with mentions replaced",
        },
        "html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"},
    },
)
