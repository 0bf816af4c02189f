"""What a task hands the training loop: an objective, with its batches and its validation."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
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

# Any tree of arrays whose first axis runs over rows.
Batch = Any
Metrics = dict[str, Any]


class Mean(NamedTuple):
    """A sum and its count, divided last so that sharding and accumulation change nothing."""

    total: Any
    count: Any

    def value(self) -> Any:
        """0 when nothing was counted. Plain operators keep host values off the devices."""
        return self.total / (self.count + (self.count == 0))


class Measures(NamedTuple):
    """Of each row, or summed over a batch."""

    tokens: Any  # How many are not padding.
    losses: dict[str, Mean]  # Their sum is differentiated. No count may depend on the weights.
    others: Mapping[str, Mean] = {}  # These are only reported.

    def loss(self) -> Any:
        return sum(mean.value() for mean in self.losses.values())

    def metrics(self) -> Metrics:
        means = {**self.losses, **self.others}
        return {"loss": float(self.loss()), **{name: float(x.value()) for name, x in means.items()}}


class Objective(Protocol):
    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> nnx.Module: ...

    def augment(self, key: PRNGKeyArray, row: Any) -> Any:
        """The random part of the input pipeline, for one row. It runs under jit and vmap."""

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        """For each row of an augmented batch."""

    def flops_per_row(self) -> int:
        """The arithmetic of one forward and backward pass, without recomputation."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """`batches` and `validate` take the `Trainer`, and a range of updates or the weights."""

    objective: Objective
    tokenizer: Tokenizer
    metadata: Metadata
    data_digest: str
    valid_digest: str = ""  # Of the validation labels, where there are any.
    epoch_size: int  # In the unit of `train.batch_size`.
    batches: Callable[[Any, range], Iterator[Batch]]  # Updates are counted from 0.
    validate: Callable[[Any, Params], Metrics]
    # Is shown the weights at each start, before `batches` and `validate` are called.
    begin: Callable[[Any, Params], None] = lambda trainer, params: None
    # Is shown the weights early in the run, with their step, and may warn.
    check_progress: Callable[[Any, Params, int, str], None] = (
        lambda trainer, params, step, workdir: None
    )
    # Is shown the results of the finished run, with its work directory, and may warn or advise.
    review: Callable[[Metrics, Config, str], None] = lambda results, config, workdir: None
    # How to start weights that `init_from` does not bring, where random values are not the best.
    new_weights: Weights = dataclasses.field(default_factory=dict)
    # The validation metric whose best value marks the checkpoint to keep. None keeps the last.
    best_metric: Metric | None = None
    main_metric: Metric  # The one by which runs are compared.
    validates_at_start: bool = False
    row_shapes: Batch = None  # Where all rows are alike. They let passes be fitted to the memory.


def without_tables(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if not isinstance(value, dict)}
