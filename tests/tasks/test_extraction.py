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
from spanbert_jax.config.keys import to_config
from spanbert_jax.document import Document, Relation, Span
from spanbert_jax.runtime import storage
from spanbert_jax.tasks import commands
from spanbert_jax.tasks.creation import create_task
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
from tests.saving import save_records

TOOLS, GOALS = ["class", "module", "method", "function"], ["name", "value", "string", "list"]
STEPS = 70
TEXT = "The module is for the name. It calls a class and a method."


def toy_abstract(rng, number):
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


def train_command(pretrained, folder, workdir):
    changes = {"data.valid": folder / "valid.jsonl", "train.head_learning_rate": 1e-2}
    changes |= {"entities.ffnn_size": 32, "extraction.ffnn_size": 32, "train.batch_size": 8}
    changes |= {"train.steps": STEPS, "train.valid_every": STEPS}
    changes |= {"checkpoint.every": STEPS - 3, "mesh.fsdp": -1}
    return finetune_command("extraction", pretrained, folder / "train.jsonl", workdir, changes)


def without(record, *fields):
    return {name: value for name, value in record.items() if name not in fields}


def score(capsys, folder, gold, predicted, *flags):
    """Runs `spanbert score` on one gold record and one predicted record."""
    gold_file = save_records(folder / "gold.jsonl", [gold])
    predictions = save_records(folder / "predicted.jsonl", [predicted])
    files = f"--gold={gold_file}", f"--predictions={predictions}"
    return printed(capsys, "score", "--task=extraction", *files, *flags)


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("extraction"), random.Random(0)
    for name, count in [("train", 100), ("valid", 12)]:
        save_records(folder / f"{name}.jsonl", [toy_abstract(rng, n) for n in range(count)])
    assert run_here(*train_command(pretrained, folder, folder / "run")) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return spanbert_jax.load(run)


@pytest.fixture(scope="module")
def predictor(model):
    """The loaded model's predictor, which lets the commands' functions share its compiled code."""
    return model._predictor


def test_an_onnx_export_is_checked_on_all_it_finds_and_extracts_the_same(
    run, model, tmp_path, capsys
):
    flags = f"--output={tmp_path}", "--format=onnx", f"--data={run.parent / 'valid.jsonl'}"
    assert run_here("export", f"--model={run}", *flags) == 0
    # Each of the 12 texts has five entities, four relations and one coreference link.
    assert "on 100.0% of 120 decisions" in capsys.readouterr().err
    served = spanbert_jax.load(tmp_path).extract(TEXT).scored_triples()
    assert served == pytest.approx(model.extract(TEXT).scored_triples(), abs=1e-4)


def test_two_models_disagree_on_each_entity_relation_or_link_that_only_one_finds():
    task = create_task(to_config({"task": "extraction"}))
    tool, goal, pronoun = Span(4, 10, "Tool"), Span(22, 26, "Goal"), Span(28, 30, "Generic")
    relation = Relation(tool, goal, "FOR")
    retyped = pronoun._replace(label="Tool")
    found = Document(
        id="",
        location="",
        text=TEXT,
        spans=(tool, goal, pronoun),
        relations=(relation,),
        clusters=[[tool[:2], pronoun[:2]]],
        scores=dict.fromkeys([tool, goal, pronoun, retyped, relation], 1.0),
    )

    def agreement(first, second):
        rows = task.user_interface.decisions(first, second, task.context)
        return sorted(row.correct for row in rows)

    # The two pairs that neither model relates are not counted.
    assert agreement(found, found) == [True] * 5
    for change in ({"spans": (tool, goal, retyped)}, {"relations": ()}, {"clusters": []}):
        assert agreement(found, found.replace(**change)) == [False] + [True] * 4
    assert agreement(found.replace(spans=(tool, goal)), found) == [False] + [True] * 4


def test_plain_text_gives_triples_with_the_pronoun_resolved(model):
    found = model.extract(TEXT)
    assert found.triples() == [
        ("module", "FOR", "name"),
        ("module", "CALLS", "class"),
        ("module", "CALLS", "method"),
        ("class", "CONJUNCTION", "method"),
    ]
    (cluster,) = found.clusters
    assert [(mention.start, mention.end) for mention in cluster] == [(4, 10), (28, 30)]
    assert all(TEXT[entity.start : entity.end] == entity.text for entity in found.entities)
    assert found.relations[1].subject.text == "It" and 0.4 < found.relations[1].score <= 1


