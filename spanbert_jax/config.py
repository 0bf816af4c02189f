"""Every config key with its default and its limits, as frozen dataclasses.

The defaults are the paper's base recipe. Each layer of the package is handed only its own section.
"""

import dataclasses
from typing import Any, Literal

from spanbert_jax.errors import UserError

DocumentBreak = Literal["auto", "file", "blank_line", "line", "wikitext"]
GlueName = Literal[
    "auto", "custom", "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"
]
_MOST = 2**24  # Of any size. Whether a smaller one fits in memory is checked when a run starts.


def _key(
    default: Any, *, least: float | None = None, most: float | None = None, free: bool = False
) -> Any:
    """Declares a key. A `free` one leaves the maths alone, so it may change when a run resumes."""
    return dataclasses.field(default=default, metadata={"least": least, "most": most, "free": free})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    num_layers: int = _key(12, least=1, most=_MOST)
    hidden_size: int = _key(768, least=1, most=_MOST)
    num_heads: int = _key(12, least=1)
    mlp_size: int = _key(3072, least=1, most=_MOST)
    max_positions: int = _key(512, least=4, most=_MOST)
    dropout: float = _key(0.1, least=0, most=0.99)
    attention_dropout: float = _key(0.1, least=0, most=0.99)
    sbo_positions: int = _key(32, least=1, most=_MOST)
    sbo_position_size: int = _key(200, least=1, most=_MOST)

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_heads:
            raise UserError(
                f"model.hidden_size ({self.hidden_size}) does not divide by model.num_heads "
                f"({self.num_heads}). Make it a multiple."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingConfig:
    scheme: str = _key("spans")
    rate: float = _key(0.15, least=0.001, most=0.8)
    geometric_p: float = _key(0.2, least=0.001, most=1)
    max_span_words: int = _key(10, least=1, most=512)
    mask_probability: float = _key(0.8, least=0, most=1)
    random_probability: float = _key(0.1, least=0, most=1)

    def __post_init__(self) -> None:
        if self.mask_probability + self.random_probability > 1 + 1e-9:
            raise UserError(
                "masking.mask_probability and masking.random_probability add up to more than 1. "
                "Lower one of them."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig:
    sbo: bool = _key(True)
    nsp: bool = _key(False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class QaConfig:
    stride: int = _key(128, least=1)
    max_question_length: int = _key(64, least=1)
    max_answer_length: int = _key(30, least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefConfig:
    max_span_length: int = _key(30, least=1, most=510)
    spans_per_piece: float = _key(0.4, least=0.001, most=2)
    max_antecedents: int = _key(50, least=1)
    rounds: int = _key(2, least=1, most=10)
    ffnn_size: int = _key(3000, least=1, most=_MOST)
    feature_size: int = _key(20, least=1, most=_MOST)
    dropout: float = _key(0.3, least=0, most=0.99)
    training_segments: int = _key(3, least=1, most=64)
    prediction_segments: int = _key(8, least=2, most=64)
    singletons: bool | None = _key(None)
    mention_loss: bool = _key(False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueConfig:
    name: GlueName = _key("auto")
    text_column: str | None = _key(None)
    pair_column: str | None = _key(None)
    label_column: str | None = _key(None)
    regression: bool | None = _key(None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    # The files may move, since a run knows its data by a digest.
    train: tuple[str, ...] = _key((), free=True)
    valid: tuple[str, ...] = _key((), free=True)
    tokenizer: str | None = _key(None)
    vocab_size: int = _key(28_996, least=512, most=1_000_000)
    max_length: int = _key(512, least=4)
    document_break: DocumentBreak = _key("auto")
    text_field: str = _key("text")
    spacy_model: str = _key("en_core_web_sm")
    tfds_dir: str | None = _key(None, free=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    batch_size: int = _key(256, least=1, most=2**20)
    steps: int = _key(2_400_000, least=1, most=2**31 - 1)
    epochs: float | None = _key(None, least=1e-9)
    learning_rate: float = _key(1e-4, least=0)
    head_learning_rate: float | None = _key(None, least=0)
    warmup_steps: int = _key(10_000, least=0)
    warmup_share: float | None = _key(None, least=0, most=1)
    weight_decay: float = _key(0.1, least=0)
    adam_beta1: float = _key(0.9, least=0, most=0.999999)
    adam_beta2: float = _key(0.999, least=0, most=0.999999)
    adam_epsilon: float = _key(1e-8, least=1e-30)
    clip_norm: float = _key(1.0, least=1e-9)
    precision: Literal["auto", "float32", "bfloat16"] = _key("auto", free=True)
    microbatch_size: int = _key(8, least=1, free=True)
    remat: bool = _key(False, free=True)
    scan_layers: bool = _key(True, free=True)
    log_every: int = _key(100, least=1, free=True)
    valid_every: int | None = _key(10_000, least=1, free=True)
    profile_steps: tuple[int, ...] = _key((), free=True)
    preempted_status: int = _key(0, least=0, most=255, free=True)

    def __post_init__(self) -> None:
        steps = self.profile_steps
        if steps and not (len(steps) == 2 and 1 <= steps[0] <= steps[1]):
            raise UserError("train.profile_steps takes a first and a last step, such as 20,25.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    every: int = _key(2_000, least=1, free=True)
    keep: int = _key(3, least=1, free=True)
    keep_every: int | None = _key(None, least=1, free=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    fsdp: int = _key(1, least=-1, free=True)
    slices: int = _key(1, least=1, free=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    task: Literal["pretrain", "qa", "coref", "relation", "glue"] = _key("pretrain")
    seed: int = _key(0, least=0, most=2**31 - 1)
    init_from: str | None = _key(None)
    cache_dir: str | None = _key(None, free=True)
    model: ModelConfig = ModelConfig()
    masking: MaskingConfig = MaskingConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    qa: QaConfig = QaConfig()
    coref: CorefConfig = CorefConfig()
    glue: GlueConfig = GlueConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    mesh: MeshConfig = MeshConfig()

    def __post_init__(self) -> None:
        if self.data.max_length > self.model.max_positions:
            raise UserError(
                f"data.max_length ({self.data.max_length}) is more than model.max_positions "
                f"({self.model.max_positions}). Lower the first or raise the second."
            )
