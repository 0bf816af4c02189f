import csv
import json
import shutil
import statistics

import pytest
import scipy.stats

from spanbert_jax import load_config
from spanbert_jax.config import keys
from spanbert_jax.config.files import read_settings
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.sweep.cells import paired_difference
from spanbert_jax.sweep.grid import plan_runs
from tests import toy_tasks
from tests.harness import MICRO, logged, losses, refusal, run_here

ROWS = ["subword", "whole_word", "named_entity", "noun_phrase", "spans", "spans_1seq"]
ROWS += ["spans_1seq_sbo"]


def as_flags(section, settings):
    return [f"--config.{section}.{key}={value}" for key, value in settings.items()]


def table(folder, name="table.csv"):
    with open(folder / name) as file:
        return list(csv.DictReader(file))


def test_the_seven_rows_are_the_papers():
    configs = [load_config(f"ablations:{row}") for row in ROWS]
    assert [x.masking.scheme for x in configs] == [*ROWS[:5], "spans", "spans"]
    assert [x.objective.nsp for x in configs] == [True] * 5 + [False] * 2
    assert [x.objective.sbo for x in configs] == [False] * 6 + [True]
    assert {(x.model.num_layers, x.train.steps) for x in configs} == {(24, 1_200_000)}


def test_the_experiment_on_spans_gives_each_variant_the_same_compute(tmp_path):
    bert_tiny = {"num_layers": 2, "hidden_size": 128, "num_heads": 2, "mlp_size": 512}
    flops = {}
    for run, *_ in plan_runs(read_settings("sweeps/spans"), {}, tmp_path):
        if run.task is None and run.variant != "adapt":
            config = keys.changed(run.config, keys.flatten({"model": bert_tiny}))
            rows = config.train.steps * config.train.batch_size
            flops[run.variant] = rows * SpanObjective.without_data(config, 30_522).flops_per_row()
    assert flops == pytest.approx(
        dict.fromkeys(["subword", "spans", "spans_sbo"], flops["spans"]), rel=0.005
    )


def test_the_papers_grid(capsys):
    words = ["sweep", "--config=sweeps/grid:glue:rte", "--config.variants.bert=a/b", "--list"]
    assert "has data" in refusal(capsys, *words)
    words.append("--config.finetune.data.train=rte")
    assert run_here(*words) == 0
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), lines[0]) == (10, "0 bert/seed0/glue-rte/batch_size=16,learning_rate=5e-06")
    assert "nearest one is train.steps" in refusal(capsys, *words, "--config.grid.train.step=1,2")
    assert "varies only fine-tuning" in refusal(capsys, *words, "--config.grid.masking.rate=.1,.2")
    assert "by the grid" in refusal(capsys, *words, "--config.finetune.train.batch_size=8")
    assert "tasks are glue-rte" in refusal(capsys, *words, "--config.tasks.rte.seed=8")
    assert "with a model are bert" in refusal(capsys, *words, "--config.control=bart")
    assert "Run `spanbert sweep`" in refusal(capsys, "train", "--config=ablations")
    assert "single run" in refusal(capsys, "sweep", "--config=ablations:spans")


