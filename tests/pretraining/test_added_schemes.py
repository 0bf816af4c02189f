"""A moving masking rate, and what a user's masking scheme can declare and see."""

import json
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.config import keys
from spanbert_jax.config.files import read_config
from spanbert_jax.pretraining.inputs.corpus import open_corpus
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import cache, storage
from spanbert_jax.training.mesh import build_mesh
from spanbert_jax.training.sharded_step import Trainer
from tests.examples import MASK, make_row, masked_batch, random_rows, vocabulary
from tests.harness import MICRO, ROOT, logged, micro_config, run_here

COUNTING_SCHEME = """
import numpy as np
import spanbert_jax

@spanbert_jax.masking_scheme
class Counting:
    def __init__(self, *, factor: int = 1):
        self.factor = factor

    def compute_statistics(self, corpus):
        print("computing")
        sequences = corpus[:]
        return {"count": self.factor * sequences.is_text.sum() + 0}

    def __call__(self, key, sequence, config):
        starts = sequence.draw(key, sequence.is_text, sequence.draws)
        return starts, starts + self.factor + 0 * sequence.statistics["count"]

def get_config():
    config = spanbert_jax.load_config("tiny")
    config.masking.scheme = "counting"
    return config
"""


def masks_at(changes, steps, rows):
    """Return the masked sequences that training makes from the same rows at each of some steps."""
    config = micro_config(changes)
    mesh = build_mesh(config.mesh, jax.devices())
    trainer = Trainer(SpanObjective(config, vocabulary()), config, mesh)
    return [jax.device_get(trainer.augment(0, step, rows)[0].spans) for step in steps]


@pytest.mark.parametrize("rates", [(0.4, 0.25, 0.1), (0.1, 0.25, 0.4)])
def test_the_masking_rate_moves_linearly_to_the_final_rate(rates):
    rows = random_rows(8, 64)
    changes = {"masking.scheme": "subword", "train.steps": 11}
    changes |= {"masking.rate": rates[0], "masking.final_rate": rates[-1]}
    for rate, spans in zip(rates, masks_at(changes, [0, 5, 10], rows), strict=True):
        expected = [math.ceil(round(rate * n, 6)) for n in (rows["tokens"] > MASK).sum(axis=1)]
        assert spans.valid.sum(axis=1).tolist() == expected


def test_a_scheme_sees_its_keys_and_the_progress():
    @spanbert_jax.masking_scheme
    def sliding(key, sequence, config, *, words: int = 1):
        starts = jnp.full(sequence.draws, 1 + jnp.round(8 * sequence.progress).astype(int))
        return starts, sequence.span_ends(starts, words)

    row = make_row([[2, 1, 1] * 15], 64, np.random.default_rng(0))
    rows = {"tokens": np.stack([row[0]] * 4), "word_starts": np.stack([row[1]] * 4)}
    changes = {"masking.scheme": "sliding", "sliding.words": 2, "train.steps": 3}
    positions = [x.positions[0][x.valid[0]].tolist() for x in masks_at(changes, range(3), rows)]
    assert positions == [[1, 2, 3], [5, 6, 7], [9, 10, 11]]

    other = micro_config(changes | {"sliding.words": 3})
    assert keys.describe_differences(micro_config(changes), other) == [
        "sliding.words (was 2, now 3)"
    ]


def test_a_scheme_that_returns_no_positions_is_explained():
    @spanbert_jax.masking_scheme
    def fractional(key, sequence, config):
        return jnp.ones(4, int), jnp.ones(4) + sequence.progress

    objective = SpanObjective(micro_config({"masking.scheme": "fractional"}), vocabulary())
    with pytest.raises(UserError, match=r"returned int32\[4\] and float32\[4\]"):
        masked_batch(objective, random_rows(2, 64))


