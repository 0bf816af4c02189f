"""`suggest` picks texts and never passes its guesses off as labels, and `distil` trains on them."""

import json
import random
import shutil
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
import pytest

import spanbert_jax
from spanbert_jax.document import Document, Span
from spanbert_jax.labelling import selection
from spanbert_jax.labelling.known_names import Terms
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.metrics import span_in_context
from spanbert_jax.tasks.spans.entities.head import entity_losses
from spanbert_jax.tasks.spans.entities.metrics import count_error_kinds
from tests import toy_tasks
from tests.harness import assert_trees_close, printed, refusal, run_here, saved_state
from tests.stored.samples import STORED
from tests.tasks.test_frozen_layers import fast_command
from tests.tasks.test_streaming import MODELS, TAGGER, make_records, rows_in, write_lines

CLASSIFIER, EXTRACTOR = MODELS / "classification/onnx", STORED / "v3/extraction/onnx"
ENCODER = MODELS / "bert/onnx"


@pytest.fixture
def pile(tmp_path):
    return write_lines(tmp_path / "pile.jsonl", make_records(60))


def suggest(model, pile, output, *flags, count=5):
    paths = f"--model={model}", f"--input={pile}", f"--output={output}"
    return ["suggest", *paths, f"--count={count}", *flags]


def test_doubts_that_a_chosen_text_shares_count_for_less():
    texts = ["first text", "second one", "third thing", "First text!"]
    doubts = [{"a": 1.0}, {"a": 0.9}, {"b": 0.6}, {"c": 0.99}]
    assert list(selection.most_doubtful(texts, doubts, selection.SeenTexts([]))) == [0, 2, 1]


def test_variety_takes_one_text_from_each_cluster():
    rng = np.random.default_rng(0)
    vectors = np.eye(4)[np.arange(40) % 4] + rng.normal(0, 0.05, (40, 4))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    texts = ["a" * (n + 1) for n in range(40)]
    order = list(selection.most_typical(texts, vectors, 4, selection.SeenTexts(["a"])))
    assert {index % 4 for index in order[:4]} == {0, 1, 2, 3}
    assert sorted(order) == list(range(1, 40))


def test_a_shortlist_keeps_the_best_of_a_long_stream():
    shortlist, numbers = selection.Shortlist(3), random.Random(0).choices(range(50), k=500)
    for number in numbers:
        shortlist.offer(bytes([number]), number, number)
    assert shortlist.entries() == sorted(set(numbers), reverse=True)[:3]


@pytest.mark.parametrize(
    "table",
    [
        "New York,CITY\nNew York Times,ORG\nWHO,ORG\n北京,CITY\n",
        "\ufeffType;Name\r\nCITY;new york\r\n\r\nORG;New York Times\r\nORG;WHO\r\nCITY;北京",
    ],
)
def test_the_longest_known_name_is_marked_at_whole_words(table, tmp_path):
    (tmp_path / "terms.csv").write_bytes(table.encode())
    text = "🎉 The new york\r\ntimes, who left New Yorkers in New York, quotes WHO 在北京市"
    spans = Terms(str(tmp_path / "terms.csv")).annotate(Document("", "", text)).spans
    assert [(text[x.start : x.end], x.label) for x in spans] == [
        *[("new york\r\ntimes", "ORG"), ("New York", "CITY"), ("WHO", "ORG"), ("北京", "CITY")]
    ]


def test_a_name_with_two_types_is_refused(tmp_path):
    (tmp_path / "terms.tsv").write_text("Paris\tCITY\nparis\tPERSON\n")
    with pytest.raises(UserError, match="line 2: 'paris' already has the type CITY"):
        Terms(str(tmp_path / "terms.tsv"))


@pytest.mark.parametrize(
    ("model", "task"),
    [(TAGGER, "entities"), (CLASSIFIER, "classification"), (EXTRACTOR, "extraction")],
)
@pytest.mark.parametrize("tool", ["label_studio", "doccano", "prodigy", "brat", "jsonl"])
def test_suggestions_are_never_read_as_labels(model, task, tool, pile, tmp_path, capsys):
    output = tmp_path / {"label_studio": "out.json", "brat": "out"}.get(tool, "out.jsonl")
    command = suggest(model, pile, output, f"--format={tool}")
    if (task, tool) == ("classification", "brat"):
        assert "cannot label whole texts" in refusal(capsys, *command)
        return
    printed(capsys, *command)
    message = refusal(
        capsys, "score", f"--task={task}", f"--gold={output}", f"--predictions={output}"
    )
    assert "suggestions, which are no labels" in message or "no label" in message

    printed(capsys, *suggest(model, pile, tmp_path / "next.jsonl", f"--exclude={output}"))
    printed(capsys, *suggest(model, pile, tmp_path / "same.jsonl"))
    first, second = ({x["id"] for x in rows_in(tmp_path / f"{n}.jsonl")} for n in ("same", "next"))
    assert len(first) == len(second) == 5 and first.isdisjoint(second)


