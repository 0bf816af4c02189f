"""SemEval-2010 Task 8: a numbered, marked sentence, then its label and a comment.

The test file has only the sentences.
"""

import re

from spanbert_jax.document import Document
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.relations.marked import parse_marked
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError

_SENTENCE = re.compile(r"(\d+)\s+(.*)")


def read(source: Source) -> Parsed:
    """Read a SemEval-2010 Task 8 file, with a document for each sentence and its entity pair."""
    documents: list[Document] = []
    for number, line in text_files.read_lines(source.file):
        location, line = f"{source.name}, line {number}", line.strip()
        if match := _SENTENCE.fullmatch(line):
            sentence = match[2][1:-1] if match[2][0] == match[2][-1] == '"' else match[2]
            documents.append(parse_marked(sentence, match[1], location))
        elif line and not line.lower().startswith("comment"):
            if not documents or documents[-1].label is not None:
                raise UserError(
                    f"{location}: expected a number, a tab and a sentence. Correct or remove this "
                    "line."
                )
            documents[-1] = documents[-1].replace(label=line)
    return Parsed(documents)


FORMAT = Format(
    "semeval",
    "SemEval-2010 Task 8",
    Kind.RELATIONS,
    matches=lambda source: source.match(r"\s*\d+\s[^\n]*<[eE][12]>"),
    read=read,
    is_distinctive=True,
)
