"""The page that leads from the paper to the code must name only what exists."""

import ast
import re

from spanbert_jax.config import keys
from tests.harness import ROOT

PAGE = (ROOT / "docs/paper.md").read_text()


def test_each_function_is_defined_in_the_file_that_it_links_to():
    links = re.findall(r"\[`(\w+)`\]\(\.\./(spanbert_jax/\S+?\.py)\)", PAGE)
    assert len(links) > 20
    for name, path in links:
        definitions = ast.parse((ROOT / path).read_text()).body
        assert name in {getattr(x, "name", None) for x in definitions}, f"{name} is not in {path}"


def test_each_config_key_exists():
    named = set(re.findall(r"`([a-z]+\.\w+)`", PAGE))
    assert len(named) > 20
    assert not named - keys.all_keys().keys()
