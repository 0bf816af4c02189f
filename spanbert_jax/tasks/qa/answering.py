"""Answers a question with a span of its passage, from a start and an end score for each token."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from spanbert_jax.data import tables
from spanbert_jax.data.json_files import read_json
from spanbert_jax.models.architecture import Architecture, EncoderModel
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import Text, paired, shaped_like
from spanbert_jax.tasks.finetuning.examples import (
    match_answers,
    read_answer_table,
    some_of,
    write_answer_table,
)
from spanbert_jax.tasks.finetuning.files import DataFile
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.side_by_side import Comparison
from spanbert_jax.tasks.plain_text import in_parts, write_predictions
from spanbert_jax.tasks.qa.decoding import Guess, best_threshold, guess, match_scores
from spanbert_jax.tasks.qa.formats import FORMATS, Question, read_questions
from spanbert_jax.tasks.qa.windows import answer_span, make_windows
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.inference import Forward
from spanbert_jax.training.job import Metrics


class SpanModel(EncoderModel):
    def __init__(
        self, architecture: Architecture, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        super().__init__(architecture, vocab_size, execution, rngs)
        self.pooler = architecture.pooler("QuestionAnswering", execution, rngs)
        self.qa = dense(architecture.config.hidden_size, 2, Execution(), rngs)

    def __call__(
        self, rows: dict[str, Any], dropout_keys: DropoutKeys = None
    ) -> Float[Array, "batch length 2"]:
        vectors = super().__call__(rows, dropout_keys)
        return self.qa(self.pooler(vectors, rows["segment_ids"]) if self.pooler else vectors)


class QuestionAnswering(Packed[Question]):
    """The metadata's `null_threshold` is None for a model that always answers."""

    formats, methods = FORMATS, ("answer",)
    transformers_head, output_module = "QuestionAnswering", "qa"

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata:
        return {"null_threshold": 0.0}

    def answer(self, questions: Text, contexts: Text, *, top_k: int | None = None) -> Any:
        examples = [
            Question(id=str(n), location=f"Question {n}", question=question, context=context)
            for n, (question, context) in enumerate(paired(questions, contexts))
        ]
        threshold = self.metadata["null_threshold"]
        found = [x.answers(threshold)[:top_k] for x in self._guesses(examples, top_k)]
        return shaped_like(
            questions, found if top_k else [answers[0] for answers in found], contexts
        )

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        if (top_k := flags.get("top-k")) is None:
            super().predict_files(source, output, flags)
            return

        def ranked(part: list[Question]) -> Iterator[dict[str, Any]]:
            for example, each in zip(part, self._guesses(part, top_k), strict=True):
                answers = map(vars, each.answers(self._threshold(example, self.metadata))[:top_k])
                yield {"id": example.id, "question": example.question, "answers": list(answers)}

        examples = self.read_one(source, "--input", labelled=False)
        write_predictions(output, in_parts(ranked, examples, len(examples)), len(examples))

    def parse(self, file: DataFile) -> Iterable[Question]:
        return read_questions(file)

    def learn(self, examples: Sequence[Question], tokenizer: Tokenizer) -> Tokenizer:
        self.metadata["null_threshold"] = None if all(x.answers for x in examples) else 0.0
        return tokenizer

    def training_inputs(self, examples: Sequence[Question], tokenizer: Tokenizer) -> list[Input]:
        inputs, moved, lost, empty = [], [], [], []
        for example, windows in zip(
            examples, make_windows(examples, tokenizer, self.config), strict=True
        ):
            span = answer_span(example)
            if not windows:
                empty.append(example.id)
            elif example.answers and span is None:
                lost.append(example.id)
            else:
                inputs += [window.input for window in windows]
                if span and span[0] not in [start for start, _ in example.located]:
                    moved.append(example.id)
        for ids, what in [
            (moved, "Realigned the answers of {}, which were not at their offsets"),
            (lost, "Left out {} whose answer is not at its offset, nor just once in the passage"),
            (empty, "Left out {} with an empty question or passage"),
        ]:
            if ids:
                log.warning(f"{what.format(counted(len(ids), 'question'))}: {some_of(ids, 50)}.")
        return inputs

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> SpanModel:
        return SpanModel(self.architecture, vocab_size, execution, rngs)

    def losses(
        self, outputs: Float[Array, "batch length 2"], rows: dict[str, Array]
    ) -> tuple[Float[Array, "batch length"], Bool[Array, "batch length"]]:
        """The mean of the start's and the end's cross-entropy, each over its own window."""
        segments = rows["segment_ids"]
        same_window = (segments[:, :, None] == segments[:, None, :])[:, None]
        scores = outputs.swapaxes(1, 2)[:, :, None, :]
        normalisers = jax.nn.logsumexp(jnp.where(same_window, scores, -jnp.inf), axis=-1)
        edges = jnp.arange(segments.shape[1])[:, None] + rows["targets"].astype(jnp.int32)
        right = jnp.take_along_axis(outputs, edges, axis=1).mean(axis=-1)
        return normalisers.mean(axis=1) - right, rows["is_first"]

    def predictions(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[Question], top_k: int = 1
    ) -> list[Guess]:
        windows = make_windows(examples, tokenizer, self.config)
        outputs = iter(forward([window.input for own in windows for window in own]))
        longest = self.config.qa.max_answer_length
        return [
            guess(example.context, own, list(itertools.islice(outputs, len(own))), longest, top_k)
            for example, own in zip(examples, windows, strict=True)
        ]

    def validation_loss(self, examples: Sequence[Question], predictions: list[Guess]) -> float:
        return float(np.mean([loss for each in predictions for loss in each.losses] or [0.0]))

    def decide(self, example: Question, prediction: Guess, metadata: Metadata) -> str:
        return prediction.answer(self._threshold(example, metadata)).text

    def compare(self, example: Question, prediction: Guess) -> Iterator[Comparison]:
        gold, answer = example.answers, prediction.answer(self._threshold(example, self.metadata))
        texts = {"question": example.question, "context": example.context}
        correct = None if gold is None else bool(match_scores(answer.text, gold)[0])
        yield Comparison(
            texts, gold and list(dict.fromkeys(gold)), answer.text, answer.score, correct
        )

    def tune(self, examples: Sequence[Question], predictions: list[Guess]) -> Metadata:
        if self.metadata["null_threshold"] is None or all(x.answers for x in examples):
            return {}
        gains = [
            match_scores(each.answer(None).text, x.answers or ())[1]
            - match_scores("", x.answers or ())[1]
            for x, each in zip(examples, predictions, strict=True)
        ]
        return {"null_threshold": best_threshold([each.null_score for each in predictions], gains)}

    def main_metric(self) -> str:
        return "f1"

    def metrics(self, examples: Sequence[Question], answers: list[str]) -> Metrics:
        gold = [example.answers or () for example in examples]
        scores = 100 * np.array(list(map(match_scores, answers, gold)))
        answerable = np.array([bool(each) for each in gold])
        metrics = {"exact_match": scores[:, 0].mean(), "f1": scores[:, 1].mean()}
        if answerable.any() and not answerable.all():
            metrics["answerable_f1"] = scores[answerable, 1].mean()
            metrics["unanswerable_f1"] = scores[~answerable, 1].mean()
        return {name: float(value) for name, value in metrics.items()}

    def trivial_answers(self, examples: Sequence[Question]) -> dict[str, list[str]]:
        return {
            "answering with the whole passage": [example.context for example in examples],
            "never answering": [""] * len(examples),
        }

    def write_answers(
        self, path: storage.Path, examples: Sequence[Question], answers: list[str]
    ) -> None:
        if tables.is_table(path):
            write_answer_table(path, examples, answers)
            return
        by_id = {example.id: answer for example, answer in zip(examples, answers, strict=True)}
        storage.write_bytes(path, (json.dumps(by_id, indent=1) + "\n").encode())

    def read_answers(self, path: storage.Path, examples: Sequence[Question]) -> list[str]:
        if tables.is_table(path):
            return match_answers(path, (row[1:] for row in read_answer_table(path)), examples)
        by_id = read_json(path)
        if not isinstance(by_id, dict) or not all(isinstance(x, str) for x in by_id.values()):
            raise UserError(
                f"{path} must be one JSON object that maps each id to its answer's text."
            )
        return match_answers(path, by_id.items(), examples)

    def _guesses(self, examples: Sequence[Question], top_k: int | None) -> list[Guess]:
        if top_k is not None and not (isinstance(top_k, int | np.integer) and top_k >= 1):
            raise UserError(f"top_k must be a whole number from 1, not {top_k!r}.")
        return self.predictions(self.forward, self.model.tokenizer, examples, top_k or 1)

    def _threshold(self, example: Question, metadata: Metadata) -> float | None:
        return metadata["null_threshold"] if example.may_be_unanswerable else None
