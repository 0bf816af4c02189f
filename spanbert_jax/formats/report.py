"""Accounts for everything in a file that a reader does not use.

Each field of a record is used, is known to be harmless, or is reported once with a count. A field
that looks like labels and is not read stops the command.
"""

import re
from collections.abc import Collection, Mapping, Set
from typing import Any

from spanbert_jax.formats.suggestions import is_named_as_suggestion, predicted_fields
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

# Fields that declare themselves to be the user's own information.
METADATA_FIELDS = frozenset({"meta", "metadata"})

_LABEL_NAMES = re.compile(
    r"(?i)(^|[_. -])(entit(y|ies)|ents|spans?|ner|labels?|annotations?|mentions?|relations?|"
    r"events?|triple(t?s)?|spo|clusters|corefs?)($|[_. -])"
)
_START_KEY = re.compile(r"(?i)start|begin|offset|^(from|pos|span|head|subj(ect)?)(_|$)")
_TAG = re.compile(r"[BIESLU][-_]\w|.+[-_][BI]$")
# Layers of grammar and of tokenisation, which look like labels but are no task's.
_GRAMMAR = re.compile(
    r"(?i)(^|_)(u?pos|xpos|chunks?|dep(rel)?s?)(_tags)?$|offset_mapping|token_offsets"
)
_MAX_DEPTH = 8
_MAX_MESSAGES = 30  # A file could have a new field in each record.


class Report:
    """Collects warnings while files are read, so that each is logged once with a count."""

    def __init__(self) -> None:
        """Start with no warnings."""
        self._first_locations: dict[str, str] = {}
        self._counts: dict[str, int] = {}

    def add(self, location: str, message: str, count: int = 1) -> None:
        """Count `count` occurrences of a problem. `message` is a sentence without its full stop."""
        if count:
            self._first_locations.setdefault(message, location)
            self._counts[message] = self._counts.get(message, 0) + count

    def log(self) -> None:
        """Log a warning for each collected problem, with its first location and its count."""
        for message, count in list(self._counts.items())[:_MAX_MESSAGES]:
            log.warning(f"{self._first_locations[message]}: {message} ({count:,} in all).")
        if len(self._counts) > _MAX_MESSAGES:
            log.warning(f"There are {len(self._counts) - _MAX_MESSAGES:,} more such warnings.")


class FieldAudit:
    """Checks the fields that a reader does not use, and returns them as metadata."""

    def __init__(
        self, report: Report, needs_labels: bool, used: Set[str], harmless: Collection[str] = ()
    ) -> None:
        """Prepare to check the records of one file.

        Args:
          report: Receives the warnings.
          needs_labels: Whether the command uses the labels. If not, only a model's suggestions
            are reported.
          used: The fields that the reader uses, or that only serve the tool that wrote the file.
          harmless: The fields that become metadata without a warning.
        """
        self._report, self._needs_labels = report, needs_labels
        self._used, self._harmless = used, METADATA_FIELDS.union(harmless)

    def metadata(
        self, record: Mapping[str, Any], location: str, also_used: Collection[str | None] = ()
    ) -> dict[str, Any]:
        """Return a record's unused fields as metadata, and warn of those that are unexpected.

        `also_used` names further fields that the reader has used. A model's suggested annotations
        are left out with a warning. Any other unused field that looks like labels is an error if
        the command needs labels.
        """
        metadata: dict[str, Any] = {}
        if record.keys() <= self._used:
            return metadata
        for name, value in record.items():
            if name in self._used or name in also_used:
                continue
            if _holds_suggestions(name, value):
                problem = "holds a model's suggestions, which are not read as labels or metadata"
                self._report.add(location, f"the field {name[:60]!r} {problem}")
                continue
            if name not in self._harmless:
                self._refuse_labels(name, value, location)
                self._note(name, value, location, "is not used, and is kept as metadata")
            if value not in (None, "", [], {}):
                metadata[name] = value
        return metadata

    def comments(self, comments: Mapping[str, str], location: str) -> dict[str, Any]:
        """Return the `# name = value` comments above a CoNLL sentence as its metadata.

        Unexpected comments are reported, and one that looks like labels is an error.
        """
        for name, value in comments.items():
            if name not in self._used and value:
                self._refuse_labels(name, [value], location)
        return self.metadata(comments, location)

    def check_part(self, part: Mapping[str, Any], what: str, location: str) -> None:
        """Warn of the unused fields of an entity or relation, and refuse any that holds spans.

        `part` is the JSON object, and `what` is its name in messages, such as "an entity".
        """
        if part.keys() <= self._used:
            return
        for name, value in part.items():
            if name in self._used or name in self._harmless:
                continue
            if self._needs_labels and holds_spans(value):
                raise UserError(
                    f"{location}: the field {name!r} of {what} seems to hold further labels, "
                    "which are not read. Move them to the record's own list of labels, or remove "
                    "the field."
                )
            self._note(name, value, location, f"of {what} is not read")

    def _note(self, name: str, value: Any, location: str, problem: str) -> None:
        """Add the warning "the field `name` `problem`", if labels are needed and it has a value."""
        if self._needs_labels and value not in (None, "", [], {}):
            self._report.add(location, f"the field {name[:60]!r} {problem}")

    def _refuse_labels(self, name: str, value: Any, location: str) -> None:
        """Raise an error if labels are needed and an unused field seems to hold some."""
        if not self._needs_labels or _GRAMMAR.search(name):
            return
        if _looks_like_labels(name, value):
            raise UserError(
                f"{location}: the field {name!r} seems to hold labels ({str(value)[:60]}), but it "
                "is not read. Convert the file to a format that the manual lists for this task, or "
                f"leave the field out with --config.data.ignored_fields={name}."
            )


def _looks_like_labels(name: str, value: Any) -> bool:
    """Return whether a field holds spans, or is a list or object with a name such as `entities`."""
    is_named_as_labels = isinstance(value, list | dict) and value and _LABEL_NAMES.search(name)
    return bool(is_named_as_labels) or holds_spans(value)


def _holds_suggestions(name: str, value: Any) -> bool:
    """Return whether a field is named like a model's output, and its value holds annotations."""
    if not value or not is_named_as_suggestion(name):
        return False
    return _looks_like_labels(name, value) or bool(predicted_fields({name: value}))


def holds_spans(value: Any, depth: int = 0) -> bool:
    """Return whether a JSON value seems to contain spans, relations or tags such as B-PER.

    `depth` is how deeply the value is nested, which limits the recursion.
    """
    if not isinstance(value, list | dict) or depth > _MAX_DEPTH:
        return False
    if isinstance(value, dict):
        has_position = any(
            isinstance(item, int | list)
            or (isinstance(item, str) and item[:9].isdecimal() and depth)
            for name, item in value.items()
            if _START_KEY.search(name)
        )
        if has_position and len(value) > 1:
            return True
        return any(holds_spans(item, depth + 1) for item in value.values())
    numbers = sum(type(item) is int for item in value)
    # A span is two numbers, with or without a label. A bare pair counts only within a collection.
    if 2 <= numbers < len(value) <= 6 or (depth and numbers == len(value) == 2):
        return True
    return numbers < len(value) and any(
        _TAG.match(item) if isinstance(item, str) else holds_spans(item, depth + 1)
        for item in value
    )
