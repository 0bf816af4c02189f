"""Checks the generated pages of the manual, and the paths of its pages that the code names."""

import json
import re
import shlex

import pytest

from manual.reference import command_parsers
from spanbert_jax.cli.arguments import parse_arguments
from spanbert_jax.cli.descriptions import COMMANDS
from tests.harness import ROOT, run_apart

# MkDocs checks the links within the manual, in `make docs`.
FOLDERS = ("benchmarks", "configs", "examples", "launch", "notebooks", "spanbert_jax", "tests")
PAGE_PATH = re.compile(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?")


def anchors_of(page):
    """Return the anchors that GitHub gives to a page's headings."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_generated_pages_are_up_to_date_and_have_a_heading_for_every_key():
    # This needs a new process, because other tests register losses and tasks of their own.
    program = """
import json
from manual.reference import generated_pages
from spanbert_jax.config import keys
stale = [path.name for path, text in generated_pages().items() if path.read_text() != text]
print(json.dumps([stale, list(keys.to_settings(keys.to_config({})))]))"""
    printed = run_apart([], program=("-c", program), environment={"PYTHONPATH": str(ROOT)})
    stale, all_keys = json.loads(printed.splitlines()[-1])
    assert not stale, "Run `make reference`."
    page = (ROOT / "docs/reference/config.md").read_text()
    assert set(re.findall(r"(?m)^### `(.*)`$", page)) == set(all_keys)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_describes_every_flag_and_has_examples_that_parse(name):
    parser = command_parsers()[name]
    assert not [action.dest for action in parser._actions if not action.help]
    assert "examples:" in parser.format_help()
    for example in COMMANDS[name].examples.values():
        assert parse_arguments(shlex.split(example)[1:]).command == name


def test_the_pages_that_the_code_names_exist():
    files = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*")]
    mentions = [
        (path, *found)
        for path in files
        if path.suffix in (".py", ".md", ".ipynb", ".sh")
        and ROOT / "tests/stored" not in path.parents
        for found in PAGE_PATH.findall(path.read_text())
    ]
    assert mentions
    assert not [
        f"{path.relative_to(ROOT)}: {page}#{anchor}"
        for path, page, anchor in mentions
        if not (ROOT / page).is_file() or (anchor and anchor not in anchors_of(ROOT / page))
    ]