def test_statistics_are_cached_until_anything_that_they_depend_on_changes(
    tokenizer, tmp_path, capsys
):
    file, text = tmp_path / "scheme.py", tmp_path / "text.txt"
    folder = storage.as_path(tmp_path / "cache")
    file.write_text(COUNTING_SCHEME)
    text.write_text("The name of a class. " * 100)

    def count(changes=None):
        """Return the statistic, the number of training tokens, and whether it was computed."""
        settings = {"data.train": str(text), "data.max_length": 64} | (changes or {})
        corpus = open_corpus(read_config(str(file), settings), folder, tokenizer)
        (train,) = corpus.train
        is_special = np.isin(train.take(np.arange(len(train)))["tokens"], tokenizer.special)
        was_computed = "computing" in capsys.readouterr().out
        return corpus.statistics["count"] - (~is_special).sum(), was_computed

    assert count() == (0, True)
    assert count({"seed": 1, "masking.rate": 0.3}) == (0, False)
    assert count({"data.max_length": 32}) == (0, True)
    assert count({"data.valid": str(text)}) == (0, True)  # Now nothing is held out.
    assert count({"counting.factor": 2})[0] > 0
    text.write_text("The value of a name. " * 120)
    assert count() == (0, True)
    file.write_text(COUNTING_SCHEME + "# A comment changes nothing.\n")
    assert count() == (0, False)
    file.write_text(COUNTING_SCHEME.replace("sum() + 0", "sum() + 1"))
    assert count() == (1, True)

    for path in (folder / "statistics").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert count() == (1, True)
    cache.clear(folder)
    assert not (folder / "statistics").exists()


def test_statistics_are_not_cached_if_a_variable_outside_the_class_can_change(tokenizer, tmp_path):
    (tmp_path / "text.txt").write_text("The name of a class. " * 100)
    changes = {"masking.scheme": "enclosed", "data.train": str(tmp_path / "text.txt")}

    def statistics(value):
        @spanbert_jax.masking_scheme
        class Enclosed:
            def compute_statistics(self, corpus):
                return {"value": value}

        return open_corpus(micro_config(changes), storage.as_path(tmp_path), tokenizer).statistics

    assert [statistics(value)["value"] for value in (1, 2)] == [1, 2]
    with pytest.raises(UserError, match="do not fit into the 32 bits"):
        statistics(2**40)


def test_pmi_masking_masks_a_collocation_as_a_whole(tmp_path, capsys):
    rng = np.random.default_rng(0)
    units = ["the", "of", "a", "name", "class", "value", "is", "in", "global variable"]
    (tmp_path / "text.txt").write_text(" ".join(rng.choice(units, 3000)))
    settings = {"data.train": tmp_path / "text.txt", "data.vocab_size": 512, "pmi.keep": 0.02}
    words = [f"--config.{key}={value}" for key, value in settings.items()]
    example = f"--config={ROOT}/examples/pmi_masking.py"
    assert run_here("inspect", example, *words, "--count=16", "--json") == 0
    masked = [
        "".join(line["tokens"][start:end])
        for line in map(json.loads, capsys.readouterr().out.splitlines())
        for start, end in line["spans"]
    ]
    pairs, alone = (
        len(re.findall(pattern, " ".join(masked)))
        for pattern in ("global▁variable", "global(?!▁variable)|(?<!global▁)variable")
    )
    # A pair is split only where a sequence ends or the budget runs out.
    assert pairs > 15 and alone < pairs / 4


@pytest.mark.slow
def test_a_sweep_sets_a_schemes_keys_and_validates_every_run_on_the_same_masks(
    pretrained, tmp_path
):
    (tmp_path / "scheme.py").write_text(COUNTING_SCHEME)
    settings = MICRO | {"train.steps": 4, "masking.final_rate": 0.3}
    words = [f"--config.{key}={value}" for key, value in settings.items()]
    words += ["--vary=counting.factor=1,3", "--config.seeds=0", f"--workdir={tmp_path}/sweep"]
    assert run_here("sweep", f"--config={tmp_path}/scheme.py", *words) == 0
    runs = [path.parent for path in (tmp_path / "sweep").rglob("metrics.jsonl")]
    factors = [json.loads((run / "config.json").read_text())["counting"]["factor"] for run in runs]
    assert sorted(factors) == [1, 3]
    assert logged(runs[0])[0]["mlm_loss"] != logged(runs[1])[0]["mlm_loss"]
    # All three start from the same weights, so equal losses mean equal masks.
    for run in runs:
        for name in ("mlm_loss", "sbo_loss"):
            expected = logged(pretrained, "valid")[0][name]
            assert logged(run, "valid")[0][name] == pytest.approx(expected, rel=1e-6)
