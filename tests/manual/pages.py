"""Finds the manual's pages, reads their code blocks, and compares an output with the one shown.

Blocks of `bash` and `python` are run. A `text` or `json` block that directly follows one is its
output, in which `...` stands for anything. A comment on the line before a block changes this:

    <!-- varies -->          This output depends on training or the machine, and is not compared.
    <!-- file: NAME -->      This block is saved under that name, and is not run.
    <!-- excerpt: PATH -->   This block quotes that file of the repository, and is not run.
    <!-- shorten: FLAGS -->  The tests shorten this block's training with these `--config.KEY=VALUE`
                             flags instead of the usual ones. With `no`, it runs as it stands.
"""

import dataclasses
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent

_BLOCK = re.compile(
    r"(?P<comments>(?:^ *<!--.*-->\n\s*?)*)"
    r"^(?P<indent> *)```(?P<language>\w*).*\n(?P<code>(?s:.*?))^(?P=indent)``` *$",
    re.MULTILINE,
)
_MARK = re.compile(r"<!-- *(varies|file|excerpt|shorten)\b:? *(.*?) *-->")


@dataclasses.dataclass
class Block:
    """A fenced block, with the marks in the comments before it and the output shown after it."""

    page: str
    line: int
    language: str
    code: str
    marks: dict[str, str]
    output: "Block | None" = None

    @property
    def place(self):
        return f"{self.page}:{self.line}"

    @property
    def is_run(self):
        return self.language in ("bash", "python") and not {"file", "excerpt"} & self.marks.keys()


def find_pages():
    """Return the paths of the manual's pages, relative to the repository."""
    folders = [ROOT / "docs" / name for name in ("tutorials", "guides", "reference")]
    paths = sorted(path for folder in folders for path in folder.rglob("*.md"))
    return ["README.md", *(str(path.relative_to(ROOT)) for path in paths)]


def read_blocks(page):
    """Return a page's blocks in order. An output is attached to its code, and not listed."""
    text, blocks, previous_end = (ROOT / page).read_text(), [], 0
    for found in _BLOCK.finditer(text):
        block = Block(
            page=str(page),
            line=text.count("\n", 0, found.start("language")) + 1,
            language=found["language"],
            code=re.sub(f"(?m)^{found['indent']}", "", found["code"]),
            marks=dict(_MARK.findall(found["comments"])),
        )
        is_adjacent = blocks and not text[previous_end : found.start()].strip()
        may_be_output = block.language in ("text", "json") and "file" not in block.marks
        if is_adjacent and may_be_output and blocks[-1].is_run and not blocks[-1].output:
            blocks[-1].output = block
        else:
            blocks.append(block)
        previous_end = found.end()
    return blocks


def matches(shown, printed):
    """Return whether a text is the one shown, apart from spacing and what `...` stands for."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return bool(re.fullmatch(".*".join(parts), " ".join(printed.split())))


def is_excerpt(code, source):
    """Return whether the code's lines occur in the source, where a line of `...` marks a gap."""
    lines, start = source.splitlines(), 0
    for part in re.split(r"(?m)^ *(?:# )?\.\.\.\n", code):
        wanted = textwrap.dedent(part).strip("\n")
        count = len(wanted.splitlines())
        for first in range(start, len(lines) + 1):
            if textwrap.dedent("\n".join(lines[first : first + count])) == wanted:
                start = first + count
                break
        else:
            return False
    return True
