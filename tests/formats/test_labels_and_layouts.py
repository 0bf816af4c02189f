"""Data as people have it: each file gives what its owner means, or a message with the remedy."""

import decimal
import gzip
import json

import pytest

from spanbert_jax import UserError
from spanbert_jax.config.keys import to_config
from spanbert_jax.formats import plain_text
from spanbert_jax.formats.clusters.mentions import clusters_in_words
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.tasks.creation import create_task
from tests.formats.reading import Reader, rewrite
from tests.harness import CASES, printed, refusal
from tests.parts import learn, metrics_of
from tests.saving import save_records, save_to_disk
from tests.stored.samples import STORED

CONTAINERS = ["jsonl", "json", "parquet", "arrow"]


def read(task, path, settings=None, metadata=None, key="data.train"):
    return Reader(task, settings, **(metadata or {})).read(path, key)


def labels_of(tmp_path, cells, settings=None, header="text\tlabel", **options):
    (tmp_path / "a.tsv").write_text("\n".join([header, *(f"a text{header[4]}{x}" for x in cells)]))
    return [x.label for x in read("classification", tmp_path / "a.tsv", settings, **options)]


def score(capsys, task, gold, predictions, *flags):
    return printed(
        capsys, "score", f"--task={task}", f"--gold={gold}", f"--predictions={predictions}", *flags
    )


@pytest.mark.parametrize("negative", ["NA", "N/A", "None", "no relation", "Other", "Negative"])
def test_a_negative_label_earns_nothing(tmp_path, negative, tokenizer, capsys):
    for name in ("na_relations.json", "na_predictions.txt"):
        (tmp_path / name).write_text((CASES / "labels" / name).read_text().replace("NA", negative))
    files = tmp_path / "na_relations.json", tmp_path / "na_predictions.txt"
    assert score(capsys, "relation", *files)["f1"] == 0
    for chosen, f1 in [(negative, 0), ("", 0 if negative == "None" else 80)]:
        assert (
            score(capsys, "relation", *files, f"--config.relation.negative_label={chosen}")["f1"]
            == f1
        )
    learn(create_task(to_config({"task": "relation"})), read("relation", files[0]), tokenizer)
    assert f"earns no F1: {negative}." in capsys.readouterr().err


def test_any_other_negative_label_is_named(tmp_path, capsys):
    records = [{"text": "<e1>a</e1> <e2>b</e2>", "label": x} for x in ("nix", "NA", "other")]
    (tmp_path / "p").write_text("0\tnix\n1\tnix\n2\tnix\n")
    files = save_records(tmp_path / "a.jsonl", records), tmp_path / "p"
    words = ["score", "--task=relation", f"--gold={files[0]}", f"--predictions={files[1]}"]
    assert "could be NA or other" in refusal(capsys, *words)
    assert score(capsys, "relation", *files, "--config.relation.negative_label=NIX")["f1"] == 0
    assert "none of NA, nix" in refusal(capsys, *words, "--config.relation.negative_label=no")


@pytest.mark.parametrize(
    ("gold", "predicted", "f1"),
    [
        (["no_relation", "negative"], ["negative", "negative"], 200 / 3),
        (["NA", "r"], ["no_relation", "r"], 100),
        (["r", "r"], ["NA", "r"], 200 / 3),
        (["NA", "r"], ["NA", "NA"], 0),
    ],
)
def test_the_negative_label_is_recognised_by_its_spelling(tmp_path, gold, predicted, f1):
    records = [{"text": "<e1>a</e1> <e2>b</e2>", "label": x} for x in gold]
    examples = read("relation", save_records(tmp_path / "a.jsonl", records))
    task = create_task(to_config({"task": "relation"}))
    assert metrics_of(task, examples, "label", predicted)["f1"] == pytest.approx(f1)


def test_rows_without_consensus_are_left_out_and_counted(capsys):
    gold = CASES / "labels/no_consensus.jsonl"
    assert {x.label for x in read("classification", gold)} == {
        "entailment",
        "neutral",
        "contradiction",
    }
    assert "Left out 3 of 12 rows" in capsys.readouterr().err
    assert (
        score(capsys, "classification", gold, CASES / "labels/no_consensus_predictions.tsv")[
            "accuracy"
        ]
        == 100
    )
    assert len(read("glue", gold, {"glue.name": "mnli"})) == 9


