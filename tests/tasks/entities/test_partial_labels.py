"""What was not annotated is left out of the loss and of the metrics."""

import itertools
import json

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from spanbert_jax import UserError
from spanbert_jax.config.keys import to_config
from spanbert_jax.document import Coverage, Document, Relation, Span
from spanbert_jax.tasks.creation import compute_metrics, create_task
from spanbert_jax.tasks.spans.extraction.features import NOT_COUNTED
from tests.formats.reading import read
from tests.harness import finetune_command, printed
from tests.parts import encoded
from tests.saving import save_records
from tests.toy_tasks import write_entities

TEXT = "the name of the class"
WORDS = [(0, 3), (4, 8), (9, 11), (12, 15), (16, 21)]
NAME, CLASS = Span(4, 8, "A"), Span(16, 21, "B")
STATE = {"labels": ["A", "B", "C"], "max_span_length": 2}


def document(spans, coverage=None, relations=()):
    return Document("", "", TEXT, spans=tuple(spans), coverage=coverage, relations=tuple(relations))


@pytest.mark.parametrize(
    "coverage",
    [
        Coverage(types=("a",)),
        Coverage(ranges=((0, 11), (12, 15))),
        Coverage(types=("A", "C"), ranges=((0, 15),), rejected=(CLASS,)),
        Coverage(ranges=(), rejected=(CLASS,)),
    ],
)
def test_the_loss_equals_a_plain_loop_over_what_each_span_may_be(coverage, tokenizer):
    task, gold = create_task(to_config({"task": "entities"}), STATE), document([NAME], coverage)
    (features,) = encoded(task, [gold], tokenizer, with_targets=True)
    (model_input,) = features.inputs
    assert len(model_input.ids) == len(WORDS) + 2
    log_probs = log_softmax(np.random.default_rng(0).normal(size=(7, 2, 4)), axis=-1)

    annotated = {label.upper() for label in coverage.types or "ABC"}
    ranges = [(0, 21)] if coverage.ranges is None else coverage.ranges
    expected = 0.0
    for first, width in itertools.product(range(5), range(2)):
        if first + width < 5:
            start, end = WORDS[first][0], WORDS[first + width][1]
            allowed = {None, "A", "B", "C"}
            if any(a <= start and end <= b for a, b in ranges):
                allowed -= annotated
            allowed -= {span.label for span in coverage.rejected if span[:2] == (start, end)}
            allowed = {"A"} if (start, end) == NAME[:2] else allowed
            chances = np.exp(log_probs[1 + first, width])
            expected -= np.log(sum(chances[[None, *"ABC"].index(label)] for label in allowed))

    targets = jax.tree.map(lambda array: array[None], dict(model_input.token_targets))
    assert task.loss(log_probs[None], targets)[0].sum() == pytest.approx(expected, rel=1e-4)
    assert task.decode(gold, features.layout, [log_probs]).loss == pytest.approx(expected, rel=1e-4)


def test_predictions_that_the_gold_cannot_judge_do_not_count():
    wrong, outside = Span(0, 3, "A"), Span(12, 15, "A")
    right = Relation(NAME, outside, "of")
    predicted = document([wrong, NAME, outside, CLASS], None, [right, Relation(NAME, CLASS, "of")])
    task = create_task(to_config({"task": "extraction"}))

    def precisions(coverage):
        metrics = compute_metrics(task, [document([NAME, outside], coverage, [right])], [predicted])
        return metrics["entity_precision"], metrics["relation_precision"]

    assert precisions(None) == (50, 50)
    assert precisions(Coverage(types=("A",))) == pytest.approx((200 / 3, 100))
    assert precisions(Coverage(ranges=((4, 11),))) == (100, 100)
    assert precisions(Coverage(ranges=(), rejected=(CLASS,))) == pytest.approx((200 / 3, 100))


def test_pairs_outside_the_annotated_ranges_are_not_taken_for_unrelated(tokenizer):
    task = create_task(to_config({"task": "extraction"}), STATE | {"relations": ["of"]})

    def counted_outputs(coverage):
        (features,) = encoded(task, [document([NAME, CLASS], coverage)], tokenizer, True)
        return (features.inputs[0].token_targets["pair_labels"] != NOT_COUNTED).sum()

    assert (counted_outputs(None), counted_outputs(Coverage(ranges=((0, 11),)))) == (2, 0)


def test_a_type_in_only_some_training_files_is_named_with_the_setting(tmp_path, capsys):
    (tmp_path / "old.conll").write_text("Ann B-PER\ntook O\nzinc O\n")
    (tmp_path / "new.conll").write_text("Bo B-PER\ntook O\niron B-DRUG\n")

    def annotated_types(setting, key="data.train"):
        documents = read(tmp_path, settings={"entities.annotated_types": setting}, key=key)
        return [document.coverage and document.coverage.types for document in documents]

    assert annotated_types("auto") == [None, None]
    warning = capsys.readouterr().err
    assert (
        "DRUG is missing from 1 file" in warning and "entities.annotated_types=by_file" in warning
    )
    assert annotated_types("all") == annotated_types("by_file", "--data") == [None, None]
    assert annotated_types("by_file") == [("DRUG", "PER"), ("PER",)]
    assert annotated_types("old*:PER+LOC", "--data") == [None, ("PER", "LOC")]
    assert not capsys.readouterr().err
    with pytest.raises(UserError, match="auto, all or by_file"):
        annotated_types("PER")


def test_a_type_is_learnt_although_most_texts_do_not_mark_it(pretrained, tmp_path, capsys):
    lines = write_entities(tmp_path / "all.jsonl", 200, 200).read_text().splitlines()
    records = list(map(json.loads, lines))
    for record in records[50:]:
        record["label"] = [span for span in record["label"] if span[2] == "DENIAL"]
        record["annotated_types"] = ["DENIAL"]
    changes = {"data.valid": write_entities(tmp_path / "valid.jsonl", 40, 40)}
    changes |= {"train.head_learning_rate": 1e-2, "entities.ffnn_size": 32, "train.batch_size": 8}
    changes |= {"train.steps": 70, "train.valid_every": 70}
    train = save_records(tmp_path / "train.jsonl", records)
    results = printed(
        capsys, *finetune_command("entities", pretrained, train, tmp_path / "run", changes)
    )
    assert results["recall"] > 85
