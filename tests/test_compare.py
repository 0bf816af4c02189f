"""`spanbert compare`, and the conclusions that it draws."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import scipy.stats

from spanbert_jax.sweep.comparison import Side, reach_verdict
from spanbert_jax.sweep.scores import FinishedRun
from spanbert_jax.training.intervals import read_estimates, resample, summarize_intervals
from tests import toy_tasks
from tests.harness import finetune_command, printed, refusal, run_here


@pytest.fixture(scope="module")
def runs(pretrained, tmp_path_factory):
    """Two runs that are validated on 20 examples. One has learnt the task, and one has not."""
    folder = tmp_path_factory.mktemp("compare")
    good, idle = folder / "$good$", folder / "idle"
    train, dev = (toy_tasks.write_labelled_csv(folder / f"{n}.csv", n, n) for n in (400, 20))
    changes = {"data.valid": dev, "train.head_learning_rate": 3e-3}
    assert run_here(*finetune_command("classification", pretrained, train, good, changes)) == 0

    # The same run on meaningless labels needs no new compilation.
    rows = train.read_bytes().replace(b'""not""', b'""if""').replace(b'""with""', b'""if""')
    (folder / "noise.csv").write_bytes(rows)
    command = finetune_command("classification", pretrained, folder / "noise.csv", idle, changes)
    assert run_here(*command) == 0
    return folder


def test_two_runs_get_a_paired_interval_their_settings_and_a_plot(runs, tmp_path, capsys):
    words = "compare", runs / "idle", runs / "$good$", f"--workdir={tmp_path}"
    comparison = printed(capsys, *words, "--json")
    good, idle = (
        json.loads((runs / name / "results.json").read_text())["accuracy"]
        for name in ("$good$", "idle")
    )
    accuracy = comparison["metrics"]["accuracy"]
    assert (accuracy["first"], accuracy["second"]) == (idle, good) and good == 100
    # The good run is always right, so the other's accuracy gives the gain on each example.
    gains = 100.0 * (np.arange(20) >= round(idle / 5))
    t_low, t_high = scipy.stats.ttest_1samp(gains, 0).confidence_interval()
    assert accuracy["low"] < t_low and t_high < accuracy["high"]
    # It is wider only by two unseen disagreements, each worth at most two of the 20 examples.
    widest = scipy.stats.t.ppf(0.975, 19) * np.sqrt(scipy.stats.sem(gains) ** 2 + 2 * 10**2)
    assert accuracy["high"] - accuracy["low"] < 2 * widest
    assert list(comparison["settings"]) == ["data.train"]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert run_here("compare", runs / "idle", runs / "idle", f"--workdir={tmp_path}") == 0
    assert "could be chance" in capsys.readouterr().out


def test_one_run_on_each_side_never_shows_that_a_model_is_better(runs, tmp_path, capsys):
    words = "compare", runs / "idle", runs / "$good$", f"--workdir={tmp_path}"
    assert run_here(*words) == 0
    output = capsys.readouterr().out
    assert "is better" not in output
    assert "B has the higher macro_f1" in output and "seed was not measured" in output
    assert printed(capsys, *words, "--json")["better"] is None


def test_the_files_of_an_earlier_release_can_be_compared(runs, tmp_path, capsys):
    old = shutil.copytree(runs / "idle", tmp_path / "old")
    intervals = json.loads((old / "intervals.json").read_text())
    for interval in intervals.values():
        del interval["resolution"]
    (old / "intervals.json").write_text(json.dumps(intervals))
    config = json.loads((old / "config.json").read_text())
    del config["main_metric"], config["provenance"], config["input_digests"]
    (old / "config.json").write_text(json.dumps(config))
    words = "compare", old, runs / "$good$", f"--workdir={tmp_path}/out", "--json"
    (metric, difference), *_ = printed(capsys, *words)["metrics"].items()
    assert metric == "macro_f1" and 0 < difference["low"] < difference["high"]


def test_two_models_are_fine_tuned_over_seeds_and_only_once(pretrained, runs, tmp_path, capsys):
    words = ["compare", pretrained, runs / "$good$", "--config=finetune/classification"]
    words += [f"--config.data.train={runs}/20.csv", f"--config.data.valid={runs}/400.csv"]
    words += ["--config.train.steps=2", "--seeds=2", f"--workdir={tmp_path}"]
    comparison = printed(capsys, *words, "--json")
    results = [json.loads(path.read_text()) for path in sorted(tmp_path.rglob("results.json"))]
    means = np.reshape([result["macro_f1"] for result in results], (2, 2)).mean(axis=1)
    f1 = comparison["metrics"]["macro_f1"]
    assert [f1["first"], f1["second"]] == pytest.approx(means)
    assert f1["low"] < f1["difference"] < f1["high"] and "init_from" in comparison["settings"]
    assert comparison["better"] == ("B" if f1["low"] > 0 else None)
    assert run_here(*words) == 0
    output = capsys.readouterr()
    assert "between 2 seeds" in output.out and "Training" not in output.err

    other_examples = tmp_path / "A/seed0/classification"
    assert run_here("compare", runs / "idle", other_examples, f"--workdir={tmp_path}") == 0
    assert "not validated on the same examples" in capsys.readouterr().out


def test_what_cannot_be_compared_is_refused_before_anything_is_written(
    pretrained, runs, tmp_path, capsys
):
    idle, folder = runs / "idle", f"--workdir={tmp_path}/out"
    config, data = "--config=finetune/qa", f"--config.data.train={runs}/20.csv"
    for words, message in [
        ([idle, "an/encoder"], "add --config=finetune/TASK"),
        ([idle, pretrained], "of one task"),
        ([idle, idle, data], "Add --config=finetune/TASK"),
        ([idle, idle, config], "Set --config.data.train"),
        ([idle, idle, "--config=tiny"], "takes a fine-tuning config"),
        ([idle, idle, config, data, "--config.seed=3"], "--seeds"),
        ([idle, tmp_path / "gone", config, data], "gone does not exist"),
    ]:
        assert message in refusal(capsys, "compare", *words, folder)
    assert not (tmp_path / "out").exists()


def test_a_bad_label_ends_a_comparison_at_its_first_run(pretrained, tmp_path, capsys):
    (tmp_path / "train.csv").write_text("text,label\nup,high\ndown,low\n")
    (tmp_path / "dev.csv").write_text("text,label\nlevel,middling\n")
    words = ["compare", pretrained, pretrained, "--config=finetune/classification"]
    words += [f"--config.data.train={tmp_path}/train.csv"]
    words += [f"--config.data.valid={tmp_path}/dev.csv"]
    assert run_here(*words, f"--workdir={tmp_path}/out") == 2
    messages = capsys.readouterr().err
    assert "middling" in messages and "Run 1 of 6" in messages and "Run 2" not in messages


def simulated_side(rng, difficulty, accuracy, seeds, seed_spread):
    """Each seed gives the model another true accuracy, and partly other mistakes."""

    def simulate_run():
        is_redrawn = rng.random(len(difficulty)) < 0.3
        thresholds = np.where(is_redrawn, rng.random(len(difficulty)), difficulty)
        is_right = thresholds < accuracy + rng.normal(0, seed_spread)

        def measure(indices):
            return {"score": 100 * is_right[indices].mean()}

        examples = range(len(difficulty))
        scores = measure(examples)
        intervals = summarize_intervals(scores | resample(examples, examples, measure))
        estimates = read_estimates(scores, intervals)
        return FinishedRun(None, {"task": "toy"}, "score", True, scores, estimates, "digest")

    return Side("model", [simulate_run() for _ in range(seeds)])


@pytest.mark.parametrize("size", [30, 100, 1000])
def test_two_copies_of_one_model_are_called_different_at_most_7_times_in_100(size):
    rng, verdicts = np.random.default_rng(0), []
    for seeds, seed_spread in [(2, 0.05), (3, 0.05), (3, 0)]:
        called_different = []
        for _ in range(100):
            difficulty = rng.random(size)
            sides = [simulated_side(rng, difficulty, 0.8, seeds, seed_spread) for _ in "AB"]
            called_different.append(reach_verdict(*sides).better is not None)
        verdicts.append(np.mean(called_different))
    assert max(verdicts) <= 0.07, verdicts


@pytest.mark.parametrize(("higher_is_better", "better"), [(True, "B"), (False, "A"), (None, None)])
def test_a_clear_difference_is_judged_by_the_direction_that_the_task_states(
    higher_is_better, better
):
    rng = np.random.default_rng(0)
    difficulty, sides = rng.random(1000), []
    for accuracy in (0.7, 0.8):
        runs = simulated_side(rng, difficulty, accuracy, seeds=3, seed_spread=0.005).runs
        runs = [dataclasses.replace(run, higher_is_better=higher_is_better) for run in runs]
        sides.append(Side("model", runs))
    verdict = reach_verdict(*sides)
    assert verdict.better == better and "could be chance" not in verdict.text
