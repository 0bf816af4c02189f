"""Coreference corpora are read in every format, and predictions keep that format."""

import json

import pytest

from spanbert_jax import UserError
from spanbert_jax.formats.clusters.mentions import clusters_in_characters, clusters_in_words
from tests.formats.reading import Reader
from tests.harness import printed, refusal
from tests.saving import WAYS_TO_SAVE

WORDS = ["Ann", "'s", "friend", "left", "#", "She", "ran"]
CLUSTERS = [[(0, 2)], [(0, 3), (5, 6)]]
CELLS = [["(1", "(0"], ["0)"], ["1)"], [], [], ["(1)"], []]


def conll(line, separator="|", blank="-", header="#begin document (bc/a); part 001"):
    cells = [separator.join(cell) or blank for cell in CELLS]
    lines = [line.format(n, *pair) for n, pair in enumerate(zip(WORDS, cells, strict=True))]
    return "\n".join([header, *lines[:5], "", *lines[5:], "", "#end document\n"])


def conllu(*sentences):
    rows = [
        [x if x[0] == "#" else "\t".join([*x.split()[:2], *"_" * 7, x.split()[2]]) for x in lines]
        for lines in sentences
    ]
    return "".join("\n".join(lines) + "\n\n" for lines in rows)


FILES = {
    "ontonotes": conll("bc/a  1  {}  {}  NN  (NP*)  -  -  -  Zoë  *  (ARG0*)  {}"),
    "litbank": conll("a\t0\t{}\t{}" + "\t_" * 8 + "\t{}", blank=""),
    "ontogum": conll("{}\t{}\t{}", "", "_", "# begin document "),
    "corefud": conllu(
        [
            "# newdoc id = a",
            "1-2 Ann's _",
            "1 Ann Entity=(e1-person-3-Ann_%28x%29(e0-person-1|SpaceAfter=No",
            "2 's Bridge=e0<e1|Entity=e0)",
            "3 friend Entity=e1)",
            "4 left _",
            "4.1 left _",
            "5 # _",
        ],
        ["# speaker = Zoë", "1 She Entity=(e1-person-1)", "2 ran _"],
    ),
    "json lines": json.dumps(
        {"sentences": [WORDS[:5], WORDS[5:]], "clusters": [[[5, 5], [0, 2]], [[0, 1]]]}
    ),
}


def read(path):
    return Reader("coref").read(path)


def score(gold, predictions):
    return "score", "--task=coref", f"--gold={gold}", f"--predictions={predictions}"


@pytest.mark.parametrize("name", FILES)
def test_every_format_however_saved_gives_the_same_document(tmp_path, name):
    for save in WAYS_TO_SAVE.values():
        (tmp_path / "a").write_bytes(save(FILES[name]))
        (document,) = (reader := Reader("coref")).read(tmp_path / "a")
        assert (document.word_texts, clusters_in_words(document)) == (WORDS, CLUSTERS)
        assert document.words.sentence_starts == [0, document.text.index("She")]

    other = [[(0, 1), (0, 3), (2, 3), (3, 5)], [(1, 3), (5, 7)], [(3, 4)]]
    for clusters in (other, []):
        predicted = document.replace(
            clusters=clusters_in_characters(clusters, document.word_offsets)
        )
        (again,) = reader.read(reader.write(tmp_path / "b", [predicted]))
        assert (again.word_texts, clusters_in_words(again)) == (WORDS, clusters)
        assert len(reader.files.format_titles) == 1
        assert "Bridge" not in (tmp_path / "b").read_text()


def test_parts_speakers_and_genres_are_read(tmp_path):
    (tmp_path / "a").write_text(FILES["ontonotes"] + FILES["ontonotes"].replace("001", "002"))
    (tmp_path / "b").write_text(FILES["corefud"])
    first, second, third = (reader := Reader("coref")).read(tmp_path)
    assert (first.id, second.id, second.corpus.genre) == ("bc/a part 1", "bc/a part 2", "bc")
    assert (set(first.words.speakers), third.words.speakers[4:6]) == ({"Zoë"}, ["", "Zoë"])
    with pytest.raises(UserError, match="one format at a time"):
        reader.write(tmp_path / "c", [first, third])


