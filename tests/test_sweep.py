"""`spanbert sweep`: planning the runs, carrying them out, and the tables."""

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
from spanbert_jax.runtime import storage
from spanbert_jax.sweep.cells import Cell
from spanbert_jax.sweep.grid import plan_runs
from spanbert_jax.sweep.report import write_report
from spanbert_jax.sweep.scores import FinishedRun
from tests import toy_tasks
from tests.harness import MICRO, ROOT, logged, losses, refusal, run_here

ROWS = ["subword", "whole_word", "named_entity", "noun_phrase", "spans", "spans_1seq"]
ROWS += ["spans_1seq_sbo"]


def as_flags(section, settings):
    return [f"--config.{section}.{key}={value}" for key, value in settings.items()]


def table(folder, name="table.csv"):
    with open(folder / name) as file:
        return list(csv.DictReader(file))


def test_the_ablation_configs_match_the_seven_rows_of_the_paper():
    configs = [load_config(f"ablations:{row}") for row in ROWS]
    assert [config.masking.scheme for config in configs] == [*ROWS[:5], "spans", "spans"]
    assert [config.objective.nsp for config in configs] == [True] * 5 + [False] * 2
    assert [config.objective.sbo for config in configs] == [False] * 6 + [True]
    assert {(config.model.num_layers, config.train.steps) for config in configs} == {
        (24, 1_200_000)
    }


def test_the_experiment_on_spans_gives_each_variant_the_same_compute(tmp_path):
    bert_tiny = {"num_layers": 2, "hidden_size": 128, "num_heads": 2, "mlp_size": 512}
    flops = {}
    for run, *_ in plan_runs(read_settings("sweeps/spans"), {}, tmp_path):
        if run.task is None and run.variant != "adapt":
            config = keys.with_changes(run.config, keys.flatten({"model": bert_tiny}))
            rows = config.train.steps * config.train.batch_size
            flops[run.variant] = (
                rows * SpanObjective.without_data(config, 30_522).flops_per_sequence()
            )
    assert flops == pytest.approx(
        dict.fromkeys(["subword", "spans", "spans_sbo"], flops["spans"]), rel=0.005
    )


def test_the_papers_grid_lists_ten_runs_and_refuses_wrong_flags(capsys):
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
    assert "Run it with `spanbert sweep`" in refusal(capsys, "train", "--config=ablations")
    assert "single run" in refusal(capsys, "sweep", "--config=ablations:spans")


def test_flags_alone_describe_a_sweep_of_pretraining_runs(tmp_path, capsys):
    def runs(*flags):
        assert run_here("sweep", "--config=tiny", "--list", *flags) == 0
        return [line.split()[1:] for line in capsys.readouterr().out.splitlines()]

    assert runs("--vary=masking.rate=0.15,0.3") == [
        [f"rate={rate}/seed{seed}/pretrain"] for rate in (0.15, 0.3) for seed in range(3)
    ]
    flags = ["--against=modern:tiny", "--vary=objective.sbo=false", "--config.seeds=7"]
    flags += ["--config.data.train=a.txt", "--config.tasks.ner=finetune/probe:entities"]
    assert runs(*flags, "--config.tasks.ner.data.train=a.tsv") == [
        [f"{name},sbo=False/seed7/pretrain", f"{name},sbo=False/seed7/ner"]
        for name in ("tiny", "modern-tiny")
    ]

    for flag, warning in [
        ("--vary=train.phases=none|share=0.5 max_length=32", None),
        ("--vary=masking.scheme=spans,subword", None),
        ("--vary=data.max_length=64,128", "sequences of different lengths"),
        ("--vary=data.vocab_size=600,800", "trains another tokenizer"),
    ]:
        assert run_here("sweep", "--config=tiny", "--list", flag) == 0
        messages = capsys.readouterr().err
        assert warning in messages if warning else "comparable" not in messages

    for name in ("first", "second"):
        shutil.copy(ROOT / "examples/own_scheme.py", tmp_path / f"{name}.py")
    for flags, message in [
        (["--vary=masking.rat=0.1,0.2"], "nearest one is masking.rate"),
        (["--vary=masking.rate=0.1,2"], "at most 0.8"),
        (["--vary=masking.rate"], "lists no values"),
        (["--vary=masking.rate=0.1,0.2", "--config.masking.rate=0.3"], "given twice"),
        (["--vary=seed=1,2"], "--config.seeds"),
        (["--against=finetune/qa"], "is a fine-tuning config"),
        (["--against=tiny"], "both be called tiny"),
        ([f"--against={tmp_path}/{x}.py" for x in ("first", "second")], "Rename the function"),
    ]:
        assert message in refusal(capsys, "sweep", "--config=tiny", "--list", *flags)


