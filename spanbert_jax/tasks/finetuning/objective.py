"""A fine-tuning task as the loop sees it."""

import dataclasses
from typing import TYPE_CHECKING, Any

from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.training.job import Batch, Measures

if TYPE_CHECKING:
    from spanbert_jax.tasks.finetuning.base import Finetuning


@dataclasses.dataclass(frozen=True)
class FinetuningObjective:
    task: "Finetuning[Any]"
    vocab_size: int

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return self.task.build_model(self.vocab_size, execution, rngs)

    def augment(self, key: PRNGKeyArray, row: dict[str, Array]) -> dict[str, Array]:
        return row

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        return self.task.measure(model, batch, dropout_keys)

    def flops_per_row(self) -> int:
        return self.task.architecture.flops(self.task.config.data.max_length)
