import hashlib
import json
import os

import jax
import numpy as np
import pytest

from spanbert_jax import UserError
from spanbert_jax.config.schema import Config, DataConfig, MeshConfig
from spanbert_jax.data import preparation
from spanbert_jax.data.batches import training_batches, validation_batches
from spanbert_jax.data.sources import find_sources
from spanbert_jax.data.store import StoreLayout
from spanbert_jax.pretraining.inputs.corpus import open_corpus, open_sequences
from spanbert_jax.runtime import storage
from spanbert_jax.training.mesh import batch_sharding, build_mesh
from tests.harness import run_apart


@pytest.fixture
def prepare(tmp_path, tokenizer, monkeypatch):
    monkeypatch.setattr(preparation, "SHARD_CHARACTERS", 3000)
    monkeypatch.setattr(preparation, "GROUP_BYTES", 8000)
    (tmp_path / "text").mkdir()
    for file in range(5):
        lines = (f"File {file} has line {line} in it.\n\n" for line in range(200))
        (tmp_path / f"text/{file}.txt").write_text("".join(lines))

    def prepare(**settings):
        data = DataConfig(**{"train": (str(tmp_path / "text"),), "max_length": 64} | settings)
        config = Config(data=data)
        return open_corpus(config, storage.as_path(tmp_path / "cache"), tokenizer)

    return prepare


def all_tokens(rows):
    return rows.take(np.arange(len(rows)))["tokens"]


def test_training_and_held_out_sequences_hold_each_token_once(prepare, tmp_path, tokenizer):
    corpus = prepare()
    assert len(corpus.valid[0]) == round(0.02 * len(corpus.train[0].store))
    served = np.concatenate([all_tokens(corpus.train[0]), all_tokens(corpus.valid[0])])
    assert len(np.unique(served, axis=0)) == len(served)
    expected = np.concatenate(tokenizer.encode([p.read_text() for p in tmp_path.glob("text/*")]))
    np.testing.assert_array_equal(np.sort(served[served > 4]), np.sort(expected))
    fractions = np.unique(expected, return_counts=True)[1] / len(expected)
    assert corpus.unigram_entropy() == pytest.approx(-(fractions * np.log(fractions)).sum())


def test_the_store_is_reused_until_an_input_changes(prepare, tmp_path, capsys):
    first = prepare()
    capsys.readouterr()
    assert prepare().train[0].store.folder == first.train[0].store.folder
    messages = capsys.readouterr().err
    assert "Tokenising" not in messages
    assert "a document ends at a blank line, because" in messages
    assert prepare(max_length=32).digest != first.digest
    assert prepare(document_break="file").digest != first.digest
    path = tmp_path / "text/3.txt"
    path.write_text(path.read_text().replace("line", "lime"))
    assert prepare().digest != first.digest


def test_a_store_of_the_first_release_keeps_its_place_in_the_cache(tmp_path, tokenizer):
    (path := tmp_path / "a.txt").write_text("A text.")
    identity = [str(path), 7, str(path.stat().st_mtime_ns), "auto", "text"]
    described = json.dumps([[identity], [tokenizer.digest, [64, False, None, ""], 1]])
    sources = find_sources([str(path)], DataConfig(), "data.train")
    store = preparation.prepare_store(
        sources, tokenizer, StoreLayout(64), storage.as_path(tmp_path)
    )
    assert store.folder.name == hashlib.sha256(described.encode()).hexdigest()[:24]


def test_preparation_keeps_finished_shards(prepare):
    first = prepare()
    folder = first.train[0].store.folder
    kept, *_, lost = sorted(folder.glob("*.rows"))
    os.utime(kept, (0, 0))
    lost.write_bytes(b"half")
    lost.with_suffix(".json").unlink()
    (folder / "manifest.json").unlink()
    second = prepare()
    assert (second.digest, kept.stat().mtime) == (first.digest, 0)
    assert len(all_tokens(second.train[0])) == len(first.train[0])


@pytest.mark.parametrize("hosts", [2, 3, 7])
def test_any_number_of_hosts_prepares_the_same_shards(prepare, tmp_path, hosts):
    sources = find_sources([str(tmp_path / "text")], DataConfig(), "data.train")
    parts = [list(preparation.shards_of_host(sources, host, hosts)) for host in range(hosts)]
    assert all(parts)
    together = sorted(shard for share in parts for shard in share)
    assert together == list(preparation.shards_of_host(sources, 0, 1))


