"""Classifying the relation between two marked entities."""

import json

import jax
import numpy as np
import pytest
from flax import nnx
from sklearn.metrics import f1_score

from spanbert_jax import UserError
from spanbert_jax.config.keys import to_config
from spanbert_jax.formats.relations.label_sets import LABELS
from spanbert_jax.formats.relations.marked import parse_marked
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.spans.relation.head import MarkedPairHead
from spanbert_jax.tasks.spans.relation.metrics import relation_metrics
from spanbert_jax.tasks.train import training_inputs
from tests.parts import documents_in, encoded, learn

RECORD = {
    "id": "r1",
    "relation": "per:title",
    "token": ["the", "head", "chef", "-LRB-", "Ann", "Lee", "-RRB-", "left"],
    "subj_start": 4,
    "subj_end": 5,
    "subj_type": "PERSON",
    "obj_start": 1,
    "obj_end": 2,
    "obj_type": "TITLE",
}


def relation_task(max_length=128, metadata=None):
    return create_task(to_config({"task": "relation", "data.max_length": max_length}), metadata)


def read(path):
    return documents_in(relation_task(), path)


def model_input_as_text(example, tokenizer, max_length=128):
    task = relation_task(max_length)
    tokenizer = learn(task, [example], tokenizer)
    return tokenizer.decode(encoded(task, [example], tokenizer)[0].inputs[0].ids[1:-1])


def test_tacreds_metric_is_micro_f1_without_no_relation():
    gold, predicted = np.random.default_rng(0).choice(LABELS["tacred"][:4], (2, 300)).tolist()
    expected = f1_score(gold, predicted, labels=LABELS["tacred"][1:4], average="micro")
    assert relation_metrics(gold, predicted, "tacred", ["no_relation"])["f1"] == pytest.approx(
        100 * expected
    )


def test_semevals_metric_pools_directions_but_demands_the_right_one():
    gold = ["A(e1,e2)", "A(e2,e1)", "A(e1,e2)", "B(e1,e2)", "Other", "Other"]
    predicted = ["A(e1,e2)", "A(e1,e2)", "Other", "B(e1,e2)", "B(e2,e1)", "Other"]
    metrics = relation_metrics(gold, predicted, "semeval", ["Other"])
    # A: 1 right of 2 predicted and 3 gold, F1 40. B: 1 of 2 and 1, F1 66.7.
    assert metrics["f1"] == pytest.approx((40 + 200 / 3) / 2)
    assert metrics["by_relation"]["A"] == pytest.approx(
        {"f1": 40, "precision": 50, "recall": 100 / 3, "gold": 3}
    )


def test_typed_entities_become_placeholders_and_escaped_brackets_are_restored(tmp_path, tokenizer):
    (tmp_path / "a.json").write_text(json.dumps([RECORD]))
    assert (
        model_input_as_text(read(tmp_path / "a.json")[0], tokenizer)
        == "the[OBJ-TITLE] ([SUBJ-PERSON]) left"
    )


def test_truncation_keeps_both_entities_and_their_neighbours(tokenizer):
    text = f"{'of ' * 50}the <e1>name</e1> is {'in ' * 50}to <e2>value</e2> and {'or ' * 50}"
    example = parse_marked(text, "1", "here", "Other")
    assert (
        model_input_as_text(example, tokenizer, 12)
        == "the[SUBJ] name[/SUBJ] is to[OBJ] value[/OBJ] and"
    )
    with pytest.raises(UserError, match="entities alone"):
        model_input_as_text(example, tokenizer, 7)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            json.dumps([RECORD | {"subj_end": 8}]),
            r"id r1\): subj_start 4 and subj_end 8 are out of range",
        ),
        (json.dumps([RECORD | {"obj_end": 4}]), "entities overlap"),
        (json.dumps([RECORD, RECORD]), "duplicate id 'r1'"),
        (
            '1\t"<e1>a</e1> <e2>b</e2>"\nOther\n\n2\t"<e1>a</e1> b"\nOther',
            "line 4: mark exactly two",
        ),
        ('1\t"<e1>a</e1> <e2>b</e2>"\nOther\nOther', "line 3: expected a number"),
        ('{"data": []}', "looks like SQuAD JSON"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, message):
    (tmp_path / "a").write_text(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a")


def test_the_real_semeval_and_tacred_files_are_read_with_their_official_labels(
    real_data, tokenizer
):
    semeval = read(real_data / "relation/semeval2010_task8/TRAIN_FILE.TXT")
    assert len(semeval) == 8000
    assert {example.label for example in semeval} == set(LABELS["semeval"])
    assert semeval[0].text[slice(*semeval[0].arguments[1][:2])] == "elements"

    train, dev = (
        read(real_data / f"relation/tacred_sample/{name}.json") for name in ("train", "dev")
    )
    first, second = relation_task(), relation_task()
    learn(first, train, tokenizer)
    learn(second, dev, tokenizer)
    assert len(training_inputs(first, dev)) == len(dev)
    assert first.context.state == second.context.state
    assert len(first.context.state.labels) == 42


def test_the_pair_head_reads_each_packed_input_at_its_two_entities():
    markers = {"[SUBJ]": 1, "[/SUBJ]": 2, "[OBJ]": 3, "[/OBJ]": 4, "[SUBJ-CITY]": 5, "[OBJ-DAY]": 6}
    tokens = np.array([[9, 3, 9, 4, 9, 9, 1, 9, 9, 2, 9, 9, 5, 6, 9, 0]])
    segment_ids = np.array([[1] * 11 + [2] * 4 + [0]])
    vectors = np.random.default_rng(0).normal(size=(16, 8)).astype(np.float32)
    head = MarkedPairHead(8, 3, markers, nnx.Rngs(0))
    (logits,) = jax.jit(MarkedPairHead.__call__)(head, vectors[None], tokens, segment_ids)

    # The subject's first token and mean, the same for the object, and the mean between them.
    marked = [vectors[6], vectors[6:10].mean(0), vectors[1], vectors[1:4].mean(0)]
    typed = [vectors[12], vectors[12], vectors[13], vectors[13]]
    pooled = np.array([[*marked, vectors[4:6].mean(0)], [*typed, np.zeros(8)]]).reshape(2, -1)
    expected = head.output(nnx.gelu(head.hidden(pooled), approximate=False))
    np.testing.assert_allclose(np.asarray(logits)[[0, 11]], expected, atol=1e-6)


def test_an_export_is_not_credited_for_agreeing_on_no_relation():
    task = relation_task(metadata={"labels": ["no_relation", "owns", "sells"]})
    example = parse_marked("<e1>Ann</e1> and <e2>Acme</e2>", "1", "here", None)

    def agreement(*labels):
        predicted = [example.replace(label=label, scores={label: 1.0}) for label in labels]
        return [row.correct for row in task.user_interface.decisions(*predicted, task.context)]

    assert agreement("no_relation", "no_relation") == []
    assert agreement("owns", "owns") == [True]
    assert agreement("owns", "sells") == [False]
    assert agreement("owns", "no_relation") == agreement("no_relation", "owns") == [False]