def test_an_export_extracts_the_same_alone_or_among_other_texts(run, model, tmp_path, capsys):
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}/export")
    exported, alone = spanbert_jax.load(tmp_path / "export"), model.extract(TEXT)
    empty, among, _ = exported.extract(["", TEXT, "The class is for the list."])
    assert among.scored_triples() == pytest.approx(alone.scored_triples(), abs=1e-5)
    assert (empty.entities, empty.triples()) == ([], [])
    assert exported.tag(TEXT) == alone.entities


def test_a_text_of_many_windows_has_relations_from_its_start_to_its_end(model):
    text = " ".join([TEXT] * 200)
    starts = [relation.subject.start for relation in model.extract(text).relations]
    assert len({start * 10 // len(text) for start in starts}) == 10


def test_a_resumed_run_ends_with_exactly_the_same_state(run, pretrained, tmp_path):
    ignore = shutil.ignore_patterns(str(STEPS), "results.json")
    shutil.copytree(run, tmp_path / "run", ignore=ignore)
    assert run_here(*train_command(pretrained, run.parent, tmp_path / "run")) == 0
    assert_trees_close(saved_state(tmp_path / "run", STEPS), saved_state(run, STEPS))


@pytest.mark.parametrize("name", ["dygie", "spert", "brat", "doccano", "prodigy"])
def test_predictions_keep_the_inputs_format_and_score_as_evaluate_does(
    name, run, predictor, tmp_path, capsys
):
    gold, output = run.parent / "valid.jsonl", tmp_path / "predicted"
    if name != "dygie":
        converted = tmp_path / "gold"
        printed(capsys, "convert", f"--input={gold}", f"--output={converted}", f"--format={name}")
        gold = converted
    evaluated = commands.evaluate(predictor, str(gold))
    commands.predict_files(predictor, str(gold), storage.as_path(output), {})
    files = f"--gold={gold}", f"--predictions={output}"
    scored = printed(capsys, "score", "--task=extraction", *files)
    assert scored.items() <= evaluated.items()
    assert scored["strict_relation_f1"] > 90
    # The model predicts clusters, but SpERT's format has no gold ones to score them against.
    assert "conll_f1" not in evaluated if name == "spert" else scored["conll_f1"] > 90


@pytest.mark.parametrize(
    ("changes", "scored_kinds"),
    [
        ({"clusters": []}, {"entity", "relation"}),
        ({"relations": [[], []]}, {"entity", "conll"}),
        ({"ner": [[], []], "relations": [[], []]}, {"conll"}),
    ],
)
def test_only_the_kinds_of_annotation_that_the_gold_has_are_scored(
    changes, scored_kinds, tmp_path, capsys
):
    predicted = toy_abstract(random.Random(0), 0)
    metrics = score(capsys, tmp_path, predicted | changes, predicted)
    assert {
        kind for kind in ("entity", "relation", "conll") if kind in str(list(metrics))
    } == scored_kinds
    assert all(metrics[f"{kind}_f1"] == 100 for kind in scored_kinds)


def test_no_checkpoint_is_selected_by_annotations_that_the_validation_data_lacks(
    pretrained, tmp_path, capsys
):
    records = [toy_abstract(random.Random(n), n) for n in range(4)]
    save_records(tmp_path / "train.jsonl", [without(record, "relations") for record in records])
    save_records(tmp_path / "valid.jsonl", [without(records[0], "clusters")])
    message = refusal(capsys, *train_command(pretrained, tmp_path, tmp_path / "run"))
    assert "lacks the annotations that conll_f1" in message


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
    assert [row["subject"] for row in rows] == ["module", "module", "module", "class"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left_out", "metric"),
    [(("ner", "relations"), "conll_f1"), (("clusters", "relations"), "entity_f1")],
)
def test_training_learns_whichever_annotations_the_data_has(
    left_out, metric, pretrained, tmp_path, capsys
):
    rng = random.Random(0)
    for name, count in [("train", 40), ("valid", 12)]:
        records = [without(toy_abstract(rng, n), *left_out) for n in range(count)]
        save_records(tmp_path / f"{name}.jsonl", records)
    results = printed(capsys, *train_command(pretrained, tmp_path, tmp_path / "run"))
    assert results[metric] > 90
    assert [name for name in results if name.endswith("_f1")] == [metric]
    found = spanbert_jax.load(tmp_path / "run").extract(TEXT)
    assert not found.relations
    assert bool(found.clusters) != bool(found.entities)


def test_the_scores_equal_those_of_a_case_worked_by_hand(tmp_path, capsys):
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
    found = score(capsys, tmp_path, gold, predicted)
    # MUC is 2/3. B-cubed has precision 4/9 and recall 1, and CEAF-e is 4/5.
    expected = {"entity_f1": 6 / 9, "relation_f1": 4 / 7, "strict_relation_f1": 2 / 7}
    expected |= {"relation_precision": 2 / 3, "conll_f1": (2 / 3 + 8 / 13 + 4 / 5) / 3}
    assert {name: found[name] / 100 for name in expected} == pytest.approx(expected)
    symmetric = "--config.extraction.symmetric=uses,compare"
    assert score(capsys, tmp_path, gold, predicted, symmetric)["relation_precision"] == 100


def test_a_cluster_outside_the_text_is_refused(tmp_path, capsys):
    record = toy_abstract(random.Random(0), 0) | {"clusters": [[[1, 99]]]}
    file = save_records(tmp_path / "a.jsonl", [record])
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

    mentions = []
    for (before, first, last, after), kind in zip(places, types, strict=True):
        mean = vectors[first : last + 1].mean(axis=0)
        projected = layer("mentions", *vectors[[before, first, last, after]], mean)
        mentions.append(np.maximum(projected + weights["types"]["embedding"][kind], 0))
    logits = pair_logits(weights, vectors, places, types, pairs, cues)
    for (first, second), pair_cues, found in zip(pairs, cues, logits, strict=True):
        earlier, later = mentions[first], mentions[second]
        between = vectors[places[first, 2] + 1 : places[second, 1]]
        mean = between.sum(axis=0) / max(len(between), 1)
        hidden = layer("hidden", earlier, later, earlier * later, mean)
        hidden += weights["cues"]["embedding"][pair_cues].sum(axis=0)
        np.testing.assert_allclose(found, layer("output", np.maximum(hidden, 0)))


@pytest.mark.parametrize(
    ("mentions", "best"),
    [
        (["framework", "BERT", "It"], "BERT"),
        (["Bo", "She", "herself"], "Bo"),
        (["algorithm", "beam search"], "beam search"),
    ],
)
def test_a_cluster_is_named_by_its_most_informative_mention(mentions, best):
    text = "|".join([*mentions, "x"])
    spans = tuple(Span(*match.span(), "A") for match in re.finditer("[^|]+", text))
    *cluster, other = spans
    relation = Relation(cluster[-1], other, "R")
    annotations = {
        "spans": spans,
        "relations": (relation,),
        "clusters": [[span[:2] for span in cluster]],
    }
    scores = dict.fromkeys([*spans, relation], 1.0)
    document = Document(id="", location="", text=text, scores=scores, **annotations)
    assert Extraction.from_document(document, []).triples() == [(best, "R", "x")]


def test_triples_merge_repeats_and_a_page_keeps_text_as_text():
    text = "<b>Ada King</b> & Bo. Bo & she, the engine's first programmer."
    places = [match.span() for match in re.finditer("Ada King|Bo|she|the engine.*mer", text)]
    ada, bo, again, she, role = (Span(*edges, "<i>") for edges in places)
    relations = {Relation(ada, bo, "<&>"): 0.5, Relation(again, she, "<&>"): 0.9}
    document = Document(
        id="",
        location="",
        text=text,
        spans=(ada, bo, again, she, role),
        relations=tuple(relations),
        clusters=[[ada[:2], she[:2], role[:2]]],
        scores=dict.fromkeys([ada, bo, again, she, role], 1.0) | relations,
    )
    assert Extraction.from_document(document, []).triples() == [
        ("Ada King", "<&>", "Bo"),
        ("Bo", "<&>", "Ada King"),
    ]
    merged = Extraction.from_document(document, ["<&>"])
    assert merged.scored_triples() == {("Ada King", "<&>", "Bo"): 0.9}
    assert "<b>" not in merged.html() and "<i>" not in merged.html()
    picture = ElementTree.fromstring(re.search("<svg.*?</svg>", merged.html())[0])
    assert [node.text.replace("\xa0", " ") for node in picture.iter("text")] == [
        "Ada King",
        "</b> & ",
        "Bo",
        "<&>",
    ]
