"""The spaCy component `spanbert`. spaCy finds it through this package's entry point."""

from collections.abc import Iterable, Iterator
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import filter_spans, minibatch

from spanbert_jax.api import load
from spanbert_jax.runtime.errors import UserError

_METHODS = {
    "classification": "classify",
    "coref": "resolve",
    "entities": "tag",
    "extraction": "extract",
    "glue": "classify",
}


@Language.factory("spanbert", assigns=["doc.ents", "doc.spans", "doc.cats"])
def make_component(nlp: Language, name: str, model: str) -> "Component":
    return Component(name, model)


class Component:
    """Entities go into `doc.ents` and `doc.spans[name]`, and clusters into further span groups."""

    def __init__(self, name: str, model: str) -> None:
        self.name, self._model = name, load(model)
        self._method = _METHODS.get(self._model.task, "")
        if not self._method:
            raise UserError(
                f"{model} finds no entities, clusters or classes, so it has nothing to put into a "
                "Doc. Name a model that is fine-tuned for one of them."
            )

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):
            # Coreference takes the words and sentences that the pipeline has found.
            texts = batch if self._method == "resolve" else [doc.text for doc in batch]
            for doc, result in zip(batch, getattr(self._model, self._method)(texts), strict=True):
                self._annotate(doc, result)
                yield doc

    def _annotate(self, doc: Doc, result: Any) -> None:
        if self._method == "classify":
            doc.cats.update(result.probabilities or {"score": result.score})
        if self._method in ("tag", "extract"):
            entities = result if self._method == "tag" else result.entities
            spans = doc.spans[self.name] = [_span(doc, x, x.label) for x in entities]
            doc.spans[self.name].attrs["scores"] = [x.score for x in entities]
            # Entities may not overlap there. Those of an earlier component stay, as with `ner`.
            free = [x for x in spans if not any(word.ent_type for word in x)]
            doc.set_ents(filter_spans(free), default="unmodified")
        for number, cluster in enumerate(getattr(result, "clusters", ()), 1):
            doc.spans[f"coref_clusters_{number}"] = [_span(doc, x, "") for x in cluster]


def _span(doc: Doc, found: Any, label: str) -> Span:
    """It is widened to whole tokens of spaCy's."""
    span = doc.char_span(found.start, found.end, label, alignment_mode="expand")
    assert span is not None, "Any characters of a text lie within some tokens."
    return span
