"""PubTator: a title, an abstract, and a line for each mention.

Its relations join concepts and not mentions, so they are not read.
"""

import re

from spanbert_jax.document import Document
from spanbert_jax.formats.entities.offsets import Mark, Marked
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

SIGN = r"\s*[^\s|]+\|t\|"

_TEXT = re.compile(r"([^\s|]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"(\S+)\t(\d{1,12})\t(\d{1,12})\t([^\t]*)\t([^\t]+)(?:\t.*)?")
_RELATION = re.compile(r"\S+\t\D[^\t]*\t.*|\s*")


def read(file: InputFile) -> list[Marked]:
    found: list[Marked] = []
    marks: list[Mark] = []
    name = str(file)
    for number, line in text_files.read_lines(file):
        text, mention = _TEXT.fullmatch(line), _MENTION.fullmatch(line)
        last = found[-1].document if found else None
        if text and text[2] == "t":
            document = Document(id=text[1], location=f"{name}, line {number}", text=text[3])
            found.append(Marked(document, marks := []))
        elif text and last and text[1] == last.id:  # Offsets run on through the abstract.
            found[-1] = Marked(last.replace(text=f"{last.text} {text[3]}"), marks)
        elif mention and last and mention[1] == last.id:
            # NCBI's disease corpus leaves quotes out of a mention's text.
            start, end = int(mention[2]), int(mention[3])
            named = None if '"' in last.text[start:end] else mention[4]
            marks.append(Mark(start, end, mention[5], named))
        elif not _RELATION.fullmatch(line):
            raise UserError(
                f"{name}, line {number}: not PubTator. After ID|t|TITLE and ID|a|ABSTRACT, write "
                "the ID, start, end, text and type, with tabs between them."
            )
    return found
