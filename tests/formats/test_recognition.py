"""A file is read as its tool means it, or is refused with the cause. Nothing is guessed."""

import json
import pickle

import pytest

from spanbert_jax import UserError
from spanbert_jax.document import Coverage, Span
from spanbert_jax.formats.entities.tags import chunks_of
from spanbert_jax.formats.labels.cells import members
from spanbert_jax.runtime import storage
from tests.formats.reading import Reader, entities, read, relations, rewrite, typed_entities
from tests.harness import CASES
from tests.saving import WAYS_TO_SAVE, save_records

READERS = CASES / "readers"
THREE = [("Orla Venn", "PER"), ("Dunmarrow", "LOC"), ("Port Skelby", "LOC")]
FOUR = [("Ann", "PER"), ("Acme", "ORG"), ("Bob", "PER"), ("Paris", "LOC")]
TEXT = "Ann met Bob in Paris"
ANN, BOB = ({"start": start, "end": start + 3, "label": "PER"} for start in (0, 8))
# The number of documents and the entities of each file.
EXPECTED = {
    "tags_with_relations/gold.json": (3, THREE),
    "suffix_tags/gold.tsv": (3, THREE),
    "zero_tag/gold.tsv": (3, THREE),
    "misc_tags/gold.conllu": (3, THREE),
    "argilla/gold.jsonl": (3, THREE),
    "label_studio/completions.json": (3, THREE),
    "label_studio/two_controls.json": (1, [("Ann", "PER"), ("Paris", "LOC")]),
    "label_studio/taxonomy.json": (1, [("Ann", "PER")]),
    "label_studio/two_annotators.json": (1, [("Ann", "PER")]),
    "prodigy_binary/entities.jsonl": (1, [("Ann", "PER"), ("Bob", "PER"), ("Paris", "LOC")]),
    "webanno/across_sentences.tsv": (1, [("Dr . Orla Venn", "PER")]),
    "webanno/two_layers.tsv": (1, [("Aspirin", "Drug"), ("flu", "Disease")]),
    "webanno/form_feed.tsv": (1, [("Ann", "PER"), ("Bob", "PER")]),
    "sentence_ids/last.csv": (2, FOUR),
    "sentence_ids/doc.csv": (4, FOUR),
    "sentence_ids/named.csv": (4, FOUR),
    "sentence_ids/restart.csv": (4, FOUR),
}


def summary(path, settings=None):
    documents = read(path, settings=settings)
    return len(documents), typed_entities(documents)


def save_text(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", EXPECTED)
def test_each_case_gives_its_entities_however_it_is_saved(name, tmp_path):
    path = tmp_path / name.partition("/")[2]
    for way, save in WAYS_TO_SAVE.items():
        path.write_bytes(save((READERS / name).read_text()))
        assert summary(path) == EXPECTED[name], way


@pytest.mark.parametrize("name", EXPECTED)
def test_predictions_for_each_case_read_back(name, tmp_path):
    reader = Reader()
    gold = reader.read(READERS / name)
    output = storage.as_path(reader.write(tmp_path / "predicted", gold))
    assert typed_entities(reader.files.read_predictions(output, gold)) == EXPECTED[name][1]


@pytest.mark.parametrize(
    ("name", "description"),
    [("bioc_xml/gold.xml", "BioC XML"), ("bioc_json/gold.json", "BioC JSON"), ("docred", "DocRED")],
)
def test_a_layout_that_is_not_read_is_named_beside_those_that_are(name, description):
    with pytest.raises(UserError, match=f"{description}.*not read.*brat.*doccano.*data.format="):
        read(READERS / name)


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"<doc>\n<w t='O'>Ann</w>\n<w t='O'>ran</w>\n</doc>", "XML"),
        (b'{"body": "Ann ran", "marks": []}', "JSON with the keys body, marks"),
        (b'{\n "classes": ["PER"],\n "examples": []\n}', "JSON with the keys classes, examples"),
        (b"Ann met Bob.\nI saw it, and so did B.\n", "text that begins with 'Ann met Bob.'"),
        (b"Ann NNP\nran VBD\nhome NN\n", "columns without entity tags"),
        (b"1 0\n2 0\n3 0\n", "columns without entity tags"),
        (pickle.dumps([TEXT], protocol=4), "a Python pickle"),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.conll"])
def test_no_format_is_a_fallback(content, description, name, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=description):
        read(tmp_path / name)


def test_relations_beside_tags_are_read():
    found = relations(read(READERS / "tags_with_relations/gold.json"))
    assert found == [("Orla Venn", "WorksIn", "Dunmarrow")]


@pytest.mark.parametrize(
    "name", ["suffix_tags/gold.tsv", "zero_tag/gold.tsv", "misc_tags/gold.conllu"]
)
def test_predictions_keep_the_spelling_of_tags(name, tmp_path):
    assert rewrite(READERS / name, tmp_path / "a").read_text() == (READERS / name).read_text()


