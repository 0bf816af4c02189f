"""Each task from `train` to `score`, on problems that a small model can solve."""

import dataclasses
import json
import random
import shutil

import jax
import numpy as np
import pytest

import spanbert_jax
from spanbert_jax import UserError, runs
from spanbert_jax.config.schema import MeshConfig
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.tasks.loading import load_predictor
from spanbert_jax.tasks.train import training_inputs
from spanbert_jax.training.mesh import build_mesh
from tests import toy_tasks
from tests.harness import (
    assert_trees_close,
    finetune_command,
    logged,
    losses,
    printed,
    refusal,
    run_here,
    saved_state,
)
from tests.parts import documents_in

TASKS = {
    "qa": (toy_tasks.write_questions, "json", "f1"),
    "classification": (toy_tasks.write_labelled_csv, "csv", "accuracy"),
    "relation": (toy_tasks.write_semeval, "txt", "f1"),
}


class Run:
    def __init__(self, task, pretrained, folder):
        write, suffix, self.metric = TASKS[task]
        self.task, self.pretrained, self.workdir = task, pretrained, folder / "run"
        self.train = write(folder / f"train.{suffix}", 400, seed=0)
        self.dev = write(folder / f"dev.{suffix}", 61, seed=1)

    def command(self, workdir, changes=None):
        changes = {"data.valid": self.dev, "train.log_every": 5, "checkpoint.every": 70} | (
            changes or {}
        )
        # The paper's heads are those that transformers has.
        return finetune_command(f"{self.task}:paper", self.pretrained, self.train, workdir, changes)


@pytest.fixture(scope="module")
def trained(pretrained, tmp_path_factory):
    done = {}

    def trained(task):
        if task not in done:
            done[task] = run = Run(task, pretrained, tmp_path_factory.mktemp(task))
            assert run_here(*run.command(run.workdir)) == 0
        return done[task]

    return trained


@pytest.mark.slow
@pytest.mark.parametrize("task", ["qa", "classification"])
def test_only_a_run_that_stalls_is_warned(trained, task, tmp_path, capsys):
    run = trained(task)
    assert run_here(*run.command(run.workdir)) == 0
    assert "learnt little" not in capsys.readouterr().err
    assert run_here(*run.command(tmp_path, {"train.steps": 7, "train.learning_rate": 3e-9})) == 0
    way = {"qa": "never answering", "classification": "always answering"}[task]
    (warning,) = [x for x in capsys.readouterr().err.splitlines() if "learnt little" in x]
    assert way in warning and "in place of 3e-09 and train.steps=692 in place of 7" in warning


@pytest.mark.parametrize("task", TASKS)
def test_a_task_learns_and_evaluate_score_and_export_agree(trained, task, tmp_path, capsys):
    run = trained(task)
    results = json.loads((run.workdir / "results.json").read_text())
    best = max(logged(run.workdir, "valid"), key=lambda record: record[run.metric])
    assert results.items() <= best.items()
    assert results[run.metric] > 90

    evaluated = printed(capsys, "evaluate", f"--model={run.workdir}", f"--data={run.dev}")
    assert evaluated[run.metric] == results[run.metric]
    assert evaluated.pop("loss") == pytest.approx(results["loss"], abs=1e-5)
    if task != "qa":
        assert sum(x["gold"] for x in evaluated.pop("by_class").values()) == 61
        assert sum(sum(x.values()) for x in evaluated.pop("confusion").values()) == 61
    printed(capsys, "export", f"--model={run.workdir}", f"--output={tmp_path}/hf")
    printed(
        capsys, "predict", f"--model={tmp_path}/hf", f"--input={run.dev}", f"--output={tmp_path}/p"
    )
    assert (
        printed(
            capsys, "score", f"--task={task}", f"--gold={run.dev}", f"--predictions={tmp_path}/p"
        )
        == evaluated
    )
    assert read_pretrained(tmp_path / "hf").metadata == read_pretrained(run.workdir).metadata


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_transformers_gives_the_same_scores(trained, task, tmp_path):
    import transformers

    run = trained(task)
    assert run_here("export", f"--model={run.workdir}", f"--output={tmp_path}/hf") == 0
    model = read_pretrained(run.workdir)
    predictor = load_predictor(model)
    examples = documents_in(predictor.task, run.dev)
    if task == "qa":
        example = min(examples, key=lambda example: len(example.text))
        kind, texts = (
            transformers.AutoModelForQuestionAnswering,
            (example.question, example.text),
        )
    elif task == "classification":
        example = examples[0]
        kind, texts = transformers.AutoModelForSequenceClassification, example.texts
    else:
        example = next(x for x in examples if x.arguments[0].start == 0)
        before, after = (
            example.text[4 : example.arguments[1].start - 1],
            example.text[example.arguments[1].end :],
        )
        text = f"[SUBJ] name[/SUBJ]{before}[OBJ] value[/OBJ]{after}"
        kind, texts = transformers.AutoModelForSequenceClassification, (text,)

    encoded = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")(
        *texts, return_tensors="pt"
    )
    (each,) = training_inputs(predictor.task, [example])
    assert encoded["input_ids"][0].tolist() == each.ids.tolist()
    output = kind.from_pretrained(tmp_path / "hf").requires_grad_(False)(**encoded)
    (scores,) = predictor.forward([each])[0].values()
    if task == "qa":
        assert_trees_close(scores.T, np.concatenate([output.start_logits, output.end_logits]), 1e-4)
    else:
        assert_trees_close(scores[:1], output.logits.numpy(), 1e-4)


