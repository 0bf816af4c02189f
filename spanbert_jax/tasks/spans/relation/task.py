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
from spanbert_jax.tasks.spans.defaults import DEFAULT_ENCODER, FROZEN_RULES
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
    default_rules = DefaultRules(
        freeze_embeddings=True, max_length=math.inf, encoder=DEFAULT_ENCODER, frozen=FROZEN_RULES
    )
    user_interface = interface.INTERFACE
    hub_mapping = RelationMapping()

    @property
    def head_input(self) -> HeadInput:  # type: ignore[override]
        """How the encoder's output is prepared for the relation head.

        Dropout is always applied. With `relation.head=cls`, so is the architecture's pooler.
        """
        reads_cls = self.context.config.relation.head == "cls"
        return HeadInput("SequenceClassification" if reads_cls else None, dropout=True)

    def learn(self, examples: list[Document]) -> None:
        """Record the training data's relation labels, and add entity markers to the tokenizer."""
        state, tokenizer = features.learn_relation_state(examples, self.context)
        self.metadata = vars(state)
        update_context(self, known_tokenizer=tokenizer)

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Tokenise each sentence, with special tokens that mark its subject and its object.

        With `with_targets`, each input also has the index of its gold relation.
        """
        return features.encode_marked_sentences(documents, self.context, with_targets)

    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        """Build the relation classifier, keyed by the name of its weights.

        It reads the vectors of the two entities or, with `relation.head=cls`, only that of [CLS].
        """
        from spanbert_jax.tasks.classification.head import classifier_head
        from spanbert_jax.tasks.spans.relation.head import MarkedPairHead

        size, state = config.hidden_size, self.context.state
        if self.context.config.relation.head == "cls":
            return {"classifier": classifier_head(size, state.labels, rngs)}
        return {"relation": MarkedPairHead(size, len(state.labels or []), state.placeholders, rngs)}

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        """Return the cross-entropy of the gold relations, and a mask of True: all of them count."""
        from spanbert_jax.models.layers import cross_entropy

        return cross_entropy(outputs, targets["of_input"][..., 0].astype("int32")), True

    def decode(
        self, example: Document, targets: tuple[float, ...], outputs: Iterator[Any]
    ) -> Prediction:
        """Predict the relation between a sentence's two marked entities, or "no relation".

        `outputs` yields the sentence's logits. `targets` holds the index of the gold label, which
        gives the prediction its loss, or is empty.
        """
        return decoding.decode_relation(example, targets, next(outputs), self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Return F1, precision and recall over the relations, and the accuracy over all pairs."""
        return metrics.score_documents(labels, predictions, self.context)

    def needs_threshold(self) -> bool:
        """Return whether training should tune the probability above which a relation is predicted.

        It should if some label means "no relation", and `relation.threshold` is not set.
        """
        has_negative_label = not decoding.relation_mask(self.context).all()
        return self.context.config.relation.threshold is None and has_negative_label

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """Relabel a pair with its likeliest relation if P(any relation) exceeds `threshold`.

        Otherwise, the label becomes "no relation".
        """
        return decoding.choose_relation(prediction, threshold, self.context)