@pytest.mark.parametrize(
    ("cells", "settings", "labels"),
    [
        (["+", "-", "0"], {}, ["+", "-", "0"]),
        (["-1", "0", "1"], {}, ["-1", "0", "1"]),
        (["a", "b", "", "Unlabeled"], {}, ["a", "b"]),
        (["a", "b", "NaN", "-1", "#N/A"], {}, ["a", "b"]),
        (["0", "1", "NA", "NULL"], {}, ["0", "1"]),
        (["EU", "NA", "nan"], {}, ["EU", "NA", "nan"]),
        (["a", "b", "-"], {"classification.unlabelled": "none"}, ["a", "b", "-"]),
        (["0", "1", "2", "-1"], {"classification.unlabelled": "-1"}, ["0", "1", "2"]),
        (
            ["['schön']", '["übel"]', "[3]", "[]", "[x"],
            {"classification.multi_label": False},
            ["schön", "übel", "3", "[x"],
        ),
        (
            ["['b', 'a']", "a"],
            {"classification.regression": False, "classification.multi_label": False},
            ["a, b", "a"],
        ),
        (["1,5", "4,2"], {}, ["1,5", "4,2"]),
        (["1,5", "2"], {"classification.regression": True}, ["1,5", "2"]),
    ],
)
def test_labels_mean_what_their_owners_mean(tmp_path, cells, settings, labels):
    assert labels_of(tmp_path, cells, settings) == labels


def test_a_spreadsheet_with_semicolons_has_decimal_commas(tmp_path):
    assert labels_of(tmp_path, ["1,5", "2"], header="text;label") == ["1,5", "2"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0", "1", "2", "-1"], r"classification\.unlabelled=none for the first, or =-1"),
        (
            ["1,5", "2", "3,12"],
            r"classification\.regression=true for scores, or classification\.multi_label",
        ),
    ],
)
def test_two_readings_are_both_named(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        labels_of(tmp_path, cells)


@pytest.mark.parametrize("cell", ["['a', 'b']", "['a' 'b']", "[1 2]"])
def test_a_model_that_picks_one_label_refuses_several(tmp_path, cell):
    with pytest.raises(UserError, match="line 2: several labels"):
        labels_of(tmp_path, [cell, "a"], {"classification.multi_label": False})


def test_a_run_or_model_of_the_first_release_keeps_its_reading(tmp_path):
    labels = ["-", '["a"]', "b"]
    assert labels_of(tmp_path, labels, metadata={"labels": labels}) == labels
    assert labels_of(tmp_path, ["1,5", "2"], metadata={"labels": None}) == ["1,5", "2"]
    assert (
        len(read("classification", CASES / "labels/text_b.tsv", metadata={"texts": 1})[0].texts)
        == 1
    )


@pytest.mark.parametrize(
    ("name", "settings", "texts", "labels"),
    [
        (
            "labels/list_labels.jsonl",
            {"classification.multi_label": False},
            ("Lovely soup.",),
            {"schön", "übel"},
        ),
        ("labels/category.csv", {}, ("Where is my parcel?",), {"delivery", "billing"}),
        ("labels/text_b.tsv", {}, ("The pot is hot.", "The pot is warm."), {"0", "1"}),
        (
            "labels/yes_no_questions.jsonl",
            {},
            ("Is the shop open?", "The shop opens at nine."),
            {"yes", "no"},
        ),
        (
            "layouts/excel_windows.csv",
            {"data.encoding": "cp1252"},
            ("Café très bon.",),
            {"good", "bad"},
        ),
    ],
)
def test_usual_column_names_are_recognised(name, settings, texts, labels):
    examples = read("classification", CASES / name, settings)
    assert (examples[0].texts, {x.label for x in examples}) == (texts, labels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((CASES / "layouts/title_row.csv").read_bytes(), "line 1: a title|is a title"),
        (b"Reviews of March\ntext;label\nFine.;good\n", "line 1: a title"),
        (
            (CASES / "layouts/excel_windows.csv").read_bytes(),
            r"line 2.*data\.encoding=windows-1252",
        ),
        (
            b"text,verdict\na,b\n",
            r"no label among the columns text, verdict.*classification\.label_column",
        ),
        (b"text,topic,sentiment\na,b,c\n", r"topic or sentiment.*classification\.label_column"),
    ],
)
def test_an_error_names_its_remedy(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read("classification", tmp_path / "a.csv")


def test_class_labels_get_their_names(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["negative", "positive"]}}
    rows = [{"sentence": f"s{n}", "label": label, "idx": n} for n, label in enumerate([1, 0, -1])]
    saved = save_to_disk(tmp_path / "saved", {"train": rows, "validation": rows[:1]}, features)
    for path in (saved, save_records(tmp_path / "a.parquet", rows, features)):
        assert [x.label for x in read("classification", path)] == ["positive", "negative"]
    assert [x.label for x in read("glue", saved, {"glue.name": "sst2"}, key="data.valid")] == ["1"]


