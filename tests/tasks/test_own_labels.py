"""finetune/classification: sets of labels, class weights, and looking at errors."""

import csv
import json

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics as reference

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.config.files import read_config
from spanbert_jax.formats.labels.cells import LabelSet, members
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.training.job import without_tables
from tests.harness import finetune_command, printed
from tests.parts import documents_in, learn, metrics_of
from tests.toy_tasks import write_label_sets

SETS = [["a", "b"], ["a"], [], ["b"]]


def learnt(path, content, changes=None):
    path.write_text(content)
    settings = {f"classification.{key}": value for key, value in (changes or {}).items()}
    task = create_task(read_config("finetune/classification", settings | {"data.max_length": 64}))
    examples = documents_in(task, path, "data.train")
    learn(task, examples)
    return task, examples


def table(header, *cells):
    return "".join(f"text {n}\t{x}\n" for n, x in enumerate(cells)).join([f"text\t{header}\n", ""])


@pytest.mark.parametrize(
    ("content", "changes", "expected"),
    [
        (table("labels", *SETS), {}, SETS),
        (table("tags", "b|a", "a", "", "b"), {}, SETS),
        (table("tags", "b, a", "a", "", "b"), {}, SETS),
        (table("tags", "b a", "a", "", "b"), {"separator": " "}, SETS),
        (table("a\tb", "1\t1", "1\t0", "0\t0", "0\t1"), {"label_column": "a,b"}, SETS),
        (table("labels", [1, 1], [1, 0], [0, 0]), {}, [["0", "1"], ["0"], []]),
        (table("tags", "a", "", "b"), {"multi_label": True}, [["a"], [], ["b"]]),
        (table("labels", "0,2", "1"), {"multi_label": True}, [["0", "2"], ["1"]]),
    ],
)
def test_sets_of_labels_are_read_however_they_are_written(content, changes, expected, tmp_path):
    task, examples = learnt(tmp_path / "a.tsv", content, changes)
    assert task.context.state.multi_label
    assert task.context.state.labels == sorted({x for own in expected for x in own})
    assert [members(x.label) for x in examples] == expected


@pytest.mark.parametrize(
    ("labels", "cells", "expected"),
    [
        (["a;b", "c"], ["a;b,c"], [["a;b", "c"]]),
        (["a", "b"], ["a", ""], [["a"], []]),
        (["a", "b"], [[1, 1], [0, 1]], [["a", "b"], ["b"]]),
        (["0", "1", "2"], [[0, 1]], [["0", "1"]]),
    ],
)
def test_a_models_labels_settle_what_a_cell_means(labels, cells, expected, tmp_path):
    task, _ = learnt(tmp_path / "a.tsv", table("labels", labels, labels[:1]))
    (tmp_path / "b.tsv").write_text(table("labels", *cells))
    examples = documents_in(task, tmp_path / "b.tsv", "--data")
    assert [members(x.label) for x in examples] == expected


@pytest.mark.parametrize(
    "cells", [("fine, maybe", "bad"), ("C#", "C"), (["a"], ["b"]), ([1, 0], [0, 1])]
)
def test_one_label_each_is_no_set(cells, tmp_path):
    task, _ = learnt(tmp_path / "a.tsv", table("label", *cells))
    assert (task.context.state.multi_label, len(task.context.state.labels)) == (False, 2)
    assert task.best_metric == "macro_f1"


