"""Training only the top layers or the head, on cached vectors, and cross-validating it."""

import collections
import json
import random
import shutil

import jax
import numpy as np
import pytest

import spanbert_jax
from spanbert_jax import runs
from spanbert_jax.config.files import read_config
from spanbert_jax.data.sequences import equal_totals_order, packed_arrays
from spanbert_jax.document import CorpusInfo, Document
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.compilation import safe_jit
from spanbert_jax.models.execution import Execution
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.classification.labels import ClassifierState, names_as_examples
from spanbert_jax.tasks.cross_validation import assign_folds
from spanbert_jax.tasks.layers import LayerPlan
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training import encoder_cache
from spanbert_jax.training.encoder_cache import EncoderCache
from tests import toy_tasks
from tests.examples import enlivened
from tests.harness import (
    assert_trees_close,
    finetune_command,
    losses,
    micro_config,
    printed,
    refusal,
    run_here,
    saved_state,
)


def fast_command(task, start, train, workdir, changes=None):
    settings = {"train.steps": 40, "train.learning_rate": 2e-2, "train.folds": 2} | (changes or {})
    return finetune_command(f"{task}:fast", start, train, workdir, settings)


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_cached_vectors_give_the_whole_encoders_outputs_in_any_packing(
    architecture, tmp_path, monkeypatch
):
    monkeypatch.setattr(encoder_cache, "MAX_BYTES_IN_MEMORY", 2000)  # The third input exceeds it.
    config = micro_config({"model.architecture": architecture, "model.num_layers": 4})
    encoder = enlivened(lambda rngs: architecture_of(config.model).encoder(20, Execution(), rngs))
    plan = LayerPlan(last_frozen=2, read=(1, 4))
    # The first two inputs differ only in their token types.
    ids = [np.array(x) for x in ([1, 5, 6], [1, 5, 6], [1, 9, 8, 7, 2])]
    inputs = [Input(ids[0], second_text=2), Input(ids[1]), Input(ids[2])]
    cache = EncoderCache(2 * config.model.hidden_size, storage.as_path(tmp_path))
    frozen = safe_jit(lambda batch: plan.frozen_vectors(encoder, batch))
    cache.fill(packed_arrays(inputs, [[0], [1], [2]], 3, 8), lambda x: np.asarray(frozen(x)))
    assert not list(tmp_path.iterdir())

    @safe_jit
    def cached_and_whole(batch):
        tokens, segments = batch["tokens"], batch["segment_ids"]
        whole = encoder(tokens, segments, token_types=batch["token_types"])
        first_layer = encoder.first_layers(tokens, segments, 1)[0]
        return plan.head_vectors(encoder, batch, None)[0], first_layer[0], whole[0]

    batch = cache.add_vectors(packed_arrays(inputs, [[2, 1, 0]], 1, 11))
    cached, first_layer, whole = cached_and_whole(batch)
    np.testing.assert_allclose(cached[:, 32:], whole, atol=1e-4)
    np.testing.assert_allclose(cached[:8, :32], first_layer[:8], atol=1e-4)  # These have no types.


@pytest.mark.slow
def test_top_layers_train_alike_with_and_without_the_cache_and_resume_exactly(
    pretrained, tmp_path, monkeypatch, capsys
):
    data = toy_tasks.write_entities(tmp_path / "a.jsonl", 40, 0)
    changes = {"train.encoder_layers": 1, "train.steps": 8, "checkpoint.every": 4, "mesh.fsdp": 2}
    changes |= {"train.valid_every": 4, "train.log_every": 1, "entities.ffnn_size": 512}

    def train(name):
        command = finetune_command("entities", pretrained, data, tmp_path / name, changes)
        assert run_here(*command) == 0
        return saved_state(tmp_path / name, 8)

    cached = train("cached")
    before, after = (read_pretrained(x).weights for x in (pretrained, tmp_path / "cached"))
    for name in filter(lambda name: name.startswith("encoder."), before):
        # Fine-tuning starts the second token type as a copy of the first.
        frozen = slice(1) if ".layers." in name or "token_types" in name else slice(None)
        np.testing.assert_array_equal(after[name][frozen], before[name][frozen], name)
    top_layer = sum(x[1].size for name, x in after.items() if name.startswith("encoder.layers."))
    head = sum(x.size for name, x in after.items() if not name.startswith("encoder."))
    assert f"Training {(top_layer + head) / 1e6:.2f}M of " in capsys.readouterr().err
    kernel = "encoder.layers.mlp_input.kernel"
    assert (after[kernel][1] != before[kernel][1]).all()
    stacks = [x for x in jax.tree.leaves(cached["optimizer"]) if x.ndim == 3]
    assert {len(stack) for stack in stacks} == {1}

    shutil.copytree(tmp_path / "cached", tmp_path / "resumed")
    shutil.rmtree(tmp_path / "resumed/checkpoints/8")
    (tmp_path / "resumed/results.json").unlink()
    assert_trees_close(train("resumed"), cached)
    assert losses(tmp_path / "resumed", "valid") == losses(tmp_path / "cached", "valid")

    monkeypatch.setattr(EncoderCache, "add_vectors", lambda self, batch: batch)
    train("uncached")
    for split in ("train", "valid"):
        expected = losses(tmp_path / "uncached", split)
        np.testing.assert_allclose(losses(tmp_path / "cached", split), expected, rtol=1e-4)


