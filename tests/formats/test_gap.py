"""GAP is read, written and scored as its own scorer expects."""

import csv
import io

import pytest

from spanbert_jax import UserError
from spanbert_jax.formats.clusters import gap
from spanbert_jax.formats.clusters.mentions import clusters_in_characters, clusters_in_words
from tests.formats import reading
from tests.harness import printed, refusal
from tests.saving import WAYS_TO_SAVE, save_records

GOLD = (
    "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\n"
    "a\tAnn Lee met Eve's aunt, as she said.\tshe\t27\tAnn Lee\t0\tTRUE\tEve\t12\tFALSE\n"
    "b\tAnn met Eve in her home.\ther\t15\tAnn\t0\tFALSE\tEve\t8\tTRUE\n"
    "c\tBo met Al in his home.\this\t13\tBo\t0\tTRUE\tAl\t7\tFALSE\n"
    "d\tBo met Al when he came.\the\t15\tBo\t0\tFALSE\tAl\t7\tFALSE\n"
)


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return reading.read(path, "coref")


def summary(documents):
    return [(document.id, document.word_texts, document.clusters) for document in documents]


def test_a_passage_has_its_three_mentions(tmp_path):
    first, *_, last = read(tmp_path / "gap.tsv", GOLD)
    assert clusters_in_words(first) == [[(0, 2), (8, 9)], [(3, 4)]]
    assert clusters_in_words(last) == [[(0, 1)], [(2, 3)], [(4, 5)]]


def test_gap_is_read_however_it_is_saved(tmp_path):
    expected, rows = summary(read(tmp_path / "gap.tsv", GOLD)), GOLD.splitlines()
    csv.writer(table := io.StringIO(), delimiter=";").writerows(x.split("\t") for x in rows)
    others = [save(GOLD) for save in WAYS_TO_SAVE.values()]
    others += [GOLD.replace("TRUE", "true").replace("Pronoun", "PRONOUN"), table.getvalue()]
    others.append(GOLD.replace("-offset", " Offset").replace("\t27\t", "\t27.0\t"))
    for number, content in enumerate(others):
        assert summary(read(tmp_path / f"{number}.tsv", content)) == expected
    records = list(csv.DictReader(rows, delimiter="\t"))
    assert summary(reading.read(save_records(tmp_path / "a.jsonl", records), "coref")) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("she\t27", "she\t26", "line 2: the text does not have 'she' at pronoun-offset 26"),
        ("8\tTRUE", "8\tmaybe", "line 3: A-coref and B-coref"),
        ("Al\t7\tFALSE\nd", "Bo\t0\tFALSE\nd", "line 4: .* different words"),
        ("\tB-offset", "\tplace", "line 2: GAP's column 'b-offset'"),
    ],
)
def test_mistakes_are_named(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path / "gap.tsv", GOLD.replace(old, new))


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [
        ([[(1, 2), (8, 9)]], (True, False)),
        ([[(3, 5), (8, 9)], [(3, 6)]], (False, True)),
        ([[(3, 5)], [(3, 6), (8, 9)]], (False, False)),
        ([[(0, 2), (3, 4)]], (False, False)),
    ],
)
def test_a_name_stands_for_the_mention_that_overlaps_it_best(clusters, expected, tmp_path):
    first, *_ = read(tmp_path / "gap.tsv", GOLD)
    clusters = clusters_in_characters(clusters, first.word_offsets)
    assert gap.answers_of(first.replace(clusters=clusters)) == expected


def test_the_score_equals_one_worked_by_hand(tmp_path, capsys):
    """Feminine: 1 right, 1 wrong and 1 missed. Masculine: 1 right and 1 wrong."""
    (tmp_path / "gap.tsv").write_text(GOLD)
    given = reading.rewrite(tmp_path / "gap.tsv", tmp_path / "given.tsv", "coref")
    assert given.read_text().startswith("a\tTRUE\tFALSE\nb\tFALSE\tTRUE\n")
    given.write_text("a\tTRUE\tFALSE\nb\tTRUE\tFALSE\nc\tTRUE\tFALSE\nd\tFALSE\tTRUE\n")
    words = "score", "--task=coref", f"--gold={tmp_path}/gap.tsv", f"--predictions={given}"
    metrics = printed(capsys, *words)
    expected = {"f1": 400 / 7, "precision": 50, "recall": 200 / 3, "bias": 0.75}
    expected |= {"feminine_f1": 50, "masculine_f1": 200 / 3}
    assert {name: metrics[f"gap_{name}"] for name in expected} == pytest.approx(expected)
    given.write_text("a\tTRUE\tFALSE\n")
    assert "line 3: no prediction for 'b'" in refusal(capsys, *words)


def test_the_published_validation_set_is_read_whole(real_data):
    """It has 454 passages, and as many of each gender."""
    documents = reading.read(real_data / "coref/gap/gap-validation.tsv", "coref")
    pronouns = [x.word_texts[gap.marked_spans(x)[0][0]].lower() for x in documents]
    assert (len(pronouns), sum(x in ("he", "him", "his") for x in pronouns)) == (454, 227)
