"""Models open in every layout that they are published in, built here from one of our exports."""

import argparse
import json
import os
import shutil
import sys
import tarfile
import types

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from spanbert_jax import UserError
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.pretraining.inference.fill import pretraining_heads
from tests.harness import (
    assert_trees_close,
    logged,
    run_apart,
    run_here,
    saved_state,
    train_command,
)


@pytest.fixture(scope="module")
def exported(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    assert run_here("export", f"--model={pretrained}", f"--output={folder}") == 0
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def reconfigure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_old_names(tensors):
    def old(name):
        is_norm = "LayerNorm" in name or ".layer_norm" in name
        return name.replace(".weight", ".gamma").replace(".bias", ".beta") if is_norm else name

    return {old(name): value for name, value in tensors.items()}


def without_heads(tensors):
    return {name[5:]: x for name, x in with_old_names(tensors).items() if name.startswith("bert.")}


def test_export_then_import_is_exact(pretrained, exported):
    before, after = read_pretrained(pretrained), read_pretrained(exported)
    assert_trees_close(after.weights, before.weights)
    assert (after.config.model, after.unused) == (before.config.model, ())
    assert after.config.data.max_length == 64
    assert after.tokenizer.serialized == before.tokenizer.serialized
    assert str(pretrained) not in "".join(path.read_text() for path in exported.glob("*.json"))


def test_an_export_records_the_masking_scheme_of_its_run(pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    (run / "config.json").write_text((run / "config.json").read_text().replace('"spans"', '"mine"'))
    assert run_here("export", f"--model={run}", f"--output={tmp_path}/hf") == 0
    assert read_pretrained(tmp_path / "hf").config.masking.scheme == "mine"


def test_any_checkpoint_of_a_run_can_be_opened(pretrained):
    weights = read_pretrained(pretrained / "checkpoints/4").weights
    assert_trees_close(weights["sbo.bias"], saved_state(pretrained, 4)["params"]["sbo"]["bias"])
    with pytest.raises(UserError, match=r"no step 5\. It has 4, 8, 12"):
        read_pretrained(pretrained / "checkpoints/5")


def test_sharded_weights_without_heads_and_with_old_names_are_read(folder, exported):
    tensors = list(without_heads(load_file(folder / "model.safetensors")).items())
    (folder / "model.safetensors").unlink()
    save_file(dict(tensors[::2]), folder / "a.safetensors")
    save_file(dict(tensors[1::2]) | {"extra.weight": np.ones(1)}, folder / "b.safetensors")
    index = {name: "ab"[number % 2] + ".safetensors" for number, (name, _) in enumerate(tensors)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    model, whole = read_pretrained(folder), read_pretrained(exported).weights
    assert_trees_close(model.weights, {name: x for name, x in whole.items() if "encoder" in name})
    assert model.unused == ("extra.weight",)
    (folder / "b.safetensors").unlink()
    with pytest.raises(UserError, match="lacks the shard b"):
        read_pretrained(folder)


def test_init_from_sets_the_architecture_and_new_heads_start_at_the_unigram_loss(
    folder, tmp_path, pretrained, capsys
):
    rewrite(folder, without_heads)
    changes = {
        "init_from": folder,
        "model.hidden_size": 64,
        "train.learning_rate": 0,
        "train.steps": 1,
    }
    assert run_here(*train_command(tmp_path / "run", changes)) == 0
    messages = capsys.readouterr().err
    assert "newly initialised: mlm.*, mlm.dense.*, mlm.norm.*, sbo.*" in messages
    entropy = float(messages.split("Unigram entropy: ")[1].split()[0])
    assert logged(tmp_path / "run", "valid")[0]["sbo_loss"] == pytest.approx(entropy, abs=0.15)
    encoders = [
        saved_state(*run)["params"]["encoder"] for run in [(tmp_path / "run", 1), (pretrained, 12)]
    ]
    assert_trees_close(*encoders)


def cut_short(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def with_another_vocabulary(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    (folder / "vocab.txt").write_text("[UNK]\nthe\n")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "damaged or cut short"),
        (with_another_vocabulary, "does not match the weights"),
        (lambda f: [path.unlink() for path in f.glob("tokenizer*")], "has no tokenizer"),
        (lambda f: reconfigure(f, model_type="deberta"), "model_type is 'deberta'"),
        (lambda f: reconfigure(f, hidden_act="mish"), "hidden_act is 'mish'"),
        (lambda f: reconfigure(f, num_hidden_layers=3), "weights for 2 layers"),
        (lambda f: rewrite(f, lambda t: {"wte.weight": np.ones(1)}), "not a BERT"),
        (
            lambda f: rewrite(
                f, lambda t: {k: x for k, x in t.items() if "1.output.dense" not in k}
            ),
            "lacks the tensor bert.encoder.layer.1.output.dense",
        ),
        (
            lambda f: rewrite(
                f, lambda t: t | {"cls.predictions.decoder.weight": np.ones((600, 32))}
            ),
            "not tied",
        ),
        (lambda f: (f / "config.json").unlink(), "lacks a config.json"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_broken_model_gives_a_clear_error(folder, damage, message):
    damage(folder)
    with pytest.raises(UserError, match=message):
        read_pretrained(folder)


@pytest.mark.slow
def test_a_hub_name_without_a_network_gives_a_clear_error(tmp_path):
    words = ["export", "--model=nobody/nothing", f"--output={tmp_path}"]
    assert "cannot be reached" in run_apart(words, status=1, environment={"HF_HUB_OFFLINE": "1"})


@pytest.mark.slow
def test_the_layouts_that_spanbert_was_published_in_are_read(
    tmp_path, exported, monkeypatch, capsys
):
    """A fairseq file with both heads, and a headless hub folder. Neither has a vocabulary."""
    import torch

    rng = np.random.default_rng(0)

    def resized(name, x):
        if "pair_target_predictions.position_embeddings" in name:
            return x[:20]
        return np.float32(
            rng.normal(size=[{600: 28_996, 32: 64, 72: 136}.get(n, n) for n in x.shape])
        )

    tensors = {
        name: resized(name, x) for name, x in load_file(exported / "model.safetensors").items()
    }
    for head in ("predictions", "pair_target_predictions"):
        tensors[f"cls.{head}.decoder.weight"] = tensors["bert.embeddings.word_embeddings.weight"]
    meters = types.ModuleType("fairseq.meters")
    meters.AverageMeter = type("AverageMeter", (), {"__module__": "fairseq.meters"})
    pair_bert = types.ModuleType("fairseq.models.pair_bert")
    pair_bert.BertConfig = type("BertConfig", (), {"__module__": pair_bert.__name__})
    with monkeypatch.context() as patch:
        for module in (meters, pair_bert, *map(types.ModuleType, ["fairseq", "fairseq.models"])):
            patch.setitem(sys.modules, module.__name__, module)
        config = pair_bert.BertConfig()
        config.hidden_size = 64
        checkpoint = {
            "args": argparse.Namespace(arch="cased_bert_pair", config=config),
            "model": {f"decoder.{k}": torch.tensor(x) for k, x in with_old_names(tensors).items()},
            "extra_state": {"train_meters": {"loss": meters.AverageMeter()}},
        }
        torch.save(checkpoint, tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    model = read_pretrained(tmp_path / "model.pt")
    assert (model.config.model.sbo_positions, pretraining_heads(model), model.unused) == (
        20,
        ["mlm", "sbo"],
        (),
    )
    assert model.tokenizer.decode(model.tokenizer.encode(["Paris"])[0]) == "Paris"
    linear = tensors["cls.pair_target_predictions.mlp_layer_norm.linear1.weight"]
    np.testing.assert_array_equal(model.weights["sbo.first_dense.kernel"], linear.T)

    # As published: a flat state dict, alone in a tarball.
    torch.save(checkpoint["model"], tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    with tarfile.open(tmp_path / "with_head.tar.gz", "w:gz", compresslevel=1) as tar:
        tar.add(tmp_path / "model.pt", "../with_head/model.pt")
    for name in (tmp_path, tmp_path / "with_head.tar.gz"):
        assert_trees_close(read_pretrained(name).weights, model.weights)
    os.truncate(tmp_path / "with_head.tar.gz", 100_000)
    with pytest.raises(UserError, match="damaged or cut short"):
        read_pretrained(tmp_path / "with_head.tar.gz")

    headless = {k: torch.tensor(x).half() for k, x in tensors.items() if k.startswith("bert.")}
    torch.save(headless, tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text('{"num_attention_heads": 2}')
    assert not read_pretrained(tmp_path).has_module("mlm")
    shapes = {"bert.pooler.dense": 64, "classifier": 42}
    tacred = {f"{name}.weight": torch.zeros(rows, 64) for name, rows in shapes.items()}
    tacred |= {f"{name}.bias": torch.zeros(rows) for name, rows in shapes.items()}
    torch.save(headless | tacred, tmp_path / "pytorch_model.bin")
    assert not read_pretrained(tmp_path).has_module("classifier")
    assert "authors' TACRED model" in capsys.readouterr().err
    torch.save({"model": headless, "other": range(3)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="never unpickled"):
        read_pretrained(tmp_path)
