"""Turns a user's `Task` into the parts that every task has."""

import json
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spanbert_jax.config.registry import TASKS
from spanbert_jax.data import tables
from spanbert_jax.data.json_files import field, read_json_lines
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.answers import with_labels
from spanbert_jax.formats.files import DataFile, Files
from spanbert_jax.formats.outputs import write_records
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import Text, paired, shaped_like
from spanbert_jax.tasks.finetuning.heads import Head, Rows, TokenLosses
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.parts import Context, Features, Parts, Prediction
from spanbert_jax.tasks.finetuning.predictor import joined
from spanbert_jax.tasks.finetuning.public import Offsets, Targets, Task
from spanbert_jax.tasks.finetuning.reading import read_files
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.metrics import Comparison, Metrics
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.job import Mean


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


class OwnFiles(Files):
    skips_unlabelled = False

    def parse(self, file: DataFile) -> Iterator[Document]:
        for number, fields in enumerate(self.state.read(file.path)):
            yield _document(fields, number, f"{file.name}, example {number + 1}")

    def write(self, path: storage.Path, predicted: Documents) -> None:
        write_records(
            path, ({"id": x.id, "text": x.text, "prediction": x.label} for x in predicted)
        )

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        if tables.is_table(path):
            raise UserError(f"{path}: a table loses the types of predictions. Score a .jsonl file.")
        pairs = [
            [field(record, name, object, f"{path}, line {line}") for name in ("id", "prediction")]
            for line, record in read_json_lines(path)
        ]
        return with_labels(path, [(str(key), answer) for key, answer in pairs], gold)


def _document(fields: dict[str, Any], number: int, location: str) -> Document:
    text, label = field(fields, "text", str, location), fields.get("label")
    has_pair = fields.get("text_pair") is not None
    return Document(
        id=str(fields.get("id", number)),
        location=location,
        text=text,
        pair=field(fields, "text_pair", str, location) if has_pair else None,
        label=None if isinstance(label, str) and not label else label,  # A table's empty cell.
        source=fields,
    )


def _learn(
    documents: Documents, context: Context[Task], tokenizer: Tokenizer
) -> tuple[Task, Tokenizer]:
    own = context.state
    own.learn([document.source for document in documents])
    # It goes through JSON, so that the task sees it now as it will when the model is loaded.
    own.metadata = json.loads(json.dumps(own.metadata))
    return own, tokenizer


def _encode(
    documents: Documents, context: Context[Task], tokenizer: Tokenizer, with_targets: bool
) -> list[Features]:
    template, limit = context.template(tokenizer), context.config.data.max_length
    own, features = context.state, []
    for document in documents:
        ids, edges = zip(*tokenizer.encode_with_offsets(document.texts), strict=True)
        each, offsets = template.frame(*ids), template.around((0, 0), (0, 0), *edges)
        if len(each.ids) > limit:
            raise UserError(
                f"{document.location} has {len(each.ids):,} tokens, and data.max_length is "
                f"{limit}. Raise it, or split the text."
            )
        targets = _targets(own, document, offsets) if with_targets else {}
        features.append(Features([each._replace(token_targets=targets)], offsets))
    return features


def _targets(own: Task, document: Document, offsets: Offsets) -> Targets:
    targets = {name: np.asarray(x) for name, x in own.targets(document.source, offsets).items()}
    if own.unit == "text":
        return {name: np.repeat(x[None], len(offsets), axis=0) for name, x in targets.items()}
    for name, values in targets.items():
        if values.shape[:1] != offsets.shape[:1]:
            raise UserError(
                f"{document.location}: the target {name} has the shape {values.shape}. Give it an "
                f"entry for each of the {len(offsets)} tokens."
            )
    return targets


def _method(context: Context[Task]) -> Packed:
    own, config = context.state, context.config
    per_text = own.unit == "text"

    def losses(outputs: Any, rows: Rows) -> TokenLosses:
        each, counted = own.loss(outputs, rows["token_targets"])
        return each, jnp.logical_and(
            counted, rows["is_first"] if per_text else rows["segment_ids"] > 0
        )

    def prepare(hidden: Hidden, segment_ids: Any) -> Hidden:
        hidden = hidden.astype(jnp.float32)
        if not per_text:
            return hidden
        same_text = segment_ids[:, :, None] == segment_ids[:, None, :]
        return same_text / same_text.sum(axis=2, keepdims=True) @ hidden

    head = Head(
        config.task,
        lambda _, rngs: own.head(config.model, rngs),
        losses,
        prepare=prepare,
        per_input=per_text,
    )
    return Packed(context, head)


def _decode(
    document: Document, features: Features, outputs: Iterator[Any], context: Context[Task]
) -> Prediction:
    own, offsets, scores = context.state, features.layout, next(outputs)[context.config.task]
    answer = own.decode(document.source, offsets, scores[0] if own.unit == "text" else scores)
    answer = json.loads(json.dumps(answer, default=lambda x: x.tolist()))  # As `score` reads it.
    targets = {name: x[: len(scores)] for name, x in features.inputs[0].token_targets.items()}
    return Prediction(document.replace(label=answer), details=(scores, targets))


def _metrics(gold: Documents, predicted: Documents, context: Context[Task]) -> Metrics:
    own = context.state
    metrics = own.metrics([x.label for x in gold], [x.label for x in predicted])
    if own.best_metric not in metrics:
        raise UserError(f"best_metric must be one of the task's: {', '.join(metrics)}.")
    return {name: float(value) for name, value in metrics.items()}


def _compare(gold: Document, predicted: Document, context: Context[Task]) -> Iterator[Comparison]:
    correct = None if gold.label is None else gold.label == predicted.label
    yield Comparison(
        {"text": gold.text, "text_pair": gold.pair}, gold.label, predicted.label, None, correct
    )


class OwnTask(Finetuning[Task]):
    """The state is the user's object, of which only the `metadata` is stored."""

    parts = Parts[Task](
        state=Task,
        files=OwnFiles,
        learn=_learn,
        encode=_encode,
        method=_method,
        decode=_decode,
        metrics=_metrics,
        compare=_compare,
    )
    methods = ("predict",)

    def read_state(self, metadata: Metadata) -> Task:
        own = TASKS.configured(self.config.task, self.config)()
        own.metadata = metadata
        return own

    def stored_state(self) -> Metadata:
        return self.state.metadata

    def main_metric(self) -> str:
        return self.state.best_metric

    def validation_loss(self, predictions: list[Prediction]) -> float:
        """The user's loss runs once, since JAX would compile it anew for each length."""
        arrays = jax.tree.map(lambda *x: np.concatenate(x)[None], *(x.details for x in predictions))
        losses, counted = self.state.loss(*arrays)
        counted = np.broadcast_to(np.asarray(counted, bool), losses.shape)
        return float(Mean(np.asarray(losses).sum(where=counted), counted.sum()).value())

    def score(self, gold: str, predictions: storage.Path) -> Metrics:
        """With no model, the metadata comes from the gold."""
        self.state.learn([x.source for x in joined(read_files(self.files, [gold], "--gold"))])
        return super().score(gold, predictions)

    def predict(self, texts: Text, pairs: Text | None = None) -> Any:
        fields = (dict(zip(("text", "text_pair"), x, strict=False)) for x in paired(texts, pairs))
        documents = [_document(x, n, f"Text {n}") for n, x in enumerate(fields)]
        return shaped_like(texts, [x.document.label for x in self.predictor(documents)], pairs)
