"""Entities, relations and clusters from one model."""

import csv
import json
import random
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import spanbert_jax
from spanbert_jax.document import Document, Relation, Span
from spanbert_jax.tasks.spans.extraction.pairs import pair_logits
from spanbert_jax.tasks.spans.extraction.results import Extraction
from tests.harness import (
    assert_trees_close,
    finetune_command,
    printed,
    refusal,
    run_here,
    saved_state,
)

TOOLS, GOALS = ["class", "module", "method", "function"], ["name", "value", "string", "list"]
TEXT = "The module is for the name. It calls a class and a method."


def abstract(rng, number):
    """Two sentences, with a relation in either direction, a symmetric one, and a pronoun."""
    (tool, first, second), goal = rng.sample(TOOLS, 3), rng.choice(GOALS)
    is_forwards = rng.random() < 0.5
    opening = f"The {tool} is for the {goal} ." if is_forwards else f"The {goal} is by the {tool} ."
    at, other = (1, 5) if is_forwards else (5, 1)
    return {
        "doc_key": str(number),
        "sentences": [opening.split(), f"It calls a {first} and a {second} .".split()],
        "ner": [
            [[at, at, "Tool"], [other, other, "Goal"]],
            [[7, 7, "Generic"], [10, 10, "Tool"], [13, 13, "Tool"]],
        ],
        "relations": [
            [[at, at, other, other, "FOR"]],
            [[7, 7, 10, 10, "CALLS"], [7, 7, 13, 13, "CALLS"], [10, 10, 13, 13, "CONJUNCTION"]],
        ],
        "clusters": [[[at, at], [7, 7]]],
    }


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def command(pretrained, folder, workdir):
    changes = {"data.valid": folder / "valid.jsonl", "train.head_learning_rate": 1e-2}
    changes |= {"entities.ffnn_size": 32, "extraction.ffnn_size": 32, "train.batch_size": 8}
    changes |= {"checkpoint.every": 140, "mesh.fsdp": -1}
    return finetune_command("extraction", pretrained, folder / "train.jsonl", workdir, changes)


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("extraction"), random.Random(0)
    for name, count in [("train", 100), ("valid", 12)]:
        save(folder / f"{name}.jsonl", (abstract(rng, n) for n in range(count)))
    assert run_here(*command(pretrained, folder, folder / "run")) == 0
    return folder / "run"


def test_an_onnx_export_extracts_the_same(run, tmp_path, capsys):
    flags = f"--output={tmp_path}", "--format=onnx", f"--data={run.parent / 'valid.jsonl'}"
    assert run_here("export", f"--model={run}", *flags) == 0
    assert "on 100.0% of 48 decisions" in capsys.readouterr().err
    served, original = (
        spanbert_jax.load(x).extract(TEXT).scored_triples() for x in (tmp_path, run)
    )
    assert served == pytest.approx(original, abs=1e-4)


def test_plain_text_gives_triples_with_the_pronoun_resolved(run):
    found = spanbert_jax.load(run).extract(TEXT)
    assert found.triples() == [
        ("module", "FOR", "name"),
        ("module", "CALLS", "class"),
        ("module", "CALLS", "method"),
        ("class", "CONJUNCTION", "method"),
    ]
    assert [[(x.start, x.end) for x in cluster] for cluster in found.clusters] == [
        [(4, 10), (28, 30)]
    ]
    assert all(TEXT[x.start : x.end] == x.text for x in found.entities)
    assert found.relations[1].subject.text == "It" and 0.4 < found.relations[1].score <= 1


def test_an_export_extracts_the_same_alone_or_among_other_texts(run, tmp_path, capsys):
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}/export")
    model, alone = spanbert_jax.load(tmp_path / "export"), spanbert_jax.load(run).extract(TEXT)
    empty, among, _ = model.extract(["", TEXT, "The class is for the list."])
    assert among.scored_triples() == pytest.approx(alone.scored_triples(), abs=1e-5)
    assert (empty.entities, empty.triples()) == ([], [])
    assert model.tag(TEXT) == alone.entities


