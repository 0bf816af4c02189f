"""What a fine-tuning run chooses by itself."""

import collections
import json
import math
import shutil

import numpy as np
import pytest

import spanbert_jax
from spanbert_jax.config.files import read_config
from spanbert_jax.data.sequences import balanced_order
from spanbert_jax.tasks import batches
from spanbert_jax.tasks.defaults import DefaultRules, choose_from_data
from tests import toy_tasks
from tests.harness import (
    assert_trees_close,
    finetune_command,
    logged,
    printed,
    refusal,
    run_here,
    saved_state,
)

BASE, LARGE = (
    {"model.hidden_size": 64 * x, "model.num_heads": x, "model.num_layers": y}
    for x, y in [(12, 12), (16, 24)]
)


def chosen(settings, inputs=100, valid=100):
    config = read_config("finetune/entities", settings)
    return choose_from_data(DefaultRules(), config, config.unset, inputs, valid)


def test_published_encoders_get_rates_within_their_authors_ranges():
    assert 2e-5 <= chosen(BASE)["train.learning_rate"] <= 5e-5
    assert 1e-5 <= chosen(LARGE)["train.learning_rate"] <= 2e-5


def test_the_length_of_a_run_is_a_minimum_of_steps_plus_five_epochs():
    assert chosen(BASE, inputs=80)["train.steps"] == 250 + 5 * 80 // 8


def test_auto_changes_nothing_that_is_set():
    given = {"train.balance_lengths": False, "train.tune_threshold": False}
    assert given.keys() <= chosen({}).keys()
    assert not given.keys() & chosen(given).keys()


def test_what_the_user_sets_is_left_alone():
    given = {"train.learning_rate": 1e-4, "train.batch_size": 50, "train.epochs": 200}
    settings = chosen(given | {"train.best_metric": "recall"})
    assert not {*given, "train.steps", "train.best_metric"} & settings.keys()
    assert settings["train.valid_every"] == 400 // 10


def test_only_a_large_validation_set_chooses_the_checkpoint():
    few, many = chosen({}, 5000, valid=499), chosen({}, 5000, valid=500)
    assert (few["train.best_metric"], few.get("train.patience")) == ("last", None)
    assert (many.get("train.best_metric"), many["train.patience"]) == (None, 5)


@pytest.mark.parametrize("flags", [{}, {"train.epochs": "None"}])
def test_steps_replace_a_recipes_epochs(flags):
    train = read_config("finetune/coref", flags | {"train.steps": "7", "data.train": "x"}).train
    assert (train.steps, train.epochs) == (7, None)


@pytest.mark.parametrize("name", ["qa:paper", "relation:paper", "glue:paper", "glue:rte:paper"])
def test_the_papers_configs_have_fixed_settings(name):
    train = spanbert_jax.load_config(f"finetune/{name}").train
    assert (train.auto, train.learning_rate, train.batch_size) == (False, 2e-5, 32)
    assert train.epochs == (4 if name == "qa:paper" else 10)


@pytest.mark.parametrize("count", [1, 5, 16, 100, 803])
def test_balanced_batches_see_each_input_once_an_epoch(count):
    sizes = np.random.default_rng(count).geometric(0.03, count).tolist()
    order = balanced_order(sizes, 8, seed=0)
    epochs = np.reshape([order(n) for n in range(8 * count)], (8, count))
    assert (np.sort(epochs) == np.arange(count)).all()
    if count >= 100:
        assert (epochs[0] != epochs[1]).mean() > 0.8
        assert [balanced_order(sizes, 8, seed=1)(n) for n in range(8)] != epochs[0, :8].tolist()
        totals = np.take(sizes, epochs).reshape(-1, 8).sum(axis=1)
        assert totals.std() < 0.6 * np.std(sizes) * 8**0.5


def test_a_run_prints_and_stores_its_choices_and_resumes_under_them(
    pretrained, tmp_path, capsys, monkeypatch
):
    train, dev = (toy_tasks.write_entities(tmp_path / f"{n}.jsonl", n, n) for n in (40, 120))
    run = tmp_path / "run"
    command = ["train", "--config=finetune/entities", f"--config.init_from={pretrained}"]
    command += [f"--config.data.train={train}", f"--config.data.valid={dev}", f"--workdir={run}"]
    command += ["--config.data.max_length=64", "--config.train.epochs=40"]
    command += ["--config.checkpoint.every=190"]
    assert run_here(*command) == 0
    output, stored = capsys.readouterr(), json.loads((run / "config.json").read_text())["train"]
    results = json.loads(output.out)
    assert results["f1"] > 90 and results["step"] == stored["steps"] == 200
    for name in ("learning_rate", "head_learning_rate", "batch_size", "valid_every"):
        assert f"train.{name}={stored[name]}" in output.err
    assert "95% interval" in output.err and "learnt little" not in output.err

    evaluated = printed(capsys, "evaluate", f"--model={run}", f"--data={dev}", "--intervals")
    intervals = json.loads((run / "intervals.json").read_text())
    assert evaluated["f1"] == results["f1"]
    assert evaluated["intervals"]["f1"].items() <= intervals["f1"].items()

    whole = saved_state(run, results["step"])
    shutil.rmtree(run / f"checkpoints/{results['step']}")
    # A later release may have another rule.
    monkeypatch.setattr("spanbert_jax.config.automatic._MAX_HEAD_LEARNING_RATE", 1.0)
    assert printed(capsys, *command) == results
    assert_trees_close(saved_state(run, results["step"]), whole)
    assert "different config" in refusal(capsys, *command, "--config.train.batch_size=4")
    assert printed(capsys, *command, "--amend", "--config.train.epochs=41")["step"] == 205


