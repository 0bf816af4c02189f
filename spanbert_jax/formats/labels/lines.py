"""What the formats of classification and of relations share: lines of text, and label files."""

import abc
from collections.abc import Iterable, Iterator

from spanbert_jax.data import records
from spanbert_jax.data.listing import split_half
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.answers import with_labels
from spanbert_jax.formats.files import Files, has_distinctive_format
from spanbert_jax.formats.labels.spelling import number_in
from spanbert_jax.formats.plain_text import files_of, short_texts
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile


class LabelledFiles(Files):
    @abc.abstractmethod
    def from_text(self, texts: tuple[str, ...], location: str) -> Document: ...

    def is_header(self, line: str) -> bool:
        """Whether a file that starts with this line is a table, as opposed to plain text."""
        return "\t" in line

    def plain_documents(self, source: str) -> Iterator[Document] | None:
        files = files_of(source, self.config.data)
        if not files or split_half(source)[1] or not all(map(self._holds_lines, files)):
            return None
        lines = short_texts(source, self.config.data)
        return (self.from_text((text,), location).replace(source=text) for location, text in lines)

    def _holds_lines(self, path: InputFile) -> bool:
        if path.format:
            return path.format == "text"
        if text_files.plain_suffix(path) not in ("", ".txt") or records.container_of(path):
            return False
        first = text_files.read_beginning(path).strip().partition("\n")[0]
        return bool(first) and not (
            self.is_header(first) or has_distinctive_format(path, self.formats)
        )


def predicted_labels(
    path: storage.Path, labels: Iterable[tuple[str, str]], gold: Documents
) -> list[Document]:
    """Refuses numbers in place of names, since their score would mislead."""
    predicted = with_labels(path, labels, gold)
    names = {document.label for document in gold if document.label is not None}
    given = (x.label for x in predicted if x.label is not None)
    if all(map(str.isdecimal, given)) and all(number_in(name) is None for name in names):
        raise UserError(
            f"{path} has only numbers, but the gold labels are names, such as {min(names)!r}. "
            "Write each prediction as its label's name."
        )
    return predicted