def test_numbers_are_not_scored_against_names(tmp_path, capsys):
    features = {"label": {"_type": "ClassLabel", "names": ["ham", "spam"]}}
    rows = [{"text": "a", "label": 0}, {"text": "b", "label": 1}]
    gold = save_records(tmp_path / "a.parquet", rows, features)
    (tmp_path / "b.tsv").write_text("index\tprediction\n0\t0\n1\t1\n")
    files = f"--gold={gold}", f"--predictions={tmp_path}/b.tsv"
    assert "are names, such as 'ham'" in refusal(capsys, "score", "--task=classification", *files)


def test_a_databases_folder_of_parquet_is_read(tmp_path):
    save_records(tmp_path / "a.parquet", [{"text": "é".encode(), "label": decimal.Decimal("1.5")}])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("A data set.")
    assert [(x.texts, x.label) for x in read("classification", tmp_path)] == [(("é",), "1.5")]


def test_what_the_user_says_beats_a_guess(tmp_path):
    record = {
        "version": 1,
        "question": "?",
        "context": "a",
        "answers": [{"text": "a", "answer_start": 0}],
    }
    assert read("qa", save_records(tmp_path / "a.jsonl", [record]), {"data.format": "jsonl"})
    (tmp_path / "a.csv").write_text("utterance,kind\ncomment,message\n")
    settings = {"classification.text_column": "utterance", "classification.label_column": "kind"}
    assert read("classification", tmp_path / "a.csv", settings)[0].label == "message"


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_every_task_reads_every_container(tmp_path, suffix):
    def first(task, record, settings=None):
        (example,) = read(task, save_records(tmp_path / f"a.{suffix}", [record]), settings)
        return example

    answers = {"text": ["b"], "answer_start": [2]}
    assert first("qa", {"question": "?", "context": "a b", "answers": answers}).located_answers == (
        (2, "b"),
    )
    assert first("classification", {"text": "a", "label": True}).label == "true"
    words = {"token": ["a", "b", "c"], "relation": "r"}
    for record, settings in [
        (words | {"subj_start": 0, "subj_end": 0, "obj_start": 2, "obj_end": 2}, {}),
        (
            words | {"subj_start": 0, "subj_end": 1, "obj_start": 2, "obj_end": 3},
            {"relation.exclusive_ends": 1},
        ),
        (words | {"h": {"pos": [0, 1]}, "t": {"pos": [2, 3]}}, {}),
        ({"sentence": "<e1>a</e1> b <e2>c</e2>", "relation": "r"}, {}),
    ]:
        found = first("relation", record, settings)
        assert (found.text, [x[:2] for x in found.arguments], found.label) == (
            "a b c",
            [(0, 1), (4, 5)],
            "r",
        )
    record = {"sentences": [["a"], ["b"]], "clusters": [[[0, 0], [1, 1]]]}
    assert first("coref", record).clusters == [[(0, 1), (2, 3)]]


def test_ends_that_may_be_exclusive_are_not_guessed(tmp_path):
    record = {"token": list("abcde"), "subj_start": 0, "subj_end": 1, "obj_start": 2, "obj_end": 3}
    path = save_records(tmp_path / "a.parquet", [record | {"relation": "r"}] * 50)
    with pytest.raises(UserError, match="exclusive_ends=false for the first, or =true"):
        read("relation", path)