def test_a_taggers_suffix_labels_are_grouped():
    chunks = chunks_of(["PER-B", "PER-I", "O", "LOC_B", "LOC_B"])
    assert [chunk[:3] for chunk in chunks] == [(0, 2, "PER"), (3, 4, "LOC"), (4, 5, "LOC")]


@pytest.mark.parametrize(
    "content",
    [
        "1\tAnn\tPER_B\n2\truns\t-\n\n1\tAcme\tORG_B\n2\twon\t-\n",
        "1 Ann B-PER\n2 runs O\n1 Acme B-ORG\n2 won O\n",
        "Ann,B-PER,s1\nruns,O,s1\nAcme,B-ORG,s2\nwon,O,s2\n",
        "Tag;Sentence ID;POS;Word\nB-PER;a;N;Ann\nO;a;V;runs\nB-ORG;b;N;Acme\nO;b;V;won\n",
        "word,tag,sentence\nAnn,B-PER,1\n,,\nruns,O,1\nAcme,B-ORG,2\nwon,O,2\n",
        "d1 Ann B-PER\nd1 runs O\n\nd1 Acme B-ORG\nd1 won O\n",
        "doc,sent,word,tag\n1,1,Ann,B-PER\n1,1,runs,O\n2,1,Acme,B-ORG\n2,1,won,O\n",
    ],
)
def test_sentences_are_found_in_any_column(content, tmp_path):
    documents = read(save_text(tmp_path / "a.txt", content))
    assert [document.text for document in documents] == ["Ann runs", "Acme won"]
    assert typed_entities(documents) == FOUR[:2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Ann B-PER B-PER\nmet O O\nBob B-PER B-PER\nus O B-LOC\n", "a model's predictions"),
        ("0\tAnn\tB-PER\t['Met']\t[1]\n1\tBob\tB-PER\t['N']\t[1]\n", "column 4 seems to hold"),
        ("# relations = 1;1;2;2;met\nAnn B-PER\nBob B-PER\n", "'relations' seems to hold"),
        ("Ann B-PER\nmet -\nus O\n", "line 2: '-' is no tag"),
    ],
)
def test_columns_that_would_be_misread_are_refused(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(save_text(tmp_path / "a.conll", content))


def test_webanno_keeps_a_form_feed_and_refuses_a_span_without_a_value():
    assert read(READERS / "webanno/form_feed.tsv")[0].text == "Ann\fmet Bob"
    with pytest.raises(UserError, match=r"no_value.tsv, line 8: .* has no value"):
        read(READERS / "webanno/no_value.tsv")


def test_stray_files_in_a_brat_folder_are_skipped_and_counted(tmp_path, capsys):
    assert summary(READERS / "brat_readme/corpus") == (3, THREE)
    assert "README: this file is not part of the corpus" in capsys.readouterr().err
    for path in (READERS / "brat_readme/corpus").iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    strays = {
        "todo.txt": b"Not yet marked.",
        "run.sh": b"ls",
        "logo.png": b"\x89PNG\0",
        "a.conf": b"",
    }
    for name, content in strays.items():
        (tmp_path / name).write_bytes(content)
    assert [document.id for document in read(tmp_path)] == ["d0", "d1", "d2"]
    assert "(4 in all)" in capsys.readouterr().err


def label_studio_task(key, *annotations):
    results = [
        [{"type": "labels", "value": span | {"labels": ["PER"]}} for span in spans]
        for spans in annotations
    ]
    return {"id": 1, "data": {"text": TEXT}, key: [{"result": result} for result in results]}


def test_predictions_of_label_studio_count_only_for_scoring(tmp_path):
    path = READERS / "label_studio/only_predictions.json"
    assert read(path, labelled=False)[0].spans is None
    with pytest.raises(UserError, match="no label"):
        read(path)
    both = label_studio_task("annotations", [ANN]) | label_studio_task("predictions", [BOB])
    reader, both_path = Reader(), save_records(tmp_path / "a.json", [both])
    assert entities(gold := reader.read(both_path)) == ["Ann"]
    for predictions, expected in [(path, "met"), (both_path, "Bob")]:
        assert entities(reader.files.read_predictions(storage.as_path(predictions), gold)) == [
            expected
        ]


@pytest.mark.parametrize(
    "record",
    [
        {"text": TEXT, "spans": [ANN], "answer": "reject"},
        {"text": TEXT, "spans": [ANN], "answer": "ignore"},
        {"text": TEXT, "spans": [ANN], "answer": "accept", "_view_id": "choice"},
        {"text": TEXT, "span.suggestion": [ANN]},
        {"text": TEXT, "span.responses": [[ANN]], "span.responses.status": ["discarded"]},
        {"fields": {"text": TEXT}, "responses": {}, "suggestions": {"span": {"value": [ANN]}}},
        {"text": TEXT, "prediction": [ANN], "annotation": None, "status": "Default"},
        {"sentences": [["Ann"]], "predicted_ner": [[[0, 0, "PER"]]]},
    ],
)
def test_suggestions_never_become_gold(record, tmp_path):
    with pytest.raises(UserError, match="no label"):
        read(save_records(tmp_path / "a.jsonl", [record]))


@pytest.mark.parametrize(
    "records",
    [
        [label_studio_task("annotations", [ANN], [BOB])],
        [
            {"id": 1, "annotation_id": n, "text": TEXT, "ner": [span | {"labels": ["PER"]}]}
            for n, span in enumerate([ANN, BOB])
        ],
        [{"text": TEXT, "spans": [s], "_input_hash": 7, "answer": "accept"} for s in (ANN, BOB)],
        [{"text": TEXT, "span.responses": [[ANN], [BOB]]}],
        [{"fields": {"text": TEXT}, "responses": {"span": [{"value": [ANN]}, {"value": [BOB]}]}}],
        [{"text": TEXT, "annotations": [ANN | {"user": 1}, BOB | {"user": 2}]}],
    ],
)
def test_the_last_of_two_annotators_counts_in_every_export(records, tmp_path, capsys):
    assert summary(save_records(tmp_path / "a.json", records)) == (1, [("Bob", "PER")])
    assert "several annotations" in capsys.readouterr().err


def test_yes_or_no_entities_leave_the_other_words_unknown(tmp_path):
    answers = [(ANN, "accept"), (BOB, "reject"), (BOB | {"label": "LOC"}, "ignore")]
    rows = [{"text": TEXT, "spans": [s], "answer": a, "_view_id": "ner"} for s, a in answers]
    (document,) = read(save_records(tmp_path / "a.jsonl", rows))
    assert document.spans == (Span(0, 3, "PER"),)
    assert document.coverage == Coverage(ranges=(), rejected=(Span(8, 11, "PER"),))


@pytest.mark.parametrize(
    ("name", "settings", "other"),
    [
        ("prodigy_binary", {}, "NOT_REFUND"),
        ("spacy_cats", {}, "OTHER"),
        ("spacy_cats", {"classification.label_column": "cats"}, "OTHER"),
    ],
)
def test_rejections_and_categories_become_classes(name, settings, other):
    documents = read(READERS / name / "gold.jsonl", "classification", settings)
    assert [document.label for document in documents] == ["REFUND", other] * 2


@pytest.mark.parametrize(
    ("records", "labels"),
    [
        (
            [{"text": "a", "cats": {"A": 1, "B": 1.0}}, {"text": "b", "cats": {"A": 0}}],
            [["A", "B"], []],
        ),
        ([["a", {"cats": {"A": False, "B": True}}]], [["B"]]),
        ([{"id": 1, "annotation_id": n, "text": "a", "topic": n} for n in "AB"], [["B"]]),
        ([{"text": "a", "label.responses": ["A", "B"], "label.suggestion": "C"}], [["B"]]),
        (
            [
                {"text": "a", "label": label, "answer": answer, "_input_hash": 1}
                for label, answer in [("A", "reject"), ("B", "accept"), ("C", "ignore")]
            ],
            [["B"]],
        ),
    ],
)
def test_classes_from_annotation_tools(records, labels, tmp_path):
    documents = read(save_records(tmp_path / "a.jsonl", records), "classification")
    assert [members(document.label) for document in documents] == labels


def test_a_models_scores_are_not_taken_for_categories(tmp_path):
    path = save_text(tmp_path / "a.jsonl", json.dumps({"text": "a", "cats": {"A": 0.9}}))
    with pytest.raises(UserError, match="must be 0 or 1"):
        read(path, "classification")


@pytest.mark.slow
def test_docbin_files_are_read_through_spacy(tmp_path):
    import spacy
    from spacy.tokens import DocBin

    assert typed_entities(read(READERS / "docbin/gold.spacy")) == THREE[:2]
    doc = spacy.blank("en")(TEXT)
    doc.set_ents([doc.char_span(0, 3, "PER")], missing=[doc[4:]])
    doc.cats = {"A": 0.0, "B": 1.0}
    DocBin(docs=[doc]).to_disk(tmp_path / "a.spacy")
    (document,) = read(tmp_path / "a.spacy")
    assert (entities([document]), document.coverage) == (["Ann"], Coverage(ranges=((0, 14),)))
    assert read(tmp_path / "a.spacy", "classification")[0].label == "B"
    (tmp_path / "a.spacy").write_bytes(b"no DocBin")
    with pytest.raises(UserError, match="not a whole spaCy DocBin"):
        read(tmp_path / "a.spacy")
