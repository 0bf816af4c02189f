"""Files as annotation tools write them give what their owners marked, or a message."""

import json

import pytest

from spanbert_jax import UserError
from spanbert_jax.formats.labels.cells import members
from tests.formats.reading import entities, read, relations
from tests.harness import CASES, flags, printed, run_here
from tests.saving import save_records

TOOLS = CASES / "tools"
SEVEN = ["Maria Keller", "Lisbon", "Siemens", "Munich", "Tom Baker", "Anna Reyes", "Paris"]
WEBANNO = """#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value
#T_RL=webanno.custom.Link|kind|BT_de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity


#Text=Hello.
1-1\t0-5\tHello\tUH\t_\t_\t_\t_\t
1-2\t5-6\t.\t.\t_\t_\t_\t_\t

#Text=🙂 Ann left Oslo Bank
2-1\t7-9\t🙂\tX\t_\t_\t_\t_\t
2-2\t10-13\tAnn\tNN\t*\tPER\t_\t_\t
2-3\t14-18\tleft\tVB\t_\t_\t_\t_\t
2-4\t19-23\tOslo\tNN\t*[1]|*[2]\tORG\\_X[1]|LOC[2]\tworked\\_at\t2-2[0_1]\t
2-5\t24-28\tBank\tNN\t*[1]\tORG\\_X[1]\t_\t_\t
"""
PUBTATOR = """7|t|Zinc and gout.
7|a|Gout was rare.
7\t0\t4\tZinc\tChemical\tD1
7\t15\t19\tGout\tDisease\tD2
7\tCID\tD1\tD2

8|t|Nothing.
8|a|
"""


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("chunk_column/gold.conll", 2, ["Lindner", "Bremen", "Kassel"]),
        ("chunk_column/nothing.conll", 2, []),
        ("no_entities/gold.json", 2, SEVEN[:2]),
        ("no_entities/gold.csv", 2, SEVEN[:2]),
        ("shifted_offsets/gold.jsonl", 1, SEVEN[:3]),
        ("shifted_offsets/right.jsonl", 1, SEVEN[:3]),
        ("inner_mark/gold.jsonl", 1, ["Ada Lovelace", "London"]),
        ("inner_mark/same.jsonl", 1, ["Ada Lovelace", "London"]),
        ("sentence_column/gold.csv", 3, SEVEN),
        ("sentence_column/no_header.csv", 3, SEVEN),
        ("list_cells/gold.csv", 3, SEVEN),
        ("io_tags/gold.tsv", 2, ["Marta Quist", "Oslo"]),
        ("token_spans/gold.json", 1, ["Ines Roth", "Graz"]),
        ("token_spans/with_text.json", 1, ["Ines Roth", "Graz."]),
    ],
)
def test_entities_are_read_as_their_tools_write_them(name, count, expected):
    documents = read(TOOLS / name)
    assert (len(documents), entities(documents)) == (count, expected)


@pytest.mark.parametrize("gold", ["gold.json", "gold.csv"])
def test_a_text_without_entities_counts_against_precision(gold, capsys):
    files = (
        f"--gold={TOOLS}/no_entities/{gold}",
        f"--predictions={TOOLS}/no_entities/predicted.json",
    )
    scores = printed(capsys, "score", "--task=entities", *files)
    assert (scores["precision"], scores["f1"]) == pytest.approx((200 / 3, 80))


@pytest.mark.parametrize("name", ["hash_labels", "choices_labels"])
def test_sets_of_labels_are_read_as_their_tools_write_them(name):
    labels = [members(x.label) for x in read(TOOLS / name / "gold.csv", "classification")]
    assert labels[2:5] == [["billing", "login"], ["shipping"], ["billing", "shipping"]]


def test_choices_in_label_studio_and_prodigy_become_labels(tmp_path):
    result = [{"type": "choices", "value": {"choices": ["spam"]}}]
    for record in (
        {"data": {"text": "a"}, "annotations": [{"result": result}]},
        {"text": "a", "accept": ["spam"], "answer": "accept"},
    ):
        (found,) = read(save_records(tmp_path / "a.json", [record]), "classification")
        assert (found.text, found.label) == ("a", "spam")


