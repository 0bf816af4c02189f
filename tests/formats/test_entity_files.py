"""Files of entities are read in every layout, and predictions keep that layout."""

import json
import random

import pytest

from spanbert_jax import UserError
from spanbert_jax.config.keys import to_config
from spanbert_jax.document import Span
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.creation import create_task
from tests.formats.reading import Reader, rewrite, typed_entities
from tests.harness import printed
from tests.parts import annotated, metrics_of
from tests.saving import WAYS_TO_SAVE, save_records

WORDS = ["Zoë", "Ray", "met", "Bo", "Al", "in", "Rome", "."]
NAMES = [("Zoë Ray", "PER"), ("Bo", "PER"), ("Al", "PER"), ("Rome", "LOC")]
BIO = "B-PER I-PER O B-PER B-PER O B-LOC O"
TEXT = "🙂 Zoë  Ray met Bo Al in Rome."
SPANS = [(2, 10, "PER"), (15, 17, "PER"), (18, 20, "PER"), (24, 28, "LOC")]


def read(path, changes=None, labelled=True):
    return Reader("entities", changes).read(path, labelled=labelled)


def entities_task():
    return create_task(to_config({"task": "entities"}))


def columns(tags=BIO, row="{}\t{}"):
    return "".join(row.format(*pair) + "\n" for pair in zip(WORDS, tags.split(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        columns(),
        columns("I-PER I-PER O I-PER B-PER O I-LOC O"),
        columns("B-PER E-PER O S-PER S-PER O S-LOC O"),
        columns("B-PER L-PER O U-PER U-PER O U-LOC O"),
        "-DOCSTART- -X- -X- O\n\n" + columns(row="{} NNP B-NP {}"),
        "# id = 1\n" + columns(row="7\t{}\t{}\t_"),
        "word,tag\n" + columns(row="{},{}"),
        columns(row="{}\t{}\tO\t"),
        columns(row='"{}"\t"{}"'),
    ],
)
def test_columns_are_read_and_written_as_they_were(content, tmp_path):
    (tmp_path / "a.txt").write_text(content)
    assert typed_entities(read(tmp_path / "a.txt")) == NAMES
    assert rewrite(tmp_path / "a.txt", tmp_path / "b.txt").read_text() == content


def spans_as(keys):
    return [dict(zip(keys, span, strict=True)) for span in SPANS]


def label_studio():
    values = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [x]} for a, b, x in SPANS]
    results = [{"type": "labels", "from_name": "ner", "value": value} for value in values]
    return {"id": 4, "data": {"text": TEXT}, "annotations": [{"result": results}]}


@pytest.mark.parametrize("suffix", [".jsonl", ".json"])
@pytest.mark.parametrize(
    "record",
    [
        {"id": 1, "text": TEXT, "label": SPANS},
        {"text": TEXT, "entities": spans_as(["start_offset", "end_offset", "label"])},
        {"text": TEXT, "spans": spans_as(["start", "end", "label"]), "answer": "accept"},
        {"text": TEXT, "ents": spans_as(["start", "end", "label"]), "tokens": [{"id": 0}]},
        {"text": TEXT, "spans": {"sc": spans_as(["start", "end", "label"])}},
        {"text": TEXT, "tokens": WORDS, "labels": SPANS},
        [TEXT, {"entities": SPANS}],
        label_studio(),
        {"tokens": WORDS, "ner_tags": BIO.split()},
    ],
)
def test_records_keep_their_entities_and_their_style(record, suffix, tmp_path):
    documents = (reader := Reader()).read(save_records(tmp_path / f"a{suffix}", [record]))
    assert [(" ".join(text.split()), label) for text, label in typed_entities(documents)] == NAMES
    copy = reader.write(storage.as_path(tmp_path / f"b{suffix}"), documents)
    predicted = reader.files.read_predictions(copy, documents)
    assert typed_entities(predicted) == typed_entities(documents)
    again = json.loads(copy.read_text())
    again = again[0] if suffix == ".json" else again
    assert type(again) is type(record)
    assert isinstance(record, list) or {*record} - {*again} <= {"answer", "annotations"}