def test_a_stuck_run_says_so_early_and_names_the_setting(pretrained, tmp_path, capsys):
    train = toy_tasks.write_entities(tmp_path / "a.jsonl", 40, 0)
    flags = {"init_from": pretrained, "data.train": train, "train.steps": 90}
    flags |= {"data.max_length": 64}
    flags |= {"train.learning_rate": 1e-9, "train.head_learning_rate": 1e-9}
    words = (f"--config.{key}={value}" for key, value in flags.items())
    assert run_here("train", "--config=finetune/entities", *words, f"--workdir={tmp_path}/run") == 0
    early, _ = (x for x in capsys.readouterr().err.splitlines() if "learnt little" in x)
    assert "by step 30" in early and "finding nothing gives 0.0" in early
    assert "train.learning_rate=0.0021 in place of 1e-09" in early


def test_validation_chooses_a_threshold_that_the_model_keeps(pretrained, tmp_path, capsys):
    """The word "with" means a relation just three times in ten, so no label but none is likely."""

    def write(name, count):
        records = [
            {
                "text": f"<e1>name</e1> {word} <e2>value</e2>",
                "relation": "owns" if word == "with" and n % 10 < 3 else "no_relation",
            }
            for n in range(count)
            for word in ("with", "not")
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
        return tmp_path / name

    train, dev, run = write("train.jsonl", 100), write("dev.jsonl", 60), tmp_path / "run"
    flags = {"init_from": pretrained, "data.train": train, "data.valid": dev, "train.steps": 200}
    flags |= {"data.valid_overlap": "keep", "data.max_length": 64}
    words = (f"--config.{key}={value}" for key, value in flags.items())
    results = printed(capsys, "train", "--config=finetune/relation", *words, f"--workdir={run}")
    assert (results["precision"], results["recall"], results["threshold"]) == (30, 100, 0.2)
    assert logged(run, "valid")[-1]["threshold"] == 0.2

    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}/hf")
    texts = [f"<e1>name</e1> {word} <e2>value</e2>" for word in ("with", "not")]
    found = spanbert_jax.load(tmp_path / "hf").classify(texts)
    assert collections.Counter(x.label for x in found) == {"owns": 1, "no_relation": 1}
    assert found[0].score == found[0].probabilities["owns"] == pytest.approx(0.3, abs=0.08)
    evaluate = "evaluate", f"--model={run}", f"--data={dev}"
    assert printed(capsys, *evaluate, "--config.relation.threshold=0.5")["f1"] == 0
    before, after = (
        saved_state(*x)["params"]["encoder"]["tokens"]["embedding"]
        for x in [(pretrained, 12), (run, 200)]
    )
    assert_trees_close(after[: len(before)], before)


@pytest.mark.slow
def test_compiling_a_second_batch_shape_changes_no_weight(pretrained, tmp_path, monkeypatch):
    """Each text fills a row or half of one, so most batches of five fit into four rows."""
    texts = ["name " * (60 if n % 2 else 25) for n in range(100)]
    records = (json.dumps({"text": f"{x}{n}", "label": "ab"[n % 2]}) for n, x in enumerate(texts))
    (train := tmp_path / "train.jsonl").write_text("\n".join(records))
    changes, shapes = {"train.steps": 40, "train.batch_size": 5, "train.valid_every": 40}, set()
    packed_arrays = batches.packed_arrays

    def noted(inputs, arrangement, rows, length):
        shapes.add(rows)
        return packed_arrays(inputs, arrangement, rows, length)

    monkeypatch.setattr(batches, "packed_arrays", noted)
    for name, cost, count in [("one", math.inf, 1), ("two", 0, 2)]:
        monkeypatch.setattr(batches, "flops_of_compiling", lambda mesh, cost=cost: cost)
        words = finetune_command(
            "classification:paper", pretrained, train, tmp_path / name, changes
        )
        assert run_here(*words) == 0
        assert len(shapes) == count
    assert_trees_close(*(saved_state(tmp_path / x, 40)["params"] for x in ("one", "two")), 1e-3)