def test_webanno_and_pubtator_give_their_entities_and_relations(tmp_path):
    (tmp_path / "a.tsv").write_text(WEBANNO)
    documents = read(tmp_path / "a.tsv")
    assert [x.label for x in documents[1].spans] == ["PER", "LOC", "ORG_X"]
    assert entities(documents) == ["Ann", "Oslo", "Oslo Bank"]
    assert relations(documents) == [("Ann", "worked_at", "Oslo Bank")]
    (tmp_path / "a.txt").write_text(PUBTATOR)
    documents = read(tmp_path / "a.txt")
    assert ([x.id for x in documents], entities(documents)) == (["7", "8"], ["Zinc", "Gout"])


@pytest.mark.parametrize("named", [False, True])
def test_offsets_that_count_utf16_units_are_corrected(named, tmp_path, capsys):
    spans = [{"start": 5, "end": 10, "label": "PER"} | ({"text": "Maria"} if named else {})]
    path = save_records(tmp_path / "a.jsonl", [{"text": "🙂🙂 Maria left us", "spans": spans}])
    assert entities(read(path)) == ["Maria"]
    assert "emoji as two" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message", "settings", "expected"),
    [
        (
            "a.jsonl",
            json.dumps(
                {"text": "Ann met Tom in Oslo", "label": [[0, 2, "A"], [8, 10, "A"], [15, 18, "B"]]}
            ),
            "3 of the file's 3 spans have an edge inside a word, such as 'An'",
            {"entities.offsets": "characters"},
            ["An", "To", "Osl"],
        ),
        (
            "a.jsonl",
            json.dumps(
                {
                    "text": "a b c",
                    "tokens": [*"abc"],
                    "entities": [{"type": "A", "start": 2, "end": 3}],
                }
            ),
            "could count words or characters",
            {"data.format": "spert"},
            ["c"],
        ),
        (
            "a.conll",
            "Ann B-PER O\nran O B-EVENT\n. O O\n",
            "columns 2 and 3 have tags of different types",
            {"entities.tag_columns": "3"},
            ["ran"],
        ),
    ],
)
def test_two_readings_are_refused_with_the_key_that_chooses(
    name, content, message, settings, expected, tmp_path
):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=f"{message}.*{next(iter(settings))}"):
        read(path)
    assert entities(read(path, settings=settings)) == expected


def test_a_corpus_skips_and_counts_a_row_without_text(tmp_path, capsys):
    rows = [{"text": f"The pump ran for {n} hours." if n else None} for n in range(61)]
    changes = {"data.train": save_records(tmp_path / "a.parquet", rows)}
    assert run_here("prepare", *flags(changes)) == 0
    log = capsys.readouterr().err
    assert "60 documents" in log and "skipped 1 record without text" in log


def test_scierc_gives_entities_relations_and_clusters(real_data):
    path = real_data / "extraction/scierc/dev.json"
    records = list(map(json.loads, path.read_text().splitlines()))
    wanted = [sum(len(x) for y in records for x in y[key]) for key in ("ner", "relations")]
    documents = read(path)
    assert [len(entities(documents)), len(relations(documents))] == wanted
    assert "computing optical flow" in entities(documents)[1]
    related = [x for x in read(path, "relation") if x.label != "no_relation"]
    assert wanted[1] - 5 <= len(related) <= wanted[1]
    assert [len(x.clusters) for x in read(path, "coref")] == [len(x["clusters"]) for x in records]


def test_inspect_shows_the_format_the_counts_and_the_spans(capsys):
    words = (
        "inspect",
        "--config=finetune/entities",
        f"--config.data.train={TOOLS}/token_spans/gold.json",
    )
    assert run_here(*words) == 0
    shown = capsys.readouterr().out
    assert "read as GLiNER's JSON" in shown and "2 entities: person 1, city 1" in shown
    assert "[Ines Roth](person) paints in [Graz](city)." in shown
    assert printed(capsys, *words, "--json")["entities"] == {"person": 1, "city": 1}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("sentence_column", "\n,Keller", "\n,,,\n,Keller"),
        ("sentence_column", "Sentence #", "sep=,\nSentence #"),
        ("sentence_column", ",", ", "),
        ("list_cells", "ner_tags", "Ner Tags"),
        ("no_entities", '"[{', '" [{'),
    ],
)
def test_tables_give_the_same_entities_however_they_are_saved(name, old, new, tmp_path):
    (tmp_path / "a.csv").write_text((TOOLS / name / "gold.csv").read_text().replace(old, new))
    assert entities(read(tmp_path / "a.csv")) == entities(read(TOOLS / name / "gold.csv"))