def test_a_text_of_many_windows_has_relations_from_its_start_to_its_end(run):
    text = " ".join([TEXT] * 200)
    starts = [x.subject.start for x in spanbert_jax.load(run).extract(text).relations]
    assert len({start * 10 // len(text) for start in starts}) == 10


def test_it_resumes_exactly(run, pretrained, tmp_path):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("150", "results.json"))
    assert run_here(*command(pretrained, run.parent, tmp_path / "run")) == 0
    assert_trees_close(saved_state(tmp_path / "run", 150), saved_state(run, 150))


@pytest.mark.parametrize("name", ["dygie", "spert", "brat", "doccano", "prodigy"])
def test_predictions_keep_the_inputs_format_and_score_as_evaluate_does(name, run, tmp_path, capsys):
    gold, output = run.parent / "valid.jsonl", tmp_path / "predicted"
    if name != "dygie":
        words = f"--input={gold}", f"--output={(gold := tmp_path / 'gold')}", f"--format={name}"
        printed(capsys, "convert", *words)
    expected = printed(capsys, "evaluate", f"--model={run}", f"--data={gold}")
    printed(capsys, "predict", f"--model={run}", f"--input={gold}", f"--output={output}")
    files = f"--gold={gold}", f"--predictions={output}"
    scored = printed(capsys, "score", "--task=extraction", *files)
    assert scored.items() <= expected.items()
    assert scored["strict_relation_f1"] > 90
    assert name != "dygie" or scored["conll_f1"] > 90


def test_plain_text_becomes_records_a_table_of_triples_and_a_page(run, tmp_path, capsys):
    (tmp_path / "a.txt").write_text(TEXT)
    words = "predict", f"--model={run}", f"--input={tmp_path}/a.txt"
    printed(capsys, *words, f"--output={tmp_path}/a.jsonl", f"--html={tmp_path}/a.html")
    record = json.loads((tmp_path / "a.jsonl").read_text())
    first = record["relations"][0]
    names = [record["entities"][first[key]]["text"] for key in ("from_id", "to_id")]
    assert (names, record["clusters"]) == (["module", "name"], [[[4, 10], [28, 30]]])
    assert (tmp_path / "a.html").read_text().count("<path") == 4
    printed(capsys, *words, f"--output={tmp_path}/a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert [x["subject"] for x in rows] == ["module", "module", "module", "class"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left_out", "metric"),
    [(("ner", "relations"), "conll_f1"), (("clusters", "relations"), "entity_f1")],
)
def test_it_learns_whichever_annotations_the_data_has(
    left_out, metric, pretrained, tmp_path, capsys
):
    rng = random.Random(0)
    for name in ("train", "valid"):
        records = (abstract(rng, n).items() for n in range(40))
        save(
            tmp_path / f"{name}.jsonl", ({k: x for k, x in y if k not in left_out} for y in records)
        )
    assert printed(capsys, *command(pretrained, tmp_path, tmp_path / "run"))[metric] > 90
    found = spanbert_jax.load(tmp_path / "run").extract(TEXT)
    assert not found.relations
    assert bool(found.clusters) != bool(found.entities)


def test_the_scores_of_a_case_worked_by_hand(tmp_path, capsys):
    words = {"sentences": [list("abcdefgh")]}
    gold = words | {
        "ner": [[[0, 0, "A"], [1, 2, "A"], [2, 2, "B"], [4, 4, "B"]]],
        "relations": [
            [
                [0, 0, 1, 2, "USES"],
                [0, 0, 1, 2, "HAS"],
                [2, 2, 4, 4, "COMPARE"],
                [4, 4, 0, 0, "USES"],
            ]
        ],
        "clusters": [[[0, 0], [4, 4]]],
    }
    predicted = words | {
        "ner": [[[0, 0, "A"], [1, 2, "B"], [2, 2, "B"], [4, 4, "B"], [6, 6, "A"]]],
        "relations": [
            [
                [0, 0, 1, 2, "USES"],  # It is right, but its object has the wrong type.
                [4, 4, 2, 2, "COMPARE"],  # These two are one relation, and right.
                [2, 2, 4, 4, "COMPARE"],
                [0, 0, 4, 4, "USES"],  # Its direction is wrong.
            ]
        ],
        "clusters": [[[0, 0], [4, 4], [6, 6]]],
    }
    files = [f"--gold={save(tmp_path / 'g', [gold])}"]
    files += [f"--predictions={save(tmp_path / 'p', [predicted])}"]
    found = printed(capsys, "score", "--task=extraction", *files)
    # MUC is 2/3. B-cubed has precision 4/9 and recall 1, and CEAF-e is 4/5.
    expected = {"entity_f1": 6 / 9, "relation_f1": 4 / 7, "strict_relation_f1": 2 / 7}
    expected |= {"relation_precision": 2 / 3, "conll_f1": (2 / 3 + 8 / 13 + 4 / 5) / 3}
    assert {name: found[name] / 100 for name in expected} == pytest.approx(expected)
    files += ["--config.extraction.symmetric=uses,compare"]
    assert printed(capsys, "score", "--task=extraction", *files)["relation_precision"] == 100


