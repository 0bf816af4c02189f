"""Answers a question with a span of its passage."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.plain_text import write_predictions
from spanbert_jax.formats.questions import QuestionFiles
from spanbert_jax.models.weights import Metadata, Pretrained, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import EXAMPLE, Text, paired, shaped_like
from spanbert_jax.tasks.finetuning.parts import Parts, Prediction, deferred
from spanbert_jax.tasks.finetuning.reading import read_one
from spanbert_jax.tasks.finetuning.recipe import Recipe
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.qa import decoding, features, metrics
from spanbert_jax.tasks.qa.features import QaState
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input


class QuestionAnswering(Finetuning[QaState]):
    parts = Parts(
        state=QaState,
        files=QuestionFiles,
        learn=features.learn,
        encode=features.encode,
        method=deferred(f"{__package__}.head:method"),
        decode=decoding.decode,
        metrics=metrics.metrics,
        compare=metrics.compare,
        baselines=metrics.baselines,
    )
    recipe = Recipe(epochs=6, factor_for_many=0.5, spares_embeddings=True, longest_row=384)
    methods = ("answer",)
    transformers_head, output_module = "QuestionAnswering", "qa"

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata:
        return vars(QaState(null_threshold=0.0))

    @classmethod
    def choices_for(cls, config: Config, source: Pretrained) -> Settings:
        """The head has no labels, so one that was trained on any questions suits these too."""
        return {"train.trained_heads": ("qa",)} if config.train.auto and source.has("qa") else {}

    def example_texts(self) -> tuple[str, ...]:
        return "Who left Warsaw?", EXAMPLE

    def training_inputs(self, documents: Documents, tokenizer: Tokenizer) -> list[Input]:
        encoded = features.encode(documents, self.context, tokenizer, with_targets=True)
        return features.training_inputs(documents, encoded)

    def tune(
        self, gold: Documents, predictions: list[Prediction]
    ) -> tuple[list[Prediction], Metadata]:
        if self.state.null_threshold is None or all(x.answers for x in gold):
            return predictions, {}
        guesses = [prediction.details for prediction in predictions]
        gains = [
            metrics.match_scores(guess.answers(None)[0].text, x.answers or ())[1]
            - metrics.match_scores("", x.answers or ())[1]
            for x, guess in zip(gold, guesses, strict=True)
        ]
        state = QaState(metrics.best_threshold([guess.null_score for guess in guesses], gains))
        return [decoding.with_best_answer(x, state) for x in predictions], vars(state)

    def answer(self, questions: Text, contexts: Text, *, top_k: int | None = None) -> Any:
        documents = [
            Document(id=str(n), location=f"Question {n}", question=question, text=context)
            for n, (question, context) in enumerate(paired(questions, contexts))
        ]
        found = self._best_answers(documents, 1 if top_k is None else top_k)
        return shaped_like(questions, [x if top_k else x[0] for x in found], contexts)

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        if "top-k" not in flags:
            self.write_predicted(source, output)
            return
        documents = read_one(self.files, source, "--input", labelled=False)
        records = (
            {"id": x.id, "question": x.question, "answers": list(map(vars, answers))}
            for x, answers in zip(
                documents, self._best_answers(documents, flags["top-k"]), strict=True
            )
        )
        write_predictions(output, records, len(documents))

    def _best_answers(self, documents: Documents, count: int) -> Iterator[list[decoding.Answer]]:
        if not (isinstance(count, int | np.integer) and count >= 1):
            raise UserError(f"top_k must be a whole number from 1, not {count!r}.")
        parts = dataclasses.replace(
            self.parts, decode=functools.partial(decoding.decode, top_k=count)
        )
        predictions = dataclasses.replace(self.predictor, parts=parts).stream(
            documents, len(documents)
        )
        return (decoding.ranked_answers(x, self.state)[:count] for x in predictions)
