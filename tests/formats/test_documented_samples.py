"""Reads the samples in docs/reference/formats.md, and checks that every format has one."""

import re

import pytest

from spanbert_jax.config.keys import to_config
from spanbert_jax.formats.base import Kind, Source
from spanbert_jax.formats.detection import detect_format
from spanbert_jax.formats.table import FORMATS
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.text_files import InputFile
from tests.formats import reading
from tests.harness import ROOT

KIND_OF_SECTION = {
    "Entities": Kind.ENTITIES,
    "Marked pairs": Kind.RELATIONS,
    "Classes": Kind.LABELS,
    "Questions": Kind.QUESTIONS,
    "Coreference": Kind.CLUSTERS,
    "Any task": None,
}
# These two names only say which column holds the words.
DETECTED_AS = {"conll2012": "conll", "semeval2010": "conll"}


def split_at_headings(pattern, text):
    _, *parts = re.split(pattern, text, flags=re.MULTILINE)
    return zip(parts[::2], parts[1::2], strict=True)


PAGE = (ROOT / "docs/reference/formats.md").read_text()
ENTRIES = {
    (section, name): entry
    for section, text in split_at_headings(r"^## (.+)$", PAGE)
    for name, entry in split_at_headings(r"^### `(\w+)`$", text)
}


def write_samples(entry, folder):
    """Write each code block to the file that the sentence before it names."""
    samples = re.findall(r"`([\w.]+)`:\n\n```(\w+)\n(.*?)```", entry, re.DOTALL)
    assert 0 < len(samples) == entry.count("```") / 2
    for name, language, content in samples:
        if language == "python":
            exec(content, {})
        else:  # The page wraps long records of JSON Lines.
            (folder / name).write_text(re.sub(r"\n +", " ", content))
    return [folder / name for name, _, _ in samples]


def marked_text(document, spans):
    return [document.text[span[0] : span[1]] for span in spans]


def test_every_format_has_an_entry():
    documented = {(KIND_OF_SECTION[section], name) for section, name in ENTRIES}
    assert documented == {(candidate.kind, candidate.name) for candidate in FORMATS}


# Writing a .spacy file needs spaCy, which only the slow suite installs.
@pytest.mark.parametrize(
    ("section", "name"),
    [pytest.param(*key, marks=pytest.mark.slow if key[1] == "docbin" else ()) for key in ENTRIES],
)
def test_a_sample_is_detected_and_read_as_the_page_says(section, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind, labelled = KIND_OF_SECTION[section] or Kind.ENTITIES, name != "text"
    task = "extraction" if kind is Kind.ENTITIES else kind.value
    entry = ENTRIES[section, name]
    paths = write_samples(entry, tmp_path)
    for path in paths[-1:] if name == "brat" else paths:
        source = Source(InputFile(storage.as_path(path)), to_config({"task": task}), labelled)
        assert detect_format(source, kind).name == DETECTED_AS.get(name, name)
        documents = reading.read(path, task, labelled=labelled)
        assert documents == reading.read(path, task, {"data.format": name}, labelled=labelled)
        first = documents[0]
        if not labelled:
            assert first.text.strip() == "Ann Lee runs Acme."
        elif kind is Kind.ENTITIES:
            assert reading.typed_entities(documents)[:2] == [("Ann Lee", "PER"), ("Acme", "ORG")]
            has_relation = re.search(r'"relations?"|Arg1', path.read_text(errors="replace"))
            expected = [("Ann Lee", "runs", "Acme")] if has_relation else []
            assert reading.relations(documents) == expected
        elif kind is Kind.RELATIONS:
            pair = marked_text(first, first.arguments)
            assert pair in (["Ann Lee", "Acme"], ["storm", "flood"])
            assert first.label in ("runs", "per:employee_of", "Cause-Effect(e1,e2)")
        elif kind is Kind.LABELS:
            assert "charged twice" in documents[-1].text
            assert "billing" in documents[-1].label
        elif kind is Kind.QUESTIONS:
            assert (first.question, first.located_answers) == ("Who runs Acme?", ((0, "Ann Lee"),))
        else:
            assert ["Ann", "her"] in [marked_text(first, cluster) for cluster in first.clusters]