def test_a_cluster_outside_the_text_is_refused(tmp_path, capsys):
    file = save(tmp_path / "a.jsonl", [abstract(random.Random(0), 0) | {"clusters": [[[1, 99]]]}])
    message = refusal(
        capsys, "score", "--task=extraction", f"--gold={file}", f"--predictions={file}"
    )
    assert "line 1: 'clusters' must be" in message


def test_the_pair_scorer_equals_a_plain_loop():
    rng = np.random.default_rng(0)
    layers = {"mentions": (15, 4), "hidden": (15, 4), "output": (4, 5)}
    weights = {
        name: {"kernel": rng.normal(size=shape), "bias": rng.normal(size=shape[1])}
        for name, shape in layers.items()
    } | {name: {"embedding": rng.normal(size=(6, 4))} for name in ("types", "cues")}
    vectors, types = rng.normal(size=(9, 3)), np.array([2, 0, 1])
    places = np.array([[0, 0, 2, 3], [0, 1, 1, 2], [5, 6, 8, 8]])
    pairs, cues = np.array([[0, 1], [0, 2], [1, 2]]), rng.integers(6, size=(3, 2))

    def layer(name, *parts):
        return np.concatenate(parts) @ weights[name]["kernel"] + weights[name]["bias"]

    spans = [
        layer("mentions", *vectors[x], vectors[x[1] : x[2] + 1].mean(axis=0))
        + weights["types"]["embedding"][kind]
        for x, kind in zip(places, types, strict=True)
    ]
    logits = pair_logits(weights, vectors, places, types, pairs, cues)
    for (first, second), own, found in zip(pairs, cues, logits, strict=True):
        a, b = np.maximum(spans[first], 0), np.maximum(spans[second], 0)
        between = vectors[places[first, 2] + 1 : places[second, 1]]
        hidden = layer("hidden", a, b, a * b, between.sum(axis=0) / max(len(between), 1))
        hidden += weights["cues"]["embedding"][own].sum(axis=0)
        np.testing.assert_allclose(found, layer("output", np.maximum(hidden, 0)))


@pytest.mark.parametrize(
    ("mentions", "best"),
    [
        (["framework", "BERT", "It"], "BERT"),
        (["Bo", "She", "herself"], "Bo"),
        (["algorithm", "beam search"], "beam search"),
    ],
)
def test_a_cluster_is_named_by_its_most_telling_mention(mentions, best):
    text = "|".join([*mentions, "x"])
    *own, other = spans = tuple(Span(*x.span(), "A") for x in re.finditer("[^|]+", text))
    relation = Relation(own[-1], other, "R")
    annotations = {
        "spans": spans,
        "relations": (relation,),
        "span_clusters": [[x[:2] for x in own]],
    }
    scores = dict.fromkeys([*spans, relation], 1.0)
    document = Document(id="", location="", text=text, scores=scores, **annotations)
    assert Extraction.of(document, []).triples() == [(best, "R", "x")]


def test_triples_merge_repeats_and_a_page_keeps_text_as_text():
    text = "<b>Ada King</b> & Bo. Bo & she, the engine's first programmer."
    places = [x.span() for x in re.finditer("Ada King|Bo|she|the engine.*mer", text)]
    ada, bo, again, she, role = (Span(*x, "<i>") for x in places)
    relations = {Relation(ada, bo, "<&>"): 0.5, Relation(again, she, "<&>"): 0.9}
    document = Document(
        id="",
        location="",
        text=text,
        spans=(ada, bo, again, she, role),
        relations=tuple(relations),
        span_clusters=[[ada[:2], she[:2], role[:2]]],
        scores=dict.fromkeys([ada, bo, again, she, role], 1.0) | relations,
    )
    assert Extraction.of(document, []).triples() == [
        ("Ada King", "<&>", "Bo"),
        ("Bo", "<&>", "Ada King"),
    ]
    merged = Extraction.of(document, ["<&>"])
    assert merged.scored_triples() == {("Ada King", "<&>", "Bo"): 0.9}
    assert "<b>" not in merged.html() and "<i>" not in merged.html()
    picture = ElementTree.fromstring(re.search("<svg.*?</svg>", merged.html())[0])
    assert [x.text.replace("\xa0", " ") for x in picture.iter("text")] == [
        "Ada King",
        "</b> & ",
        "Bo",
        "<&>",
    ]
