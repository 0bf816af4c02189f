"""An ONNX export predicts what the model did in JAX, and runs without JAX."""

import dataclasses
import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import safetensors.numpy
from packaging.requirements import Requirement

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.api import Model
from spanbert_jax.hub.onnx.calibration import calibrate
from spanbert_jax.hub.onnx.export import export_onnx
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.runtime import storage
from tests.harness import ROOT, assert_trees_close, printed, refusal, run_apart, run_here
from tests.stored.test_stored import V2, V2_SAMPLES, text_and_fractions

TEXTS = ["Names refer to objects.", "A", "The class calls a method, and a list is a value. " * 3]
STORY = V2 / "data/story.txt"
LABELLED = V2 / "data/entities.jsonl"
OWN_TASK = f"--config={ROOT}/examples/own_task.py"
QUICK = ("entities", "modernbert")


def export(model, folder, *flags):
    assert (
        run_here("export", f"--model={model}", f"--output={folder}", "--format=onnx", *flags) == 0
    )
    return folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export_sample(sample):
        flags = [OWN_TASK] * (sample == "punctuation")
        return export(V2 / sample / "export", tmp_path_factory.mktemp(sample), *flags)

    return export_sample


@pytest.fixture(scope="module")
def int8_export(tmp_path_factory):
    flags = "--quantize=int8", f"--data={V2 / 'data/corpus.txt'}"
    return export(V2 / "modernbert/export", tmp_path_factory.mktemp("int8"), *flags)


@functools.cache
def original_model(sample):
    """Load a stored sample in JAX. The tests share it, and so its compiled programs."""
    return spanbert_jax.load(V2 / sample / "export")


@pytest.mark.parametrize(
    "samples",
    [
        QUICK,
        pytest.param(sorted({*V2_SAMPLES} - {*QUICK, "punctuation"}), marks=pytest.mark.slow),
        pytest.param(["punctuation"], marks=pytest.mark.slow),
    ],
    ids=["quick", "others", "a user's task"],
)
def test_an_export_predicts_what_an_earlier_release_did_in_jax(samples, exported, tmp_path):
    """They run in a process in which JAX cannot be imported, unless a user's task needs it."""
    is_custom = "punctuation" in samples
    program = "import sys\n" if is_custom else "import sys; sys.modules['jax'] = None\n"
    program += "from spanbert_jax.cli.main import main\n"
    for sample in samples:
        source = json.loads((V2 / sample / "expected.json").read_text())["input"]
        words = ["predict", f"--model={exported(sample)}", f"--input={source}"]
        words += [f"--output={tmp_path / sample}", *([OWN_TASK] if is_custom else [])]
        program += f"main({words})\n"
    run_apart([], program=("-c", program), cwd=V2, environment={"PYTHONPATH": str(ROOT)})
    for sample in samples:
        text, fractions = text_and_fractions(V2 / sample / "predictions")
        assert text_and_fractions(tmp_path / sample) == (text, pytest.approx(fractions, rel=1e-3))


@pytest.mark.parametrize("sample", QUICK)
def test_any_batch_and_length_gives_the_same_vectors(sample, exported):
    served, expected = spanbert_jax.load(exported(sample)), original_model(sample).embed(TEXTS)
    served.warm_up()
    for indices in ([0], [1], [0, 1, 2], [0, 1, 2] * 30):
        assert_trees_close(served.embed([TEXTS[i] for i in indices]), expected[indices], 1e-4)


def test_an_int8_export_is_close_and_no_text_affects_another(int8_export):
    card = (int8_export / "README.md").read_text()
    assert "int8" in card and "agrees with the original model on 100.0% of" in card
    served = spanbert_jax.load(int8_export)
    vectors, exact = served.embed(TEXTS), original_model("modernbert").embed(TEXTS)
    assert 1e-5 < np.linalg.norm(vectors - exact) / np.linalg.norm(exact) < 0.03
    assert_trees_close(served.embed(TEXTS[0]), vectors[0], 1e-5)


def test_a_huge_activation_does_not_ruin_an_int8_export(tmp_path):
    """Each MLP gets one huge activation that nothing reads, beside which the others round to 0."""
    folder = shutil.copytree(V2 / "bert/export", tmp_path / "model")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("intermediate.dense.bias")]:
        output = tensors[name.replace("intermediate.dense.bias", "output.dense.weight")]
        tensors[name][0], output[:, 0] = 1e5, 0
        output *= 100
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    words = ["export", f"--model={folder}", f"--output={tmp_path / 'out'}", "--format=onnx"]
    words.append(f"--data={V2 / 'data/corpus.txt'}")
    assert run_here(*words, "--quantize=int8") == 0
    vectors, exact = (spanbert_jax.load(x).embed(TEXTS) for x in (tmp_path / "out", folder))
    assert 1e-5 < np.linalg.norm(vectors - exact) / np.linalg.norm(exact) < 0.03