@pytest.mark.slow
def test_a_fast_tagger_drops_layers_exports_and_trains_further(pretrained, tmp_path, capsys):
    data, run = toy_tasks.write_entities(tmp_path / "a.jsonl", 40, 0), tmp_path / "run"
    command = fast_command("entities", pretrained, data, run, {"model.head_layers": 1})
    results = printed(capsys, *command)
    assert results["f1"] > 80 and "threshold" in results
    assert json.loads((run / "intervals.json").read_text())["f1"]["low"] < results["f1"]
    assert printed(capsys, *command) == results
    model = read_pretrained(run)
    assert model.metadata["threshold"] == results["threshold"]
    assert len(model.weights["encoder.layers.mlp_input.kernel"]) == 1

    text = "the name not 2 of 3"
    expected = spanbert_jax.load(run).tag(text)
    assert expected
    for kind in ("transformers", "onnx"):
        flags = ["--format=onnx"] if kind == "onnx" else []
        printed(capsys, "export", f"--model={run}", f"--output={tmp_path / kind}", *flags)
        found = spanbert_jax.load(tmp_path / kind).tag(text)
        assert [x.score for x in found] == pytest.approx([x.score for x in expected], abs=1e-4)
    assert json.loads((tmp_path / "transformers/config.json").read_text())["num_hidden_layers"] == 1

    changes = {"train.steps": 1, "train.learning_rate": 0, "train.head_learning_rate": 0}
    printed(capsys, *finetune_command("entities", run, data, tmp_path / "more", changes))
    assert_trees_close(read_pretrained(tmp_path / "more").weights, model.weights)


@pytest.mark.slow
def test_cross_validation_is_not_fooled_by_a_head_that_overfits(pretrained, tmp_path, capsys):
    rng, run, data = random.Random(0), tmp_path / "run", tmp_path / "a.jsonl"
    texts = [toy_tasks.filler(rng, 4, 6) + f" {number}" for number in range(40)]
    records = ({"text": text, "label": rng.choice(["red", "green", "blue"])} for text in texts)
    data.write_text("\n".join(map(json.dumps, records)))
    changes = {"model.head_layers": "1,2", "train.head_dropout": 0, "train.learning_rate": 0.1}
    results = printed(capsys, *fast_command("classification", pretrained, data, run, changes))
    on_training_data = printed(capsys, "evaluate", f"--model={run}", f"--data={data}")
    assert results["accuracy"] < 55 and on_training_data["accuracy"] > 85

    # transformers has no class for this head, so its export must not claim to be a classifier.
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}/hf")
    assert json.loads((tmp_path / "hf/config.json").read_text())["architectures"] == ["BertModel"]
    assert spanbert_jax.load(tmp_path / "hf").classify(texts) == spanbert_jax.load(run).classify(
        texts
    )


@pytest.mark.slow
def test_relations_are_learnt_on_a_frozen_encoder(pretrained, tmp_path, capsys):
    data = toy_tasks.write_semeval(tmp_path / "a.txt", 40, 0)
    command = fast_command("relation", pretrained, data, tmp_path / "run")
    assert printed(capsys, *command)["f1"] > 90


@pytest.mark.slow
def test_extraction_is_learnt_on_a_frozen_encoder(pretrained, tmp_path, capsys):
    rng, data = random.Random(0), tmp_path / "a.jsonl"

    def record():
        words = ["1", "with", "2", *toy_tasks.filler(rng).split()]
        entities, relation = [[0, 0, "ONE"], [2, 2, "TWO"]], [0, 0, 2, 2, "WITH"]
        return json.dumps({"sentences": [words], "ner": [entities], "relations": [[relation]]})

    data.write_text("\n".join(record() for _ in range(20)))
    changes = {"train.learning_rate": 5e-3}
    command = fast_command("extraction", pretrained, data, tmp_path / "run", changes)
    assert printed(capsys, *command)["relation_f1"] > 90