@pytest.mark.parametrize(
    ("task", "line"),
    [("classification", 'a name, "not" it'), ("relation", "<e1>name</e1> with <e2>it</e2>")],
)
def test_each_line_of_plain_text_is_classified(trained, task, line, tmp_path, capsys):
    workdir, lines = trained(task).workdir, [line, line.replace("name", "class")]
    (tmp_path / "a.txt").write_text("\r\n\r\n".join(lines), "utf-16")
    files = [f"--model={workdir}", f"--input={tmp_path}/a.txt", f"--output={tmp_path}/p", "--lines"]
    assert run_here("predict", *files) == 0
    expected = map(dataclasses.asdict, spanbert_jax.load(workdir).classify(lines))
    assert list(map(json.loads, (tmp_path / "p").read_text().splitlines())) == [
        {"text": text, **result} for text, result in zip(lines, expected, strict=True)
    ]

    (tmp_path / "a.txt").write_text("Text\nnot marked")
    if task == "relation":
        assert "a.txt" in refusal(capsys, "predict", *files)
    else:
        assert run_here("predict", *files) == 0
        assert (tmp_path / "p").read_text().startswith("index\tprediction\n0\t")


def test_answers_are_substrings_whatever_the_order(trained):
    model, rng = spanbert_jax.load(trained("qa").workdir), random.Random(0)
    contexts = [
        f"{toy_tasks.filler(rng, n, n)}\n 2 {toy_tasks.filler(rng)}" for n in (1, 30, 500, 9)
    ]
    answers = model.answer(["the value"] * 4, contexts)
    for answer, context in zip(answers, contexts, strict=True):
        assert (answer.text, answer.start) == ("2", context.index("2"))
        assert 0.2 < answer.score <= 1
    assert model.answer(["the value"] * 4, contexts[::-1]) == answers[::-1]
    alone = model.answer("the value", contexts[1])
    assert (alone.start, alone.score) == (
        answers[1].start,
        pytest.approx(answers[1].score, abs=1e-5),
    )
    assert [
        x.text for x in model.answer(["", "the value", "the value"], ["is 2", " ", "of the name"])
    ] == [""] * 3
    with pytest.raises(UserError, match="no head for classify"):
        model.classify("text")
    with pytest.raises(UserError, match="neither an MLM nor an SBO head"):
        model.fill("[MASK]")


def test_several_answers_come_best_first(trained, tmp_path, capsys):
    run = trained("qa")
    model, asked = spanbert_jax.load(run.workdir), ("the value", "the name is 2 of the class")
    answers = model.answer(*asked, top_k=4)
    assert answers[0] == model.answer(*asked)
    assert len({(x.start, x.end) for x in answers}) == 4
    assert [x.score for x in answers] == sorted((x.score for x in answers), reverse=True)
    assert sum(x.score for x in answers) <= 1
    with pytest.raises(UserError, match="top_k"):
        model.answer(*asked, top_k=0)
    source = tmp_path / "asked.jsonl"
    source.write_text(json.dumps({"question": asked[0], "context": asked[1]}))
    files = f"--input={source}", f"--output={tmp_path / 'out'}"
    printed(capsys, "predict", f"--model={run.workdir}", *files, "--top-k=4")
    assert json.loads((tmp_path / "out").read_text())["answers"] == list(map(vars, answers))


@pytest.mark.parametrize(
    ("task", "metric"),
    [("qa", "exact_match"), ("relation", "accuracy"), ("classification", "accuracy")],
)
def test_side_by_side_agrees_with_the_metrics(trained, task, metric, tmp_path, capsys):
    run = trained(task)
    files = f"--input={run.dev}", f"--output={tmp_path / 'out'}"
    printed(capsys, "predict", f"--model={run.workdir}", *files, "--side-by-side")
    rows = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    results = json.loads((run.workdir / "results.json").read_text())
    assert 100 * np.mean([x["correct"] for x in rows]) == pytest.approx(results[metric])
    assert all(0 < x["probability"] <= 1 and {"gold", "prediction"} < x.keys() for x in rows)