@pytest.mark.slow
def test_pretraining_variants_share_their_validation_masks_or_the_table_says_why_not(
    tmp_path, capsys
):
    (tmp_path / "other.txt").write_text("The mill ground ten sacks of wheat.\n" * 99)
    (tmp_path / "sweep.py").write_text(f"""
from ml_collections import ConfigDict
def get_config():
    sweep = ConfigDict({{"seeds": [0, 1], "variants": ConfigDict(sort_keys=False)}})
    sweep.variants.paper = {{"masking": {{"rate": 0.15}}}}
    sweep.variants.words = {{"masking": {{"rate": 0.4, "scheme": "whole_word"}}}}
    sweep.variants.words.train = {{"phases": [{{"steps": 2, "max_length": 32, "batch_size": 8}}]}}
    sweep.variants.other = {{"data": {{"valid": "{tmp_path}/other.txt"}}}}
    return sweep
""")
    folder, settings = tmp_path / "sweep", MICRO | {"train.steps": 4, "train.valid_every": 2}
    words = ["sweep", f"--config={tmp_path}/sweep.py", f"--workdir={folder}"]
    words += [*as_flags("pretrain", settings), "--config.variants.words.train.batch_size=4"]
    for index in range(5):
        assert run_here(*words, f"--index={index}") == 0
    markdown = (folder / "table.md").read_text()
    assert capsys.readouterr().out.endswith(markdown)

    def mlm_losses(variant, place):
        logs = [logged(folder / variant / f"seed{seed}/pretrain", "valid") for seed in (0, 1)]
        return [records[place]["mlm_loss"] for records in logs]

    # Before training, a seed gives the same weights, so only the same masks give the same loss.
    assert mlm_losses("words", 0) == pytest.approx(mlm_losses("paper", 0), abs=1e-5)
    paper, words, other = [x for x in table(folder, "pretraining.csv") if x["metric"] == "mlm_loss"]
    paired = scipy.stats.ttest_rel(mlm_losses("words", -1), mlm_losses("paper", -1))
    interval = float(words["low"]), float(words["high"])
    assert interval == pytest.approx(paired.confidence_interval(), abs=1e-4)
    for row, batch_size in [(paper, 8), (words, 4)]:
        assert 0.9 < float(row["tokens"]) / (4 * batch_size * 64) <= 1
    assert other["difference"] == "" and "validated on different text" in other["note"]
    assert other["note"] in markdown and "| not comparable |" in markdown
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_splits_into_jobs_resumes_and_continues_after_a_failure(
    pretrained, tmp_path, capsys
):
    data, folder = toy_tasks.write_labelled_csv(tmp_path / "a.csv", 99, 0), tmp_path / "sweep"
    finetune = {"data.train": data, "data.max_length": 64, "train.steps": 4, "checkpoint.every": 2}
    words = ["sweep", "--config=sweeps/grid:classification", f"--workdir={folder}"]
    words += ["--config.seeds=0,1"]
    words += as_flags("grid.train", {"learning_rate": 0.01, "batch_size": 4})
    words += as_flags("variants", {"broken": tmp_path / "gone", "sound": pretrained})
    words += as_flags("finetune", finetune)

    assert run_here(*words, "--index=2") == 0
    assert "(1 of 2 runs)" in capsys.readouterr().out
    (first,) = folder.glob("sound/seed0/classification/*")
    uninterrupted = losses(first)
    shutil.rmtree(first / "checkpoints/4")
    (first / "results.json").unlink()

    assert run_here(*words) == 1
    messages = capsys.readouterr().err
    assert "Resuming from step 2" in messages and losses(first) == uninterrupted
    assert "2 runs failed" in messages and "gone does not exist" in messages
    scores = [json.loads(path.read_text())["macro_f1"] for path in folder.rglob("results.json")]
    broken, sound = table(folder)
    assert (broken["runs"], sound["runs"], sound["metric"]) == ("0", "2", "macro_f1")
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    assert [float(sound["mean"]), float(sound["std"])] == pytest.approx([mean, deviation], abs=1e-3)
    assert f"| {mean:.1f} ± {deviation:.1f} |" in (folder / "table.md").read_text()
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")

    # A third variant has the same runs, except that one seed gains 4 points and 0.4 in loss.
    shutil.copytree(folder / "sound", folder / "twin")
    (path,) = folder.glob("twin/seed1/classification/*/results.json")
    results = json.loads(path.read_text())
    gains = {"macro_f1": results["macro_f1"] + 4, "loss": results["loss"] + 0.4}
    path.write_text(json.dumps(results | gains))
    words += [f"--config.variants.twin={pretrained}", "--config.control=sound", "--index=3"]
    assert run_here(*words) == 0
    output = capsys.readouterr()
    assert "Training" not in output.err
    rows = {row["metric"]: row for row in table(folder, "differences.csv")[1::2]}
    differences = {metric: float(row["difference"]) for metric, row in rows.items()}
    assert differences == {"accuracy": 0, "loss": 0.2, "macro_f1": 2}
    # The loss has no interval over examples, so it gets that of a paired t-test over the seeds.
    low, high = scipy.stats.ttest_1samp([0, 0.4], 0).confidence_interval()
    assert f"| - | +0.200 ({low:+.3f}, {high:+.3f}) * |" in output.out
    assert (rows["loss"]["covers"], rows["macro_f1"]["covers"]) == ("seeds", "seeds and examples")
    assert float(rows["macro_f1"]["high"]) > 10 * high + 0.1


