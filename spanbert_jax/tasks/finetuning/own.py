"""A user's own task: the small public class, and what makes a whole task of it."""

import abc
import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Int32

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import Config, ModelConfig
from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import field, read_json_lines
from spanbert_jax.models.architecture import EncoderModel
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.base import Text, paired, shaped_like
from spanbert_jax.tasks.finetuning.examples import Example, match_answers
from spanbert_jax.tasks.finetuning.files import DataFile, examples_in
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.side_by_side import Comparison
from spanbert_jax.tasks.outputs import write_records
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.inference import Forward
from spanbert_jax.training.job import Mean, Metrics

Offsets = Int32[np.ndarray, "tokens 2"]
Targets = dict[str, np.ndarray]


class Task(abc.ABC):
    """Subclass this, and decorate the class with `task`.

    An example is a dict with a `text`, any `text_pair`, and any `label`, which may be any JSON. The
    head gives outputs for each token; a whole text's belong at its first. Keyword-only arguments
    of `__init__` become the keys of a config section with the task's name.

    Attributes:
      best_metric: The one of `metrics` whose highest value picks the checkpoint to keep, or whose
        lowest does if its name ends in "loss".
      metadata: JSON that `learn` fills, such as the list of labels. It is saved with the model.
    """

    best_metric: str
    metadata: dict[str, Any]

    def read(self, file: InputFile) -> Iterable[dict[str, Any]]:
        """Yields a file's examples. By default it has records, or a text on each line.

        Args:
          file: Its `read_text()` unpacks and decodes it as any task's file. Its `path`, local or in
            a bucket, has the methods of a `pathlib.Path`.
        """
        if container := records.container_of(file):
            return (record for _, record in examples_in(file, container))
        return ({"text": line} for _, line in text_files.read_lines(file) if line.strip())

    def learn(self, examples: list[dict[str, Any]]) -> None:
        """Fills `metadata`.

        Args:
          examples: Those of `data.train`, or for `score` the gold.
        """

    @abc.abstractmethod
    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> nnx.Module:
        """A module from the encoder's vectors, `[batch, length, hidden]`, to each token's outputs.

        A row holds several texts, so the module must treat each token by itself.

        Args:
          config: The encoder's sizes.
          rngs: For the initial weights.
        """

    @abc.abstractmethod
    def targets(self, example: dict[str, Any], offsets: Offsets) -> Targets:
        """Named arrays, each with an entry for every token.

        Args:
          example: One with a label.
          offsets: Each token's `[start, end)` in its text. Special tokens have (0, 0).
        """

    @abc.abstractmethod
    def loss(self, outputs: Any, targets: dict[str, Any]) -> tuple[Any, Any]:
        """A loss for each token, and booleans that say which of them count. It runs under jit.

        Args:
          outputs: The head's, `[batch, length, outputs]`.
          targets: Each `[batch, length, ...]`.
        """

    @abc.abstractmethod
    def decode(self, example: dict[str, Any], offsets: Offsets, outputs: np.ndarray) -> Any:
        """The prediction, as JSON.

        Args:
          example: With or without a label.
          offsets: As for `targets`.
          outputs: The head's for this example, `[tokens, outputs]`.
        """

    @abc.abstractmethod
    def metrics(self, labels: list[Any], predictions: list[Any]) -> dict[str, float]:
        """The figures that validation, `evaluate` and `score` report.

        Args:
          labels: Of each example.
          predictions: From `decode`.
        """


def task(own: type[Task]) -> type[Task]:
    """A decorator that makes a class's name, in snake case, a value of the config key `task`.

    Args:
      own: A subclass of `Task`.
    """
    lacking = sorted(getattr(own, "__abstractmethods__", ()))
    lacking += [] if hasattr(own, "best_metric") else ["best_metric"]
    if lacking or not issubclass(own, Task):
        raise UserError(f"{own.__name__} must subclass Task, and define {', '.join(lacking)}.")
    TASKS.add_own(own, OwnTask)
    return own


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnExample(Example):
    fields: dict[str, Any]

    @property
    def content(self) -> tuple[str, ...]:
        names = ["text", "text_pair"] if self.fields.get("text_pair") is not None else ["text"]
        return tuple(field(self.fields, name, str, self.location) for name in names)

    @property
    def gold(self) -> Any:
        label = self.fields.get("label")
        return None if isinstance(label, str) and not label else label  # A table's empty cell.

    @property
    def group(self) -> str:
        return self.content[0]


