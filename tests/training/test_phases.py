"""`train.phases`, the costs that a run counts, and callbacks."""

import collections
import json
import re
import types

import jax
import numpy as np
import pytest

import spanbert_jax
from spanbert_jax.config import keys
from spanbert_jax.pretraining.inputs.corpus import open_corpus
from spanbert_jax.pretraining.phases import build_phases, plan_phases
from spanbert_jax.runtime import storage
from spanbert_jax.training.mesh import local_mesh
from tests.harness import (
    MICRO,
    assert_trees_close,
    logged,
    losses,
    micro_config,
    refusal,
    saved_state,
    train_command,
)


def phase_batches(config, corpus):
    trainer = types.SimpleNamespace(mesh=local_mesh())
    return [
        np.concatenate([x["tokens"] for x in jax.device_get(list(p.batches(trainer, p.updates)))])
        for p in build_phases(config, corpus, corpus.objective(config))
    ]


def test_a_file_and_a_flag_give_the_same_phases_and_the_rest_of_the_run_is_one_more():
    in_file = [{"max_length": 16, "share": 0.25}, {"steps": 4, "masking_rate": 0.3}]
    config = micro_config({"train.phases": in_file})
    assert config == micro_config(
        {"train.phases": "share=.25 max_length=16;steps=4 masking_rate=.3"}
    )
    assert [(plan.updates, plan.changes) for plan in plan_phases(config)] == [
        (range(3), {"data.max_length": 16}),
        (range(3, 7), {"masking.rate": 0.3}),
        (range(7, 12), {}),
    ]


@pytest.mark.parametrize(
    ("phases", "changes", "message"),
    [
        ("steps=4,max_length=32", {}, "with spaces between them"),
        ("steps=4 length=32", {}, "unknown or repeated setting, length"),
        ("max_length=32; steps=4", {}, "phase 1 needs one length"),
        ("steps=4; steps=9", {}, "phase 2: It would end at step 13"),
        ("share=0.01", {}, "phase 1: It gets no steps"),
        ("steps=4 max_length=128", {}, "must divide data.max_length (64)"),
        ("steps=4; batch_size=6", {}, "phase 2: train.batch_size"),
        ("steps=4; masking_rate=0.9", {}, "phase 2: masking.rate must be at most"),
        ("steps=4 weights=1,2", {}, "data.weights has 0"),
        ("max_length=32", {"objective.nsp": True}, "cannot be cut shorter"),
        ("max_length=8", {"objective.selection_weight": 1}, "phase 1: Span selection needs"),
        ("steps=4", {"train.epochs": 1, "train.steps": None}, "train.epochs"),
        ("steps=4", {"task": "qa"}, "works only in pre-training"),
    ],
)
def test_a_wrong_phase_is_refused_before_any_data_is_read(
    phases, changes, message, tmp_path, capsys
):
    changes = changes | {"train.phases": phases, "data.train": tmp_path / "missing.txt"}
    assert message in refusal(capsys, *train_command(tmp_path / "run", changes))


def test_phases_without_changes_give_the_batches_of_a_plain_run(tokenizer):
    config = micro_config({"train.phases": "steps=5; steps=2"})
    corpus = open_corpus(config, storage.local_cache(), tokenizer)
    plain = jax.device_get(list(corpus.batches(config, range(12), local_mesh())))
    expected = np.concatenate([batch["tokens"] for batch in plain])
    np.testing.assert_array_equal(np.concatenate(phase_batches(config, corpus)), expected)


def test_no_text_recurs_across_phases_and_none_comes_from_the_validation_set(tokenizer, tmp_path):
    for name, first in [("a", 10_000), ("b", 20_000)]:  # Every word occurs only once.
        (tmp_path / name).with_suffix(".txt").write_text(
            " ".join(map(str, range(first, first + 3000)))
        )
    phases = "steps=3 max_length=32 batch_size=20 weights=1,2; steps=2 weights=0,1 batch_size=4"
    data = {"data.train": f"{tmp_path}/a.txt,{tmp_path}/b.txt", "data.weights": "3,1"}
    config = micro_config(data | {"train.phases": phases})
    corpus = open_corpus(config, storage.local_cache(), tokenizer)

    def words(tokens):
        text = "".join(tokenizer.vocabulary[token] for token in tokens)
        return re.findall(r"[12]\d{4}", text)

    batches = phase_batches(config, corpus)
    assert [tokens.shape for tokens in batches] == [(60, 32), (8, 64), (56, 64)]
    sources = [collections.Counter(words(row)[0][0] for row in tokens) for tokens in batches]
    assert sources == [{"1": 20, "2": 40}, {"2": 8}, {"1": 42, "2": 14}]
    assert (batches[0][:, 0] == tokenizer.special.cls).all()
    assert ((batches[0] == tokenizer.special.sep).sum(axis=1) >= 1).all()
    held_out = [part.take(np.arange(len(part)))["tokens"] for part in corpus.valid]
    seen = [word for tokens in batches + held_out for row in tokens for word in words(row)]
    assert len(seen) == len(set(seen)) > 800


@pytest.mark.slow
def test_a_run_that_callbacks_stop_before_on_and_after_a_boundary_resumes_exactly(tmp_path):
    config = spanbert_jax.load_config("tiny")
    phases = [{"steps": 5, "max_length": 32, "batch_size": 4, "masking_rate": 0.3}]
    config.update(keys.unflatten(MICRO | {"train.phases": phases}))
    whole, stopped, calls = tmp_path / "whole", tmp_path / "stopped", []
    results = spanbert_jax.train(config, whole)

    def fail_at(failing_step):
        def callback(step, split, metrics):
            metrics.clear()  # This must not reach the log or the other callback.
            if step == failing_step:
                raise ConnectionError("no network")

        return callback

    def record(step, split, metrics):
        assert {type(value) for value in metrics.values()} == {float}
        calls.append({"step": step, "split": split, **metrics})

    # A step is reported while the next one is running, unless a validation comes between them.
    for failing_step, saved_step in [(2, 3), (4, 5), (6, 6)]:
        with pytest.raises(ConnectionError, match="no network"):
            spanbert_jax.train(config, stopped, callbacks=[fail_at(failing_step), record])
        assert max(int(path.name) for path in (stopped / "checkpoints").iterdir()) == saved_step
    assert spanbert_jax.train(config, stopped, callbacks=[record]) == results

    assert_trees_close(saved_state(stopped, 12), saved_state(whole, 12))
    assert losses(stopped) == losses(whole) and logged(stopped, "valid") == logged(whole, "valid")
    assert calls == list(map(json.loads, (stopped / "metrics.jsonl").read_text().splitlines()))

    def costs(workdir):
        lines = (workdir / "costs.jsonl").read_text().splitlines()
        return {record["step"]: record for record in map(json.loads, lines)}

    corpus = open_corpus(micro_config(), storage.local_cache())
    batches = phase_batches(micro_config({"train.phases": phases}), corpus)
    tokens = sum((batch != corpus.tokenizer.special.pad).sum() for batch in batches)
    assert costs(stopped)[12]["tokens"] == costs(whole)[12]["tokens"] == tokens
    assert costs(stopped)[12]["flops"] == costs(whole)[12]["flops"]
    seconds = [record["seconds"] for record in costs(stopped).values()]
    assert seconds == sorted(set(seconds))