def test_a_damaged_or_newer_store_is_explained(prepare):
    folder = prepare().train[0].store.folder
    shard = next(iter(folder.glob("*.rows")))
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(UserError, match="missing or damaged"):
        all_tokens(prepare().train[0])
    (folder / "manifest.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="Upgrade"):
        prepare()


def test_a_shard_is_verified_only_when_training_first_reads_it(prepare, monkeypatch):
    monkeypatch.setattr(preparation, "SHARD_CHARACTERS", 500)
    intact = prepare()
    expected = all_tokens(intact.train[0])
    shards = sorted(intact.train[0].store.folder.glob("*.rows"))
    assert len(shards) > 40
    for shard in shards[20:]:
        shard.write_bytes(b"\1\0" + shard.read_bytes()[2:])

    corpus = prepare()
    corpus.check_shards()
    held_out = all_tokens(corpus.valid[0])
    np.testing.assert_array_equal(held_out[:, 1:], all_tokens(intact.valid[0])[:, 1:])
    early = np.arange(len(expected) // 4)
    np.testing.assert_array_equal(corpus.train[0].take(early)["tokens"], expected[early])
    with pytest.raises(UserError, match=f"{shards[-1].name} is missing or damaged"):
        corpus.train[0].take(np.array([len(expected) - 1]))
    sharding = batch_sharding(build_mesh(MeshConfig(), jax.devices()))
    with pytest.raises(UserError, match="missing or damaged"):
        list(training_batches(corpus.train[0], 0, 8, range(8), sharding))

    shards[-2].unlink()
    with pytest.raises(UserError, match=f"{shards[-2].name} is missing"):
        prepare().check_shards()


@pytest.mark.parametrize("named_tokenizer", [False, True])
def test_an_empty_corpus_is_explained(tmp_path, tokenizer, named_tokenizer):
    (tmp_path / "a.txt").write_text(" \n\n")
    config = Config(data=DataConfig(train=(str(tmp_path / "a.txt"),)))
    with pytest.raises(UserError, match=r"data\.train is empty"):
        open_corpus(config, storage.as_path(tmp_path), tokenizer if named_tokenizer else None)


def test_short_real_passages_are_packed_with_little_padding(real_data, tmp_path, tokenizer):
    squad = json.loads((real_data / "qa/squad1/dev.json").read_text())["data"]
    passages = [{"text": p["context"]} for article in squad for p in article["paragraphs"]]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, passages)))
    sources = find_sources([str(tmp_path / "a.jsonl")], DataConfig(), "data.train")
    rows = open_sequences(
        sources, tokenizer, StoreLayout(512), storage.as_path(tmp_path), "data.train"
    )
    assert np.mean(all_tokens(rows) != tokenizer.special.pad) > 0.97


@pytest.mark.slow
def test_100_mb_on_one_line_needs_little_memory(tmp_path):
    (tmp_path / "a.txt").write_text("All work and no play makes a dull line. " * 2_500_000)
    program = (
        "import resource, sys; from spanbert_jax.cli.main import main; main(sys.argv[1:]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    words = ["prepare", "--config=base", f"--config.data.train={tmp_path}/a.txt"]
    output = run_apart(words, program=("-c", program))
    assert "1 document, 25,000,000 " in output
    assert int(output.split()[-1]) < 1_000_000  # In kB.


class Numbers:
    def __len__(self):
        return 10

    def take(self, indices, seeds):
        return {"row": indices}


def served(updates, seed=0):
    rows = batch_sharding(build_mesh(MeshConfig(), jax.devices()))
    return [
        n for b in training_batches(Numbers(), seed, 4, updates, rows) for n in b["row"].tolist()
    ]


def test_each_epoch_is_a_new_permutation_that_depends_only_on_seed_and_step():
    order = served(range(5))
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]
    assert served(range(3, 5)) == order[12:]
    assert served(range(5), seed=1) not in (order, order[10:] + order[:10])
    assert served(range(5), seed=1)[:10] != order[10:]
    assert sorted(served(range(2_000_000, 2_000_005))) == sorted(order)


def test_validation_serves_each_sequence_once():
    rows = batch_sharding(build_mesh(MeshConfig(), jax.devices()))
    batches = jax.device_get(list(validation_batches(Numbers(), 4, rows)))
    assert np.concatenate([b.rows["row"][b.real] for b in batches]).tolist() == list(range(10))