def test_classify_takes_plain_strings(trained):
    result = spanbert_jax.load(trained("classification").workdir).classify('the name, "not" of the')
    assert (result.label, result.score) == ("=bad", max(result.probabilities.values()))
    assert sum(result.probabilities.values()) == pytest.approx(1)
    relations = spanbert_jax.load(trained("relation").workdir)
    assert relations.classify("<e2>name</e2> not <e1>value</e1> is in").label == "Owns(e2,e1)"
    with pytest.raises(UserError, match=r"no token \[SUBJ-PERSON\]"):
        relations.classify("<e1 type=PERSON>name</e1> of the <e2>value</e2>")


def test_resuming_is_exact_and_needs_no_init_from(trained, pretrained, tmp_path):
    run = trained("classification")
    copy = shutil.copytree(run.workdir, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/150")
    away = pretrained.rename(pretrained.with_name("moved away"))
    try:
        assert run_here(*run.command(copy)) == 0
    finally:
        away.rename(pretrained)
    assert_trees_close(saved_state(copy, 150), saved_state(run.workdir, 150))
    assert (copy / "results.json").read_text() == (run.workdir / "results.json").read_text()


def test_the_best_checkpoint_outlives_retention(trained):
    run = trained("classification")
    step = json.loads((run.workdir / "results.json").read_text())["step"]
    assert step < 140
    assert {int(path.name) for path in run.workdir.glob("checkpoints/*")} == {step, 140, 150}
    assert read_pretrained(run.workdir).name.endswith(f"checkpoints/{step}")


@pytest.mark.slow
def test_one_device_with_microbatches_gives_the_losses_of_four(trained, tmp_path, monkeypatch):
    run = trained("qa")
    monkeypatch.setattr(runs, "build_mesh", lambda *_: build_mesh(MeshConfig(), jax.devices()[:1]))
    assert run_here(*run.command(tmp_path, {"train.microbatch_size": 3})) == 0
    assert_trees_close(losses(tmp_path)[:8], losses(run.workdir)[:8], 1e-3)


def test_mistakes_stop_before_training(trained, tmp_path, capsys):
    run, other = trained("classification"), trained("qa")
    assert "looks like SQuAD JSON" in refusal(
        capsys, *run.command(tmp_path, {"data.valid": other.dev})
    )
    (tmp_path / "dev.csv").write_text("review,label\nthe,good\nof,great\n")
    message = refusal(capsys, *run.command(tmp_path, {"data.valid": tmp_path / "dev.csv"}))
    assert "dev.csv, line 3: the label 'great' was not seen" in message
    assert not (tmp_path / "config.json").exists()


@pytest.mark.slow
def test_a_regression_learns_without_a_validation_file(pretrained, tmp_path, capsys):
    rng = random.Random(0)
    records = [
        {
            "text": toy_tasks.filler(rng),
            "text_pair": f"{word} {toy_tasks.filler(rng)}",
            "label": score,
        }
        for word, score in rng.choices([("not", 0.5), ("if", 1.0), ("with", 2.5)], k=300)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    command = finetune_command(
        "classification", pretrained, tmp_path / "a.jsonl", tmp_path / "run", {"train.steps": None}
    )
    assert printed(capsys, *command)["pearson"] > 90
    model = spanbert_jax.load(tmp_path / "run")
    assert model.classify("the name", "with the").score == pytest.approx(2.5, abs=0.6)
    with pytest.raises(UserError, match="takes pairs"):
        model.classify("the name")


def test_one_question_takes_many_passages(trained):
    model, passages = spanbert_jax.load(trained("qa").workdir), ["the name 1 of", "of 2 the class"]
    found = model.answer("the name", passages)
    assert [x.text for x in found] == [model.answer("the name", x).text for x in passages]


@pytest.mark.parametrize("task", TASKS)
def test_a_table_of_predictions_is_scored_like_the_model(trained, task, tmp_path, capsys):
    run, table = trained(task), tmp_path / "a.csv"
    printed(capsys, "predict", f"--model={run.workdir}", f"--input={run.dev}", f"--output={table}")
    assert table.read_text().startswith("index,prediction")
    scores = printed(
        capsys, "score", f"--task={task}", f"--gold={run.dev}", f"--predictions={table}"
    )
    evaluated = printed(capsys, "evaluate", f"--model={run.workdir}", f"--data={run.dev}")
    assert scores[run.metric] == evaluated[run.metric]


def test_a_long_text_gets_the_mean_of_its_windows_logits(trained):
    model, halves = spanbert_jax.load(trained("classification").workdir), ["the " * 40, "of " * 40]
    *parts, whole = (
        np.log(list(x.probabilities.values())) for x in model.classify([*halves, "".join(halves)])
    )
    np.testing.assert_allclose(np.diff(whole), np.diff(np.mean(parts, axis=0)), atol=1e-4)
