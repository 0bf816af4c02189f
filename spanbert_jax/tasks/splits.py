"""Divides a task's labelled data into a training set and a validation set that do not overlap."""

from typing import NamedTuple

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.datasets import split_off
from spanbert_jax.formats.reading import all_documents
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError

_HELD_OUT_FRACTION = 0.1


class Splits(NamedTuple):
    """The training documents, and the validation documents by the name of their file."""

    train: list[Document]
    valid_by_file: dict[str, list[Document]]


def split_data(
    train: list[Document], valid_by_file: dict[str, list[Document]], config: DataConfig
) -> Splits:
    """Return the data to train and validate on.

    Validation examples that also occur in the training data are left out, since they would inflate
    the score. If no validation example is left, or none was given, a tenth of the training data is
    held out instead.
    """
    if config.valid_overlap == "drop":
        valid_by_file = _without_training_examples(valid_by_file, train)
    else:
        _warn_of_overlap(all_documents(valid_by_file), train)
    if valid_by_file:
        return Splits(train, valid_by_file)

    held_out, train = split_off(train, _HELD_OUT_FRACTION, lambda document: document.group)
    reason = "no example of data.valid is left" if config.valid else "data.valid is not set"
    log.info(f"Holding out {format_count(len(held_out), 'example')} for validation, as {reason}.")
    valid_by_file = {"held out": held_out}
    if config.valid_overlap == "drop":
        valid_by_file = _without_training_examples(valid_by_file, train)
    if not valid_by_file:
        raise UserError(
            "Every example that was held out for validation also occurs in the rest of data.train. "
            "Remove the duplicates from data.train, or name other examples in data.valid."
        )
    return Splits(train, valid_by_file)


def _without_training_examples(
    valid_by_file: dict[str, list[Document]], train: Documents
) -> dict[str, list[Document]]:
    """Return the validation documents that are not in the training data, and count the rest."""
    valid = all_documents(valid_by_file)
    if not (overlap := _find_overlap(valid, train)):
        return valid_by_file
    first_valid, first_train = overlap[0]
    log.warning(
        f"Left out {len(overlap):,} of {format_count(len(valid), 'validation example')} that also "
        "occur "
        f"in data.train, since they would inflate the score. The first is {first_valid.location}, "
        f"which is the same as {first_train.location}."
    )
    repeated = {document.content for document, _ in overlap}
    remaining = {
        name: [document for document in documents if document.content not in repeated]
        for name, documents in valid_by_file.items()
    }
    return {name: documents for name, documents in remaining.items() if documents}


def _warn_of_overlap(valid: Documents, train: Documents) -> None:
    """Warn if the scores will include examples that the model is trained on."""
    if overlap := _find_overlap(valid, train):
        log.warning(
            f"{len(overlap):,} of {format_count(len(valid), 'validation example')} also occur in "
            "data.train, which inflates the score. They are kept, because data.valid_overlap is "
            f"keep. The first is {overlap[0][0].location}."
        )


def _find_overlap(valid: Documents, train: Documents) -> list[tuple[Document, Document]]:
    """Pair each validation document with a training document that has the same input, if any."""
    train_by_content = {document.content: document for document in train}
    return [
        (document, train_by_content[document.content])
        for document in valid
        if document.content in train_by_content
    ]
