"""The spaCy component `spanbert`. spaCy finds it through this package's entry point."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import filter_spans, minibatch

from spanbert_jax.api import Model, load, open_model
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.spacy_worker import Worker, predict_docs


@Language.factory("spanbert", assigns=["doc.ents", "doc.spans", "doc.cats"])
def make_component(nlp: Language, name: str, model: str) -> "Component":
    """Create the component for `nlp.add_pipe`, given the path or hub name of a fine-tuned model."""
    return Component(name, model)


class Component:
    """A spaCy pipeline component that annotates documents with a fine-tuned model's predictions.

    Entities go into `doc.ents` and `doc.spans[name]`, classes into `doc.cats`, and coreference
    clusters into `doc.spans["coref_clusters_1"]` and so on.

    The model is loaded when it is first needed. `spacy.load` creates the component with the path
    that it was first given, which may be gone, and only then points it to the saved copy.
    """

    def __init__(self, name: str, model: str) -> None:
        """Create the component called `name`, for the model with this path or hub name."""
        self.name = name
        self._location = os.path.abspath(model) if os.path.exists(model) else model
        self._process_id = os.getpid()
        self._model: Model | None = None
        self._worker: Worker | None = None

    def __call__(self, doc: Doc) -> Doc:
        """Annotate one document in place, and return it."""
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        """Annotate documents in place, `batch_size` at a time, and yield them in order."""
        for batch in minibatch(docs, batch_size):
            for doc, result in zip(batch, self._predict(batch), strict=True):
                self._annotate(doc, result)
                yield doc

    def to_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> None:
        """Save an export of the model, so that the pipeline loads on any machine."""
        model, folder = open_model(self._location), storage.as_path(path)
        if storage.real_path(folder) == storage.real_path(storage.as_path(self._location)):
            return
        # spaCy replaces its components' folders without asking, and so does this one.
        shutil.rmtree(folder, ignore_errors=True)
        if model.graphs:
            model.graphs.copy_to(folder)
        else:
            from spanbert_jax.hub.export import export  # It needs JAX.

            with outputs.guard("spacy"):
                export(model, folder)

    def from_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> "Component":
        """Use the model that `to_disk` saved. A pipeline from release 0.3.0 has none."""
        if path.exists():
            self._location, self._model, self._worker = os.path.abspath(path), None, None
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the model's location, so that a spawned process loads the model itself."""
        return Component, (self.name, self._location)

    def _predict(self, docs: list[Doc]) -> list[dict[str, Any]]:
        """Return the result for each document as plain data."""
        # With `n_process`, spaCy forks. Neither JAX nor ONNX Runtime works in a forked process.
        if os.getpid() != self._process_id:
            self._worker = self._worker or Worker(self._location)
            return self._worker(docs)
        self._model = self._model or load(self._location)
        return predict_docs(self._model, docs)

    def _annotate(self, doc: Doc, result: dict[str, Any]) -> None:
        """Copy the predicted classes, entities or coreference clusters into a spaCy `Doc`."""
        if "probabilities" in result:
            doc.cats.update(result["probabilities"] or {"score": result["score"]})
        if (entities := result.get("entities")) is not None:
            spans = [_to_span(doc, x["start"], x["end"], x["label"]) for x in entities]
            doc.spans[self.name] = spans
            doc.spans[self.name].attrs["scores"] = [entity["score"] for entity in entities]
            # `doc.ents` may not overlap. As with `ner`, an earlier component's entities stay.
            unclaimed = [span for span in spans if not any(token.ent_type for token in span)]
            doc.set_ents(filter_spans(unclaimed), default="unmodified")
        for number, cluster in enumerate(result.get("clusters", ()), 1):
            edges = ((x["start"], x["end"]) if isinstance(x, dict) else x for x in cluster)
            doc.spans[f"coref_clusters_{number}"] = [_to_span(doc, *x) for x in edges]


def _to_span(doc: Doc, start: int, end: int, label: str = "") -> Span:
    """Return the spaCy span for some characters, widened to whole spaCy tokens."""
    span = doc.char_span(start, end, label, alignment_mode="expand")
    assert span is not None, "Any characters of a text lie within some tokens."
    return span
