"""The spaCy component `spanbert`. spaCy finds it through this package's entry point."""

from collections.abc import Iterable, Iterator
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import filter_spans, minibatch

from spanbert_jax.api import load
from spanbert_jax.runtime.errors import UserError

# The method of a loaded model that the component calls, for each task that it supports.
_METHODS = {
    "classification": "classify",
    "coref": "resolve",
    "entities": "tag",
    "extraction": "extract",
    "glue": "classify",
}


@Language.factory("spanbert", assigns=["doc.ents", "doc.spans", "doc.cats"])
def make_component(nlp: Language, name: str, model: str) -> "Component":
    """Create the component for `nlp.add_pipe`, given the path or hub name of a fine-tuned model."""
    return Component(name, model)


class Component:
    """A spaCy pipeline component that annotates documents with a fine-tuned model's predictions.

    Entities go into `doc.ents` and `doc.spans[name]`, classes into `doc.cats`, and coreference
    clusters into `doc.spans["coref_clusters_1"]` and so on.
    """

    def __init__(self, name: str, model: str) -> None:
        """Load a fine-tuned model, by its path or hub name, as the spaCy component called `name`.

        Raises a `UserError` unless the model predicts entities, coreference clusters or classes.
        """
        self.name = name
        self._model = load(model)
        self._method = _METHODS.get(self._model.task, "")
        if not self._method:
            raise UserError(
                f"The model {model} finds no entities, clusters or classes, so it has nothing to "
                "put into a Doc. Give the spanbert component a model that finds one of these."
            )

    def __call__(self, doc: Doc) -> Doc:
        """Annotate one document in place, and return it."""
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        """Annotate documents in place, `batch_size` at a time, and yield them in order."""
        for batch in minibatch(docs, batch_size):
            # Coreference takes the words and sentences that the pipeline has found.
            texts = batch if self._method == "resolve" else [doc.text for doc in batch]
            for doc, result in zip(batch, getattr(self._model, self._method)(texts), strict=True):
                self._annotate(doc, result)
                yield doc

    def _annotate(self, doc: Doc, result: Any) -> None:
        """Copy the predicted classes, entities or coreference clusters into a spaCy `Doc`."""
        if self._method == "classify":
            doc.cats.update(result.probabilities or {"score": result.score})
        if self._method in ("tag", "extract"):
            entities = result if self._method == "tag" else result.entities
            spans = [_to_span(doc, entity, entity.label) for entity in entities]
            doc.spans[self.name] = spans
            doc.spans[self.name].attrs["scores"] = [entity.score for entity in entities]
            # `doc.ents` may not overlap. As with `ner`, an earlier component's entities stay.
            unclaimed = [span for span in spans if not any(token.ent_type for token in span)]
            doc.set_ents(filter_spans(unclaimed), default="unmodified")
        for number, cluster in enumerate(getattr(result, "clusters", ()), 1):
            doc.spans[f"coref_clusters_{number}"] = [
                _to_span(doc, mention, "") for mention in cluster
            ]


def _to_span(doc: Doc, mention: Any, label: str) -> Span:
    """Return the spaCy span for a mention's characters, widened to whole spaCy tokens."""
    span = doc.char_span(mention.start, mention.end, label, alignment_mode="expand")
    assert span is not None, "Any characters of a text lie within some tokens."
    return span
