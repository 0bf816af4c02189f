"""Gold labels, a model's predictions and metadata stay apart, and every command halves alike."""

import json

import pytest

from spanbert_jax.formats.reading import read_one
from tests.formats.reading import Reader, entities, read, relations, rewrite

NER, RELATIONS = [[[0, 0, "PER"], [2, 2, "ORG"]]], [[[0, 0, 2, 2, "runs"]]]
DYGIE = {"sentences": [["Ann", "runs", "Acme"]], "ner": NER, "relations": RELATIONS}


def save(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_as_predictions(path):
    return read(path, "extraction", key="--predictions")


def test_gold_layers_of_a_file_of_predictions_count_as_empty(tmp_path):
    gold = DYGIE | {"clusters": [[[0, 0], [2, 2]]]}
    documents = read_as_predictions(save(tmp_path / "a.jsonl", gold, gold | {"predicted_ner": NER}))
    assert [entities([document]) for document in documents] == [[], ["Ann", "Acme"]]
    assert relations(documents) == []
    assert [document.clusters for document in documents] == [[], []]


def test_predicted_tags_replace_gold_tags_of_another_name(tmp_path):
    gold = {"tokens": ["Ann", "Acme"], "ner_tags": ["B-PER", "O"]}
    path = save(tmp_path / "a.jsonl", gold, gold | {"predicted_tags": ["O", "B-ORG"]})
    assert entities(read_as_predictions(path)) == ["Acme"]


@pytest.mark.parametrize("field", [{"predicted_by": "bob"}, {"predicted_ner": [[[1, 1, "X"]]]}])
def test_fields_of_the_input_do_not_hide_new_predictions(field, tmp_path):
    path = rewrite(save(tmp_path / "a.jsonl", DYGIE | field), tmp_path / "b.jsonl", "extraction")
    assert relations(read_as_predictions(path)) == [("Ann", "runs", "Acme")]


@pytest.mark.parametrize("labelled", [True, False])
def test_only_annotations_are_dropped_as_suggestions(labelled, tmp_path, capsys):
    metadata = {"suggested_by": "bob", "predictor_id": 7}
    record = {"text": "Ann", "entities": [], "predictions": [[0, 3, "PER"]]} | metadata
    (document,) = read(save(tmp_path / "a.jsonl", record), labelled=labelled)
    assert (document.metadata, document.spans) == (metadata, ())
    assert "'predictions' holds a model's suggestions" in capsys.readouterr().err


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": ["Ann"], "predicted_ner_tags": ["B-PER"]},
        {"text": "Ann", "annotation_id": 1, "suggested": [{"start": 0, "end": 3, "labels": ["X"]}]},
    ],
)
def test_suggestions_in_the_style_of_labels_are_not_labels(record, tmp_path):
    assert not read(save(tmp_path / "a.jsonl", record), labelled=False)[0].spans


@pytest.mark.parametrize("no_label", [None, "-"])
def test_every_command_halves_a_partly_labelled_file_alike(no_label, tmp_path):
    rows = [{"id": n, "text": f"t{n}", "label": ["a", "b", no_label][n % 3]} for n in range(60)]
    partly = save(tmp_path / "partly.jsonl", *rows)
    fully = save(tmp_path / "fully.jsonl", *(row for row in rows if row["label"] != no_label))
    reader, all_ids = Reader("classification"), []
    for half in ("dev", "test"):
        expected = [document.id for document in reader.read(f"{fully}@{half}")]
        assert [document.id for document in reader.read(f"{partly}@{half}")] == expected
        scored, predicted = (
            [document.id for document in read_one(reader.files, f"{partly}@{half}", key, labelled)]
            for key, labelled in (("--gold", True), ("--input", False))
        )
        assert scored == predicted
        assert [key for key in scored if int(key) % 3 != 2] == expected
        all_ids += scored
    assert sorted(map(int, all_ids)) == list(range(60))
