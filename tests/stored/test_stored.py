"""What a release stored must open in every later one. These files are never rewritten."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from ml_collections import ConfigDict

import spanbert_jax
from spanbert_jax.config import keys
from spanbert_jax.data.store import TokenStore
from spanbert_jax.runtime import storage
from spanbert_jax.training.workdir import Workdir
from tests.harness import assert_trees_close, losses, printed, run_here
from tests.stored import commands
from tests.stored.record import read_predictions
from tests.stored.samples import STORED

V1 = STORED / "v1"
V1_TASKS = STORED / "v1_tasks"
V2 = STORED / "v2"
V3_FINAL = STORED / "v3_final"
V2_SAMPLES = [
    *("bert", "distilbert", "modernbert", "roberta"),
    *("classification", "entities", "linker", "punctuation", "qa", "ranker", "relation"),
]
LATER_SAMPLES = [
    *(f"v2/{name}" for name in V2_SAMPLES),
    *(f"v3/{name}" for name in ("adapted", "corpora", "extraction", "relation")),
    *(f"v3_final/{name}" for name in ("bert", "classification", "entities", "punctuation", "qa")),
    *(f"v3_final/{name}" for name in ("ranker", "continued_linker")),
    *(f"v4/{name}" for name in ("phases", "fast_entities", "head_first")),
]
V1_SAMPLES = [
    f"{task}_{vocabulary}"
    for task in ("qa", "glue", "relation", "coref")
    for vocabulary in ("sentencepiece", "wordpiece")
]


def resume(workdir):
    """Resume a run with the settings that it stored."""
    stored = keys.to_settings(Workdir(workdir).config())
    return spanbert_jax.train(ConfigDict(keys.unflatten(stored)), workdir)


@pytest.mark.parametrize("name", ["run", "export"])
def test_a_version_1_model_fills_a_blank_as_before(name):
    expected = json.loads((V1 / "expected.json").read_text())
    (blank,) = spanbert_jax.load(V1 / name).fill(expected["text"], top_k=1)
    for head, (best,) in [("mlm", blank.mlm), ("sbo", blank.sbo)]:
        text, probability = expected[head]
        assert (best.text, best.probability) == (text, pytest.approx(probability, rel=1e-4))


def test_a_version_1_run_resumes_with_the_same_losses(tmp_path, monkeypatch, capsys):
    """It was logged up to step 4, and its newest checkpoint is step 2."""
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    assert resume("run")["step"] == 4
    assert "Resuming from step 2" in capsys.readouterr().err
    assert_trees_close(losses("run"), losses(V1 / "run"), 1e-4)


def test_a_version_1_prepared_corpus_gives_back_its_tokens():
    store, tokenizer = TokenStore(storage.as_path(V1 / "prepared")), Workdir(V1 / "run").tokenizer()
    tokens = store.read(np.arange(len(store)))["tokens"]
    (expected,) = tokenizer.encode([(V1 / "corpus.txt").read_text()])
    assert sorted(tokens[tokens > 4]) == sorted(expected)


@pytest.mark.parametrize("sample", V1_SAMPLES)
def test_a_version_1_fine_tuned_model_predicts_as_before(sample, tmp_path, capsys):
    folder, (dev,) = V1_TASKS / sample, V1_TASKS.glob(f"data/{sample.partition('_')[0]}_dev.*")
    expected = json.loads((folder / "expected.json").read_text())["evaluate"]
    for name in ("run", "export"):
        model = f"--model={folder / name}"
        printed(capsys, "predict", model, f"--input={dev}", f"--output={tmp_path / name}")
        assert (tmp_path / name).read_bytes() == (folder / "predictions").read_bytes()
    metrics = printed(capsys, "evaluate", model, f"--data={dev}")
    assert metrics.pop("loss") == pytest.approx(expected.pop("loss"), abs=1e-5)
    assert metrics.items() >= expected.items()


@pytest.mark.slow
@pytest.mark.parametrize("sample", V1_SAMPLES)
def test_a_version_1_fine_tuning_run_resumes_with_the_same_losses(
    sample, tmp_path, monkeypatch, capsys
):
    """It was logged up to step 200, its checkpoint is step 100, and its init_from is gone."""
    shutil.copytree(V1_TASKS / sample / "run", tmp_path / "run")
    (tmp_path / "data").symlink_to(V1_TASKS / "data")
    monkeypatch.chdir(tmp_path)
    expected = json.loads((V1_TASKS / sample / "expected.json").read_text())["results"]
    assert resume("run") == pytest.approx(expected, rel=0.01, abs=1e-3)
    assert "Resuming from step 100" in capsys.readouterr().err
    assert_trees_close(losses("run"), losses(V1_TASKS / sample / "run"), 1e-3)


def text_and_fractions(path):
    """Split a file into its decimal numbers, which may differ by rounding, and the rest."""
    parts = re.split(r"(\d\.\d+(?:e-\d+)?)", read_predictions(path))
    return parts[::2], list(map(float, parts[1::2]))


def assert_same_predictions(actual, expected):
    """Compare two files of predictions, allowing for rounding in their numbers."""
    text, fractions = text_and_fractions(expected)
    # A linker rounds its word vectors to int8, and another processor may round a few the other way.
    slack = 2e-3 if expected.parent.name.endswith("_linker") else 1e-12
    assert text_and_fractions(actual) == (text, pytest.approx(fractions, rel=1e-3, abs=slack))


@pytest.mark.slow
@pytest.mark.parametrize("sample", LATER_SAMPLES)
def test_a_later_sample_predicts_and_resumes_as_before(sample, tmp_path, monkeypatch, capsys):
    """It was logged up to step 105, its checkpoint is step 100, and its init_from is gone.

    It is resumed with the command that began it, although that command now has other defaults.
    """
    folder = STORED / sample
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "data").symlink_to(folder.parent / "data")
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path("expected.json").read_text())
    flags = [f"--input={expected['input']}"]
    if folder.name in commands.USER_CONFIGS:
        flags.append(commands.USER_CONFIGS[folder.name])
    for name in ("run", "export") if folder.parent == V2 else ("run", "export", "onnx"):
        printed(capsys, "predict", f"--model={name}", *flags, f"--output=of_{name}")
        assert_same_predictions(Path(f"of_{name}"), folder / "predictions")

    status, output = run_here(*commands.training_command(folder.name, "run")), capsys.readouterr()
    assert status == 0 and "Resuming from step 100" in output.err, output.err
    assert json.loads(output.out) == pytest.approx(expected["results"], rel=1e-3, abs=1e-4)
    assert_trees_close(losses("run"), losses(folder / "run"), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["v2/linker/export", "v3_final/v2_linker/onnx"])
def test_a_version_2_linker_resolves_names_and_dialogue_as_before(
    model, tmp_path, monkeypatch, capsys
):
    """Later linkers treat titles, acronyms and nested mentions differently."""
    monkeypatch.chdir(V3_FINAL)
    flags = ["--input=data/dialogue.txt", f"--output={tmp_path}/predictions"]
    printed(capsys, "predict", f"--model={STORED / model}", *flags)
    assert_same_predictions(tmp_path / "predictions", V3_FINAL / "v2_linker/predictions")


def test_a_version_4_int8_export_finds_the_same_entities(tmp_path, capsys):
    """Another processor may round an activation the other way, so the scores are not compared."""
    folder, output = STORED / "v4/fast_entities", tmp_path / "predictions"
    flags = [f"--input={STORED}/v4/data/entities.jsonl", f"--output={output}"]
    printed(capsys, "predict", f"--model={folder}/int8", *flags)
    assert text_and_fractions(output)[0] == text_and_fractions(folder / "int8_predictions")[0]


def test_a_run_of_modern_tiny_keeps_its_old_spans_and_length(tmp_path):
    shutil.copytree(V2 / "modernbert/run", tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "config.json").read_text())
    stored["train"]["steps"] = 1500
    (tmp_path / "config.json").write_text(json.dumps(stored))
    todays = keys.to_config(keys.flatten(spanbert_jax.load_config("modern:tiny").to_dict()))
    resumed = Workdir(tmp_path).config_for_resuming(todays)
    assert (todays.masking.geometric_p, todays.train.steps) == (0.6, 1000)
    assert (resumed.masking.geometric_p, resumed.train.steps) == (0.2, 1500)


@pytest.mark.parametrize(
    "run", sorted(STORED.glob("v*/**/run")), ids=lambda run: str(run.parent.relative_to(STORED))
)
def test_no_stored_run_takes_todays_default_for_a_key_that_it_uses(run):
    record = Workdir(run)._read_record()
    used = keys.used_settings(keys.to_config(record["settings"], stored=True))
    lacking = (
        used.keys() - record["settings"].keys() - keys.keys_with_rule("may_change_on_resume").keys()
    )
    if used.get("coref.method") == "ranking":
        lacking = {key for key in lacking if not key.startswith("linking.")}
    assert not lacking


@pytest.mark.parametrize(("sample", "epochs"), [("linker", 10), ("ranker", 20)])
def test_a_coreference_run_keeps_its_old_default_number_of_epochs(sample, epochs, tmp_path):
    shutil.copytree(V2 / sample / "run", tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "config.json").read_text())
    stored["train"]["epochs"] = epochs
    (tmp_path / "config.json").write_text(json.dumps(stored))
    todays = keys.to_config(keys.flatten(spanbert_jax.load_config("finetune/coref").to_dict()))
    train = Workdir(tmp_path).config_for_resuming(todays).train
    assert (train.epochs, train.best_metric) == (epochs, None)
