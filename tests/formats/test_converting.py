"""Random documents come back the same from every format that can be written."""

import itertools
import random

import pytest

from spanbert_jax.document import Document, Relation, Span
from spanbert_jax.formats.entities.converting import WRITABLE, write_as
from spanbert_jax.runtime import storage
from tests.formats.test_tools import TOOLS, entities, read
from tests.harness import refusal, run_here
from tests.saving import save_records

WORDS = ["Ann", "Zoe\u0308", "🙂", "北", "naïve", "x9", "O", "#", "𝒜b", "="]
GAPS = [" ", " ", " ", "  ", "\r\n", "\n", " , ", "\t"]
KEEP_TEXTS = ("brat", "doccano", "prodigy", "spacy", "label_studio")
KEEP_RELATIONS = ("brat", "doccano", "prodigy", "label_studio", "dygie", "spert")


def random_document(rng, may_nest):
    text, edges = "", []
    for word in rng.choices(WORDS, k=12):
        edges.append((len(text), len(text) + len(word)))
        text += word + rng.choice(GAPS)
    cuts = sorted(rng.sample(range(13), rng.choice([0, 2, 4, 6])))
    places = list(zip(cuts[::2], cuts[1::2], strict=True))
    places += [(a, a + 1) for a, b in places if may_nest and b > a + 1]
    spans = sorted(Span(edges[a][0], edges[b - 1][1], rng.choice(["A", "Bé"])) for a, b in places)
    related = [
        Relation(*pair, "of") for pair in itertools.permutations(spans, 2) if rng.random() < 0.3
    ]
    return Document(
        id=str(rng.random()), location="", text=text, spans=tuple(spans), relations=tuple(related)
    )


def described(document, name):
    def place(span):
        """White space is left out of the count for the formats that have only words."""
        before = (document.text[:edge] for edge in span[:2])
        return *(len(x if name in KEEP_TEXTS else "".join(x.split())) for x in before), span.label

    return (
        document.text if name in KEEP_TEXTS else "".join(document.text.split()),
        sorted(map(place, document.spans)),
        sorted((place(a), place(b), x) for a, b, x in document.relations if name in KEEP_RELATIONS),
    )


@pytest.mark.parametrize("name", WRITABLE)
def test_documents_come_back_the_same(name, tmp_path):
    rng = random.Random(name)
    documents = [random_document(rng, may_nest=name != "tokens") for _ in range(60)]
    write_as(name, path := storage.as_path(tmp_path / "written"), documents)
    assert [described(x, name) for x in read(path)] == [described(x, name) for x in documents]


def test_convert_says_what_is_lost_and_replaces_nothing(tmp_path, capsys):
    record = {"sentences": [["Oslo", "Bank"]], "ner": [[[0, 1, "ORG"], [0, 0, "LOC"]]]}
    source = save_records(tmp_path / "a.jsonl", [record | {"relations": [[[0, 1, 0, 0, "in"]]]}])
    words = "convert", f"--input={source}", f"--output={tmp_path}/b.jsonl", "--format=tokens"
    assert run_here(*words) == 0
    log = capsys.readouterr().err
    assert "cannot hold 1 of 2 entities" in log and "cannot hold 1 of 1 relations" in log
    assert entities(read(tmp_path / "b.jsonl")) == ["Oslo Bank"]
    (tmp_path / "b.jsonl").write_text("My own labels")
    assert "exists" in refusal(capsys, *words)
    words = f"--input={TOOLS}/shifted_offsets/gold.jsonl", f"--output={tmp_path}/brat"
    assert run_here("convert", *words, "--format=brat") == 0
    assert "cannot hold" not in capsys.readouterr().err
