"""How a task's inputs reach the weights: its batches, its model, its losses and its programs."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from spanbert_jax.inference.runner import Runner
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.finetuning.parts import Context
from spanbert_jax.training.job import Batch, Measures
from spanbert_jax.training.programs import Compiled, Program
from spanbert_jax.training.step import Trainer


class TrainingSet(NamedTuple):
    size: int  # In the unit of `train.batch_size`.
    digest: str
    batches: Callable[[Trainer, range], Iterator[Batch]]


class Method(abc.ABC):
    def __init__(self, context: Context[Any]) -> None:
        self.config, self.state = context.config, context.state
        self.architecture = architecture_of(context.config.model)
        self._compiled: dict[tuple[str, Mesh], Compiled] = {}

    def begin(self, cache: storage.Path, vocab_size: int, trainer: Trainer, params: Params) -> None:
        """Is shown the weights at each start of a run."""

    @abc.abstractmethod
    def training_set(self, inputs: Sequence[Any]) -> TrainingSet: ...

    @abc.abstractmethod
    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module: ...

    @abc.abstractmethod
    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures: ...

    @abc.abstractmethod
    def programs(self, vocab_size: int) -> dict[str, Program]: ...

    def objective(self, vocab_size: int) -> "MethodObjective":
        return MethodObjective(self, vocab_size)

    def runner(self, vocab_size: int, mesh: Mesh, params: Params, program: str) -> Runner:
        """On the present weights of a run."""
        if (program, mesh) not in self._compiled:
            self._compiled[program, mesh] = Compiled(self.programs(vocab_size)[program], mesh)
        return self._compiled[program, mesh].with_params(params)


@dataclasses.dataclass(frozen=True)
class MethodObjective:
    """A method as the training loop sees it."""

    method: Method
    vocab_size: int

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return self.method.build_model(self.vocab_size, execution, rngs)

    def augment(self, key: PRNGKeyArray, row: dict[str, Array]) -> dict[str, Array]:
        return row

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        return self.method.measure(model, batch, dropout_keys)

    def flops_per_row(self) -> int:
        return self.method.architecture.flops(self.method.config.data.max_length)