@pytest.mark.parametrize(
    ("tool", "added"), [("doccano", {"Comments": []}), ("prodigy", {"answer": "accept"})]
)
def test_a_tools_export_of_the_suggestions_has_the_models_entities(
    tool, added, pile, tmp_path, capsys
):
    printed(capsys, *suggest(TAGGER, pile, tmp_path / "out.jsonl", f"--format={tool}"))
    export = write_lines(
        tmp_path / "export.jsonl", [x | added for x in rows_in(tmp_path / "out.jsonl")]
    )
    assert printed(capsys, "evaluate", f"--model={TAGGER}", f"--data={export}")["f1"] == 100


def test_the_first_round_marks_known_names_and_keeps_them_text(pile, tmp_path, capsys):
    (tmp_path / "terms.csv").write_text('not 2,"<b>&""x"\n')
    flags = [f"--terms={tmp_path}/terms.csv"]
    printed(capsys, *suggest(ENCODER, pile, tmp_path / "out.json", *flags, count=20))
    texts = {record["id"]: record["text"] for record in rows_in(pile)}
    tasks = json.loads((tmp_path / "out.json").read_text())
    assert len(tasks) == 20 and any(task["predictions"] for task in tasks)
    for task in tasks:
        assert task["data"]["text"] == texts[task["data"]["id"]] and "annotations" not in task
        assert bool(task["predictions"]) == ("not 2" in task["data"]["text"])
    labels = ElementTree.parse(tmp_path / "out.xml").iter("Label")
    assert [label.get("value") for label in labels] == ['<b>&"x']


def test_the_first_round_suggests_the_nearest_class_name(tmp_path, capsys):
    (tmp_path / "pile.txt").write_text("the value\nclass object\n")
    flags = ["--labels=class_object,the_value"]
    printed(capsys, *suggest(ENCODER, tmp_path / "pile.txt", tmp_path / "out.jsonl", *flags))
    assert {(x["id"], x["predicted_label"]) for x in rows_in(tmp_path / "out.jsonl")} == {
        *[(0, "the_value"), (1, "class_object")]
    }


@pytest.mark.parametrize("model", [TAGGER, ENCODER])
def test_a_pile_with_too_little_to_pick_gets_a_clear_message(model, pile, tmp_path, capsys):
    output, empty = tmp_path / "out.jsonl", write_lines(tmp_path / "empty.txt", ["", " "])
    assert "is empty" in refusal(capsys, *suggest(model, empty, output))
    message = refusal(capsys, *suggest(model, pile, output, f"--exclude={pile}"))
    assert "All 60 texts of the pile are excluded" in message
    few = write_lines(tmp_path / "few.txt", ["the name is 1", "The name is 22.", "a class"])
    assert run_here(*suggest(model, few, output)) == 0
    assert "--count is 5, but only 2 texts remained" in capsys.readouterr().err


def test_errors_are_told_apart_by_kind():
    gold = [Span(0, 3, "A"), Span(4, 7, "A"), Span(8, 11, "A"), Span(12, 15, "A")]
    predicted = [Span(0, 3, "a"), Span(4, 7, "B"), Span(8, 10, "A"), Span(16, 19, "A")]
    documents = ([Document("", "", "x" * 20, spans=tuple(spans))] for spans in (gold, predicted))
    assert set(count_error_kinds(*documents).values()) == {1}


def test_a_soft_entity_label_is_a_cross_entropy_against_its_probability():
    probabilities = np.array([[[[0.2, 0.7, 0.1], [0.9, 0.05, 0.05]]]])
    targets = {"classes": jnp.array([[[1, 0]]]), "certainties": jnp.array([[[0.25, 1.0]]])}
    (losses,), _ = entity_losses(jnp.log(probabilities), targets)
    assert losses == pytest.approx(-0.25 * np.log(0.7) - 0.75 * np.log(0.2) - np.log(0.9))


