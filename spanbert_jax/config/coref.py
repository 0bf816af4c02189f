"""The config sections of coreference: `coref` and `linking`."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefConfig:
    method: Literal["ranking", "linking"] = key("ranking")
    max_span_length: int = key(30, minimum=1, maximum=510)
    spans_per_piece: float = key(0.4, minimum=0.001, maximum=2, may_change_after_training=True)
    max_antecedents: int = key(50, minimum=1, may_change_after_training=True)
    rounds: int = key(2, minimum=1, maximum=10)
    ffnn_size: int = key(3000, minimum=1, maximum=LARGEST_SIZE)
    feature_size: int = key(20, minimum=1, maximum=LARGEST_SIZE)
    dropout: float = key(0.3, minimum=0, maximum=0.99)
    training_segments: int = key(3, minimum=1, maximum=64)
    prediction_segments: int = key(8, minimum=2, maximum=64, may_change_after_training=True)
    singletons: bool | None = key(None, may_change_after_training=True)
    mention_loss: bool = key(False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinkingConfig:
    cue_set: int = key(2, minimum=1, maximum=2, fixed_by="linker")
    english: bool = key(True)
    layers: tuple[int, ...] = key(())
    size: int = key(192, minimum=2, maximum=LARGEST_SIZE)
    depth: int = key(2, minimum=0, maximum=64)
    pair_size: int = key(64, minimum=1, maximum=LARGEST_SIZE)
    words: int = key(1536, minimum=8, maximum=LARGEST_SIZE)
    mentions: int = key(256, minimum=8, maximum=4096)
    threshold: float = key(0.5, minimum=0.001, maximum=0.999, may_change_after_training=True)
    candidate_threshold: float = key(
        0.05, minimum=0.001, maximum=0.999, may_change_after_training=True
    )
    margin: float = key(0.0, minimum=0, may_change_after_training=True)
    name_weight: float = key(3.0, minimum=0, may_change_after_training=True)