def test_preco_and_semeval_2010_are_read_and_written(tmp_path, capsys):
    preco, gold = CASES / "layouts/preco.jsonl", CASES / "layouts/semeval2010_gold.conll"
    for path in (preco, gold):
        (document,) = read("coref", path)
        assert document.word_texts[:2] == ["Otters", "swam"]
        assert clusters_in_words(document) == [[(0, 1), (3, 4)]]
        rewrite(path, tmp_path / path.name, "coref")
        assert score(capsys, "coref", path, tmp_path / path.name)["conll_f1"] == 100
    assert json.loads((tmp_path / preco.name).read_text()) == json.loads(preco.read_text())
    assert set(
        score(capsys, "coref", gold, CASES / "layouts/semeval2010_response.conll").values()
    ) == {100}
    assert read("coref", gold, {"data.format": "conll2012"})[0].word_texts[0] == "otter"


@pytest.mark.parametrize(
    ("task", "start"),
    [("classification", "text,label\n"), ("qa", '{"data": ['), ("relation", '[{"subj_start": 1')],
)
def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, task, start, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_FILE_CHARACTERS", 2**20)
    (tmp_path / "a.gz").write_bytes(gzip.compress(start.encode() + b"a,b\n" * 2**20))
    with pytest.raises(UserError, match="more than the limit of 1,048,576 characters"):
        read(task, tmp_path / "a.gz")


def test_predictions_are_the_same_in_parts(tmp_path, monkeypatch, capsys):
    sample = STORED / "v1_tasks"
    words = ["predict", f"--model={sample}/glue_wordpiece/export", f"--output={tmp_path}/p"]
    monkeypatch.setattr(plain_text, "_ITEMS_AT_A_TIME", 3)
    printed(capsys, *words, f"--input={sample}/data/glue_dev.csv")
    assert (tmp_path / "p").read_bytes() == (sample / "glue_wordpiece/predictions").read_bytes()
    lines = [f"the name {number}" for number in range(7)]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    printed(capsys, *words, f"--input={tmp_path}/a.csv", "--config.data.format=text", "--lines")
    assert [json.loads(line)["text"] for line in (tmp_path / "p").read_text().splitlines()] == lines


def test_limits_hold_for_parquet_and_conll(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_FILE_CHARACTERS", 10**6)
    path = save_records(tmp_path / "a.parquet", [{"text": "a" * 10**4, "label": "x"}] * 200)
    assert path.stat().st_size < 10**5
    with pytest.raises(UserError, match="limit of 1,000,000 characters"):
        read("classification", path)
    monkeypatch.setattr("spanbert_jax.formats.base.MAX_EXAMPLES", 9)
    (tmp_path / "a.conll").write_text("Ann B-PER\n\n" * 10)
    for task, file in [("classification", path), ("entities", tmp_path / "a.conll")]:
        with pytest.raises(UserError, match="limit of 9 examples"):
            read(task, file)


@pytest.mark.parametrize("task", ["classification", "relation", "qa", "coref", "entities"])
def test_predictions_honour_a_json_suffix_and_refuse_one_that_they_cannot(task, tmp_path):
    sources = {
        "classification": CASES / "labels/category.csv",
        "relation": CASES / "labels/na_relations.json",
        "coref": CASES / "layouts/semeval2010_gold.conll",
        "entities": CASES / "tools/io_tags/gold.tsv",
    }
    question = {"question": "?", "context": "a", "answers": [{"text": "a", "answer_start": 0}]}
    reader = Reader(task)
    gold = reader.read(sources.get(task) or save_records(tmp_path / "a.json", [question]))
    output = reader.write(tmp_path / "out.jsonl.gz", gold)
    assert len(list(map(json.loads, gzip.decompress(output.read_bytes()).splitlines()))) == len(
        gold
    )
    predicted = reader.files.read_predictions(storage.as_path(output), gold)
    assert [x.annotation for x in predicted] == [x.annotation for x in gold]
    for name in ("out.parquet", "out.html", "out.ann"):
        with pytest.raises(UserError, match="what its name says"):
            reader.write(tmp_path / name, gold)