def test_corefuds_zeros_and_parts_are_reported(tmp_path, capsys):
    words = ["1 a Entity=(e1[1/2]-x)", "2 b _", "3 c Entity=(e1[2/2]-x)", "3.1 _ Entity=(e1-x)"]
    (tmp_path / "a").write_text(conllu(["# sent_id = 1", *words]))
    assert clusters_in_words(read(tmp_path / "a")[0]) == [[(0, 3)]]
    messages = capsys.readouterr().err
    assert "discontinuous" in messages and "left out 1 mention" in messages


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ontogum", "friend\t1)", "friend\t_", r"line 2: unbalanced brackets: \(1 is never closed"),
        ("ontogum", "ran\t_", "ran\t7)", r"line 9: unbalanced brackets: 7\) closes no mention"),
        ("ontogum", "(1)", "(1))", "line 8: the last column holds"),
        ("ontogum", "#end document", "", "line 1: this document never ends"),
        ("ontogum", "#end document", "#end document\n0\ta\t_", "line 12: .* outside any document"),
        ("corefud", "Entity=e1)", "_", "line 3: unbalanced brackets"),
        ("corefud", "ran\t_\t", "ran\t", "line 12: not a word of CoNLL-U"),
        ("json lines", "[5, 5]", "[5, 7]", r"line 1: 'clusters' holds \[5, 7\]"),
        ("json lines", '"ran"', "3", "line 1: 'sentences' must be a list of lists of strings"),
        ("json lines", '"clusters"', '"other"', "line 1: the field 'other' seems to hold labels"),
        ("json lines", '"clusters": [', '"clusters": null, "meta": [', "line 1: no label"),
    ],
)
def test_bad_files_are_explained(tmp_path, name, old, new, message):
    (tmp_path / "a").write_text(FILES[name].replace(old, new))
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tleft", "\tstayed", "given, line 5: the tokens do not match the gold. Here is 'stayed'"),
        ("a\t0\t6\tran", "# ran", "given, line 11: the tokens do not match"),
        ("bc/a", "bc/b", "given, line 1: the gold has no document 'bc/b part 1'"),
    ],
)
def test_predictions_must_match_the_gold(tmp_path, capsys, old, new, message):
    (tmp_path / "gold").write_text(FILES["litbank"])
    (tmp_path / "given").write_text(FILES["litbank"].replace(old, new))
    assert message in refusal(capsys, *score(tmp_path / "gold", tmp_path / "given"))


def test_another_systems_predictions_are_not_taken_for_the_gold_beside_them(tmp_path, capsys):
    record = json.loads(FILES["json lines"]) | {"predicted_clusters": []}
    (tmp_path / "a").write_text(json.dumps(record))
    assert printed(capsys, *score(tmp_path / "a", tmp_path / "a"))["conll_f1"] == 0


def test_scores_equal_the_reference_scorers(real_data, capsys):
    folder = real_data / "coref/scorer_cases"
    cases = json.loads((folder / "expected.json").read_text())
    assert len(cases) == 24
    for name, case in cases.items():
        ours = printed(capsys, *score(folder / case["key"], folder / case["response"]))
        for metric, theirs in [("muc", "muc"), ("b_cubed", "bcub"), ("ceaf_e", "ceafe")]:
            for figure, value in case["scorer_v8.01"][theirs].items():
                assert ours[f"{metric}_{figure}"] == pytest.approx(100 * value, abs=0.01), name


@pytest.mark.parametrize(
    ("folder", "documents", "mentions"),
    [
        ("litbank/train", 80, 23_218),
        ("litbank/dev", 10, 3053),
        ("ontogum/train", 54, 6017),  # And two repeats.
        ("ontogum/dev", 8, 857),
        ("corefud", 3, None),
    ],
)
def test_real_corpora_survive_writing(real_data, tmp_path, capsys, folder, documents, mentions):
    path = real_data / "coref" / folder
    gold = (reader := Reader("coref")).read(path)
    clusters = [document.clusters for document in gold]
    if mentions is None:
        marks = [x for file in path.iterdir() for x in file.read_text().split("Entity=")[1:]]
        mentions = sum(x.split()[0].split("|")[0].count("(") for x in marks)
    assert (len(gold), sum(len(x) for each in clusters for x in each)) == (documents, mentions)
    reader.write(tmp_path / "written", gold)
    assert [document.clusters for document in read(tmp_path / "written")] == clusters
    for predictions in (path, tmp_path / "written"):
        assert set(printed(capsys, *score(path, predictions)).values()) == {100}
