"""The config keys that every run has, with their defaults and limits, as frozen dataclasses.

The defaults are the paper's base recipe. Tasks and architectures declare sections of their own.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from spanbert_jax.config.registry import ARCHITECTURES, SECTIONS, TASKS
from spanbert_jax.runtime.errors import UserError

Activation = Literal["gelu", "gelu_tanh", "relu", "silu"]
DocumentBreak = Literal["auto", "file", "blank_line", "line", "wikitext"]
_WIDEST_RATIO = 1_000_000
LARGEST_SIZE = 2**24  # Whether a smaller one fits in memory is checked when a run starts.
TRIAL_STEPS = 6
LAST_STEP = "last"  # As train.best_metric, it lets no validation choose the checkpoint.


def key(
    default: Any,
    *,
    least: float | None = None,
    most: float | None = None,
    free: bool = False,
    adjustable: bool = False,
    fixed_by: str | None = None,
    automatic: bool = False,
) -> Any:
    """Declares a config key.

    Args:
      default: Its value, or a function that gives it.
      least: The lowest value allowed.
      most: The highest.
      free: It leaves the maths alone, so it may change when a run resumes.
      adjustable: It says how input is read, so it may change for a trained model.
      fixed_by: The module whose weights decide it. `init_from` brings it along with them.
      automatic: Unless it is set, a run chooses it from its model or data, or else takes `default`.
    """
    rules: dict[str, Any] = {"least": least, "most": most, "free": free, "adjustable": adjustable}
    rules |= {"fixed_by": fixed_by, "automatic": automatic}
    if callable(default):
        return dataclasses.field(default_factory=default, metadata=rules)
    return dataclasses.field(default=default, metadata=rules)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The encoder's architecture and sizes. The fields are the `model.*` keys of docs/config.md."""

    architecture: str = key(lambda: ARCHITECTURES.default, fixed_by="encoder")
    num_layers: int = key(12, least=1, most=LARGEST_SIZE, fixed_by="encoder")
    hidden_size: int = key(768, least=1, most=LARGEST_SIZE, fixed_by="encoder")
    num_heads: int = key(12, least=1, fixed_by="encoder")
    mlp_size: int = key(3072, least=1, most=LARGEST_SIZE, fixed_by="encoder")
    max_positions: int = key(512, least=4, most=LARGEST_SIZE, fixed_by="encoder")
    norm_epsilon: float | None = key(None, least=1e-30, fixed_by="encoder")
    activation: Activation = key("gelu", fixed_by="encoder")
    dropout: float = key(0.1, least=0, most=0.99, automatic=True)
    attention_dropout: float = key(0.1, least=0, most=0.99, automatic=True)
    sbo_positions: int = key(32, least=1, most=LARGEST_SIZE, fixed_by="sbo")
    sbo_position_size: int = key(200, least=1, most=LARGEST_SIZE, fixed_by="sbo")
    options: Any = None  # Not a key, but the architecture's own section, if it has one.

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_heads:
            raise UserError(
                f"model.hidden_size ({self.hidden_size}) does not divide by model.num_heads "
                f"({self.num_heads}). Make it a multiple."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    # The files may move, since a run knows its data by a digest.
    train: tuple[str, ...] = key((), free=True)
    valid: tuple[str, ...] = key((), free=True)
    weights: tuple[float, ...] = key(())
    tokenizer: str | None = key(None, adjustable=True)
    vocab_size: int = key(28_996, least=512, most=1_000_000)
    max_length: int = key(512, least=4, adjustable=True, automatic=True)
    document_break: DocumentBreak = key("auto", adjustable=True)
    splits: Literal["one", "all"] = key("one", adjustable=True)
    strip_wiki_tags: bool = key(True, adjustable=True)
    special_tokens: Literal["read", "spell"] = key("read", adjustable=True)
    # What the files are, where a guess would be wrong. The digest shows whether that changes a run.
    format: str | None = key(None, free=True, adjustable=True)
    encoding: str | None = key(None, free=True, adjustable=True)
    text_field: str = key("text", adjustable=True)
    spacy_model: str = key("en_core_web_sm", adjustable=True)
    tfds_dir: str | None = key(None, free=True, adjustable=True)

    def __post_init__(self) -> None:
        if self.weights and not 0 < max(self.weights) <= _WIDEST_RATIO * min(self.weights):
            raise UserError(
                f"data.weights must be above 0, and within a factor of {_WIDEST_RATIO:,} of each "
                "other. To leave a source out, take it out of data.train."
            )
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UserError(
                f"data.encoding must be a name such as windows-1252, not {self.encoding!r}."
            ) from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    auto: bool = key(False)
    batch_size: int = key(256, least=1, most=2**20, automatic=True)
    steps: int = key(2_400_000, least=1, most=2**31 - 1, automatic=True)
    epochs: float | None = key(None, least=1e-9)
    optimizer: str = key("adamw")
    schedule: str = key("linear")
    decay_share: float = key(0.5, least=1e-9, most=1)
    learning_rate: float = key(1e-4, least=0, automatic=True)
    head_learning_rate: float | None = key(None, least=0)
    trained_heads: tuple[str, ...] = key((), automatic=True)
    encoder_delay: float = key(0.0, least=0, most=1)
    warmup_steps: int = key(10_000, least=0)
    warmup_share: float | None = key(None, least=0, most=1)
    weight_decay: float = key(0.1, least=0)
    adam_beta1: float = key(0.9, least=0, most=0.999999)
    adam_beta2: float = key(0.999, least=0, most=0.999999)
    adam_epsilon: float = key(1e-8, least=1e-30)
    muon_adam_share: float = key(0.6, least=0)
    freeze_encoder: bool = key(False)
    freeze_embeddings: bool = key(False, automatic=True)
    best_metric: str | None = key(None)
    patience: int | None = key(None, least=1)
    clip_norm: float = key(1.0, least=1e-9)
    precision: Literal["auto", "float32", "bfloat16"] = key("auto", free=True)
    microbatch_size: int | None = key(8, least=1, free=True)
    remat: bool = key(False, free=True)
    scan_layers: bool = key(True, free=True)
    log_every: int = key(100, least=1, free=True, automatic=True)
    valid_every: int | None = key(10_000, least=1, free=True)
    profile_steps: tuple[int, ...] = key((), free=True)
    preempted_status: int = key(143, least=0, most=255, free=True)

    def __post_init__(self) -> None:
        if self.patience and self.best_metric == LAST_STEP:
            raise UserError("train.patience needs a metric. Unset it, or train.best_metric.")
        steps = self.profile_steps
        if steps and not (len(steps) == 2 and 1 <= steps[0] <= steps[1]):
            raise UserError("train.profile_steps takes a first and a last step, such as 20,25.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    every: int = key(2_000, least=1, free=True)
    keep: int = key(3, least=1, free=True)
    keep_every: int | None = key(None, least=1, free=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    fsdp: int = key(1, least=-1, free=True)
    slices: int = key(1, least=1, free=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    task: str = key(lambda: TASKS.default)
    seed: int = key(0, least=0, most=2**31 - 1)
    init_from: str | None = key(None)
    cache_dir: str | None = key(None, free=True, adjustable=True)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    mesh: MeshConfig = MeshConfig()
    # Those that parts have declared. A stored run may also have, as a plain dict, the section of a
    # user's part whose code is not loaded.
    sections: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # The automatic keys that are still to be chosen. Until then their fields hold the defaults.
    unset: frozenset[str] = frozenset()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in declared_sections():
            raise AttributeError(name)
        return self.sections.get(name) or SECTIONS[name]()

    def __post_init__(self) -> None:
        if not self.init_from:  # That brings its own positions.
            self.check_length()

    def check_length(self) -> None:
        if self.data.max_length > self.model.max_positions and "data.max_length" not in self.unset:
            raise UserError(
                f"data.max_length ({self.data.max_length}) is more than model.max_positions "
                f"({self.model.max_positions}). Lower the first or raise the second."
            )


def declared_sections() -> dict[str, type]:
    return SECTIONS if TASKS.entries and ARCHITECTURES.entries else {}