def test_an_outlying_channel_is_moved_into_the_weights(tmp_path, capsys):
    """One input of each MLP is made a thousand times larger, and its weights as much smaller."""
    model = read_pretrained(V2 / "entities/export")
    weights = {name: weight.copy() for name, weight in model.weights.items()}
    weights["encoder.layers.mlp_norm.scale"][:, 0] *= 1000
    weights["encoder.layers.mlp_input.kernel"][:, 0] /= 1000
    model = dataclasses.replace(model, weights=weights)
    trials = calibrate(model, str(LABELLED)).values()
    assert max(x.plain_error for x in trials) > 0.3 > 0.08 > max(x.smoothed_error for x in trials)
    export_onnx(model, storage.as_path(tmp_path), True, str(LABELLED))
    assert "Quantising the 8 of 8 matrix products" in capsys.readouterr().err
    before, after = (
        printed(capsys, "evaluate", f"--model={x}", f"--data={LABELLED}")["f1"]
        for x in (V2 / "entities/export", tmp_path)
    )
    assert after >= before - 0.7


@pytest.fixture(scope="module")
def fragile_tagger():
    """Return a tagger with a random head, whose close decisions any rounding tips, and texts."""
    model = read_pretrained(V2 / "entities/export")
    texts = [json.loads(line)["text"] for line in LABELLED.read_text().splitlines()]
    weights = {name: weight.copy() for name, weight in model.weights.items()}
    noise = np.random.default_rng(0).normal(0, 1, weights["entities.parts.kernel"].shape)
    weights["entities.parts.kernel"] = (30 * noise).astype(np.float32)
    weights["entities.output.bias"][:] = 0
    weights["encoder.layers.query_key_value.kernel"] *= 30  # Attention becomes an abrupt choice.
    return dataclasses.replace(model, weights=weights), texts


def test_int8_needs_98_percent_agreement_on_unlabelled_text(fragile_tagger, tmp_path, capsys):
    (model, texts), data = fragile_tagger, tmp_path / "texts.jsonl"
    data.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    with pytest.raises(UserError, match=r"less than 98%.* Or give labelled examples"):
        export_onnx(model, storage.as_path(tmp_path / "out"), True, str(data))
    assert not (tmp_path / "out").exists()
    assert capsys.readouterr().err.count("Trying again with more products") == 2


def test_int8_that_disagrees_is_accepted_only_if_it_loses_no_more_than_a_point(
    fragile_tagger, tmp_path
):
    (model, texts), folder = fragile_tagger, storage.as_path(tmp_path / "out")
    labels, rows = tmp_path / "labels.jsonl", Model(model).predict_records(texts)
    labels.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(UserError, match="loses more than the permitted 1"):
        export_onnx(model, folder, True, str(labels))
    assert not folder.exists()

    # Beside a few of the model's own labels, both models' other entities count as mistakes.
    rows = [row | {"entities": row["entities"][:2]} for row in rows]
    labels.write_text("".join(json.dumps(row) + "\n" for row in rows))
    export_onnx(model, folder, True, str(labels))
    assert "less than 98%. On the labels, its f1 is" in (folder / "README.md").read_text()


def test_an_export_in_an_archive_is_refused(exported, tmp_path):
    archive = shutil.make_archive(tmp_path / "export", "tar", exported("entities"))
    with pytest.raises(UserError, match="Unpack it"):
        spanbert_jax.load(archive)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export --model={jax} --output={out} --quantize=int8", "Add --format=onnx"),
        ("export --model={jax} --output={out} --format=onnx --quantize=int8", "Add --data"),
        ("export --model={jax} --output={out} --format=onnx --data=absent.txt", "absent.txt"),
        ("export --model={jax} --output={out} --format=onnx --data={word}", "at least 20"),
        ("export --model={onnx} --output={out}", "that it was exported from"),
        (
            "train --config=finetune/entities --workdir={out} --config.init_from={onnx} "
            "--config.data.train={labelled}",
            "that it was exported from",
        ),
        (
            "predict --model={onnx} --input={word} --output={out} "
            "--config.entities.max_span_length=2",
            "fixed in an ONNX export",
        ),
    ],
)
def test_a_command_that_cannot_work_is_refused_with_its_remedy(
    words, message, exported, tmp_path, capsys
):
    (tmp_path / "word.txt").write_text("The class.")
    paths = {"jax": V2 / "entities/export", "onnx": exported("entities"), "out": tmp_path / "out"}
    paths |= {"word": tmp_path / "word.txt", "labelled": LABELLED}
    assert message in refusal(capsys, *words.format(**paths).split())
    assert not (tmp_path / "out/config.json").exists()