@pytest.mark.parametrize(
    ("cells", "changes", "message"),
    [
        (("0,2", "1"), {}, "classification.multi_label=true"),
        (("a|b", "a|c", "a"), {}, "could be one class or several"),
        (SETS, {"multi_label": False}, "line 2: several labels"),
        ("ab", {"class_weights": "c:2"}, "class_weights has 'c:2'"),
        ("ab", {"label_column": "kind"}, "--config.classification.label_column"),
    ],
)
def test_what_is_unclear_is_refused(cells, changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        learnt(tmp_path / "a.tsv", table("label", *cells), changes)


@pytest.mark.parametrize(
    ("cells", "setting", "targets", "expected"),
    [
        ("aaab", "balanced", [[0], [1]], [2 / 3, 2]),
        ("aaab", "B:5", [[0], [1]], [1, 5]),
        ([["a", "b"], "a", "a", []], "balanced", [[1, 0], [0, 1]], [(1 / 3 + 1) / 2, (1 + 3) / 2]),
    ],
)
def test_class_weights_scale_the_loss(cells, setting, targets, expected, tmp_path):
    task, _ = learnt(tmp_path / "a.tsv", table("label", *cells), {"class_weights": setting})
    losses, _ = task.loss(jnp.zeros((1, 2, 2)), {"of_input": jnp.array([targets], float)})
    assert losses[0] / np.log(2) == pytest.approx(np.array(expected))


def test_metrics_equal_scikit_learns(tmp_path):
    gold, given = np.random.default_rng(0).random((2, 60, 4)) < 0.4
    task, examples = learnt(tmp_path / "a.tsv", table("labels", *gold.astype(int).tolist()))
    answers = [LabelSet.of(map(str, np.flatnonzero(own))) for own in given]
    assert without_tables(metrics_of(task, examples, "label", answers)) == pytest.approx(
        {f"{x}_f1": 100 * reference.f1_score(gold, given, average=x) for x in ("macro", "micro")}
        | {"accuracy": 100 * reference.accuracy_score(gold, given)}
    )
    gold, given = np.random.default_rng(0).choice(list("abc"), (2, 60)).tolist()
    task, examples = learnt(tmp_path / "a.tsv", table("label", *gold))
    metrics = metrics_of(task, examples, "label", given)
    rows, counts = (metrics[name].values() for name in ("by_class", "confusion"))
    assert [[*x.values()] for x in counts] == reference.confusion_matrix(gold, given).tolist()
    found = [[x["precision"] / 100, x["recall"] / 100, x["f1"] / 100, x["gold"]] for x in rows]
    np.testing.assert_allclose(
        np.transpose(found), reference.precision_recall_fscore_support(gold, given)
    )


def test_sets_are_learnt_predicted_scored_and_exported(pretrained, tmp_path, capsys):
    train, valid = (write_label_sets(tmp_path / f"{n}.jsonl", n, n) for n in (200, 40))
    run, export, output = tmp_path / "run", tmp_path / "export", tmp_path / "out.csv"
    command = finetune_command(
        "classification",
        pretrained,
        train,
        run,
        {"data.valid": valid, "train.steps": 100, "train.learning_rate": 3e-3},
    )
    assert printed(capsys, *command)["macro_f1"] > 95
    evaluated = printed(capsys, "evaluate", f"--model={run}", f"--data={valid}")
    assert list(evaluated["by_class"]) == ["NOT", "WITH"]
    predict = "predict", f"--model={run}", f"--input={valid}", f"--output={output}"
    printed(capsys, *predict)
    assert output.read_text().startswith("index,prediction\n")
    files = f"--gold={valid}", f"--predictions={output}"
    assert printed(capsys, "score", "--task=classification", *files).items() <= evaluated.items()
    printed(capsys, *predict, "--side-by-side")
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [json.loads(x["gold"]) for x in rows] == [
        sorted(json.loads(line)["labels"]) for line in valid.read_text().splitlines()
    ]
    assert 100 * np.mean([x["correct"] == "true" for x in rows]) == evaluated["accuracy"]

    printed(capsys, "export", f"--model={run}", f"--output={export}")
    theirs = json.loads((export / "config.json").read_text())
    del theirs["spanbert_jax"]  # Which leaves it as transformers would have saved it.
    (export / "config.json").write_text(json.dumps(theirs))
    both, none = spanbert_jax.load(export).classify(["not with the name", "the name"])
    assert (sorted(both.labels), none.labels) == (["NOT", "WITH"], [])
