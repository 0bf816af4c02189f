"""Extractive question answering: the answer is a span of the question's passage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.questions.files import QuestionFiles
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.hub_mapping import EXAMPLE_TEXT, HubMapping
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.qa import decoding, features, interface, metrics
from spanbert_jax.tasks.qa.features import PassageWindow, QaState
from spanbert_jax.tasks.thresholds import ThresholdSearch, ThresholdTask

if TYPE_CHECKING:
    from flax import nnx


class QaMapping(HubMapping):
    """The head is the same as that of transformers' `ForQuestionAnswering` classes."""

    transformers_head = "QuestionAnswering"
    output_module = "qa"
    example_method = "answer"

    def import_metadata(
        self, hub_config: dict[str, Any], weights: Weights, model_name: str
    ) -> Metadata:
        """Return the metadata of a model that gives no answer if [CLS] outscores all spans."""
        return {"null_threshold": 0.0}

    def example_texts(self, state: QaState) -> tuple[str, ...]:
        """Return the question and the passage that the exported model's card uses as an example."""
        return "Who left Warsaw?", EXAMPLE_TEXT


class QuestionAnswering(ThresholdTask[QaState]):
    """Scores each token of a passage as the start and as the end of the answer (section 4.1).

    If the training data has unanswerable questions, the model may decline to answer. Validation
    then tunes by how much [CLS] must outscore the best span for that.
    """

    best_metric = "f1"
    higher_is_better = True
    threshold_name = "null_threshold"
    file_formats = QuestionFiles
    state_type = QaState
    head_input = HeadInput(pooler=QaMapping.transformers_head)
    default_rules = DefaultRules(
        epochs=6,
        large_data_factor=0.5,
        freeze_embeddings=True,
        max_length=384,
        reusable_heads=("qa",),
        encoder="FacebookAI/roberta-base",
    )
    user_interface = interface.INTERFACE
    hub_mapping = QaMapping()

    def learn(self, examples: list[Document]) -> None:
        """Note whether any question is unanswerable, and how long the answers are."""
        self.metadata = vars(features.learn_state(examples, self.context))

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Return an input for each window of each question's passage."""
        return features.encode_questions(documents, self.context, with_targets)

    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        """Build the linear layer that gives the start and end scores."""
        from spanbert_jax.tasks.qa.head import answer_head

        return {"qa": answer_head(config.hidden_size, rngs)}

    def loss(
        self, outputs: Any, targets: dict[str, Any], segment_ids: Any = None, is_first: Any = None
    ) -> Any:
        """Return each passage window's cross-entropy for the answer's start and end."""
        from spanbert_jax.tasks.qa.head import answer_losses

        return answer_losses(outputs, targets["of_input"], segment_ids), is_first

    def decode(
        self, example: Document, windows: list[PassageWindow], outputs: Iterator[Any]
    ) -> Prediction:
        """Return the question with the best answer span from all windows of its passage."""
        return decoding.decode_answer(example, windows, list(outputs), self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Return SQuAD's exact match and F1."""
        return metrics.squad_metrics(labels, predictions)

    def needs_threshold(self) -> bool:
        """Return whether the model may decline to answer."""
        return self.context.state.null_threshold is not None

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """Choose between the best span and no answer again, with another no-answer threshold."""
        return decoding.with_best_answer(prediction, threshold)

    def threshold_search(
        self, gold: Documents, predictions: list[Prediction]
    ) -> ThresholdSearch | None:
        """Return a function that finds the no-answer threshold with the best F1 on some examples.

        The result is None if every gold question has an answer, since there is nothing to tune.
        """
        if all(question.answers for question in gold):
            return None
        candidates = [prediction.details for prediction in predictions]
        gains = [
            metrics.gain_from_answering(found.ranked(None)[0].text, question.answers or ())
            for question, found in zip(gold, candidates, strict=True)
        ]

        def search(indices: Sequence[int]) -> float:
            """Return the no-answer threshold with the best F1 on the questions at the indices."""
            null_scores = [candidates[index].null_score for index in indices]
            return metrics.best_threshold(null_scores, [gains[index] for index in indices])

        return search
