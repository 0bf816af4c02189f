"""Writes pre-annotated texts for a person to review, in the layout that an annotation tool imports.

No reader takes these files for labels. Label Studio has a field for suggestions. The other tools
have none, so their files carry a mark that `suggestions.py` and the reader of brat recognise.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from spanbert_jax.document import Document
from spanbert_jax.formats import writing
from spanbert_jax.formats.entities import brat, character_spans, doccano, label_studio, prodigy
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.formats.labels.cells import members
from spanbert_jax.formats.suggestions import SUGGESTED_BY
from spanbert_jax.runtime import outputs, storage, suffixes
from spanbert_jax.runtime.errors import UserError

_AUTHOR = "spanbert"
_BRAT_NOTE = b"These annotations are suggestions. Delete this file once you have reviewed them.\n"


class Suggestions(NamedTuple):
    """Texts with suggested annotations, and all the labels that an annotator may give.

    Attributes:
      documents: The texts. Their metadata has their `id`.
      types: The entity types.
      relations: The labels of relations.
      classes: The classes of whole texts.
      has_several_classes: Whether a text may have more than one class.
    """

    documents: list[Document]
    types: Sequence[str] = ()
    relations: Sequence[str] = ()
    classes: Sequence[str] = ()
    has_several_classes: bool = False


def check_output(path: storage.Path, tool: str, is_for_classes: bool) -> None:
    """Refuse an output that may not be written, or that the tool could not import."""
    if tool == "brat":
        if is_for_classes:
            raise UserError("brat cannot label whole texts. Choose another --format.")
        outputs.check_folder(path)
    elif tool == "label_studio":
        if path.suffix.lower() != ".json":
            raise UserError(f"Label Studio imports only a .json file. Give {path} that suffix.")
        outputs.check_file(path, "json")
        outputs.check_file(config_path(path), "xml")
    else:
        outputs.check_file(path, "jsonl")


def config_path(output: storage.Path) -> storage.Path:
    """Return the path of the labelling config that goes with a file for Label Studio."""
    return output.with_suffix(".xml")


def write(path: storage.Path, tool: str, suggestions: Suggestions) -> None:
    """Write the suggestions as the tool with this name imports them."""
    documents = [document.replace(clusters=None) for document in suggestions.documents]
    if tool == "brat":
        files = brat.write(documents) | {"annotation.conf": _brat_config(suggestions)}
        contents = {name: text.encode() for name, text in files.items()}
        outputs.write_folder(path, {brat.UNREVIEWED: _BRAT_NOTE} | contents)
        return
    records = [_RECORD_OF[tool](document, suggestions) for document in documents]
    content_type: suffixes.ContentType = "json" if tool == "label_studio" else "jsonl"
    outputs.write_file(path, writing.encode(records, content_type), content_type)
    if tool == "label_studio":
        outputs.write_file(config_path(path), _label_studio_config(suggestions), "xml")


def _fields(document: Document) -> dict[str, Any]:
    """Return a document's id, text, any second text and any source."""
    pair = {} if document.pair is None else {"text_pair": document.pair}
    return {"id": document.metadata["id"], "text": document.text, **pair, **document.metadata}


def _classes_of(document: Document) -> list[str]:
    """Return the classes that are suggested for a document."""
    return [] if document.label is None else members(document.label)


def _plain_record(document: Document, suggestions: Suggestions) -> dict[str, Any]:
    """Return a record whose annotations are as `predict` writes them, but named `predicted_*`."""
    if suggestions.classes:
        classes = _classes_of(document)
        suggested = {"label": classes if suggestions.has_several_classes else classes[0]}
    elif suggestions.relations:
        suggested = character_spans.extraction_fields(document)
    else:
        suggested = character_spans.entity_fields(document)
    return _fields(document) | {f"predicted_{k}": v for k, v in suggested.items() if k != "text"}


def _label_studio_task(document: Document, suggestions: Suggestions) -> dict[str, Any]:
    """Return a task of Label Studio. Its `data` has the id too, as importing assigns another."""
    results = label_studio.results_for(document, {})
    if classes := _classes_of(document):
        control = {"from_name": "label", "to_name": "text", "type": "choices"}
        results = [control | {"value": {"choices": classes}}]
    predictions = [{"model_version": _AUTHOR, "result": results}] if results else []
    return {"id": document.metadata["id"], "data": _fields(document), "predictions": predictions}


def _doccano_record(document: Document, suggestions: Suggestions) -> dict[str, Any]:
    """Return a record for a doccano project of classes, of spans, or of spans with relations."""
    labels: dict[str, Any]
    if suggestions.relations:
        labels = doccano.fields_of(document)
    else:
        spans = [list(span[:3]) for span in outer_first(document.spans or ())]
        labels = {"label": _classes_of(document) or spans}
    return _fields(document) | labels | {SUGGESTED_BY: _AUTHOR}


def _prodigy_record(document: Document, suggestions: Suggestions) -> dict[str, Any]:
    """Return a task for one of Prodigy's manual recipes."""
    labels = prodigy.fields_of(document)
    if suggestions.classes:
        options = [{"id": name, "text": name} for name in suggestions.classes]
        labels = {"options": options, "accept": _classes_of(document)}
    return _fields(document) | labels | {SUGGESTED_BY: _AUTHOR}


_RECORD_OF = {
    "jsonl": _plain_record,
    "label_studio": _label_studio_task,
    "doccano": _doccano_record,
    "prodigy": _prodigy_record,
}


def _label_studio_config(suggestions: Suggestions) -> bytes:
    """Return the XML that sets up a Label Studio project for these labels."""
    view = ElementTree.Element("View")

    def add_control(tag: str, item: str, values: Sequence[str], **attributes: str) -> None:
        """Add a control with an item for each value."""
        control = ElementTree.SubElement(view, tag, attributes)
        for value in values:
            ElementTree.SubElement(control, item, value=value)

    if suggestions.relations:
        add_control("Relations", "Relation", suggestions.relations)
    if not suggestions.classes:
        add_control("Labels", "Label", suggestions.types or ["ENTITY"], name="label", toName="text")
    ElementTree.SubElement(view, "Text", name="text", value="$text")
    if suggestions.documents[0].pair is not None:
        ElementTree.SubElement(view, "Text", name="text_pair", value="$text_pair")
    if suggestions.classes:
        choice = "multiple" if suggestions.has_several_classes else "single"
        add_control(
            "Choices", "Choice", suggestions.classes, name="label", toName="text", choice=choice
        )
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode").encode() + b"\n"


def _brat_config(suggestions: Suggestions) -> str:
    """Return the annotation.conf that tells brat the entity types and the relations."""
    types = ["_".join(name.split()) for name in suggestions.types or ["ENTITY"]]
    relations = [
        f"{'_'.join(x.split())} Arg1:<ENTITY>, Arg2:<ENTITY>" for x in suggestions.relations
    ]
    overlap = "<OVERLAP> Arg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>"
    lines = ["[entities]", *types, "[relations]", *relations, overlap, "[events]", "[attributes]"]
    return "".join(f"{line}\n" for line in lines)
