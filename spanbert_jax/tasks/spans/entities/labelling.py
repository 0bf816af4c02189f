"""How a tagger helps to label text: what it is unsure about, and what it teaches a student."""

import math
from typing import Any

from spanbert_jax.document import Document, Span
from spanbert_jax.formats.entities.tags import chunks_of, is_tag
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.interface import Labelling
from spanbert_jax.tasks.spans.entities.decoding import compatible_candidates
from spanbert_jax.tasks.spans.entities.features import may_nest

# Reading a text takes some time however short it is, so its cost counts as this many more words.
_WORDS_OF_OVERHEAD = 5


def doubts(prediction: Prediction, context: Context[Any]) -> dict[str, float]:
    """Return each phrase that may be an entity, with the entropy of that decision per word of text.

    Dividing by the words keeps a long text from winning just because it is more work to label.
    """
    document = prediction.document
    if context.state.tags:  # A published tagger scores only the entities that it predicts.
        places = [(span.start, span.end, p) for span, p in document.scores.items()]
    else:
        tokens, candidates = prediction.details
        places = [
            (
                tokens.starts[x.first],
                tokens.ends[x.last],
                max(x.probability, 1 - x.entity_probability),
            )
            for x in candidates
        ]
    return {
        document.text[start:end].casefold(): entropy_per_word(probability, document)
        for start, end, probability in sorted(places, key=lambda place: -place[2])
    }


def entropy_per_word(probability: float, document: Document) -> float:
    """Return the entropy of a decision with this probability, divided by the cost of its text."""
    outcomes = (max(probability, 0.5), 1 - max(probability, 0.5))
    entropy = -sum(p * math.log(p) for p in outcomes if p > 0)
    # Counting characters also serves scripts that have no spaces.
    words = max(document.text.count(" "), len(document.text) // 8)
    return entropy / (words + _WORDS_OF_OVERHEAD)


def teach(prediction: Prediction, context: Context[Any]) -> Document:
    """Return the document with every span that may be an entity, and its probability.

    The odds are scaled so that the teacher's own threshold lies at one half. A student that learns
    them exactly therefore decides as the teacher does.
    """
    if context.state.tags:
        return prediction.document.replace(scores={})
    threshold = context.config.entities.threshold or context.state.threshold
    tokens, candidates = prediction.details
    scores = {}
    for candidate in compatible_candidates(candidates, len(tokens.ids), may_nest(context)):
        start, end = int(tokens.starts[candidate.first]), int(tokens.ends[candidate.last])
        weight_for = candidate.entity_probability * (1 - threshold)
        weight_against = (1 - candidate.entity_probability) * threshold
        probability = weight_for / max(weight_for + weight_against, 1e-9)
        scores[Span(start, end, context.state.labels[candidate.type])] = round(probability, 4)
    return prediction.document.replace(spans=tuple(scores), scores=scores)


def entity_types(context: Context[Any]) -> list[str]:
    """Return the model's entity types, which for a published tagger are those in its tags."""
    tags = [tag if is_tag(tag) else f"I-{tag}" for tag in context.state.tags or ()]
    in_tags = {label for tag in tags for _, _, label, _ in chunks_of([tag])}
    return sorted(in_tags) or context.state.labels


LABELLING = Labelling(
    doubts=doubts,
    teach=teach,
    student_settings=lambda context: {"entities.nested": may_nest(context)},
    label_names=lambda context: {"types": entity_types(context)},
)
