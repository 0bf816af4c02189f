"""Trains one linker on three corpora that label different things, and uses it as a user would."""

import json
import shutil
from pathlib import Path

import pytest

import spanbert_jax
from tests import toy_tasks
from tests.harness import finetune_command, losses, printed, refusal, run_here

SETTINGS = {
    "data.max_length": 24,
    "train.batch_size": 4,
    "train.steps": 60,
    "train.learning_rate": 1e-2,
    "train.schedule": "constant",
    "train.warmup_steps": 2,
    "train.log_every": 5,
    "train.valid_every": 60,
    "coref.max_span_length": 4,
    "coref.dropout": 0,
    "linking.size": 24,
    "linking.depth": 1,
    "linking.pair_size": 8,
    "linking.words": 48,
    "linking.mentions": 16,
}
GAP = "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\n" + "".join(
    f"{n}\tThe name is in a class, and it is\tit\t28\tThe name\t0\tTRUE\ta class\t15\tFALSE\n"
    for n in range(2)
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The story's labels have singletons. A second corpus labels only "the object" in its words."""
    folder = tmp_path_factory.mktemp("corpora")
    story = json.loads(toy_tasks.write_story(folder / "story.jsonl").read_text())
    objects = story | {"doc_key": "objects", "clusters": [[[11, 12], [39, 40]]]}
    (folder / "objects.jsonl").write_text(json.dumps(objects))
    (folder / "gap.tsv").write_text(GAP)
    return folder


def command(pretrained, data, workdir, changes=None):
    corpora = ",".join(f"{data}/{name}" for name in ("story.jsonl", "objects.jsonl", "gap.tsv"))
    settings = SETTINGS | {"data.valid": corpora, "cache_dir": data / "cache"} | (changes or {})
    return finetune_command("coref:fast", pretrained, corpora, workdir, settings)


@pytest.fixture(scope="module")
def run(pretrained, data):
    assert run_here(*command(pretrained, data, data / "run")) == 0
    return data / "run"


@pytest.fixture(scope="module")
def model(run):
    return spanbert_jax.load(run)


def test_each_corpus_is_predicted_by_its_own_convention(run):
    results = json.loads((run / "results.json").read_text())
    assert [results[name] for name in ("story/conll_f1", "objects/conll_f1", "gap_f1")] == [100] * 3


def test_plain_text_gets_the_mentions_of_every_corpus(model):
    clusters = model.resolve(toy_tasks.STORY).clusters
    found = {mention.text for cluster in clusters for mention in cluster}
    assert found == {"The name", "it", "a class", "The value", "that", "the object"}


def test_a_cluster_spans_a_text_that_is_much_longer_than_the_memory(model):
    text = toy_tasks.STORY * 8
    long, empty = model.resolve([text, ""])
    names = long.clusters[0]
    assert {mention.text for mention in names} == {"The name", "it"}
    assert names[0].start == 0 and names[-1].start > 0.9 * len(text)
    for mention in names:
        assert text[mention.start : mention.end] == mention.text
        assert 0 < mention.confidence <= 1
    assert empty.clusters == []


def test_an_export_predicts_what_validation_scored(run, data, tmp_path, capsys):
    story, predictions = data / "story.jsonl", tmp_path / "predictions"
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}/export")
    files = f"--input={story}", f"--output={predictions}", f"--html={tmp_path}/page.html"
    printed(capsys, "predict", f"--model={tmp_path}/export", *files)
    files = f"--gold={story}", f"--predictions={predictions}"
    scores = printed(capsys, "score", "--task=coref", *files)
    results = json.loads((run / "results.json").read_text())
    assert scores == {name: results[f"story/{name}"] for name in scores}
    assert (tmp_path / "page.html").read_text().count("<button") == 2


def test_gap_is_predicted_in_its_own_format(run, data, tmp_path, capsys):
    files = f"--input={data}/gap.tsv", f"--output={tmp_path}/out.tsv"
    printed(capsys, "predict", f"--model={run}", *files)
    assert (tmp_path / "out.tsv").read_text() == "0\tTRUE\tFALSE\n1\tTRUE\tFALSE\n"


def test_a_margin_trades_recall_for_precision(run, data, capsys):
    words = "evaluate", f"--model={run}", f"--data={data}/story.jsonl"
    cautious = printed(capsys, *words, "--config.linking.margin=1000")
    assert cautious["muc_recall"] < 50 and cautious["b_cubed_precision"] > 95


@pytest.mark.slow
def test_onnx_gives_the_same_clusters(run, model, tmp_path, capsys):
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}", "--format=onnx")
    text = toy_tasks.STORY * 3
    assert spanbert_jax.load(tmp_path).resolve(text).clusters == model.resolve(text).clusters != []


@pytest.mark.slow
def test_a_run_has_the_same_losses_after_resuming_and_with_a_damaged_cache(
    run, pretrained, data, tmp_path
):
    """So the resumed run proposes the same distractors, and the cached vectors are recomputed."""
    cache = shutil.copytree(data / "cache", tmp_path / "cache")
    cached_vectors = list(filter(Path.is_file, cache.glob("word_vectors/**/*.npy")))
    assert cached_vectors
    for path in cached_vectors:
        content = path.read_bytes()
        path.write_bytes(content[:200] + bytes(len(content) - 232) + content[-32:])
    for steps, flags in [(5, []), (10, ["--amend"])]:
        changes = {"cache_dir": cache, "train.steps": steps}
        assert run_here(*command(pretrained, data, tmp_path / "run", changes), *flags) == 0
    assert losses(tmp_path / "run") == losses(run)[:3]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.freeze_encoder", "False", "Set train.freeze_encoder=True"),
        ("linking.layers", "9", "Choose linking.layers from 1 to 2"),
        ("data.train", "{data}/gap.tsv", "GAP marks too little"),
        ("coref.method", "ranking", "GAP marks too little"),
        ("data.valid", "{data}/gap.tsv", "conll_f1"),
    ],
)
def test_a_config_that_cannot_work_is_refused(
    key, value, message, pretrained, data, tmp_path, capsys
):
    words = command(pretrained, data, tmp_path / "run", {key: value.format(data=data)})
    assert message in refusal(capsys, *words)