def test_folds_keep_documents_and_duplicates_together_and_spread_classes():
    sentences = [
        Document(str(n), "", f"text {n}", corpus=CorpusInfo(section=f"article {n // 3}"))
        for n in range(30)
    ]
    folds = assign_folds([*sentences, sentences[0].replace(corpus=CorpusInfo())], 5)
    assert all(len(set(folds[start : start + 3])) == 1 for start in range(0, 30, 3))
    assert folds[-1] == folds[0] and set(folds) == set(range(5))

    # Dealing these out in the order of the file would put each class into a single fold.
    texts = [Document(str(n), "", f"text {n}", label="abcde"[n % 5]) for n in range(50)]
    counts = collections.Counter(zip(assign_folds(texts, 5), (x.label for x in texts), strict=True))
    assert set(counts.values()) == {2}


@pytest.mark.parametrize(
    ("labels", "texts"),
    [
        (["card_arrival", "TopUp", "体育"], ["card arrival", "Top Up", "体育"]),
        (["0", "1"], []),
        (["LABEL_0", "LABEL_1"], []),
        (["A", "B"], []),
    ],
)
def test_only_names_that_are_words_become_examples(labels, texts):
    assert [x.text for x in names_as_examples(ClassifierState(labels=labels))] == texts


def test_a_default_encoder_is_used_unless_a_model_or_a_tokenizer_is_named():
    def encoder(flags):
        return runs.with_default_encoder(read_config("finetune/entities:fast", flags)).init_from

    assert encoder({}) == "FacebookAI/roberta-base"
    assert encoder({"init_from": "mine"}) == "mine"
    assert encoder({"data.tokenizer": "mine"}) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.head_layers": "1,3"}, "Choose layers from 1 to 2"),
        ({"model.head_layers": "2,1"}, "ascending order"),
        ({"train.encoder_layers": 3, "train.folds": None}, "has only 2 layers"),
        ({"train.encoder_layers": 1}, "needs a frozen encoder"),
        ({"train.patience": 2}, "only cross-validated at its end"),
    ],
)
def test_impossible_settings_are_refused(changes, message, pretrained, tmp_path, capsys):
    data = toy_tasks.write_entities(tmp_path / "a.jsonl", 10, 0)
    command = fast_command("entities", pretrained, data, tmp_path / "run", changes)
    assert message in refusal(capsys, *command)


@pytest.mark.slow
def test_a_head_that_is_trained_first_starts_the_run_well_and_resumes_exactly(pretrained, tmp_path):
    data = toy_tasks.write_entities(tmp_path / "a.jsonl", 40, 0)
    changes = {"train.steps": 8, "checkpoint.every": 4, "train.log_every": 1, "mesh.fsdp": 2}
    changes |= {"model.head_layers": 2, "train.encoder_layers": 2, "train.sequence_length": 56}

    def train(name, head_steps):
        settings = changes | {"train.head_steps": head_steps}
        assert (
            run_here(*finetune_command("entities", pretrained, data, tmp_path / name, settings))
            == 0
        )
        return losses(tmp_path / name)[0][1], saved_state(tmp_path / name, 8)

    first_loss, state = train("head_first", 300)
    assert first_loss < train("plain", 0)[0] / 2
    shutil.rmtree(tmp_path / "head_first/checkpoints/8")
    (tmp_path / "head_first/results.json").unlink()
    assert_trees_close(train("head_first", 300)[1], state)


@pytest.mark.parametrize(("count", "batch_size"), [(3, 8), (100, 8), (5000, 16)])
def test_batches_of_equal_totals_still_use_every_input_equally_often(count, batch_size):
    sizes = np.random.default_rng(0).integers(10, 90, count)
    input_at = equal_totals_order(sizes.tolist(), batch_size, seed=1)
    block = min(-(-count // batch_size), 256) * batch_size
    order = np.array([input_at(position) for position in range(6 * block)])
    assert np.ptp(np.bincount(order, minlength=count)) <= 1
    totals = sizes[order].reshape(-1, batch_size).sum(axis=1)
    # Random batches would vary by about 15%.
    assert count < batch_size or totals.std() < 0.03 * totals.mean()