def test_numbered_tags_need_their_names(tmp_path):
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    record = {"tokens": WORDS, "ner_tags": list(map(names.index, BIO.split()))}
    features = {"ner_tags": {"_type": "List", "feature": {"_type": "ClassLabel", "names": names}}}
    assert typed_entities(read(save_records(tmp_path / "a.parquet", [record], features))) == NAMES
    path = save_records(tmp_path / "a.jsonl", [record])
    assert typed_entities(read(path, {"entities.tag_names": ",".join(names)})) == NAMES
    with pytest.raises(UserError, match=r"line 1: its tags are numbers.*entities.tag_names"):
        read(path)


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_entities_are_the_same_however_the_file_is_saved(way, tmp_path):
    contents = {"a.conll": f"{columns()}\n", "a.jsonl": json.dumps([TEXT, {"ents": SPANS}]) + "\n"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(WAYS_TO_SAVE[way](content * 2))
        found = [
            (" ".join(text.split()), label) for text, label in typed_entities(read(tmp_path / name))
        ]
        assert found == NAMES * 2


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_discontinuous_brat_span_is_kept_and_counts_against_recall(line_end, tmp_path, capsys):
    (tmp_path / "a.txt").write_bytes(f"A\n{TEXT}".replace("\n", line_end).encode())
    lines = [f"T{a}\t{x} {a + 2} {b + 2}\t{TEXT[a:b]}" for a, b, x in SPANS]
    lines += ["T9\tPER 4 7;17 19\tZoë Bo", "R1\tMet Arg1:T2 Arg2:T15"]
    (tmp_path / "a.ann").write_text("\n".join(lines))
    reader = Reader()
    (document,) = reader.read(tmp_path)
    assert "discontinuous entity cannot be found" in capsys.readouterr().err
    whole = [x for x in document.spans if not x.gaps]
    assert metrics_of(entities_task(), [document], "spans", [whole])["recall"] == 80
    assert read(reader.write(tmp_path / "b.ann", [document]))[0].spans == document.spans
    (tmp_path / "b.txt").write_text("Something else")
    with pytest.raises(UserError, match=r"b\.txt holds another text"):
        reader.write(tmp_path / "b.ann", [document])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (columns() + "alone\n", "line 9: 1 columns, but most rows have 2"),
        (columns(BIO.replace("B-LOC", "X-LOC")), "line 7: 'X-LOC' is no tag of a known scheme"),
        (json.dumps({"text": "ab", "label": [[1, 3, "X"]]}), "line 1: the span 1-3"),
        (json.dumps({"tokens": ["a"], "ner_tags": ["O", "O"]}), "line 1: 2 tags for 1 tokens"),
    ],
)
def test_mistakes_are_named_with_their_line(content, message, tmp_path):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(UserError, match=f"a.txt, {message}"):
        read(tmp_path / "a.txt")


def test_a_file_without_words_is_refused(tmp_path):
    (tmp_path / "a.conll").write_text(columns(row="\t{1}"))
    with pytest.raises(UserError, match="has no words in column 1"):
        read(tmp_path / "a.conll")


def test_a_tag_without_a_beginning_begins_an_entity(tmp_path, capsys):
    (tmp_path / "a.conll").write_text(columns(BIO.replace("B-LOC", "I-LOC")))
    assert typed_entities(read(tmp_path / "a.conll")) == NAMES
    assert "line 7: a tag continues an entity that has no beginning (1 " in capsys.readouterr().err


@pytest.mark.parametrize("text", ["I met Bo\n", "I met Bo\nI left Al\n", "Send e-mail\n"])
def test_short_prose_is_not_taken_for_columns(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    assert [x.text for x in read(tmp_path / "a.txt", labelled=False)] == [text]


@pytest.mark.parametrize(("sections", "groups"), [(1, 2), (10, 10)])
def test_documents_are_held_out_whole_if_there_are_enough(sections, groups, tmp_path):
    parts = (f"-DOCSTART- O\n\nA{n} O\n\nB{n} B-PER\n\n" for n in range(sections))
    (tmp_path / "a.conll").write_text("".join(parts))
    assert len({x.group for x in read(tmp_path / "a.conll")}) == groups


@pytest.mark.parametrize("name", ["first name", "first\tname"])
def test_a_type_with_a_space_stays_in_its_column(name, tmp_path):
    (tmp_path / "a.conll").write_text(columns(row="{} {}"))
    documents = (reader := Reader()).read(tmp_path / "a.conll")
    reader.write(tmp_path / "b", annotated(documents, "spans", [[Span(0, 3, name)]]))
    assert typed_entities(read(tmp_path / "b")) == [("Zoë", "first_name")]


def test_nested_recall_counts_the_inner_entities(tmp_path):
    spans = [[0, 5, "A"], [0, 1, "B"], [4, 5, "B"]]
    documents = read(save_records(tmp_path / "a.jsonl", [{"text": "a b c", "label": spans}]))
    metrics = metrics_of(entities_task(), documents, "spans", [[Span(0, 1, "B"), Span(0, 5, "B")]])
    assert (metrics["nested_recall"], metrics["precision"], metrics["f1"]) == (50, 50, 40)


@pytest.mark.parametrize(
    ("name", "count"),
    [("bc5cdr/devel.tsv", 9593), ("wnut17/emerging.dev.conll", 836), ("litbank/dev", 1463)],
)
def test_real_files_keep_every_entity(name, count, real_data, tmp_path):
    documents = (reader := Reader()).read(real_data / "entities" / name)
    assert len(typed_entities(documents)) == count
    assert typed_entities(read(reader.write(tmp_path / "copy", documents))) == typed_entities(
        documents
    )


@pytest.mark.slow
@pytest.mark.parametrize("letters", ["BI", "BIES"])
def test_scores_equal_seqevals(letters, tmp_path, capsys):
    from seqeval.metrics import classification_report

    rng, tags = random.Random(0), ["O", "O", *(f"{a}-{b}" for a in letters for b in "XY")]
    gold = [rng.choices(tags, k=len(WORDS)) for _ in range(200)]
    given = [[rng.choice([tag] * 30 + tags) for tag in own] for own in gold]
    for name, rows in {"gold": gold, "given": given}.items():
        (tmp_path / name).write_text("\n".join(columns(" ".join(own)) for own in rows))
    files = f"--gold={tmp_path / 'gold'}", f"--predictions={tmp_path / 'given'}"
    ours = printed(capsys, "score", "--task=entities", *files)
    theirs = classification_report(gold, given, output_dict=True)
    for name, own in {"micro avg": ours, **ours["by_type"]}.items():
        expected = [100 * theirs[name][key] for key in ("precision", "recall", "f1-score")]
        assert [own["precision"], own["recall"], own["f1"]] == pytest.approx(expected)