def test_it_shares_out_resumes_skips_and_goes_on_after_a_failure(pretrained, tmp_path, capsys):
    data, folder = toy_tasks.write_labelled_csv(tmp_path / "a.csv", 99, 0), tmp_path / "sweep"
    finetune = {"data.train": data, "data.max_length": 64, "train.steps": 4, "checkpoint.every": 2}
    words = [
        "sweep",
        "--config=sweeps/grid:classification",
        f"--workdir={folder}",
        "--config.seeds=0,1",
    ]
    words += as_flags("grid.train", {"learning_rate": 0.01, "batch_size": 4})
    words += as_flags("variants", {"broken": tmp_path / "gone", "sound": pretrained})
    words += as_flags("finetune", finetune)

    assert run_here(*words, "--index=2") == 0
    assert "(1 of 2 runs)" in capsys.readouterr().out
    (first,) = folder.glob("sound/seed0/classification/*")
    whole = losses(first)
    shutil.rmtree(first / "checkpoints/4")
    (first / "results.json").unlink()

    assert run_here(*words) == 1
    messages = capsys.readouterr().err
    assert "Resuming from step 2" in messages and losses(first) == whole
    assert "2 runs failed" in messages and "gone does not exist" in messages
    scores = [json.loads(x.read_text())["macro_f1"] for x in folder.rglob("results.json")]
    broken, sound = table(folder)
    assert (broken["runs"], sound["runs"], sound["metric"]) == ("0", "2", "macro_f1")
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    assert [float(sound["mean"]), float(sound["std"])] == pytest.approx([mean, deviation], abs=1e-3)
    assert f"| {mean:.1f} ± {deviation:.1f} |" in (folder / "table.md").read_text()
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")

    assert run_here(*words, "--index=3") == 0
    assert "Training" not in capsys.readouterr().err

    shutil.copytree(folder / "sound", folder / "twin")
    (path,) = folder.glob("twin/seed1/classification/*/results.json")
    results = json.loads(path.read_text())
    path.write_text(json.dumps(results | {"macro_f1": results["macro_f1"] + 4}))
    words += [f"--config.variants.twin={pretrained}", "--config.control=sound", "--index=3"]
    assert run_here(*words) == 0
    # Gains of 0 and 4 have a standard error of 2, and t is 12.706 with one degree of freedom.
    assert "| - | +2.0 (-23.4, +27.4) |" in capsys.readouterr().out
    rows = [x for x in table(folder, "differences.csv") if x["variant"] == "twin"]
    assert {x["metric"]: float(x["difference"]) for x in rows} == {
        "accuracy": 0,
        "loss": 0,
        "macro_f1": 2,
    }


def test_differences_are_those_of_a_paired_t_test():
    scores, control = {2: 31.0, 0: 35.5, 1: 29.0, 7: 90.0}, {0: 33.0, 1: 28.5, 2: 30.0, 5: 1.0}
    expected = scipy.stats.ttest_rel([35.5, 29.0, 31.0], [33.0, 28.5, 30.0]).confidence_interval()
    assert paired_difference(scores, control) == pytest.approx((4 / 3, *expected, 3))
    assert paired_difference({0: 3.0}, control) == (-30.0, None, None, 1)


@pytest.mark.slow
def test_all_seven_train_and_fine_tune(tmp_path, capsys):
    sentences = "Ann Lee sailed to Paris on the old boat. The crew of the boat met her sister. "
    (tmp_path / "a.txt").write_text(f"{sentences * 9}\n" * 9)
    small = {"data.max_length": 64, "train.steps": 2, "train.batch_size": 4, "train.remat": False}
    questions = toy_tasks.write_questions(tmp_path / "a.json", 20, 0)
    words = as_flags("pretrain", MICRO | small | {"data.train": tmp_path / "a.txt"})
    words += as_flags("tasks.squad", small | {"data.train": questions})
    words = ["sweep", "--config=ablations", *words, f"--workdir={tmp_path}/sweep"]
    assert run_here(*words) == 0
    assert [(x["variant"], x["runs"]) for x in table(tmp_path / "sweep")] == [
        (x, "1") for x in ROWS
    ]
    last = [logged(tmp_path / "sweep" / row / "seed0/pretrain")[-1] for row in ROWS]
    # Each word here is one piece, which makes the first two rows alike.
    assert len({record["mlm_loss"] for record in last[1:]}) == 6
    assert ["nsp_loss" in record for record in last] == [True] * 5 + [False] * 2

    shutil.rmtree(tmp_path / "sweep/spans/seed0/pretrain")
    assert "spans/seed0/squad started from a pre-training run that is gone" in refusal(
        capsys, *words
    )
