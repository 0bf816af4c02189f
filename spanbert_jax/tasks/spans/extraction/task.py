"""Information extraction: finds a text's entities, their relations, and which of them corefer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.entities.files import ExtractionFiles
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.tasks.custom import MAIN_PROGRAM, CustomPrograms
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.spans.defaults import DEFAULT_ENCODER, FROZEN_RULES
from spanbert_jax.tasks.spans.entities.features import EntityLayout
from spanbert_jax.tasks.spans.extraction import decoding, features, interface, metrics
from spanbert_jax.tasks.spans.extraction.features import ExtractionState
from spanbert_jax.tasks.spans.extraction.forward import PAIR_WEIGHTS, ForwardWithPairWeights
from spanbert_jax.tasks.task import Task

if TYPE_CHECKING:
    from flax import nnx

    from spanbert_jax.training.programs import Program


class ExtractionMapping(HubMapping):
    """transformers has no such heads, so they are exported under our names."""

    label_lists: ClassVar = {
        "entities.output": "labels",
        "pairs.types": "labels",
        "pairs.output": "relations",
    }
    example_method = "extract"


class InformationExtraction(Task[ExtractionState], CustomPrograms):
    """Runs the entity head and a head over pairs of mentions on one pass of the encoder.

    The model learns whichever of entities, relations and clusters the training data has.
    """

    higher_is_better = True
    file_formats = ExtractionFiles
    state_type = ExtractionState
    head_input = HeadInput(dropout=True)
    default_rules = DefaultRules(max_length=384, encoder=DEFAULT_ENCODER, frozen=FROZEN_RULES)
    user_interface = interface.INTERFACE
    hub_mapping = ExtractionMapping()

    @property
    def best_metric(self) -> str:  # type: ignore[override]
        """The name of the validation metric by which the best checkpoint is chosen.

        It is the F1 of relations if the training data has any, else that of coreference, and else
        that of entities.
        """
        if self.context.state.relations:
            return "relation_f1"
        return "conll_f1" if self.context.state.has_clusters else "entity_f1"

    def learn(self, examples: list[Document]) -> None:
        """Record the training data's entity types and relations, and whether it has coreference."""
        self.metadata = vars(features.learn_extraction_state(examples, self.context))

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Tokenise each document, and cut it into windows that each become a model input.

        With `with_targets`, each input also has its gold entities, relations and coreference links.
        """
        return features.encode_with_pairs(documents, self.context, with_targets)

    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        """Build, by name, a head for entities and one for relations and coreference."""
        from spanbert_jax.tasks.spans.entities.head import entity_heads
        from spanbert_jax.tasks.spans.extraction.head import pair_head

        heads = entity_heads(self.context, execution, rngs)
        return heads | {"pairs": pair_head(self.context, rngs)}

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        """Return the loss of the entities and that of the pairs of gold mentions, by name.

        The pairs are classified for relations and coreference. Each entry has a loss for each
        token, and a mask of the tokens that count.
        """
        from spanbert_jax.tasks.spans.entities.head import entity_losses
        from spanbert_jax.tasks.spans.extraction.head import pair_losses

        return {
            "entities": entity_losses(outputs["entities"], targets),
            "pairs": (pair_losses(outputs["pairs"], targets["pair_labels"]), True),
        }

    def decode(self, example: Document, layout: EntityLayout, outputs: Iterator[Any]) -> Prediction:
        """Predict a document's entities, and then their relations and coreference clusters.

        `outputs` yields the model's output for each window of tokens that `layout` lists.
        """
        return decoding.decode_extraction(example, layout, outputs, self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Score entities, relations and coreference, each only if the gold `labels` have any."""
        return metrics.extraction_metrics(labels, predictions, self.context)

    def programs(self) -> dict[str, Program]:
        """Return the two functions to compile for prediction, by name.

        One runs the encoder and the entity head. The other outputs the weights of the head that
        scores pairs of mentions, which decoding applies with NumPy.
        """
        from spanbert_jax.tasks.model import packed_program
        from spanbert_jax.tasks.spans.extraction.head import pair_weights_program

        return {
            MAIN_PROGRAM: packed_program(self),
            PAIR_WEIGHTS: pair_weights_program(self.context),
        }

    def forward(self, runners: Runners) -> Forward:
        """Return a callable that runs the model on a list of inputs, for `decode` to read.

        Each output also carries the weights of the head that scores pairs of mentions. `runners`
        gives the compiled form of each function in `programs`, by its name.
        """
        return ForwardWithPairWeights(self.context, runners)
