"""Finding flat and nested entities."""

import csv
import itertools
import json
import random

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import log_softmax

import spanbert_jax
from spanbert_jax.document import Document, Words
from spanbert_jax.formats.entities.spans import running_text
from spanbert_jax.models.abstract import params_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.spans.entities.decoding import Candidate, compatible_candidates
from spanbert_jax.tasks.spans.entities.head import SpanHead
from spanbert_jax.tasks.spans.entities.tokens import tokenize_for_tagger
from spanbert_jax.tokenizers.files import load_tokenizer
from tests.harness import finetune_command, printed, run_here
from tests.saving import save_records
from tests.toy_tasks import write_entities


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("entities")
    train, valid = (write_entities(folder / f"{size}.jsonl", size, size) for size in (200, 40))
    changes = {"data.valid": valid, "train.head_learning_rate": 1e-2, "entities.ffnn_size": 32}
    changes |= {"train.steps": 70, "train.valid_every": 70, "train.batch_size": 8}
    assert run_here(*finetune_command("entities", pretrained, train, folder / "run", changes)) == 0
    return folder / "run"


def test_the_span_head_equals_a_plain_loop_over_spans():
    head = SpanHead(6, 4, 2, 3, Execution(), nnx.Rngs(0))
    vectors = 30 * np.random.default_rng(0).normal(size=(9, 6)).astype(np.float32)
    (log_probs,) = np.asarray(jax.jit(SpanHead.__call__)(head, vectors[None]))

    weights = jax.tree.map(np.asarray, params_of(head))
    projected = vectors @ weights["parts"]["kernel"] + weights["parts"]["bias"]
    before, at_first, inside, at_last, after = np.split(projected, 5, axis=-1)
    for first, width in itertools.product(range(1, 6), range(3)):
        last = first + width
        hidden = before[first - 1] + at_first[first] + at_last[last] + after[last + 1]
        hidden += inside[first : last + 1].mean(axis=0) + weights["widths"]["embedding"][width]
        logits = np.maximum(hidden, 0) @ weights["output"]["kernel"] + weights["output"]["bias"]
        np.testing.assert_allclose(log_probs[first, width], log_softmax(logits), atol=1e-4)


@pytest.mark.parametrize("may_nest", [False, True])
def test_decoding_keeps_the_likeliest_candidates_that_do_not_clash(may_nest):
    def clash(one, other):
        overlap = one.first <= other.last and other.first <= one.last
        nest = (one.first - other.first) * (one.last - other.last) <= 0
        return overlap and not (may_nest and nest)

    rng = random.Random(0)
    all_spans = list(itertools.combinations_with_replacement(range(12), 2))
    for _ in range(100):
        candidates = [Candidate(rng.random(), *edges, 0) for edges in rng.sample(all_spans, 10)]
        expected = []
        for candidate in sorted(candidates, reverse=True):
            if not any(clash(candidate, kept) for kept in expected):
                expected.append(candidate)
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


def test_offsets_are_right_in_a_text_of_many_windows(run):
    text = "é🙂 " + "the  name is not  2 of the class " * 60
    model = spanbert_jax.load(run)
    found, nothing, blank = model.tag([text, "", " \n"])
    assert all(
        text[entity.start : entity.end] == entity.text and 0 < entity.score <= 1 for entity in found
    )
    assert len({(entity.start, entity.end) for entity in found}) == len(found)
    assert (
        [entity.text for entity in found].count("2")
        == [entity.text for entity in found].count("not  2")
        == 60
    )
    assert nothing == blank == []


def test_plain_text_gives_offsets_and_a_page(run, tmp_path, capsys):
    (tmp_path / "a.txt").write_text(text := "the name is not 2 of the class. <script>")
    files = {"input": "a.txt", "output": "a.jsonl", "html": "a.html"}
    printed(
        capsys,
        "predict",
        f"--model={run}",
        *(f"--{flag}={tmp_path / name}" for flag, name in files.items()),
    )
    found = json.loads((tmp_path / "a.jsonl").read_text())["entities"]
    assert [text[entity["start"] : entity["end"]] for entity in found][:2] == ["not 2", "2"]
    page = (tmp_path / "a.html").read_text()
    assert "2</mark></mark>" in page
    assert "<script>" not in page


def test_gold_entities_that_cannot_be_found_are_reported_and_lower_recall(run, tmp_path, capsys):
    text = "the name is 2 of the class" + " and the name" * 5
    spans = [[12, 13, "NUMBER"], [5, 8, "NUMBER"], [0, len(text), "DENIAL"], [0, 3, "OTHER"]]
    path = save_records(tmp_path / "a.jsonl", [{"text": text, "label": spans}])
    assert run_here("evaluate", f"--model={run}", f"--data={path}") == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["recall"] == 25
    for reason in (
        "'ame' starts or ends inside a word",
        "is longer than entities.max",
        "is of a type",
    ):
        assert reason in output.err
    files = f"--input={path}", f"--output={tmp_path / 'a.csv'}"
    printed(capsys, "predict", f"--model={run}", *files, "--side-by-side")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [(row["gold"], row["prediction"], row["correct"]) for row in rows][2:] == [
        ("NUMBER", "", "false"),
        ("NUMBER", "NUMBER", "true"),
    ]


@pytest.mark.slow
def test_given_words_get_the_same_tokens_as_with_is_split_into_words():
    from transformers import AutoTokenizer

    name, words = "FacebookAI/xlm-roberta-base", ["Ann", "'s", "(", "New", "-", "York", ")", "."]
    text, edges = running_text(words)
    document = Document(id="0", location="", text=text, words=Words(edges))
    expected = AutoTokenizer.from_pretrained(name)(words, is_split_into_words=True)["input_ids"]
    assert tokenize_for_tagger(document, load_tokenizer(name)).ids.tolist() == expected[1:-1]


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
    assert [
        (entity.start, entity.end, entity.label) for entity in spanbert_jax.load(name).tag(text)
    ] == expected
