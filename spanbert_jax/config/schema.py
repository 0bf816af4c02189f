"""The config keys that every run has, with their defaults and limits, as frozen dataclasses.

The defaults are the paper's base recipe. The docstring under a field describes that key, and the
config reference is generated from these docstrings. The sections that only some runs use are in the
modules beside this one.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from spanbert_jax.config.architectures import ModernBertConfig, RobertaConfig
from spanbert_jax.config.coref import CorefConfig, LinkingConfig
from spanbert_jax.config.declaration import LARGEST_SIZE, key
from spanbert_jax.config.phases import normalize_phases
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
MAX_WEIGHT_RATIO = 1_000_000
TRIAL_STEPS = 6
LAST_STEP = "last"  # This value of train.best_metric keeps the last checkpoint, not the best.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The architecture and the sizes of the encoder. The defaults are those of BERT-base.

    A model that is loaded with `init_from` brings its own architecture and sizes.
    """

    architecture: str = key(lambda: ARCHITECTURES.default, fixed_by="encoder")
    """The kind of encoder: `bert`, `roberta`, `distilbert` or `modernbert`.

    You can register another with `spanbert_jax.architecture`.
    """

    num_layers: int = key(12, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    """The number of Transformer layers."""

    hidden_size: int = key(768, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    """The size of each token's vector. It must be a multiple of `model.num_heads`."""

    num_heads: int = key(12, minimum=1, fixed_by="encoder")
    """The number of attention heads in each layer."""

    mlp_size: int = key(3072, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    """The hidden size of each layer's feed-forward network.

    The transformers library calls it `intermediate_size`.
    """

    max_positions: int = key(512, minimum=4, maximum=LARGEST_SIZE, fixed_by="encoder")
    """The longest input that the encoder can read, in tokens."""

    norm_epsilon: float | None = key(None, minimum=1e-30, fixed_by="encoder")
    """The epsilon of layer normalisation.

    If it is unset, the architecture's usual value is used.
    """

    activation: Activation = key("gelu", fixed_by="encoder")
    """The activation function of the feed-forward networks."""

    dropout: float = key(0.1, minimum=0, maximum=0.99, automatic=True)
    """The dropout rate on hidden states.

    A model from `init_from` keeps its own unless you set this.
    """

    attention_dropout: float = key(0.1, minimum=0, maximum=0.99, automatic=True)
    """The dropout rate on attention weights.

    A model from `init_from` keeps its own unless you set this.
    """

    head_layers: tuple[int, ...] = key((), automatic=True)
    """The layers whose outputs a fine-tuning task's head reads, counted from 1, such as `4,8`.

    Their vectors are concatenated and standardised, and the layers above them are dropped from the
    model. If this is unset, the head reads the top layer, with two exceptions. A model of the same
    task from `init_from` keeps its own layers. And with `train.auto`, the task chooses them if
    its head is trained alone, through `train.encoder_layers=0` or `train.head_steps`.
    """

    sbo_positions: int = key(32, minimum=1, maximum=LARGEST_SIZE, fixed_by="sbo")
    """The number of position embeddings in the head of the span boundary objective (SBO).

    Each stands for a token's position within its masked span. Later positions in a longer span
    share the last embedding.
    """

    sbo_position_size: int = key(200, minimum=1, maximum=LARGEST_SIZE, fixed_by="sbo")
    """The size of each position embedding in the head of the span boundary objective."""

    # This is not a key. It repeats the architecture's own section, if it has one.
    options: RobertaConfig | ModernBertConfig | None = None
    # Nor is this. It has the name and value of each key that a user's architecture declares.
    user_options: tuple[tuple[str, Any], ...] = ()

    def __post_init__(self) -> None:
        """Refuse values that contradict each other or cannot be used."""
        if self.hidden_size % self.num_heads:
            raise UserError(
                f"model.hidden_size ({self.hidden_size}) does not divide by model.num_heads "
                f"({self.num_heads}). Make hidden_size a multiple of num_heads."
            )
        layers = self.head_layers
        if layers and (layers[0] < 1 or list(layers) != sorted(set(layers))):
            raise UserError(
                "model.head_layers takes different layers in ascending order, counted from 1, such "
                f"as 4,8, and not {','.join(map(str, layers))}."
            )

    @property
    def head_input_size(self) -> int:
        """The size of the vectors that a task's head receives, which may join several layers."""
        return self.hidden_size * (len(self.head_layers) or 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Which files a run reads, and how they are read and tokenised."""

    # The files may move, because a run recognises its data by a digest of the content.
    train: tuple[str, ...] = key((), may_change_on_resume=True)
    """The training data: a corpus for pre-training, or labelled files for fine-tuning.

    Give one or more files, folders or globs, with commas between them on the command line. They may
    be local, in a bucket (`gs://`) or on the Hugging Face hub (`hf://datasets/`). `tfds:NAME` names
    a TensorFlow data set. When a run resumes, the files may have moved, but their content must be
    the same.
    """

    valid: tuple[str, ...] = key((), may_change_on_resume=True)
    """The validation data, given in the same way as `data.train`.

    If it is unset, part of the training data is held out. Pre-training holds out 2% of the
    sequences, up to 2,048, and fine-tuning a tenth of the examples.
    """

    valid_overlap: Literal["drop", "keep"] = key("drop")
    """What fine-tuning does with validation examples that also occur in `data.train`.

    `drop` leaves them out and reports how many there were. `keep` scores them too.
    """

    weights: tuple[float, ...] = key(())
    """How to mix several corpora in pre-training, as one number for each source in `data.train`.

    With `3,1`, three sequences in four come from the first source, whatever the sizes of the two.
    """

    tokenizer: str | None = key(None, may_change_after_training=True)
    """The tokenizer: a SentencePiece `.model`, a `vocab.txt`, a `tokenizer.json`, or a model.

    A model is given as its folder or as its name on the Hugging Face hub. If this key is unset, the
    tokenizer comes from `init_from`. Without that, a new one is trained on the corpus.
    """

    vocab_size: int = key(28_996, minimum=512, maximum=1_000_000)
    """The largest vocabulary that a newly trained tokenizer may have."""

    max_length: int = key(512, minimum=4, may_change_after_training=True, automatic=True)
    """The length of a sequence, in tokens.

    If you do not set it, it is lowered to what the encoder can read. With `train.auto`, the run
    chooses it.
    """

    document_break: DocumentBreak = key("auto", may_change_after_training=True)
    """Where documents end in a corpus of plain text. No masked span crosses the end of a document.

    A document can be a whole `file`, the text up to a `blank_line`, one `line`, or a `wikitext`
    article, which starts with a line such as `= Title =`. `auto` chooses for each file by looking
    at its beginning.
    """

    splits: Literal["one", "all"] = key("one", may_change_after_training=True)
    """What to read from a folder that has `train`, `validation` and `test` files.

    `one` reads only the split that fits the purpose, such as `train` for `data.train`. `all` reads
    every file.
    """

    strip_wiki_tags: bool = key(True, may_change_after_training=True)
    """Whether to leave out the `<doc>` lines that WikiExtractor puts around each article."""

    special_tokens: Literal["read", "spell"] = key("read", may_change_after_training=True)
    """What happens when a text contains a string such as `[SEP]` or `[MASK]`.

    `read` treats it as that special token, and `spell` as ordinary characters. In a pre-training
    corpus it is always ordinary characters.
    """

    # These may change on resuming, because the digest shows whether they change the data.
    format: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    """The format of the files, such as `jsonl`, `csv` or `conll`.

    If it is unset, the format is detected from each file's content. Set it if a file is detected
    wrongly. It applies to all the files of a run.
    """

    encoding: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    """The text encoding of the files, such as `windows-1252`.

    If it is unset, UTF-8, UTF-16 and UTF-32 are detected. Any other encoding must be named.
    """

    ignored_fields: tuple[str, ...] = key(
        (), may_change_on_resume=True, may_change_after_training=True
    )
    """The names of fields in your records that should not be read, with commas between them.

    A command stops if a field looks like labels and would not be used. Name that field here to go
    on without it.
    """

    text_field: str = key("text", may_change_after_training=True)
    """The field or column that holds the text, when the data consists of records or is a table."""

    spacy_model: str = key("en_core_web_sm", may_change_after_training=True)
    """The spaCy pipeline that the masking schemes `named_entity` and `noun_phrase` use."""

    tfds_dir: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    """The folder in which TensorFlow Datasets keeps its data.

    If it is unset, that library chooses.
    """

    def __post_init__(self) -> None:
        """Refuse values that contradict each other or cannot be used."""
        if self.weights and not 0 < max(self.weights) <= MAX_WEIGHT_RATIO * min(self.weights):
            raise UserError(
                f"data.weights must be above 0, and within a factor of {MAX_WEIGHT_RATIO:,} of "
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
    """The length of a run, its optimiser, and how it is validated.

    A *head* is a small network on top of the encoder that makes the predictions for one loss or
    task.
    """

    auto: bool = key(False)
    """Whether the run chooses its own settings from the size of the encoder and of the data.

    It chooses the learning rate, the batch size, the number of steps and a few more, and prints its
    choices. Keys that you set are left as they are. `adapt` and most fine-tuning configs turn this
    on.
    """

    batch_size: int = key(256, minimum=1, maximum=2**20, automatic=True)
    """The size of one step's batch, counted over all devices.

    Pre-training counts sequences. Fine-tuning counts examples, windows of long examples, or
    documents, depending on the task.
    """

    steps: int = key(2_400_000, minimum=1, maximum=2**31 - 1, automatic=True)
    """The number of training steps.

    If `train.epochs` is set, that decides instead, unless you give `train.steps` on the command
    line.
    """

    epochs: float | None = key(None, minimum=1e-9)
    """The length of the run, as a number of passes over the training data. It may be a fraction."""

    phases: str | None = key(None, normalize=normalize_phases)
    """Consecutive stretches of a pre-training run, each with some settings of its own.

    A phase gives its length as `steps`, or as `share`, a fraction of `train.steps`. It may set
    `max_length`, `batch_size`, `weights` and `masking_rate`. Any steps after the last phase use the
    run's own settings. In a file, write a list with a dict for each phase. In a flag, put spaces
    between the settings and semicolons between the phases, as in
    `'share=0.5 max_length=32; share=0.3 max_length=64'`.
    """

    optimizer: str = key("adamw")
    """The optimiser: `adamw`, `muon`, or one that you registered with `spanbert_jax.optimizer`."""

    schedule: str = key("linear")
    """How the learning rate changes after the warm-up.

    `linear` and `cosine` decay to 0 at the end of the run, and `constant` stays at the peak. `wsd`
    (warmup, stable, decay) stays at the peak and then decays linearly. You can register another
    with `spanbert_jax.schedule`.
    """

    decay_share: float = key(0.5, minimum=1e-9, maximum=1)
    """The fraction of the steps after the warm-up during which the `wsd` schedule decays."""

    learning_rate: float = key(1e-4, minimum=0, automatic=True)
    """The peak learning rate, which is reached at the end of the warm-up."""

    head_learning_rate: float | None = key(None, minimum=0)
    """A separate peak learning rate for the heads.

    If it is set, the gradients of the encoder and of the heads are also clipped separately. If not,
    the heads use `train.learning_rate`.
    """

    trained_heads: tuple[str, ...] = key((), automatic=True)
    """The heads that come already trained from `init_from`, such as `mlm,sbo`.

    They are treated as part of the encoder: they use its learning rate, and wait for
    `train.encoder_delay`.
    """

    encoder_delay: float = key(0.0, minimum=0, maximum=1)
    """The fraction of the steps, at the start of the run, during which only new heads are trained.

    This keeps the gradients of an untrained head from damaging a trained encoder.
    """

    warmup_steps: int = key(10_000, minimum=0)
    """The number of steps over which the learning rate rises linearly to its peak.

    If `train.warmup_share` is set, that decides instead, unless you give `train.warmup_steps` on
    the command line.
    """

    warmup_share: float | None = key(None, minimum=0, maximum=1)
    """The length of the warm-up, as a fraction of all the steps."""

    weight_decay: float = key(0.1, minimum=0)
    """The weight decay. It is not applied to biases or to layer normalisation."""

    adam_beta1: float = key(0.9, minimum=0, maximum=0.999999)
    """The decay rate of Adam's running mean of the gradients."""

    adam_beta2: float = key(0.999, minimum=0, maximum=0.999999)
    """The decay rate of Adam's running mean of the squared gradients."""

    adam_epsilon: float = key(1e-8, minimum=1e-30)
    """The small number that Adam adds to its denominator."""

    muon_adam_share: float = key(0.6, minimum=0)
    """With the `muon` optimiser, AdamW's learning rate as a fraction of `train.learning_rate`.

    Muon updates only the matrices of the encoder's layers. AdamW updates all the other weights.
    """

    freeze_encoder: bool = key(False)
    """Whether to keep the encoder's weights fixed and train only the heads.

    The encoder still runs at every step, with its dropout. `train.encoder_layers=0` is far faster.
    """

    encoder_layers: int | None = key(None, minimum=0)
    """How many of the encoder's top layers are trained. With 0, only the heads are.

    The layers below them and the embeddings are frozen. In fine-tuning they read each example once,
    without dropout, and their output is cached until the run ends: in memory up to 1 GiB, and
    beyond that in a temporary file in `cache_dir`. Pre-training and coreference freeze them without
    this cache. If this key is unset, the whole encoder is trained, except that `train.auto` freezes
    the embeddings when it chooses `train.head_steps`.
    """

    head_steps: int = key(0, minimum=0, automatic=True)
    """The number of steps for which a fine-tuning task's head is trained alone, before the run.

    These steps are cheap, because they use cached vectors, and they do not count towards
    `train.steps`. A head that starts from there lets the encoder learn in far fewer steps.
    `train.auto` uses them to classify with a sentence-transformers model from fewer than 1,000
    inputs, and then also chooses the layers. Set this to 0 to train the whole encoder with a new
    head instead.
    """

    head_dropout: float | None = key(None, minimum=0, maximum=0.99)
    """The dropout rate on the vectors that a fine-tuning task's head receives.

    If it is unset, a task that uses dropout there takes `model.dropout`. With
    `train.encoder_layers=0`, `train.auto` chooses it.
    """

    folds: int | None = key(None, minimum=2, maximum=100)
    """The number of folds in which fine-tuning cross-validates if `data.valid` is unset.

    The run then trains on all of `data.train`. At its end, it trains one more head for each fold,
    on the other folds, to estimate its score and to choose its threshold. This needs
    `train.encoder_layers=0`. If this key is unset, a tenth of the examples is held out instead.
    """

    freeze_embeddings: bool = key(False, automatic=True)
    """Whether to keep the token embeddings fixed and train everything else."""

    balance_lengths: bool = key(False, automatic=True)
    """Whether to give each fine-tuning batch a mix of short and long inputs.

    Inputs are packed together into sequences, so an even mix needs less padding. `train.auto` turns
    this on.
    """

    sequence_length: int | None = key(None, minimum=4)
    """The length of the sequences into which fine-tuning packs the inputs of a training batch.

    If it is set, the batches are also made up so that all have about the same number of tokens. On
    a CPU, `train.auto` chooses the length that needs the least padding, unless you have set
    `data.max_length`. If it is unset, the sequences have `data.max_length` tokens.
    """

    tune_threshold: bool = key(False, automatic=True)
    """Whether to choose the task's probability threshold on the validation data.

    This needs at least 100 validation examples. `train.auto` turns it on. In question answering,
    the threshold for giving no answer is always tuned.
    """

    soft_labels: bool = key(False)
    """Whether to learn the probabilities that come with classes or entities in `data.train`.

    `spanbert distil` turns this on to learn from a teacher model. A label without a probability
    counts as certain, and so does every label if this is off.
    """

    best_metric: str | None = key(None)
    """The validation metric that decides which checkpoint is kept as the model.

    `last` keeps the last step instead. Each task knows whether higher or lower is better for its
    metrics. If this key is unset, fine-tuning uses the task's main metric, except that `train.auto`
    keeps the last step when there are fewer than 500 validation examples. Pre-training keeps the
    last step, or the lowest loss if `train.patience` is set.
    """

    patience: int | None = key(None, minimum=1)
    """Stop the run early after this many validations in a row without an improvement."""

    clip_norm: float = key(1.0, minimum=1e-9)
    """The largest global norm of the gradient. A larger gradient is scaled down to it."""

    precision: Literal["auto", "float32", "bfloat16"] = key("auto", may_change_on_resume=True)
    """The floating-point type of the computation. The weights are always kept in `float32`.

    `auto` chooses `bfloat16` where the hardware is faster with it.
    """

    microbatch_size: int | None = key(8, minimum=1, may_change_on_resume=True)
    """The most sequences that one device processes at a time. Lower it if memory runs out.

    The gradients are accumulated over the whole batch, so this does not change the result. If it is
    unset, pre-training takes as many as fit in memory. A CPU takes at most 1,024 tokens at a time,
    or one sequence if that is longer.
    """

    remat: bool = key(False, may_change_on_resume=True)
    """Whether to recompute each layer in the backward pass, which saves memory and costs time.

    This is also known as gradient checkpointing.
    """

    scan_layers: bool | None = key(None, may_change_on_resume=True)
    """Whether to compile the layers as one loop, with `jax.lax.scan`.

    `false` unrolls them, which takes longer to compile and runs much faster on a GPU. If this is
    unset, they are unrolled only on a GPU, in a run that is long enough to gain from it.
    Checkpoints have the same layout either way.
    """

    log_every: int = key(100, minimum=1, may_change_on_resume=True, automatic=True)
    """The number of steps between log lines. The first and the last step are always logged."""

    valid_every: int | None = key(10_000, minimum=1, may_change_on_resume=True)
    """The number of steps between validations.

    If it is unset, the run validates once an epoch, or as often as `train.auto` chooses.
    """

    profile_steps: tuple[int, ...] = key((), may_change_on_resume=True)
    """The first and the last step to record with JAX's profiler, such as `20,25`.

    The trace is written to the folder `tensorboard` in the work directory.
    """

    preempted_status: int = key(143, minimum=0, maximum=255, may_change_on_resume=True)
    """The exit status of a run that saved a checkpoint and stopped because it received SIGTERM.

    Set it to the status on which your job scheduler starts a job again.
    """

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
        if self.freeze_encoder and self.encoder_layers:
            raise UserError(
                f"train.encoder_layers={self.encoder_layers} trains layers that "
                "train.freeze_encoder freezes. Unset one of the two keys."
            )

    @property
    def trains_only_heads(self) -> bool:
        """Whether the whole encoder is frozen."""
        return self.freeze_encoder or self.encoder_layers == 0

    @property
    def trains_head_on_cache(self) -> bool:
        """Whether the head is trained alone on cached vectors, at first or for the whole run."""
        return self.head_steps > 0 or self.encoder_layers == 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    """How often a run saves a checkpoint, and how many it keeps."""

    every: int = key(2_000, minimum=1, may_change_on_resume=True)
    """The number of steps between checkpoints.

    A run also saves at its last step, and whenever it reaches a new best validation score.
    """

    keep: int = key(3, minimum=1, may_change_on_resume=True)
    """How many of the newest checkpoints to keep. Older ones are deleted."""

    keep_every: int | None = key(None, minimum=1, may_change_on_resume=True)
    """If set, a checkpoint is never deleted if its step is a multiple of this number."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshConfig:
    """How the weights and the batch are divided among the devices.

    By default, every device holds all the weights and takes an equal part of each batch.
    """

    fsdp: int = key(1, minimum=-1, may_change_on_resume=True)
    """The number of devices over which the weights and the optimiser's state are sharded.

    This is fully sharded data parallelism (FSDP), which saves memory. 1 turns it off, and -1 uses
    all the devices of a slice.
    """

    slices: int = key(1, minimum=1, may_change_on_resume=True)
    """The number of TPU slices, which are groups of chips joined by a fast interconnect.

    Only the sum of the gradients travels between slices. Leave it at 1 on other hardware.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A complete, checked config. It has every section, including those a run does not use."""

    task: str = key(PRETRAIN)
    """What to train: `pretrain`, or the name of a fine-tuning task.

    The fine-tuning tasks are `qa`, `entities`, `extraction`, `coref`, `relation`, `classification`
    and `glue`. You can register another with `spanbert_jax.task`.
    """

    seed: int = key(0, minimum=0, maximum=2**31 - 1)
    """The random seed.

    It decides the initial weights, the order of the data, the masks and dropout.
    """

    init_from: str | None = key(None)
    """The model to start from. If it is unset, the weights start at random.

    Most fine-tuning tasks start from a default encoder instead, unless `data.tokenizer` is set. The
    model can be a run's work directory, an exported folder, or a name on the Hugging Face hub. It
    sets the architecture, the architecture's options and the encoder's sizes.
    """

    cache_dir: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    """The folder for prepared corpora, tokenizers, compiled programs and other cached files.

    These include the encoder outputs that coreference trains on. If it is unset, it is
    `~/.cache/spanbert-jax`, or `spanbert-jax` in `XDG_CACHE_HOME` if that variable is set.
    """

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

    @property
    def cross_validates(self) -> bool:
        """Whether a fine-tuning run is scored by cross-validation on its training data."""
        return bool(self.train.folds) and not self.data.valid

    @property
    def training_length(self) -> int:
        """The number of tokens in each sequence of a training batch."""
        return self.train.sequence_length or self.data.max_length

    def section(self, name: str) -> Any:
        """Return the section with this name, whether it is built in or declared by a user."""
        if name in USER_SECTIONS:
            return self.user_sections.get(name) or USER_SECTIONS[name]()
        return getattr(self, name)

    def __post_init__(self) -> None:
        """Refuse values that contradict each other or cannot be used."""
        finetuning_values = {
            "model.head_layers": self.model.head_layers,
            "train.head_steps": self.train.head_steps,
            "train.sequence_length": self.train.sequence_length,
            "train.soft_labels": self.train.soft_labels,
        }
        for name, value in finetuning_values.items():
            if self.is_pretraining and value:
                raise UserError(f"{name} only applies to fine-tuning. Unset it.")
        if not self.init_from:  # Otherwise the starting model will set model.max_positions.
            self.check_length()

    def check_length(self) -> None:
        """Refuse sequences that are longer than the encoder has positions for."""
        if self.data.max_length > self.model.max_positions and "data.max_length" not in self.unset:
            raise UserError(
                f"data.max_length ({self.data.max_length}) is more than model.max_positions "
                f"({self.model.max_positions}). Lower the first or raise the second."
            )