class OwnModel(EncoderModel):
    """The head's weights go by the task's name."""

    def __init__(
        self, task: "OwnTask", vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        super().__init__(task.architecture, vocab_size, execution, rngs)
        self._head_name = task.config.task
        setattr(self, self._head_name, task.own.head(task.config.model, rngs))

    def __call__(self, rows: dict[str, Any], dropout_keys: DropoutKeys = None) -> Any:
        vectors = super().__call__(rows, dropout_keys).astype(jnp.float32)
        return getattr(self, self._head_name)(vectors)


class OwnTask(Packed[OwnExample]):
    methods = ("predict",)

    def __init__(self, config: Config, metadata: Metadata) -> None:
        super().__init__(config, metadata)
        self.own: Task = TASKS.configured(config.task, config)()
        self.own.metadata = metadata

    def parse(self, file: DataFile) -> Iterator[OwnExample]:
        for number, fields in enumerate(self.own.read(file.path)):
            location = f"{file.name}, example {number + 1}"
            field(fields, "text", str, location)
            yield OwnExample(id=str(fields.get("id", number)), location=location, fields=fields)

    def learn(self, examples: Sequence[OwnExample], tokenizer: Tokenizer) -> Tokenizer:
        self.own.learn([example.fields for example in examples])
        # Through JSON, so that the task sees it now as it will when the model is loaded.
        self.metadata = self.own.metadata = json.loads(json.dumps(self.own.metadata))
        return tokenizer

    def score(self, gold: str, predictions: storage.Path) -> Metrics:
        """With no model, the metadata comes from the gold."""
        self.own.learn([x.fields for part in self.read([gold], "--gold").values() for x in part])
        return super().score(gold, predictions)

    def training_inputs(self, examples: Sequence[OwnExample], tokenizer: Tokenizer) -> list[Input]:
        return [
            each._replace(token_targets=self._targets(example, offsets))
            for example, (each, offsets) in zip(
                examples, self._inputs(examples, tokenizer), strict=True
            )
        ]

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> OwnModel:
        return OwnModel(self, vocab_size, execution, rngs)

    def losses(self, outputs: Any, rows: dict[str, Any]) -> tuple[Any, Any]:
        losses, counted = self.own.loss(outputs, rows["token_targets"])
        return losses, jnp.logical_and(counted, rows["segment_ids"] > 0)

    def predictions(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[OwnExample]
    ) -> list[tuple[Offsets, np.ndarray]]:
        inputs = list(self._inputs(examples, tokenizer))
        outputs = forward([each for each, _ in inputs])
        return [(offsets, own) for (_, offsets), own in zip(inputs, outputs, strict=True)]

    def validation_loss(self, examples: Sequence[OwnExample], predictions: list[Any]) -> float:
        """Of all the tokens as one long row."""
        pairs = zip(examples, predictions, strict=True)
        parts = [
            (outputs, self._targets(example, offsets)) for example, (offsets, outputs) in pairs
        ]
        losses, counted = self.own.loss(*jax.tree.map(lambda *x: np.concatenate(x)[None], *parts))
        counted = np.broadcast_to(np.asarray(counted, bool), losses.shape)
        return float(Mean(np.asarray(losses).sum(where=counted), counted.sum()).value())

    def decide(self, example: OwnExample, prediction: Any, metadata: Metadata) -> Any:
        answer = self.own.decode(example.fields, *prediction)
        return json.loads(json.dumps(answer, default=lambda x: x.tolist()))  # As `score` reads it.

    def main_metric(self) -> str:
        return self.own.best_metric

    def metrics(self, examples: Sequence[OwnExample], answers: list[Any]) -> Metrics:
        metrics = self.own.metrics([example.gold for example in examples], answers)
        if self.own.best_metric not in metrics:
            raise UserError(f"best_metric must be one of the task's: {', '.join(metrics)}.")
        return {name: float(value) for name, value in metrics.items()}

    def compare(self, example: OwnExample, prediction: Any) -> Iterator[Comparison]:
        texts = {name: example.fields.get(name) for name in ("text", "text_pair")}
        gold, answer = example.gold, self.decide(example, prediction, self.metadata)
        yield Comparison(texts, gold, answer, None, None if gold is None else gold == answer)

    def write_answers(
        self, path: storage.Path, examples: Sequence[OwnExample], answers: list[Any]
    ) -> None:
        pairs = zip(examples, answers, strict=True)
        write_records(path, ({"id": x.id, "text": x.group, "prediction": y} for x, y in pairs))

    def read_answers(self, path: storage.Path, examples: Sequence[OwnExample]) -> list[Any]:
        if tables.is_table(path):
            raise UserError(f"{path}: a table loses the types of predictions. Score a .jsonl file.")
        pairs = [
            [field(record, name, object, f"{path}, line {line}") for name in ("id", "prediction")]
            for line, record in read_json_lines(path)
        ]
        return match_answers(path, [(str(key), answer) for key, answer in pairs], examples)

    def predict(self, texts: Text, pairs: Text | None = None) -> Any:
        fields = [dict(zip(("text", "text_pair"), x, strict=False)) for x in paired(texts, pairs)]
        examples = [
            OwnExample(id=str(n), location=f"Text {n}", fields=x) for n, x in enumerate(fields)
        ]
        return shaped_like(texts, self.answers_for(examples), pairs)

    def _inputs(
        self, examples: Sequence[OwnExample], tokenizer: Tokenizer
    ) -> Iterator[tuple[Input, Offsets]]:
        template, limit = self.architecture.template(tokenizer), self.config.data.max_length
        for example in examples:
            ids, offsets = zip(*tokenizer.encode_with_offsets(example.content), strict=True)
            each = template.frame(*ids)
            if len(each.ids) > limit:
                raise UserError(
                    f"{example.location} has {len(each.ids):,} tokens, and data.max_length is "
                    f"{limit}. Raise it, or split the text."
                )
            yield each, template.around((0, 0), (0, 0), *offsets)

    def _targets(self, example: OwnExample, offsets: Offsets) -> Targets:
        targets = {k: np.asarray(x) for k, x in self.own.targets(example.fields, offsets).items()}
        for name, values in targets.items():
            if values.shape[:1] != offsets.shape[:1]:
                raise UserError(
                    f"{example.location}: the target {name} has the shape {values.shape}. Give it "
                    f"an entry for each of the {len(offsets)} tokens."
                )
        return targets
