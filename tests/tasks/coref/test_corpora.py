"""One linker learns from corpora that mark different things."""

import json
import random

import pytest

import spanbert_jax
from tests.harness import finetune_command, losses, printed, refusal, run_here
from tests.tasks.coref.test_linking import SETTINGS

SENTENCE = "The name is in a class , and it is not the value . The type is of the value ."
WORDS = SENTENCE.split()
GAP = "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\n" + "".join(
    f"{n}\tThe name is in a class, and it is\tit\t28\tThe name\t0\tTRUE\ta class\t15\tFALSE\n"
    for n in range(3)
)


def write_corpora(folder):
    """One marks the name and the class, and another only the value, in the very same words."""
    corpora = {"names": [[[0, 1], [8, 8]], [[4, 5]]], "values": [[[11, 12], [18, 19]]]}
    for name, clusters in corpora.items():
        record = {"doc_key": name, "sentences": [WORDS], "clusters": clusters}
        (folder / f"{name}.jsonl").write_text(json.dumps(record))
    (folder / "gap.tsv").write_text(GAP)
    return ",".join(f"{folder}/{x}" for x in ("names.jsonl", "values.jsonl", "gap.tsv"))


def command(pretrained, corpora, run, **changes):
    settings = SETTINGS | {"data.valid": corpora, "train.steps": 150} | changes
    return finetune_command("coref", pretrained, corpora, run, settings)


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    assert run_here(*command(pretrained, write_corpora(folder), folder / "run")) == 0
    return folder / "run"


def test_each_corpus_is_marked_its_own_way(run):
    results = json.loads((run / "results.json").read_text())
    assert [results[x] for x in ("names/conll_f1", "values/conll_f1", "gap_f1")] == [100] * 3


def test_plain_text_gets_what_any_corpus_marks(run):
    clusters = spanbert_jax.load(run).resolve([WORDS]).clusters
    found = sorted(x.text for own in clusters for x in own)
    assert found == ["The name", "a class", "it", "the value", "the value"]


def test_gap_is_predicted_in_its_own_format(run, tmp_path, capsys):
    words = f"--model={run}", f"--input={run.parent}/gap.tsv", f"--output={tmp_path}/out.tsv"
    printed(capsys, "predict", *words)
    assert (tmp_path / "out.tsv").read_text() == "".join(f"{n}\tTRUE\tFALSE\n" for n in range(3))


@pytest.mark.slow
def test_onnx_gives_the_same_clusters(run, tmp_path, capsys):
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}", "--format=onnx")
    text = " ".join(random.Random(0).choices(SENTENCE.split(" . "), k=9))
    served, original = (spanbert_jax.load(x).resolve(text).clusters for x in (tmp_path, run))
    assert served == original != []


@pytest.mark.slow
def test_a_resumed_run_gets_the_same_proposals(run, pretrained, tmp_path):
    corpora, changes = write_corpora(tmp_path), {"train.schedule": "constant"}
    changes |= {"train.warmup_steps": 2, "train.log_every": 10, "train.steps": 20}
    assert run_here(*command(pretrained, corpora, tmp_path / "whole", **changes)) == 0
    assert (
        run_here(*command(pretrained, corpora, tmp_path / "cut", **changes | {"train.steps": 10}))
        == 0
    )
    assert run_here(*command(pretrained, corpora, tmp_path / "cut", **changes), "--amend") == 0
    assert losses(tmp_path / "cut")[-1] == losses(tmp_path / "whole")[-1]


def test_gap_alone_is_refused(pretrained, tmp_path, capsys):
    corpora, gap = write_corpora(tmp_path), f"{tmp_path}/gap.tsv"
    assert "GAP marks too little" in refusal(capsys, *command(pretrained, gap, tmp_path / "a"))
    words = command(pretrained, corpora, tmp_path / "b", **{"data.valid": gap})
    assert "only GAP's pronouns" in refusal(capsys, *words)