@pytest.mark.parametrize("name", ["heads.onnx", "weights.onnx_data"])
def test_a_damaged_export_gives_a_clear_error(name, exported, tmp_path):
    folder = shutil.copytree(exported("entities"), tmp_path / "copy")
    os.truncate(folder / name, 100)
    with pytest.raises(UserError, match="Copy the export again"):
        spanbert_jax.load(folder).tag("A class.")


@pytest.mark.parametrize("blob", ["{0}", "{0}/{0}"], ids=["one folder", "shared store"])
def test_an_export_opens_from_links_as_in_the_hubs_cache(blob, exported, tmp_path):
    snapshot = shutil.copytree(exported("entities"), tmp_path / "snapshot")
    for number, path in enumerate(sorted(snapshot.iterdir())):
        target = tmp_path / "blobs" / blob.format(number)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(path.rename(target))
    expected = spanbert_jax.load(exported("entities")).tag(TEXTS)
    assert spanbert_jax.load(snapshot).tag(TEXTS) == expected


def test_a_loaded_export_can_be_pickled_and_used_from_another_folder(exported, monkeypatch):
    monkeypatch.chdir(exported("entities").parent)
    model = spanbert_jax.load(exported("entities").name)
    expected = model.embed(TEXTS)
    pickled = pickle.dumps(model)
    monkeypatch.chdir(ROOT)
    np.testing.assert_array_equal(pickle.loads(pickled).embed(TEXTS), expected)


def test_a_runtime_that_would_abort_on_int8_is_refused(int8_export, exported, monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.29.0")
    monkeypatch.setattr("spanbert_jax.runtime.processor.has_any_feature", lambda *_: False)
    with pytest.raises(UserError, match="upgrade onnxruntime"):
        spanbert_jax.load(int8_export).embed(TEXTS)
    assert len(spanbert_jax.load(exported("modernbert")).embed(TEXTS)) == len(TEXTS)


def test_the_requirements_exclude_runtimes_that_abort_on_int8_exports():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for lines in (extras["onnx"], (ROOT / "requirements-serving.txt").read_text().splitlines()):
        (runtime,) = (Requirement(line) for line in lines if line.startswith("onnxruntime"))
        assert list(runtime.specifier.filter(["1.24.4", "1.29.0", "1.32.0"])) == ["1.32.0"]


def test_evaluate_gives_the_same_metrics(exported, capsys):
    data = f"--data={LABELLED}"
    served, original = (
        printed(capsys, "evaluate", f"--model={model}", data)
        for model in (exported("entities"), V2 / "entities/export")
    )
    assert served.pop("loss") == pytest.approx(original.pop("loss"), abs=1e-5)
    assert served == original


@pytest.mark.slow
def test_make_serving_sets_up_all_that_an_export_needs_and_no_jax(exported, repository, tmp_path):
    variables = os.environ | {"PIP_COMPILE": "false", "PYTHONPATH": ""}
    words = ["make", "serving", f"PYTHON={sys.executable}", f"VENV={tmp_path / 'env'}"]
    subprocess.run(words, cwd=repository, env=variables, check=True)
    program = f"""
import importlib.util, spanbert_jax
assert not importlib.util.find_spec("jax")
print(spanbert_jax.load({str(exported("entities"))!r}).tag({TEXTS[2]!r}))
print(spanbert_jax.load({str(exported("linker"))!r}).resolve({STORY.read_text()!r}).clusters)
"""
    python = tmp_path / "env-serving/bin/python"
    output = subprocess.check_output(
        [python, "-c", program], cwd=tmp_path, env=variables, text=True
    )
    tagger, linker = (spanbert_jax.load(exported(name)) for name in ("entities", "linker"))
    assert output == f"{tagger.tag(TEXTS[2])}\n{linker.resolve(STORY.read_text()).clusters}\n"
    shutil.rmtree(tmp_path / "env-serving")
