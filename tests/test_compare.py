import dataclasses
import json

import numpy as np
import pytest
import scipy.stats

from spanbert_jax.sweep.comparison import Side, read_run, verdict
from spanbert_jax.training.workdir import Workdir
from tests import toy_tasks
from tests.harness import finetune_command, printed, refusal, run_here


@pytest.fixture(scope="module")
def runs(pretrained, tmp_path_factory):
    """One run that learns and one that cannot, validated on 20 examples."""
    folder = tmp_path_factory.mktemp("compare")
    train, dev = (toy_tasks.write_labelled_csv(folder / f"{n}.csv", n, n) for n in (400, 20))
    for name, rate in [("idle", 0), ("$good$", 3e-3)]:
        changes = {"data.valid": dev, "train.learning_rate": rate, "train.head_learning_rate": rate}
        assert (
            run_here(*finetune_command("classification", pretrained, train, folder / name, changes))
            == 0
        )
    return folder


def test_two_runs_get_a_paired_interval_their_settings_and_a_plot(runs, tmp_path, capsys):
    words = "compare", runs / "idle", runs / "$good$", f"--workdir={tmp_path}"
    found, right = printed(capsys, *words, "--json"), []
    for name in ("$good$", "idle"):
        files = f"--input={runs}/20.csv", f"--output={tmp_path}/{name}", "--side-by-side"
        printed(capsys, "predict", f"--model={runs / name}", *files)
        lines = (tmp_path / name).read_text().splitlines()
        right.append([100.0 * json.loads(line)["correct"] for line in lines])
    accuracy = found["metrics"]["accuracy"]
    expected = scipy.stats.ttest_rel(*right).confidence_interval()
    assert (accuracy["low"], accuracy["high"]) == pytest.approx(tuple(expected))
    assert [accuracy["second"], accuracy["first"]] == pytest.approx(np.mean(right, axis=1))
    assert found["settings"] == {f"train.{x}learning_rate": [0, 3e-3] for x in ("", "head_")}
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")

    assert run_here(*words) == 0
    assert "The difference in macro_f1 is real: B is better" in capsys.readouterr().out
    assert run_here("compare", runs / "idle", runs / "idle", f"--workdir={tmp_path}") == 0
    assert "could be chance" in capsys.readouterr().out


def test_two_models_are_fine_tuned_over_seeds(pretrained, runs, tmp_path, capsys):
    words = ["compare", pretrained, runs / "$good$", "--config=finetune/classification"]
    words += [f"--config.data.train={runs}/20.csv", f"--config.data.valid={runs}/400.csv"]
    words += ["--config.train.steps=2", "--seeds=2", f"--workdir={tmp_path}"]
    found = printed(capsys, *words, "--json")
    scores = [json.loads(x.read_text())["macro_f1"] for x in sorted(tmp_path.rglob("results.json"))]
    means, f1 = np.reshape(scores, (2, 2)).mean(axis=1), found["metrics"]["macro_f1"]
    assert [f1["first"], f1["second"]] == pytest.approx(means)
    assert 0 < f1["low"] < f1["difference"] < f1["high"] and "init_from" in found["settings"]
    assert run_here(*words) == 0
    output = capsys.readouterr()
    assert "and of 2 seeds" in output.out and "Training" not in output.err

    assert (
        run_here(
            "compare", runs / "idle", tmp_path / "A/seed0/classification", f"--workdir={tmp_path}"
        )
        == 0
    )
    assert "not validated on the same examples" in capsys.readouterr().out


def test_what_cannot_be_compared_is_refused_at_once(pretrained, runs, tmp_path, capsys):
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
    words += [
        f"--config.data.train={tmp_path}/train.csv",
        f"--config.data.valid={tmp_path}/dev.csv",
    ]
    assert run_here(*words, f"--workdir={tmp_path}/out") == 2
    messages = capsys.readouterr().err
    assert "middling" in messages and "Run 1 of 6" in messages and "Run 2" not in messages


def test_the_lower_loss_is_the_better_one(runs):
    def side(name, losses):
        run = read_run(Workdir(runs / "idle"))
        scores = {"metric": "loss", "scores": {"loss": np.mean(losses)}}
        return Side(name, [dataclasses.replace(run, **scores, replicates={"loss": losses})])

    assert "B is better" in verdict(side("high", [2.0, 2.1, 2.2]), side("low", [1.0, 1.1, 1.1]))
