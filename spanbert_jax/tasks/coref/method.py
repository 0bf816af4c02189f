"""What a way of resolving provides. `coref.method` chooses one."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from flax import nnx
from jax.sharding import Mesh

from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.encoder import BaseEncoder
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted
from spanbert_jax.tasks.coref.documents import Clusters, Document, Span
from spanbert_jax.tasks.finetuning.base import TrainingSet
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.inference import Inference
from spanbert_jax.training.job import Batch, Measures
from spanbert_jax.training.step import Trainer

if TYPE_CHECKING:
    from spanbert_jax.tasks.coref.resolver import Coreference


class Prediction(NamedTuple):
    clusters: Clusters  # With singletons.
    loss: float
    chances: dict[Span, float]  # That a mention belongs to its cluster, or begins it.


class Method(abc.ABC):
    """Its methods are those of `Finetuning`, which the task passes on."""

    def __init__(self, task: "Coreference") -> None:
        self.task, self.config = task, task.config

    def check_start(self) -> None:
        """Refuses a config that cannot work."""

    def begin(self, cache: storage.Path, trainer: Trainer, params: Params) -> None:
        """Is shown the weights at each start."""

    @abc.abstractmethod
    def inputs(self, examples: Sequence[Document], tokenizer: Tokenizer) -> list[Any]:
        """What `inference` takes. It gives a `Prediction` for each."""

    @abc.abstractmethod
    def training_set(self, examples: Sequence[Document], tokenizer: Tokenizer) -> TrainingSet: ...

    @abc.abstractmethod
    def build_model(self, encoder: BaseEncoder, rngs: nnx.Rngs) -> nnx.Module: ...

    @abc.abstractmethod
    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures: ...

    @abc.abstractmethod
    def inference(self, vocab_size: int, mesh: Mesh) -> Inference: ...

    def warn_of_unreachable(self, count: int, total: int, unit: str) -> None:
        if count:
            self.task.warn_once(
                f"{count:,} of {counted(total, 'gold mention')} cannot be candidates: they are "
                f"longer than coref.max_span_length ({self.config.coref.max_span_length} {unit}), "
                "or cross a sentence or segment. They count against recall."
            )
