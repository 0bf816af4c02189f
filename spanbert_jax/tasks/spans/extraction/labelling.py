"""How an extractor helps to label text: what it is unsure about, and what it teaches a student."""

from spanbert_jax.config.keys import Settings
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.interface import Labelling
from spanbert_jax.tasks.spans.entities import labelling as entities
from spanbert_jax.tasks.spans.extraction.features import UNTYPED, ExtractionState


def doubts(prediction: Prediction, context: Context[ExtractionState]) -> dict[str, float]:
    """Return the model's doubts about entities, and about each relation that it predicts."""
    document, found = prediction.document, entities.doubts(prediction, context)
    for relation in document.relations:
        subject, target = (document.text[span.start : span.end] for span in relation[:2])
        doubt = entities.entropy_per_word(document.scores[relation], document)
        found[f"{subject} {relation.label} {target}".casefold()] = doubt
    return found


def student_settings(context: Context[ExtractionState]) -> Settings:
    """Return the settings that say whether entities nest, and which relations have no direction."""
    symmetric = {"extraction.symmetric": context.config.extraction.symmetric}
    return entities.LABELLING.student_settings(context) | symmetric


def label_names(context: Context[ExtractionState]) -> dict[str, list[str]]:
    """Return the model's entity types and relations."""
    types = [label for label in context.state.labels if label != UNTYPED]
    return {"types": types, "relations": context.state.relations}


LABELLING = Labelling(
    doubts=doubts,
    # Pairs are scored only for the entities that were accepted, so the student learns decisions.
    teach=lambda prediction, _: prediction.document.replace(scores={}),
    student_settings=student_settings,
    label_names=label_names,
)
