"""Plain text without labels, which `predict` tags."""

from spanbert_jax.document import Document
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.plain_text import texts_in


def matches(source: Source) -> bool:
    """Return whether to read a file as plain text. If labels are needed, only a blank file is."""
    if source.is_binary:
        return False
    if source.needs_labels:
        return not source.beginning.strip()
    return not source.container and not source.match(r"\s*<\?xml")


def read(source: Source) -> Parsed:
    """Read a plain text file as one unlabelled document or, with `--lines`, one for each line."""
    texts = enumerate(texts_in(source.file, source.config.data))
    return Parsed(
        [
            Document(id=str(number), location=location, text=text, metadata={"source": location})
            for number, (location, text) in texts
            if text.strip() or not source.needs_labels
        ]
    )


FORMAT = Format("text", "plain text, for predict", Kind.ENTITIES, matches, read)
