import csv
import itertools
import json
import random

import numpy as np
import pytest
from flax import nnx

import spanbert_jax
from spanbert_jax.document import Document
from spanbert_jax.formats.entities.spans import running_text
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.spans.entities.decoding import Candidate, compatible_candidates
from spanbert_jax.tasks.spans.entities.tokens import tokenize_for_tagger
from spanbert_jax.tasks.spans.entities.head import SpanHead
from spanbert_jax.tokenizers.files import load_tokenizer
from tests.harness import finetune_command, printed, run_here
from tests.saving import save_records
from tests.toy_tasks import write_entities


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("entities")
    train, valid = (write_entities(folder / f"{n}.jsonl", n, n) for n in (200, 40))
    changes = {"data.valid": valid, "train.head_learning_rate": 1e-2, "entities.ffnn_size": 32}
    assert run_here(*finetune_command("entities", pretrained, train, folder / "run", changes)) == 0
    return folder / "run"


def test_the_head_equals_a_plain_loop():
    head, rng = SpanHead(6, 4, 2, 3, Execution(), nnx.Rngs(0)), np.random.default_rng(0)
    vectors = 30 * rng.normal(size=(1, 9, 6)).astype(np.float32)
    scores, parts = head(vectors)[0], np.split(np.asarray(head.parts(vectors)[0]), 5, axis=-1)
    for first, width in itertools.product(range(1, 6), range(3)):
        last = first + width
        hidden = parts[0][first - 1] + parts[1][first] + parts[3][last] + parts[4][last + 1]
        hidden += parts[2][first : last + 1].mean(axis=0) + head.widths.embedding[width]
        expected = nnx.log_softmax(head.output(np.maximum(hidden, 0)))
        np.testing.assert_allclose(scores[first, width], expected, atol=1e-4)


@pytest.mark.parametrize("may_nest", [False, True])
def test_decoding_equals_a_plain_loop(may_nest):
    def clash(a, b):
        nests = (a.first - b.first) * (a.last - b.last) <= 0
        return a.first <= b.last and b.first <= a.last and not (may_nest and nests)

    rng = random.Random(0)
    for _ in range(100):
        edges = rng.sample(list(itertools.combinations_with_replacement(range(12), 2)), 10)
        candidates, expected = [Candidate(rng.random(), *x, 0) for x in edges], []
        for candidate in sorted(candidates, reverse=True):
            expected += [candidate] * (not any(clash(candidate, x) for x in expected))
        assert list(compatible_candidates(candidates, 12, may_nest)) == expected


def test_predict_score_evaluate_and_the_export_agree(run, tmp_path, capsys):
    valid, output = run.parent / "40.jsonl", tmp_path / "out.jsonl"
    results = json.loads((run / "results.json").read_text())
    assert min(results["f1"], results["nested_recall"]) > 95
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path / 'export'}")
    model = f"--model={tmp_path / 'export'}"
    evaluated = printed(capsys, "evaluate", model, f"--data={valid}")
    assert evaluated.pop("loss") == pytest.approx(results["loss"], rel=1e-3)
    printed(capsys, "predict", model, f"--input={valid}", f"--output={output}")
    files = f"--gold={valid}", f"--predictions={output}"
    assert printed(capsys, "score", "--task=entities", *files) == evaluated
    flat = printed(capsys, "evaluate", model, f"--data={valid}", "--config.entities.nested=false")
    assert flat["recall"] < 80 < flat["precision"]


def test_offsets_in_a_text_of_many_windows(run):
    text = "é🙂 " + "the  name is not  2 of the class " * 60
    model = spanbert_jax.load(run)
    found, nothing, blank = model.tag([text, "", " \n"])
    assert all(text[x.start : x.end] == x.text and 0 < x.score <= 1 for x in found)
    assert len({(x.start, x.end) for x in found}) == len(found)
    assert [x.text for x in found].count("2") == [x.text for x in found].count("not  2") == 60
    assert nothing == blank == []


def test_plain_text_gives_offsets_and_a_page(run, tmp_path, capsys):
    (tmp_path / "a.txt").write_text(text := "the name is not 2 of the class. <script>")
    files = {"input": "a.txt", "output": "a.jsonl", "html": "a.html"}
    printed(
        capsys, "predict", f"--model={run}", *(f"--{k}={tmp_path / x}" for k, x in files.items())
    )
    found = json.loads((tmp_path / "a.jsonl").read_text())["entities"]
    assert [text[x["start"] : x["end"]] for x in found][:2] == ["not 2", "2"]
    page = (tmp_path / "a.html").read_text()
    assert "2</mark></mark>" in page
    assert "<script>" not in page


def test_what_cannot_be_found_is_reported_and_counted(run, tmp_path, capsys):
    text = "the name is 2 of the class" + " and the name" * 5
    spans = [[12, 13, "NUMBER"], [5, 8, "NUMBER"], [0, len(text), "DENIAL"], [0, 3, "OTHER"]]
    path = save_records(tmp_path / "a.jsonl", [{"text": text, "label": spans}])
    assert run_here("evaluate", f"--model={run}", f"--data={path}") == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["recall"] == 25
    for reason in ("'ame' is off a word's edge", "is longer than entities.max", "is of a type"):
        assert reason in output.err
    files = f"--input={path}", f"--output={tmp_path / 'a.csv'}"
    printed(capsys, "predict", f"--model={run}", *files, "--side-by-side")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [(x["gold"], x["prediction"], x["correct"]) for x in rows][2:] == [
        ("NUMBER", "", "false"),
        ("NUMBER", "NUMBER", "true"),
    ]


@pytest.mark.slow
def test_given_words_get_the_pieces_of_is_split_into_words():
    from transformers import AutoTokenizer

    name, words = "FacebookAI/xlm-roberta-base", ["Ann", "'s", "(", "New", "-", "York", ")", "."]
    text, edges = running_text(words)
    document = Document(id="0", location="", text=text, offsets=edges)
    theirs = AutoTokenizer.from_pretrained(name)(words, is_split_into_words=True)["input_ids"]
    assert tokenize_for_tagger(document, load_tokenizer(name)).ids.tolist() == theirs[1:-1]


@pytest.mark.slow
def test_a_published_tagger_gives_transformers_labels(real_data):
    import torch
    from seqeval.metrics.sequence_labeling import get_entities
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    name = "dslim/bert-base-NER"
    text = (real_data / "text/books/valid/208_daisy_miller_a_study.txt").read_text()[:1800]
    encoded = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    peer = AutoModelForTokenClassification.from_pretrained(name)
    with torch.no_grad():
        best = peer(**encoded).logits[0].argmax(-1).tolist()
    words = range(1 + encoded.word_ids()[-2])
    tags = [peer.config.id2label[best[encoded.word_to_tokens(word).start]] for word in words]
    expected = [
        (encoded.word_to_chars(first).start, encoded.word_to_chars(last).end, label)
        for label, first, last in get_entities(tags)
    ]
    assert len(expected) > 10
    assert [(x.start, x.end, x.label) for x in spanbert_jax.load(name).tag(text)] == expected
