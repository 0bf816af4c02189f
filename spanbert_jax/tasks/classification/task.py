"""Classifies or scores a text or a pair of texts. The GLUE benchmark is a special case."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.config.tasks import ClassificationConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.labels.files import GlueFiles, TextFiles
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification import decoding, features, interface, labels, metrics
from spanbert_jax.tasks.classification.hub_mapping import ClassifierMapping
from spanbert_jax.tasks.classification.labels import ClassifierState
from spanbert_jax.tasks.custom import ExtraExamples
from spanbert_jax.tasks.defaults import (
    DefaultRules,
    FrozenRules,
    HeadFirstRules,
    is_sentence_encoder,
)
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.thresholds import ThresholdTask

if TYPE_CHECKING:
    from flax import nnx


class TextClassification(ThresholdTask[ClassifierState], ExtraExamples):
    """A linear layer that predicts one label, any number of labels, or a score.

    It reads the vector of [CLS]. With `model.head_layers` it reads the mean of the text's vectors,
    because a frozen encoder has not learnt to gather the text's meaning at [CLS].
    """

    higher_is_better = True
    file_formats = TextFiles
    state_type = ClassifierState
    head_input = HeadInput(pooler=ClassifierMapping.transformers_head, dropout=True)
    default_rules = DefaultRules(
        large_data_factor=0.6,
        max_length=math.inf,
        encoder="sentence-transformers/all-MiniLM-L6-v2",
        frozen=FrozenRules(depths=(1,), learning_rate=2e-3, batch_size=64, min_steps=300),
        # Only a sentence encoder has learnt to gather a text's meaning in the mean of its vectors.
        head_first=HeadFirstRules(suits=is_sentence_encoder, epochs=4, head_learning_rate=1e-3),
    )
    user_interface = interface.INTERFACE
    hub_mapping = ClassifierMapping()

    @property
    def unit(self) -> Literal["text", "first_token"]:  # type: ignore[override]
        """Whether the head reads the mean of a text's vectors or the vector of its first token."""
        return "text" if self.context.config.model.head_layers else "first_token"

    @property
    def best_metric(self) -> str:  # type: ignore[override]
        """The macro-F1 for a user's own labels, and otherwise the benchmark's official metric."""
        state = self.context.state
        if state.benchmark == "custom" and state.labels:
            return "macro_f1"
        return metrics.metric_names(state.benchmark, is_regression=state.labels is None)[0]

    def learn(self, examples: list[Document]) -> None:
        """Collect the labels, and find out whether they are classes, sets of classes or scores."""
        config = self.context.config
        state = labels.learn_state(examples, config.classification, config.train.soft_labels)
        self.metadata = vars(state)

    def extra_examples(self) -> Documents:
        """Return each class's name as an example of it, if `names_as_examples` asks for that."""
        config = self.context.config
        if (is_wanted := config.classification.names_as_examples) is None:
            is_wanted = config.train.trains_head_on_cache and bool(config.model.head_layers)
        return labels.names_as_examples(self.context.state) if is_wanted else []

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Return an input for each text, or for each window of a long text."""
        truncate = self.context.config.classification.long_texts == "cut"
        return features.encode_texts(documents, self.context, with_targets, truncate=truncate)

    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        """Build the linear layer, with one output for each label."""
        from spanbert_jax.tasks.classification.head import classifier_head

        # The weights have different names, so that neither head is ever taken for the other.
        reads_mean, labels = self.unit == "text", self.context.state.labels
        name = "mean_classifier" if reads_mean else "classifier"
        return {name: classifier_head(config.hidden_size, labels, rngs, starts_at_zero=reads_mean)}

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        """Return the cross-entropy, or for scores the squared error."""
        from spanbert_jax.tasks.classification.head import classification_losses

        return classification_losses(outputs, targets["of_input"], self.context.state), True

    def decode(
        self, example: Document, targets: tuple[float, ...], outputs: Iterator[Any]
    ) -> Prediction:
        """Predict a text's label, set of labels or score, with its loss against `targets`."""
        return decoding.decode_label(example, list(outputs), targets, self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Return accuracy and F1, or correlations for scores, and tables by class."""
        return metrics.classification_metrics(labels, predictions, self.context)

    def needs_threshold(self) -> bool:
        """Return whether a text may have several labels, and the config sets no threshold."""
        is_open = self.context.config.classification.threshold is None
        return bool(self.context.state.multi_label) and is_open

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """Give a text all the labels whose probability is above the threshold."""
        return decoding.select_labels(prediction, threshold, self.context.state.labels or [])


class Glue(TextClassification):
    """The tasks of the GLUE benchmark (section 4.1). As in the paper, a long pair is truncated."""

    file_formats = GlueFiles

    # The length must hold almost every pair, since one that does not fit loses text.
    default_rules = DefaultRules(
        large_data_factor=0.6,
        max_length=math.inf,
        fraction_that_fits=0.999,
        encoder="FacebookAI/roberta-base",
    )

    def learn(self, examples: list[Document]) -> None:
        """Recognise the GLUE task, after checking that no key of `classification` is set."""
        for key, value in vars(self.context.config.classification).items():
            if value != getattr(ClassificationConfig, key):
                raise UserError(
                    f"classification.{key} does not apply to GLUE. Unset it, or use "
                    "--config=finetune/classification."
                )
        super().learn(examples)

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Return one input for each text or pair of texts."""
        return features.encode_texts(documents, self.context, with_targets, truncate=True)
