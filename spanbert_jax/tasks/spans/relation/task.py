"""Relation extraction: classifies the relation between two marked entities of a sentence."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.relations.files import RelationFiles
from spanbert_jax.tasks.creation import update_context
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.spans.relation import decoding, features, interface, metrics
from spanbert_jax.tasks.spans.relation.features import RelationState
from spanbert_jax.tasks.spans.relation.hub_mapping import RelationMapping
from spanbert_jax.tasks.thresholds import ThresholdTask

if TYPE_CHECKING:
    from flax import nnx


class RelationExtraction(ThresholdTask[RelationState]):
    """Marks the subject and the object in the sentence, and classifies the pair.

    The head reads the vectors at the two entities. With `relation.head=cls`, it reads only [CLS],
    as in the paper.
    """

    best_metric = "f1"
    higher_is_better = True
    unit = "first_token"
    file_formats = RelationFiles
    state_type = RelationState
    default_rules = DefaultRules(freeze_embeddings=True, max_length=math.inf)
    user_interface = interface.INTERFACE
    hub_mapping = RelationMapping()

    @property
    def head_input(self) -> HeadInput:  # type: ignore[override]
        """Both heads get dropout, and the head on [CLS] also the architecture's pooler."""
        reads_cls = self.context.config.relation.head == "cls"
        return HeadInput("SequenceClassification" if reads_cls else None, dropout=True)

    def learn(self, examples: list[Document]) -> None:
        """Note the labels, and add the tokens that mark entities to the tokenizer."""
        state, tokenizer = features.learn_relation_state(examples, self.context)
        self.metadata = vars(state)
        update_context(self, known_tokenizer=tokenizer)

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Return one input for each sentence, with its two entities marked."""
        return features.encode_marked_sentences(documents, self.context, with_targets)

    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        """Build the head that `relation.head` selects."""
        from spanbert_jax.tasks.classification.head import classifier_head
        from spanbert_jax.tasks.spans.relation.head import MarkedPairHead

        size, state = config.hidden_size, self.context.state
        if self.context.config.relation.head == "cls":
            return {"classifier": classifier_head(size, state.labels, rngs)}
        return {"relation": MarkedPairHead(size, len(state.labels or []), state.placeholders, rngs)}

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        """Return the cross-entropy of each input's label."""
        from spanbert_jax.models.layers import cross_entropy

        return cross_entropy(outputs, targets["of_input"][..., 0].astype("int32")), True

    def decode(self, example: Document, offsets: Any, outputs: Iterator[Any]) -> Prediction:
        """Return the pair's relation, or "no relation"."""
        return decoding.decode_relation(example, offsets, next(outputs), self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Return F1, precision and recall over the relations, and the accuracy over all pairs."""
        return metrics.score_documents(labels, predictions, self.context)

    def needs_threshold(self) -> bool:
        """Return whether some label means "no relation", and the config sets no threshold."""
        has_negative_label = not decoding.relation_mask(self.context).all()
        return self.context.config.relation.threshold is None and has_negative_label

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """Choose anew between the most likely relation and "no relation"."""
        return decoding.choose_relation(prediction, threshold, self.context)
