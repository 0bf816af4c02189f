"""The interface between a task and the training loop: an objective, its batches and validation."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Metadata, Params, Weights
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.metric_direction import Metric

if TYPE_CHECKING:
    from flax import nnx
    from jaxtyping import PRNGKeyArray

    from spanbert_jax.models.dropout import DropoutKeys
    from spanbert_jax.models.execution import Execution

# A batch is any tree of arrays whose first axis runs over the sequences.
Batch = Any
Metrics = dict[str, Any]


class Mean(NamedTuple):
    """A mean kept as a sum and a count, so that it can be added up over devices and batches."""

    total: Any
    count: Any

    def value(self) -> Any:
        """Return the stored total divided by the count, or 0 if the count is 0."""
        # Plain operators work under jit, and do not move a NumPy value to a device.
        return self.total / (self.count + (self.count == 0))


class Measures(NamedTuple):
    """The losses and metrics of a batch, either for each sequence or summed over the batch.

    Attributes:
      tokens: The number of tokens that are not padding.
      losses: The terms whose sum is differentiated. Their counts must not depend on the weights,
        because gradient accumulation computes the counts without running the model.
      others: Further means that are only reported.
    """

    tokens: Any
    losses: dict[str, Mean]
    others: Mapping[str, Mean] = {}

    def loss(self) -> Any:
        """Return a batch's total loss: the sum of its terms, each averaged over its targets."""
        return sum(mean.value() for mean in self.losses.values())

    def metrics(self) -> Metrics:
        """Return a batch's total loss, its loss terms and its other metrics as floats, by name."""
        means = {**self.losses, **self.others}
        values = {name: float(mean.value()) for name, mean in means.items()}
        return {"loss": float(self.loss()), **values}


class Objective(Protocol):
    """A model together with the losses that train it."""

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        """Build the model, with random weights."""

    def augment(self, key: PRNGKeyArray, row: Any, progress: Any) -> Any:
        """Apply the input pipeline's random part, such as masking, to one sequence under jit.

        `progress` is 0 at the run's first step, and 1 at its last step and in validation.
        """

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        """Run the model on an augmented batch, and return each sequence's losses and metrics."""

    def flops_per_sequence(self) -> int:
        """Return the FLOPs of one sequence's forward and backward pass, without recomputation."""


class Phase(NamedTuple):
    """Consecutive steps of a run that have their own settings and batches.

    Attributes:
      updates: The steps, counted from 0 at the start of the run.
      changes: The config keys in which the phase differs from the run.
      objective: The job's objective with those changes.
      batches: Takes the phase's `Trainer` and a range within `updates`, and yields their batches.
      sequence_shapes: The shapes of one sequence's arrays.
    """

    updates: range
    changes: dict[str, Any]
    objective: Objective
    batches: Callable[[Any, range], Iterator[Batch]]
    sequence_shapes: Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """Everything that the training loop needs to know about a task and its data.

    Attributes:
      objective: The model and its losses.
      tokenizer: The tokenizer, which is saved with the run.
      metadata: What the head needs besides its weights, such as its labels.
      data_digest: A digest of the training data, by which a resumed run notices changes.
      valid_digest: A digest of the labelled validation examples, or "" if there are no labels.
      epoch_size: The size of the training data, in the unit that `train.batch_size` counts.
      batches: Takes the `Trainer` and a range of updates, counted from 0, and yields their batches.
      validate: Takes the `Trainer` and the parameters, and returns the validation metrics.
      begin: Called with the `Trainer` and the parameters when a run starts or resumes, before
        `batches` and `validate`.
      prepare: Called after `begin` if steps remain, with the `Trainer`, the parameters and the
        step. It may do costly work, and returns the parameters that training goes on from.
      check_progress: Called once early in the run, with the `Trainer`, the parameters, the step and
        the work directory. It may warn that the run is not learning.
      write_report: Called once when a run has finished, with the `Trainer`, the validation metrics
        of the model that is kept, a function that returns its parameters, and the work directory.
      review: Called with a finished run's results, config and work directory. It may give advice.
      new_weights: Initial values for weights that `init_from` lacks, to use instead of random ones.
      best_metric: The metric that chooses the checkpoint to keep. With None, the last one is kept.
      main_metric: The metric by which sweeps and `compare` judge the run.
      validates_at_start: Whether to validate before the first step.
      sequence_shapes: The shapes of one sequence's arrays, if all have the same. They allow
        the microbatch size to be fitted to the memory.
      phases: If there are any, training uses their objectives and batches. They cover all steps.
    """

    objective: Objective
    tokenizer: Tokenizer
    metadata: Metadata
    data_digest: str
    valid_digest: str = ""
    epoch_size: int
    batches: Callable[[Any, range], Iterator[Batch]]
    validate: Callable[[Any, Params], Metrics]
    begin: Callable[[Any, Params], None] = lambda trainer, params: None
    prepare: Callable[[Any, Params, int], Params] = lambda trainer, params, step: params
    check_progress: Callable[[Any, Params, int, str], None] = (
        lambda trainer, params, step, workdir: None
    )
    write_report: Callable[[Any, Metrics, Callable[[], Params], Any], None] = (
        lambda trainer, metrics, params, folder: None
    )
    review: Callable[[Metrics, Config, str], None] = lambda results, config, workdir: None
    new_weights: Weights = dataclasses.field(default_factory=dict)
    best_metric: Metric | None = None
    main_metric: Metric
    validates_at_start: bool = False
    sequence_shapes: Batch = None
    phases: Sequence[Phase] = ()


def without_tables(metrics: Metrics) -> Metrics:
    """Return only the metrics that are single numbers, and not those such as a per-class table."""
    return {name: value for name, value in metrics.items() if not isinstance(value, dict)}
