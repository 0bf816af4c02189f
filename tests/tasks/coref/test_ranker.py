"""Trains the paper's model once, and uses it as a user would."""

import json

import pytest

import spanbert_jax
from spanbert_jax.hub.reading import read_pretrained
from tests import toy_tasks
from tests.harness import assert_trees_close, finetune_command, printed, refusal, run_here

SETTINGS = {
    "data.max_length": 24,
    "train.batch_size": 1,
    "train.steps": 70,
    "train.valid_every": 70,
    "train.head_learning_rate": 1e-2,
    "coref.ffnn_size": 32,
    "coref.max_span_length": 4,
    "coref.max_antecedents": 8,
    "coref.prediction_segments": 3,
    "coref.dropout": 0.1,
}


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("coref")
    story = toy_tasks.write_story(folder / "story.jsonl")
    command = finetune_command("coref", pretrained, story, folder / "run", SETTINGS)
    assert run_here(*command, f"--config.data.valid={story}") == 0
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return spanbert_jax.load(run)


def test_it_fits_one_document_and_evaluate_score_and_export_agree(run, tmp_path, capsys):
    results = json.loads((run / "results.json").read_text())
    assert results["conll_f1"] > 95
    assert results["mention_recall"] == 100

    # A mention that is too long to be a candidate, and a document without any.
    story = json.loads((run.parent / "story.jsonl").read_text())
    records = [story | {"clusters": [*story["clusters"], [[0, 5]]]}, story | {"clusters": []}]
    gold = tmp_path / "gold.jsonl"
    gold.write_text("\n".join(map(json.dumps, records)))
    assert run_here("evaluate", f"--model={run}", f"--data={gold}") == 0
    output = capsys.readouterr()
    evaluated, mentions = json.loads(output.out), 1 + sum(map(len, story["clusters"]))
    assert f"1 of {mentions} gold mentions cannot be candidates" in output.err
    assert evaluated["mention_recall"] == pytest.approx(100 * (mentions - 1) / mentions)

    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}/hf")
    assert_trees_close(read_pretrained(tmp_path / "hf").weights, read_pretrained(run).weights)
    predict = ["predict", f"--model={tmp_path}/hf", f"--input={gold}", f"--output={tmp_path}/p"]
    printed(capsys, *predict)
    scored = printed(
        capsys, "score", "--task=coref", f"--gold={gold}", f"--predictions={tmp_path}/p"
    )
    assert scored | {"loss": evaluated["loss"]} == evaluated
    assert "plain text" in refusal(capsys, *predict, "--replace")
    printed(capsys, *predict, "--side-by-side")
    rows = list(map(json.loads, (tmp_path / "p").read_text().splitlines()))
    assert sum(x["gold"] is not None for x in rows) == mentions
    assert sum(x["gold"] is not None and x["prediction"] is None for x in rows) == 1


@pytest.mark.parametrize("command", ["evaluate", "score", "train"])
def test_a_file_without_gold_clusters_has_nothing_to_score(
    command, run, pretrained, tmp_path, capsys
):
    story, empty = run.parent / "story.jsonl", tmp_path / "empty.jsonl"
    empty.write_text(json.dumps(json.loads(story.read_text()) | {"clusters": []}))
    changes = SETTINGS | {"data.valid": empty}
    words = {
        "evaluate": ["evaluate", f"--model={run}", f"--data={empty}"],
        "score": ["score", "--task=coref", f"--gold={empty}", f"--predictions={story}"],
        "train": finetune_command("coref", pretrained, story, tmp_path / "run", changes),
    }
    message = refusal(capsys, *words[command])
    assert "nothing to score" in message and "empty.jsonl" in message
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_a_cluster_spans_a_text_of_many_windows(model):
    text = toy_tasks.STORY * 6
    names = max(model.resolve(text).clusters, key=len)
    assert {mention.text for mention in names} == {"The name", "it"}
    assert (names[0].start, names[-1].start > 0.9 * len(text)) == (0, True)


def test_a_mentions_offsets_select_its_text_in_unusual_input(model):
    odd = toy_tasks.STORY.replace(" is ", "  🙂 is\u00a0").replace("class", "Zoe\u0308's café")
    texts = ["", " \n", ".", odd, "the " * 200 + "q" * 300]
    resolutions = model.resolve(texts)
    assert [x.clusters for x in resolutions[:2]] == [[], []]
    assert max(cluster[-1].start for cluster in resolutions[3].clusters) > odd.index("café")
    for text, resolution in zip(texts, resolutions, strict=True):
        for mention in (mention for cluster in resolution.clusters for mention in cluster):
            assert text[mention.start : mention.end] == mention.text == mention.text.strip()
    assert model.resolve(odd) == resolutions[3]


def test_predict_writes_json_and_a_page_for_plain_text(run, model, tmp_path, capsys):
    (tmp_path / "a.txt").write_text(toy_tasks.STORY, "utf-16")
    files = [
        f"--input={tmp_path}/a.txt",
        f"--output={tmp_path}/a.json",
        f"--html={tmp_path}/a.html",
    ]
    printed(capsys, "predict", f"--model={run}", *files, "--replace")
    record, expected = json.loads((tmp_path / "a.json").read_text()), model.resolve(toy_tasks.STORY)
    first = {"text": "The name", "start": 0, "end": 8, "words": [0, 2]}
    assert record["clusters"][0][0] == first | {"confidence": pytest.approx(1, abs=0.05)}
    assert record["replaced"] == expected.replaced() != toy_tasks.STORY
    assert (tmp_path / "a.html").read_text() == expected.html()
    (tmp_path / "link.txt").symlink_to("a.txt")
    for source in (tmp_path, tmp_path / "*.txt", tmp_path / "link.txt"):
        files = [f"--input={source}", f"--output={tmp_path}/a.txt"]
        assert "is an input" in refusal(capsys, "predict", f"--model={run}", *files)