@pytest.mark.slow
def test_the_report_finds_a_wrong_label_and_later_rounds_reuse_the_vectors(
    pretrained, pile, tmp_path, capsys
):
    records = [
        {"text": x["text"], "entities": [[len(x["text"]) - 4, len(x["text"]) - 3, "NUMBER"]]}
        for x in make_records(60)
    ]
    records[16]["entities"][0][2] = "<b>TYPO"
    data, run = write_lines(tmp_path / "labels.jsonl", records), tmp_path / "run"
    changes = {"cache_dir": tmp_path / "cache"}
    printed(capsys, *fast_command("entities", pretrained, data, run, changes))
    sections = (run / "report.md").read_text().split("\n## ")
    assert "from 12, " in sections[1] and (run / "learning_curve.png").read_bytes()[1:4] == b"PNG"
    assert "labels.jsonl, line 17: labelled <b>TYPO, but predicted NUMBER" in sections[-1]
    assert all(line.startswith("    ") for x in sections for line in x.split("\n") if "<b>" in line)

    cache, picks = f"--config.cache_dir={tmp_path}/cache", []
    for model in (run, run, shutil.copytree(run, tmp_path / "copy")):
        printed(capsys, *suggest(model, pile, tmp_path / "out.jsonl", cache))
        (stored,) = tmp_path.glob("cache/word_vectors/*")
        picks.append((rows_in(tmp_path / "out.jsonl"), stored.stat().st_mtime_ns))
    assert picks[0] == picks[1] == picks[2]
    tagged = spanbert_jax.load(run).tag([row["text"] for row in picks[0][0]])
    for row, entities in zip(picks[0][0], tagged, strict=True):
        scores = [entity["score"] for entity in row["predicted_entities"]]
        assert scores == pytest.approx([entity.score for entity in entities], abs=1e-4)


def distil(teacher, pile, workdir, *flags):
    settings = ["train.steps=150", "train.learning_rate=3e-3", "checkpoint.every=100"]
    paths = f"--teacher={teacher}", f"--input={pile}", f"--workdir={workdir}"
    return ["distil", *paths, *(f"--config.{setting}" for setting in settings), *flags]


@pytest.mark.slow
def test_a_student_tags_as_its_teacher_resumes_and_never_sees_validation_texts(
    pretrained, tmp_path, capsys
):
    valid, run = toy_tasks.write_entities(tmp_path / "valid.jsonl", 30, 1), tmp_path / "run"
    texts = [x["text"] for x in rows_in(toy_tasks.write_entities(tmp_path / "all.jsonl", 300, 0))]
    held_out = [x["text"] for x in rows_in(valid)]
    pile = write_lines(tmp_path / "pile.txt", texts + [text.upper() for text in held_out])
    command = distil(TAGGER, pile, run, f"--student={pretrained}", f"--config.data.valid={valid}")
    command.append("--config.train.valid_every=150")
    result = printed(capsys, *command)
    assert result["student"]["score"] > result["teacher"]["score"] - 5 > 75
    taught = {row["text"].lower() for row in rows_in(run / "teacher/labels.jsonl")}
    assert taught == set(texts) - set(held_out)

    finished = saved_state(run, 150)
    shutil.rmtree(run / "checkpoints/150")
    (run / "results.json").unlink()
    printed(capsys, *command)
    assert_trees_close(saved_state(run, 150), finished)
    write_lines(pile, texts[1:])
    assert "another teacher, pile or labelled texts" in refusal(capsys, *command)


@pytest.mark.slow
def test_a_student_learns_a_classifiers_probabilities(pretrained, tmp_path, capsys):
    """The teacher is unsure of every text, so its decisions alone would teach something else."""
    records = [{"text": x["text"], "label": "aab"[n % 3]} for n, x in enumerate(make_records(30))]
    data, teacher = write_lines(tmp_path / "labels.jsonl", records), tmp_path / "teacher"
    changes = {"train.learning_rate": 2e-3, "data.valid": data}
    printed(capsys, *fast_command("classification", pretrained, data, teacher, changes))
    pile = write_lines(tmp_path / "pile.jsonl", make_records(400))
    result = printed(capsys, *distil(teacher, pile, tmp_path / "run", f"--student={pretrained}"))
    assert result["scored_on"] == "the teacher's labels" and result["teacher"]["score"] == 100
    texts = [record["text"] for record in rows_in(pile)]
    taught, learnt = (
        np.array([x.probabilities["a"] for x in spanbert_jax.load(model).classify(texts)])
        for model in (teacher, tmp_path / "run")
    )
    assert np.abs(taught - learnt).mean() < np.abs(taught - taught.round()).mean() / 3


def test_a_quoted_span_has_only_whole_words_around_it():
    text = "epithelial " * 20 + "aspirin, " + "syndrome " * 20
    quoted = span_in_context(text, 220, 227)
    assert quoted == "... " + "epithelial " * 7 + "[aspirin], " + "syndrome " * 8 + "..."
    assert span_in_context("Take aspirin.", 5, 12) == "Take [aspirin]."
