"""MkDocs hooks that make links to files outside docs/ work in the built site.

The pages are written to be read in the repository, where they link to the README, to examples and
to source files by relative path. These hooks give each such file a page in the site, and point the
links at it. A link to a file that does not exist is left alone, so that MkDocs reports it.

For the same reason, the directives of mkdocstrings stand in HTML comments, which the hooks open.
"""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parent.parent
_TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
_COPIED_SUFFIXES = (".png", ".svg", ".jpg", ".ipynb")
_LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml", ".yml": "yaml", ".json": "json"}
_HIDDEN_FROM_SEARCH = "---\nsearch:\n  exclude: true\n---\n"
_HIDDEN_DIRECTIVES = re.compile(r"^<!--\n(::: .*?)\n-->$", re.MULTILINE | re.DOTALL)
# This matches code as well as links, so that what looks like a link within code is skipped.
_CODE_OR_LINK = re.compile(
    r"^ *(?P<fence>```+).*?^ *(?P=fence)$"
    r"|`[^`\n]+`"
    r"|(?P<opening>\]\(|<img [^>]*?src=\")(?P<target>[\w./-]+)(?=[#)\"])",
    re.MULTILINE | re.DOTALL,
)

# The path in the repository of each page that these hooks added, by its path in the site.
_origins: dict[str, str] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README, the changelog and every file outside docs/ that a page links to."""
    _origins.clear()
    unread = list(files.documentation_pages())

    def add(path: str) -> None:
        """Add the file or folder at this path of the repository, unless the site has it."""
        site_path = _site_path(path)
        if files.get_file_from_path(site_path):
            return
        inclusion = InclusionLevel.INCLUDED if path in _TOP_PAGES else InclusionLevel.NOT_IN_NAV
        file = File.generated(config, site_path, content=_content(path), inclusion=inclusion)
        files.append(file)
        _origins[site_path] = path
        if file.is_documentation_page():
            unread.append(file)

    for path in _TOP_PAGES:
        add(path)
    while unread:
        page = unread.pop()
        _replace_links(page.content_string, page, add)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Uncover a page's directives, and point its links at their targets' places in the site."""
    markdown = _HIDDEN_DIRECTIVES.sub(lambda match: match[1].replace("\n:::", "\n\n:::"), markdown)
    folder = posixpath.dirname(page.file.src_uri) or "."
    return _replace_links(
        markdown, page.file, lambda path: posixpath.relpath(_site_path(path), folder)
    )


def _replace_links(markdown: str, page: File, replace: Callable[[str], str | None]) -> str:
    """Call `replace` with each link's target in the repository, and link to what it returns."""
    origin = _origins.get(page.src_uri, f"docs/{page.src_uri}")
    folder = origin if (_ROOT / origin).is_dir() else posixpath.dirname(origin)

    def replace_match(match: re.Match[str]) -> str:
        """Return the new text of a match, which is unchanged unless it links to a file."""
        if not match["target"]:
            return match[0]
        path = posixpath.normpath(posixpath.join(folder, match["target"]))
        if path.startswith("..") or not (_ROOT / path).exists():
            return match[0]
        return match["opening"] + (replace(path) or match["target"])

    return _CODE_OR_LINK.sub(replace_match, markdown)


def _site_path(path: str) -> str:
    """Return the path within the site of a file or folder of the repository."""
    if path in _TOP_PAGES:
        return _TOP_PAGES[path]
    if path.startswith("docs/") and (_ROOT / path).is_file():
        return path.removeprefix("docs/")
    is_kept = path.endswith((".md", *_COPIED_SUFFIXES))
    return f"repository/{path}" if is_kept else f"repository/{path}.md"


def _content(path: str) -> str | bytes:
    """Return the site's version of a file or folder: itself, a page of its code, or a listing."""
    file = _ROOT / path
    if file.is_dir():
        children = sorted(child for child in file.iterdir() if child.name[0] not in "._")
        items = [
            f"- `{child.name}/`" if child.is_dir() else f"- [`{child.name}`]({child.name})"
            for child in children
        ]
        return f"{_HIDDEN_FROM_SEARCH}# `{path}/`\n\n" + "\n".join(items)
    if file.suffix in _COPIED_SUFFIXES:
        return file.read_bytes()
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".md":
        return text
    language = _LANGUAGES.get(file.suffix, "text")
    return f"{_HIDDEN_FROM_SEARCH}# `{path}`\n\n`````{language}\n{text.rstrip()}\n`````\n"
