"""The config keys that every run has, with their defaults and limits, as frozen dataclasses.

The defaults are the paper's base recipe. docs/config.md explains each key. The sections that only
some runs use are in the modules beside this one.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from spanbert_jax.config.architectures import ModernBertConfig, RobertaConfig
from spanbert_jax.config.coref import CorefConfig, LinkingConfig
from spanbert_jax.config.declaration import LARGEST_SIZE, key
from spanbert_jax.config.pretraining import MaskingConfig, ObjectiveConfig
from spanbert_jax.config.registry import ARCHITECTURES, PRETRAIN, USER_SECTIONS
from spanbert_jax.config.tasks import (
    ClassificationConfig,
    EntitiesConfig,
    ExtractionConfig,
    GlueConfig,
    QaConfig,
    RelationConfig,
)
from spanbert_jax.runtime.errors import UserError

Activation = Literal["gelu", "gelu_tanh", "relu", "silu"]
DocumentBreak = Literal["auto", "file", "blank_line", "line", "wikitext"]
_MAX_WEIGHT_RATIO = 1_000_000
TRIAL_STEPS = 6
LAST_STEP = "last"  # This value of train.best_metric keeps the last checkpoint, not the best.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The `model` section: the encoder's architecture and sizes."""

    architecture: str = key(lambda: ARCHITECTURES.default, fixed_by="encoder")
    num_layers: int = key(12, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    hidden_size: int = key(768, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    num_heads: int = key(12, minimum=1, fixed_by="encoder")
    mlp_size: int = key(3072, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    max_positions: int = key(512, minimum=4, maximum=LARGEST_SIZE, fixed_by="encoder")
    norm_epsilon: float | None = key(None, minimum=1e-30, fixed_by="encoder")
    activation: Activation = key("gelu", fixed_by="encoder")
    dropout: float = key(0.1, minimum=0, maximum=0.99, automatic=True)
    attention_dropout: float = key(0.1, minimum=0, maximum=0.99, automatic=True)
    sbo_positions: int = key(32, minimum=1, maximum=LARGEST_SIZE, fixed_by="sbo")
    sbo_position_size: int = key(200, minimum=1, maximum=LARGEST_SIZE, fixed_by="sbo")
    # This is not a key. It repeats the architecture's own section, if it has one.
    options: RobertaConfig | ModernBertConfig | None = None

    def __post_init__(self) -> None:
        """Refuse values that contradict each other or cannot be used."""
        if self.hidden_size % self.num_heads:
            raise UserError(
                f"model.hidden_size ({self.hidden_size}) does not divide by model.num_heads "
                f"({self.num_heads}). Make hidden_size a multiple of num_heads."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """The `data` section: which files a run reads, and how they are read and tokenised."""

    # The files may move, because a run recognises its data by a digest of the content.
    train: tuple[str, ...] = key((), may_change_on_resume=True)
    valid: tuple[str, ...] = key((), may_change_on_resume=True)
    valid_overlap: Literal["drop", "keep"] = key("drop")
    weights: tuple[float, ...] = key(())
    tokenizer: str | None = key(None, may_change_after_training=True)
    vocab_size: int = key(28_996, minimum=512, maximum=1_000_000)
    max_length: int = key(512, minimum=4, may_change_after_training=True, automatic=True)
    document_break: DocumentBreak = key("auto", may_change_after_training=True)
    splits: Literal["one", "all"] = key("one", may_change_after_training=True)
    strip_wiki_tags: bool = key(True, may_change_after_training=True)
    special_tokens: Literal["read", "spell"] = key("read", may_change_after_training=True)
    # These may change on resuming, because the digest shows whether they change the data.
    format: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    encoding: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    ignored_fields: tuple[str, ...] = key(
        (), may_change_on_resume=True, may_change_after_training=True
    )
    text_field: str = key("text", may_change_after_training=True)
    spacy_model: str = key("en_core_web_sm", may_change_after_training=True)
    tfds_dir: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)

    def __post_init__(self) -> None:
        """Refuse values that contradict each other or cannot be used."""
        if self.weights and not 0 < max(self.weights) <= _MAX_WEIGHT_RATIO * min(self.weights):
            raise UserError(
                f"data.weights must be above 0, and within a factor of {_MAX_WEIGHT_RATIO:,} of "
                "each other. To leave a source out, remove it from data.train."
            )
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UserError(
                f"data.encoding must be a name such as windows-1252, not {self.encoding!r}."
            ) from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The `train` section: the length of a run, its optimiser, and how it is validated."""

    auto: bool = key(False)
    batch_size: int = key(256, minimum=1, maximum=2**20, automatic=True)
    steps: int = key(2_400_000, minimum=1, maximum=2**31 - 1, automatic=True)
    epochs: float | None = key(None, minimum=1e-9)
    optimizer: str = key("adamw")
    schedule: str = key("linear")
    decay_share: float = key(0.5, minimum=1e-9, maximum=1)
    learning_rate: float = key(1e-4, minimum=0, automatic=True)
    head_learning_rate: float | None = key(None, minimum=0)
    trained_heads: tuple[str, ...] = key((), automatic=True)
    encoder_delay: float = key(0.0, minimum=0, maximum=1)
    warmup_steps: int = key(10_000, minimum=0)
    warmup_share: float | None = key(None, minimum=0, maximum=1)
    weight_decay: float = key(0.1, minimum=0)
    adam_beta1: float = key(0.9, minimum=0, maximum=0.999999)
    adam_beta2: float = key(0.999, minimum=0, maximum=0.999999)
    adam_epsilon: float = key(1e-8, minimum=1e-30)
    muon_adam_share: float = key(0.6, minimum=0)
    freeze_encoder: bool = key(False)
    freeze_embeddings: bool = key(False, automatic=True)
    balance_lengths: bool = key(False, automatic=True)
    tune_threshold: bool = key(False, automatic=True)
    best_metric: str | None = key(None)
    patience: int | None = key(None, minimum=1)
    clip_norm: float = key(1.0, minimum=1e-9)
    precision: Literal["auto", "float32", "bfloat16"] = key("auto", may_change_on_resume=True)
    microbatch_size: int | None = key(8, minimum=1, may_change_on_resume=True)
    remat: bool = key(False, may_change_on_resume=True)
    scan_layers: bool = key(True, may_change_on_resume=True)
    log_every: int = key(100, minimum=1, may_change_on_resume=True, automatic=True)
    valid_every: int | None = key(10_000, minimum=1, may_change_on_resume=True)
    profile_steps: tuple[int, ...] = key((), may_change_on_resume=True)
    preempted_status: int = key(143, minimum=0, maximum=255, may_change_on_resume=True)

    def __post_init__(self) -> None:
        """Refuse values that contradict each other or cannot be used."""
        if self.patience and self.best_metric == LAST_STEP:
            raise UserError(
                "train.patience needs a metric to watch, but train.best_metric is last. Unset one "
                "of the two keys."
            )
        steps = self.profile_steps
        if steps and not (len(steps) == 2 and 1 <= steps[0] <= steps[1]):
            raise UserError("train.profile_steps takes a first and a last step, such as 20,25.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    """The `checkpoint` section: how often a run saves, and how many checkpoints it keeps."""

    every: int = key(2_000, minimum=1, may_change_on_resume=True)
    keep: int = key(3, minimum=1, may_change_on_resume=True)
    keep_every: int | None = key(None, minimum=1, may_change_on_resume=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    """The `mesh` section: how the weights and the batch are divided among the devices."""

    fsdp: int = key(1, minimum=-1, may_change_on_resume=True)
    slices: int = key(1, minimum=1, may_change_on_resume=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A complete, checked config. It has every section, including those a run does not use."""

    task: str = key(PRETRAIN)
    seed: int = key(0, minimum=0, maximum=2**31 - 1)
    init_from: str | None = key(None)
    cache_dir: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    mesh: MeshConfig = MeshConfig()

    roberta: RobertaConfig = RobertaConfig()
    modernbert: ModernBertConfig = ModernBertConfig()

    masking: MaskingConfig = MaskingConfig()
    objective: ObjectiveConfig = ObjectiveConfig()

    qa: QaConfig = QaConfig()
    classification: ClassificationConfig = ClassificationConfig()
    glue: GlueConfig = GlueConfig()
    entities: EntitiesConfig = EntitiesConfig()
    extraction: ExtractionConfig = ExtractionConfig()
    relation: RelationConfig = RelationConfig()
    coref: CorefConfig = CorefConfig()
    linking: LinkingConfig = LinkingConfig()

    # The sections that a user's task, loss, optimiser or schedule has declared. In a stored run
    # whose config file has not been loaded, such a section is a plain dict.
    user_sections: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # The automatic keys that are still to be chosen. Until then their fields hold the defaults.
    unset: frozenset[str] = frozenset()

    @property
    def is_pretraining(self) -> bool:
        """Whether this config pre-trains an encoder, as opposed to fine-tuning one for a task."""
        return self.task == PRETRAIN

    def section(self, name: str) -> Any:
        """Return the section with this name, whether it is built in or declared by a user."""
        if name in USER_SECTIONS:
            return self.user_sections.get(name) or USER_SECTIONS[name]()
        return getattr(self, name)

    def __post_init__(self) -> None:
        """Refuse values that contradict each other or cannot be used."""
        if not self.init_from:  # Otherwise the starting model will set model.max_positions.
            self.check_length()

    def check_length(self) -> None:
        """Refuse sequences that are longer than the encoder has positions for."""
        if self.data.max_length > self.model.max_positions and "data.max_length" not in self.unset:
            raise UserError(
                f"data.max_length ({self.data.max_length}) is more than model.max_positions "
                f"({self.model.max_positions}). Lower the first or raise the second."
            )
