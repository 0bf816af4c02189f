"""What a fine-tuning task provides. Training, `evaluate`, `predict` and `score` all use it."""

import abc
import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from spanbert_jax import storage
from spanbert_jax.config import Config
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.errors import UserError
from spanbert_jax.model.blueprint import Weights
from spanbert_jax.model.dropout import DropoutKeys
from spanbert_jax.model.execution import Execution
from spanbert_jax.tasks.finetuning.files import DataFile, find_files
from spanbert_jax.training.inference import Forward, Inference
from spanbert_jax.training.job import Head
from spanbert_jax.training.step import Programs
from spanbert_jax.training.task import Batch, Mean


@dataclasses.dataclass(frozen=True, kw_only=True)
class Example:
    id: str
    place: str  # Its file and line, for messages.

    @property
    def content(self) -> Hashable:
        """All that the model is given."""
        return self.id

    @property
    def gold(self) -> Any:
        """The right answer, or None if the example is unlabelled."""

    @property
    def group(self) -> str:
        """Examples of one group are held out together."""
        return self.id


E = TypeVar("E", bound=Example)
Metrics = dict[str, Any]


class TrainingSet(NamedTuple):
    size: int  # In the unit of `train.batch_size`.
    digest: str
    batches: Callable[[Programs, range], Iterator[Batch]]


class Finetuning(abc.ABC, Generic[E]):
    """`head` is empty until `learn` has seen the training data, or a trained model supplies it."""

    def __init__(self, config: Config, head: Head) -> None:
        self.config, self.head = config, head

    # The data.

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        return find_files(names, key, self.config.data.tfds_dir)

    @abc.abstractmethod
    def parse(self, file: DataFile) -> Iterable[E]: ...

    @abc.abstractmethod
    def learn(self, examples: Sequence[E], tokenizer: Tokenizer) -> Tokenizer:
        """Fills `head` from the training examples. Returns the tokenizer with any added tokens."""

    @abc.abstractmethod
    def training_set(self, examples: Sequence[E], tokenizer: Tokenizer) -> TrainingSet: ...

    def check(self, examples: Sequence[E]) -> None:
        """Refuses examples that the head could not handle, before any costly work."""

    # The model.

    @abc.abstractmethod
    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module: ...

    @abc.abstractmethod
    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> dict[str, Mean]:
        """As `Task.measure`."""

    @abc.abstractmethod
    def inference(self, vocab_size: int, mesh: Mesh) -> Inference: ...

    def new_weights(self) -> Weights:
        return {}

    # The predictions.

    @abc.abstractmethod
    def predict(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[E]
    ) -> list[Any]: ...

    @abc.abstractmethod
    def validation_loss(self, examples: Sequence[E], predictions: list[Any]) -> float: ...

    @abc.abstractmethod
    def decide(self, example: E, prediction: Any, head: Head) -> Any:
        """The plain answer, as a predictions file holds it."""

    def tune(self, examples: Sequence[E], predictions: list[Any]) -> Head:
        """Settings of the head that are chosen on the validation data."""
        return {}

    @abc.abstractmethod
    def metrics(self, examples: Sequence[E], answers: list[Any]) -> Metrics:
        """The official metrics."""

    @abc.abstractmethod
    def main_metric(self) -> str:
        """The one that chooses the best checkpoint."""

    def check_writable(self, examples: Sequence[E]) -> None:
        """Refuses examples whose answers could not share a file, before any costly work."""

    @abc.abstractmethod
    def write_answers(
        self, path: storage.Path, examples: Sequence[E], answers: list[Any]
    ) -> None: ...

    @abc.abstractmethod
    def read_answers(self, path: storage.Path, examples: Sequence[E]) -> list[Any]: ...

    def read(self, names: Iterable[str], key: str, labelled: bool = True) -> dict[str, list[E]]:
        """The examples of each file."""
        found = {}
        for file in self.find(names, key):
            examples = list(self.parse(file))
            check_unique_ids(examples)
            if file.half:
                dev, test = split_off(examples, 0.5, lambda example: example.id)
                examples = dev if file.half == "dev" else test
            if not examples:
                raise UserError(f"{file.name} is empty. Name a file with examples.")
            if labelled and (bare := next((x for x in examples if x.gold is None), None)):
                raise UserError(
                    f"{bare.place}: no label or answer. Add it; a file that has none is for "
                    "`spanbert predict`."
                )
            found[file.name + (f"@{file.half}" if file.half else "")] = examples
        return found


def check_unique_ids(examples: Iterable[Example]) -> None:
    seen: dict[str, Example] = {}
    for example in examples:
        if (first := seen.setdefault(example.id, example)) is not example:
            raise UserError(
                f"{example.place}: duplicate id {example.id!r}, first used at {first.place}. "
                "Give each example its own."
            )


def split_off(
    examples: Sequence[E], share: float, group_of: Callable[[E], str]
) -> tuple[list[E], list[E]]:
    """A share of the groups and the rest, chosen by hash: the same for any seed and any order."""
    groups = sorted(
        {group_of(x) for x in examples}, key=lambda g: hashlib.sha256(g.encode()).digest()
    )
    chosen = set(groups[: max(1, round(share * len(groups)))])
    return [x for x in examples if group_of(x) in chosen], [
        x for x in examples if group_of(x) not in chosen
    ]


def match_answers(
    path: storage.Path, answers: Iterable[tuple[str, Any]], examples: Sequence[Example]
) -> list[Any]:
    """Orders (id, answer) pairs as the examples are. Each example needs exactly one."""
    by_id: dict[str, Any] = {}
    for key, answer in answers:
        if key in by_id:
            raise UserError(f"{path}: duplicate id {key!r}. Keep one prediction for it.")
        by_id[key] = answer
    ids = {example.id for example in examples}
    for problem, odd in [
        ("no prediction for", ids - by_id.keys()),
        ("no gold example for", by_id.keys() - ids),
    ]:
        if odd:
            raise UserError(f"{path}: {problem} {some_of(odd)}. Predict on the gold file itself.")
    return [by_id[example.id] for example in examples]


def some_of(ids: Iterable[str], most: int = 10) -> str:
    listed = sorted(ids)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return f"id{'s' * (len(listed) > 1)} {', '.join(listed[:most])}{more}"


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """Over the first axis."""
    wide = scores.astype(np.float64)
    return wide - np.logaddexp.reduce(wide, axis=0)
