"""The modern recipe, and mixing several sources in given proportions."""

import json
import shutil

import jax
import numpy as np
import pytest
from flax import nnx

from spanbert_jax.config.files import read_config
from spanbert_jax.config.schema import MeshConfig
from spanbert_jax.data.mixture import Mixture
from spanbert_jax.models.abstract import AbstractModel, params_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining.inputs.corpus import open_corpus
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import storage
from spanbert_jax.training.mesh import build_mesh
from tests.harness import (
    MODERN,
    assert_trees_close,
    logged,
    micro_config,
    mixed_sources,
    printed,
    refusal,
    saved_state,
    train_command,
)


class Numbers:
    def __init__(self, first, count):
        self.numbers = np.arange(first, first + count)

    def __len__(self):
        return len(self.numbers)

    def take(self, indices, seeds):
        return {"number": self.numbers[indices], "seed": np.array(seeds)}


@pytest.mark.parametrize("start", [0, 10**10])
def test_each_source_fills_its_fraction_of_a_batch_and_has_its_own_epochs(start):
    mixture = Mixture([Numbers(0, 10), Numbers(1000, 500), Numbers(2000, 7)], [0.6, 0.3, 0.1])
    order, seeds = mixture.order(3), list(map(str, range(1000)))
    taken = mixture.take(np.array([order[start + n] for n in range(1000)]), seeds)
    assert taken["seed"].tolist() == seeds
    for batch in taken["number"].reshape(-1, 50) // 1000:
        assert np.bincount(batch) == pytest.approx([30, 15, 5], abs=1)
    assert np.bincount(taken["number"])[:10] == pytest.approx([60] * 10, abs=1)
    assert start or np.bincount(taken["number"])[1000:1500].max() == 1


def test_mixed_batches_are_the_same_on_any_devices(tmp_path, tokenizer):
    config = micro_config(mixed_sources(tmp_path))
    corpus = open_corpus(config, storage.local_cache(), tokenizer)
    one, four = (
        jax.device_get(list(corpus.batches(config, updates, build_mesh(MeshConfig(), devices))))
        for updates, devices in [(range(6), jax.devices()[:1]), (range(4, 6), jax.devices())]
    )
    assert_trees_close(four, one[4:])
    for batch in one:
        assert sum("mill" in tokenizer.decode(row) for row in batch["tokens"]) == 6


@pytest.mark.parametrize(
    ("weights", "message"), [("1,2,3", "3 weights, and data.train 2 sources"), ("1,0", "above 0")]
)
def test_wrong_weights_are_refused(tmp_path, capsys, weights, message):
    changes = mixed_sources(tmp_path) | {"data.weights": weights}
    assert message in refusal(capsys, *train_command(tmp_path / "run", changes))


@pytest.mark.slow
def test_the_modern_recipe_validates_at_the_papers_masking_rate_and_resumes_exactly(
    tmp_path, capsys
):
    data = mixed_sources(tmp_path)
    valid = data["data.train"].partition(",")[2]
    changes = MODERN | data | {"data.valid": valid, "train.steps": 4, "checkpoint.every": 2}
    results = printed(capsys, *train_command(tmp_path / "run", changes))
    evaluate = "evaluate", f"--model={tmp_path / 'run'}", f"--data={valid}"
    paper, trained = (
        printed(capsys, *evaluate),
        printed(capsys, *evaluate, "--config.masking.rate=.3"),
    )
    assert paper["targets"] == pytest.approx(trained["targets"] / 2, rel=0.1)
    # Random replacements follow the counts of other text, which moves the loss a little.
    assert results["mlm_loss"] == pytest.approx(paper["mlm_loss"], abs=2e-3)
    gaps = [sum(abs(results[k] - x[k]) for k in ("mlm_loss", "sbo_loss")) for x in (paper, trained)]
    assert gaps[0] < gaps[1] / 2
    flags = [x for x in train_command(tmp_path, changes) if x.startswith("--config")]
    entropy = printed(capsys, "prepare", *flags)["unigram_entropy"]
    assert logged(tmp_path / "run")[0]["mlm_loss"] == pytest.approx(entropy, abs=0.3)
    assert json.loads((tmp_path / "run/config.json").read_text())["data"]["weights"] == [1, 3]

    uninterrupted = saved_state(tmp_path / "run", 4)
    shutil.rmtree(tmp_path / "run/checkpoints/4")
    assert printed(capsys, *train_command(tmp_path / "run", changes)) == results
    assert_trees_close(saved_state(tmp_path / "run", 4), uninterrupted)


def test_the_tiny_modern_config_has_the_documented_size_and_length():
    config = read_config("modern:tiny", {})
    objective = SpanObjective.without_data(config, 8000)
    shapes = AbstractModel(lambda rngs: objective.build_model(Execution(), rngs)).shapes
    assert sum(x.size for x in shapes.values()) <= 1_800_000
    assert (config.train.steps, config.train.batch_size, config.data.max_length) == (1000, 32, 128)


def test_padding_the_vocabulary_changes_no_loss():
    objective = SpanObjective.without_data(micro_config(), 600)
    row = {"tokens": np.arange(2, 66), "word_starts": np.ones(64, bool)}

    @jax.jit
    def both(row):
        batch = jax.tree.map(lambda x: x[None], objective.augment(jax.random.key(0), row))
        models = [objective.build_model(Execution(vocab_multiple=n), nnx.Rngs(0)) for n in (1, 128)]
        assert [model(batch).shape[-1] for model in models] == [600, 640]
        return [(objective.measure(x, batch, None), params_of(x)) for x in models]

    assert_trees_close(*both(row), 1e-5)
