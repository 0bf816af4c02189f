"""Finds the entities of a text of any length, and their types."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from spanbert_jax.data.windows import Window
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.base import Text, listed, shaped_like
from spanbert_jax.tasks.entities import files, tagger
from spanbert_jax.tasks.entities.candidates import (
    NO_CANDIDATE,
    Labeller,
    Pieces,
    in_window,
    pieces_of,
)
from spanbert_jax.tasks.entities.decoding import Prediction, compatible, likely
from spanbert_jax.tasks.entities.documents import Document, Found, Span, has_nesting
from spanbert_jax.tasks.entities.formats import table
from spanbert_jax.tasks.entities.metrics import comparisons, entity_metrics
from spanbert_jax.tasks.entities.model import LogChances, SpanClassifier
from spanbert_jax.tasks.entities.results import Entities
from spanbert_jax.tasks.finetuning.files import DataFile
from spanbert_jax.tasks.finetuning.labels import distinct_labels
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.side_by_side import Comparison
from spanbert_jax.tasks.outputs import UNFINISHED
from spanbert_jax.tasks.page import checked_page, write_page
from spanbert_jax.tasks.plain_text import in_parts
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.sentences import find_words
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.inference import Forward
from spanbert_jax.training.job import Metrics

_MOST_TYPES = 1000
_COVERED_SHARE = 0.995  # Of the training entities, by the default length of a candidate.
_LEAST_WIDTHS = 8
_SURVEYED_DOCUMENTS = 200
_SCORES_AT_A_TIME = 2**24


class EntityRecognition(Packed[Document]):
    """The metadata has the types as `labels`, and from the training data the `max_span_length`,
    whether it is `nested` and whether it came `by_sentence`. A published tagger has only `tags`."""

    formats, methods, skips_unlabelled = files.FORMATS, ("tag",), True
    writes_folders = True
    transformers_head, output_module = "TokenClassification", "tagger"
    rows_named_by: ClassVar = {"entities.output": "labels", "tagger": "tags"}

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata:
        names, count = theirs.get("id2label", {}), len(weights["tagger.bias"])
        return {"tags": [str(names.get(str(n), f"LABEL_{n}")) for n in range(count)]}

    def exported_config(self) -> dict[str, Any]:
        tags = dict(enumerate(self.metadata["tags"]))
        return {"id2label": tags, "label2id": {tag: index for index, tag in tags.items()}}

    def tag(self, texts: Text) -> Any:
        items = listed(texts)
        documents = [Document(id="", location=f"Text {n}", text=x) for n, x in enumerate(items)]
        found = in_parts(self.answers_for, documents, len(documents))
        return shaped_like(texts, list(map(Entities, items, found)))

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        page = checked_page(flags, source, output)
        documents = self.read_one(source, "--input", labelled=False)
        files.check_output(output, documents)
        answers = list(in_parts(self.answers_for, documents, len(documents)))
        self.write_answers(output, documents, answers)
        log.info(f"Wrote the entities of {counted(len(documents), 'text')} to {output}")
        if page:
            pairs = zip(documents, answers, strict=True)
            blocks = {x.location: Entities(x.text, found)._repr_html_() for x, found in pairs}
            write_page(page, "Entities", blocks)

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        """All the files are one corpus, as many hold a single document."""
        found = super().find(names, key)
        if odd := next((x for x in found if x.is_tfds or (x.half and found[1:])), None):
            raise UserError(f"{odd.name}: entities are read from whole files. Name some.")
        paths = files.of_corpus([file.path for file in found], needs_labels=key != "--input")
        return [DataFile(", ".join(map(str, paths)), paths, found[0].half)]

    def parse(self, file: DataFile) -> list[Document]:
        return files.read_documents(file.paths, self.config, file.needs_labels)

    def learn(self, examples: Sequence[Document], tokenizer: Tokenizer) -> Tokenizer:
        labels = distinct_labels(x.label for own in examples for x in own.spans or ())
        if not 1 <= len(labels) <= _MOST_TYPES:
            raise UserError(
                f"data.train has {counted(len(labels), 'type')} of entity, and needs from 1 to "
                f"{_MOST_TYPES:,}. Check the files, or set entities.tag_columns."
            )
        lengths = [
            place[1] - place[0] + 1
            for document, pieces in zip(
                examples, pieces_of(examples, tokenizer, False), strict=True
            )
            for place in pieces.place(document.spans or ())
            if place
        ]
        usual = np.quantile(lengths or [0], _COVERED_SHARE, method="higher")
        sample = examples[:: max(1, len(examples) // _SURVEYED_DOCUMENTS)]
        sentences = statistics.median(len(find_words(x.text).sentence_starts) for x in sample)
        self.metadata.update(
            labels=labels,
            max_span_length=max(int(usual), _LEAST_WIDTHS),
            nested=any(map(has_nesting, examples)),
            by_sentence=sentences <= 1,
        )
        log.info(
            f"Fine-tuning for {'nested' if self._may_nest else 'flat'} entities of up to "
            f"{self._widths} pieces: {', '.join(labels)[:300]}."
        )
        return tokenizer

    def training_inputs(self, examples: Sequence[Document], tokenizer: Tokenizer) -> list[Input]:
        template, inputs = self.architecture.template(tokenizer), []
        labeller = Labeller(self.metadata["labels"], self._widths)
        for document, pieces in zip(examples, self._pieces(examples, tokenizer), strict=True):
            classes = labeller.classes(document, pieces)
            for window in self._windows(pieces):
                framed = template.frame(pieces.ids[window.pieces])
                inputs.append(
                    framed._replace(token_targets={"classes": in_window(classes, window)})
                )
        for warning in labeller.warnings():
            self.warn_once(warning)
        return inputs

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        if tags := self.metadata.get("tags"):
            return tagger.TokenClassifier(self.architecture, vocab_size, len(tags), execution, rngs)
        head = self.config.entities.ffnn_size, len(self.metadata["labels"]), self._widths
        return SpanClassifier(self.architecture, vocab_size, head, execution, rngs)

    def losses(
        self, outputs: LogChances, rows: dict[str, Any]
    ) -> tuple[Float[Array, "batch length"], Bool[Array, "batch length"]]:
        """A word's loss is the sum of those of the candidates that it starts."""
        classes = rows["token_targets"]["classes"]
        is_wanted = classes[..., None] == jnp.arange(outputs.shape[-1])
        counted = (classes != NO_CANDIDATE).any(axis=-1) & (rows["segment_ids"] > 0)
        return -outputs.sum(axis=(2, 3), where=is_wanted), counted

    def predictions(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[Document]
    ) -> list[Prediction]:
        cut = self._pieces(examples, tokenizer)
        outputs, results = self._outputs(forward, tokenizer, cut), []
        if tags := self.metadata.get("tags"):
            for document, pieces in zip(examples, cut, strict=True):
                windows = list(self._windows(pieces))
                own = [np.zeros((0, len(tags))), *(next(outputs)[x.own_tokens] for x in windows)]
                results.append(tagger.tagged(document, pieces, np.concatenate(own), tags))
            return results
        labeller = Labeller(labels := self.metadata["labels"], self._widths)
        for document, pieces in zip(examples, cut, strict=True):
            classes, threshold = labeller.classes(document, pieces), self.config.entities.threshold
            judged = [likely(next(outputs), classes, x, threshold) for x in self._windows(pieces)]
            candidates = [candidate for own, _ in judged for candidate in own]
            found = {
                Span(int(pieces.starts[first]), int(pieces.ends[last]), labels[kind]): chance
                for chance, first, last, kind in compatible(
                    candidates, len(classes), self._may_nest
                )
            }
            loss = sum(loss for _, loss in judged)
            results.append(Prediction(found, loss, int((pieces.starts >= 0).sum())))
        for warning in labeller.warnings():
            self.warn_once(warning)
        return results

    def validation_loss(self, examples: Sequence[Document], predictions: list[Prediction]) -> float:
        return sum(x.loss for x in predictions) / max(sum(x.words for x in predictions), 1)

    def decide(self, example: Document, prediction: Prediction, metadata: Metadata) -> Found:
        return prediction.found

    def main_metric(self) -> str:
        return "f1"

    def metrics(self, examples: Sequence[Document], answers: list[Found]) -> Metrics:
        return entity_metrics(examples, answers)

    def trivial_answers(self, examples: Sequence[Document]) -> dict[str, list[Found]]:
        return {"finding nothing": [{} for _ in examples]}

    def compare(self, example: Document, prediction: Prediction) -> Iterator[Comparison]:
        return comparisons(example, prediction.found)

    def write_answers(
        self, path: storage.Path, examples: Sequence[Document], answers: list[Found]
    ) -> None:
        files.write_documents(path, examples, answers)

    def read_answers(self, path: storage.Path, examples: Sequence[Document]) -> list[Found]:
        if table.is_one(path):
            return table.read(path, examples)
        if (path / UNFINISHED).exists():
            raise UserError(f"{path} is unfinished. Run `spanbert predict` again.")
        (file,) = self.find([str(path)], "--predictions")
        # What the user says of the gold need not hold for predictions, which we write as UTF-8.
        paths = [InputFile(each.path) for each in file.paths]
        return files.matching_spans(
            files.read_documents(paths, self.config, True), examples, str(path)
        )

    @property
    def _may_nest(self) -> bool:
        chosen = self.config.entities.nested
        return self.metadata["nested"] if chosen is None else chosen

    @property
    def _widths(self) -> int:
        """A window must hold a candidate, and still move on."""
        wanted = self.config.entities.max_span_length or self.metadata.get("max_span_length", 1)
        return min(wanted, max(self._room // 2, 1))

    @property
    def _room(self) -> int:
        return self.config.data.max_length - 2

    def _pieces(self, documents: Sequence[Document], tokenizer: Tokenizer) -> list[Pieces]:
        if "tags" in self.metadata:
            return [tagger.own_pieces(document, tokenizer) for document in documents]
        return pieces_of(documents, tokenizer, self.metadata["by_sentence"])

    def _windows(self, pieces: Pieces) -> Iterator[Window]:
        return pieces.windows(self._room, self._widths - 1)

    def _outputs(
        self, forward: Forward, tokenizer: Tokenizer, documents: list[Pieces]
    ) -> Iterator[np.ndarray]:
        """Of each window in turn. They are computed in parts, which bounds the memory."""
        frame = self.architecture.template(tokenizer).frame
        classes = self.metadata.get("labels", ())
        inputs = (frame(x.ids[window.pieces]) for x in documents for window in self._windows(x))
        count = 1 + _SCORES_AT_A_TIME // (self._room * self._widths * (1 + len(classes)))
        while part := list(itertools.islice(inputs, count)):
            yield from forward(part)