def test_cells_are_compared_over_the_seeds_that_both_have_and_a_low_metric_is_marked(tmp_path):
    def cell(variant, errors):
        runs = {
            seed: FinishedRun(None, {}, "mae", False, {"mae": error}, {}, "digest")
            for seed, error in errors.items()
        }
        return Cell(variant, "", "stars", runs, planned=4)

    control = cell("control", {0: 0.33, 1: 0.285, 2: 0.3, 5: 0.01})
    cells = [control, cell("three", {2: 0.31, 0: 0.355, 1: 0.29, 7: 0.9}), cell("one", {0: 0.03})]
    markdown = write_report(cells, "control", storage.as_path(tmp_path))
    assert "| stars mae (lower is better) |" in markdown and "| 0.030 (1 of 4 runs) |" in markdown
    three, one = table(tmp_path, "differences.csv")
    expected = scipy.stats.ttest_rel([0.355, 0.29, 0.31], [0.33, 0.285, 0.3]).confidence_interval()
    assert (float(three["low"]), float(three["high"])) == pytest.approx(expected, abs=1e-4)
    assert (three["pairs"], one["pairs"], one["difference"], one["low"]) == (
        "3",
        "1",
        "-0.3000",
        "",
    )


@pytest.mark.slow
def test_the_ablation_sweep_pretrains_fine_tunes_and_repeats_both_after_a_change(tmp_path, capsys):
    sentences = "Ann Lee sailed to Paris on the old boat. The crew of the boat met her sister. "
    corpus = tmp_path / "a.txt"
    corpus.write_text(f"{sentences * 9}\n" * 9)
    small = {"data.max_length": 64, "train.steps": 2, "train.batch_size": 4, "train.remat": False}
    questions = toy_tasks.write_questions(tmp_path / "a.json", 20, 0)
    words = as_flags("pretrain", MICRO | small | {"data.train": corpus})
    words += as_flags("tasks.squad", small | {"data.train": questions})
    words = ["sweep", "--config=ablations", *words, f"--workdir={tmp_path}/sweep"]

    # Between them, these variants have phrases, next-sentence prediction and SBO.
    trained = {"named_entity": {"nsp"}, "spans_1seq_sbo": {"sbo"}}
    for variant, objectives in trained.items():
        assert run_here(*words, f"--index={ROWS.index(variant)}") == 0
        record = logged(tmp_path / "sweep" / variant / "seed0/pretrain")[-1]
        assert {name for name in ("nsp", "sbo") if f"{name}_loss" in record} == objectives
    finished = [(row["variant"], row["runs"] == "1") for row in table(tmp_path / "sweep")]
    assert finished == [(variant, variant in trained) for variant in ROWS]

    corpus.write_text(f"{sentences * 9}\n" * 10)
    assert run_here(*words, "--index=6") == 0
    assert "leaves out 2 outdated runs, such as named_entity" in capsys.readouterr().err
    folder = tmp_path / "sweep/spans_1seq_sbo/seed0"
    names = {path.name for path in folder.iterdir() if (path / "results.json").exists()}
    assert names == {"pretrain", "pretrain.superseded-1", "squad", "squad.superseded-1"}

    shutil.rmtree(folder / "pretrain")
    assert "squad started from a pre-training run that is gone" in refusal(capsys, *words)
