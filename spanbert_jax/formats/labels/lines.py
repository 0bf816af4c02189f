"""What the files of classification and of relations share: lines of text, and predicted labels."""

import abc
from collections.abc import Iterable, Iterator

from spanbert_jax.data.listing import split_half
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.answers import with_labels
from spanbert_jax.formats.base import Source
from spanbert_jax.formats.detection import distinctive_format
from spanbert_jax.formats.files import Files
from spanbert_jax.formats.labels.spelling import as_text, number_in
from spanbert_jax.formats.plain_text import files_of, short_texts
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError


class LabelledFiles(Files):
    """The files of a task that gives each example a label."""

    has_short_texts = True

    @abc.abstractmethod
    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        """Return the unlabelled document of one text or of a pair of texts."""

    def is_header(self, line: str) -> bool:
        """Return whether a file that starts with this line is a table, rather than plain text."""
        return "\t" in line

    def plain_documents(self, source: str) -> Iterator[Document] | None:
        """Stream documents from the files at `source`, or return None unless all are text.

        The metadata field `text` holds each text as it was given, with any marks such as <e1>.
        """
        sources = [Source(file, self.config) for file in files_of(source, self.config.data)]
        if not sources or split_half(source)[1] or not all(map(self._is_plain_text, sources)):
            return None
        return (
            self.from_text((text,), location).replace(metadata={"text": text})
            for location, text in short_texts(source, self.config.data)
        )

    def holds_plain_texts(self, source: Source) -> bool:
        """Return whether a file is plain text."""
        return self._is_plain_text(source)

    def with_only_labels(self, documents: Documents) -> list[Document]:
        """Return the documents with their class labels as strings, and no other annotation."""
        return [
            document.replace(
                label=None if document.label is None else as_text(document.label),
                answers=None,
                spans=None,
                relations=(),
                clusters=None,
            )
            for document in documents
        ]

    def _is_plain_text(self, source: Source) -> bool:
        """Return whether a file is plain text, rather than a table or a known annotated format."""
        if source.file.format:
            return source.file.format == "text"
        if source.suffix not in ("", ".txt") or source.container:
            return False
        first_line = source.beginning.strip().partition("\n")[0]
        is_data = self.is_header(first_line) or distinctive_format(source, self.kind)
        return bool(first_line) and not is_data


def predicted_labels(
    path: storage.Path, labels: Iterable[tuple[str, str]], gold: Documents
) -> list[Document]:
    """Return the gold documents with the predicted (id, label) pairs in place of their labels.

    It is an error if the file `path` predicts only numbers while the gold labels are names.
    """
    predicted = with_labels(path, labels, gold)
    names = {document.label for document in gold if document.label is not None}
    answers = (document.label for document in predicted if document.label is not None)
    if all(map(str.isdecimal, answers)) and all(number_in(name) is None for name in names):
        raise UserError(
            f"{path} has only numbers, but the gold labels are names, such as {min(names)!r}. "
            "Write each prediction as its label's name."
        )
    return predicted
