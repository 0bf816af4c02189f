"""Tells a model's output from gold annotations in a record that may have both."""

import re
from typing import Any

from spanbert_jax.runtime.errors import UserError

# `spanbert suggest` gives this field to the records for a tool that has no field for suggestions.
SUGGESTED_BY = "suggested_by_spanbert"
# Prodigy adds the first of these to a record that it exports, and doccano adds the second.
_SIGNS_OF_REVIEW = ("answer", "Comments")
_SUGGESTION_NAME = re.compile(r"(?i)predict|suggest|^preds?(_|$)")
_PREFIX = "predicted_"
# The layer of annotation that each field holds, by the field's name.
_LAYERS = {
    **dict.fromkeys(("entities", "ents", "spans", "label", "labels", "annotations"), "entities"),
    **dict.fromkeys(("ner", "ner_tags", "tags"), "entities"),
    **dict.fromkeys(("clusters", "mention_clusters"), "clusters"),
    "relations": "relations",
    "events": "events",
}


def is_named_as_suggestion(name: str) -> bool:
    """Return whether a field's name hints at a model's output, as `pred` or `suggested_x` does."""
    return bool(_SUGGESTION_NAME.search(name))


def check_reviewed(record: Any, location: str) -> Any:
    """Refuse a record of `spanbert suggest` that no tool has exported, and else drop its mark."""
    if not isinstance(record, dict) or SUGGESTED_BY not in record:
        return record
    if record.keys().isdisjoint(_SIGNS_OF_REVIEW):
        raise UserError(
            f"{location} holds a model's suggestions, which are no labels. Review them in the "
            "annotation tool, and use its export. If you have reviewed them in another way, add "
            f"--config.data.ignored_fields={SUGGESTED_BY}."
        )
    return {name: value for name, value in record.items() if name != SUGGESTED_BY}


def predicted_fields(record: Any) -> list[str]:
    """Return the names of a record's fields of predicted annotations, such as `predicted_ner`."""
    if not isinstance(record, dict):
        return []
    return [name for name in record if name.startswith(_PREFIX) and _layer_of(name, record[name])]


def with_only_predictions(record: Any) -> Any:
    """Return a record in which each field `predicted_X` is renamed to `X`, and no gold is left.

    Gold entities, relations or clusters that have no predicted counterpart become empty.
    """
    if not isinstance(record, dict):
        return record
    predicted = {name.removeprefix(_PREFIX): record[name] for name in predicted_fields(record)}
    predicted_layers = {_layer_of(name, value) for name, value in predicted.items()}
    kept = {}
    for name, value in record.items():
        if (layer := _layer_of(name, value)) is None:
            kept[name] = value
        elif layer not in predicted_layers:
            is_tags = isinstance(value, list) and all(isinstance(tag, str | int) for tag in value)
            kept[name] = ["O"] * len(value) if is_tags else type(value)()
    return kept | predicted


def without_predictions(record: Any) -> Any:
    """Return a record without its fields of predicted annotations, such as `predicted_ner`."""
    if not (names := predicted_fields(record)):
        return record
    return {name: value for name, value in record.items() if name not in names}


def _layer_of(name: str, value: Any) -> str | None:
    """Return what a gold or predicted field annotates, such as "entities", or None if nothing."""
    if not isinstance(value, list | dict):
        return None
    return "entities" if name.endswith("ner_tags") else _LAYERS.get(name.removeprefix(_PREFIX))
