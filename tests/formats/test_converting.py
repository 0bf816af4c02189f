"""`convert` keeps what a format can hold, and says exactly what it cannot."""

import gzip
import itertools
import json
import random
import re

import pytest

from spanbert_jax import UserError
from spanbert_jax.config.keys import to_config
from spanbert_jax.document import Coverage, Document, Relation, Span
from spanbert_jax.formats.converting import read_for_converting, write_as
from spanbert_jax.formats.table import writable_formats
from spanbert_jax.runtime import storage, text_files
from tests.formats.reading import read
from tests.harness import CASES, refusal, run_here
from tests.saving import save_records

ROUND_TRIP = CASES / "readers/round_trip"
FORMATS = writable_formats()
WORDS = ["Ann", "Zoe\u0308", "🙂", "北", "naïve", "x9", "O", "#", "𝒜b", "="]
GAPS = [" ", " ", " ", "  ", "\r\n", "\n", " , ", "\t"]
# What each format can hold, beside flat entities.
WITH_TEXT = {"texts", "nesting", "ids", "relations", "clusters"}
IN_WORDS = {"ids", "metadata fields", "declarations of partial labels"}
HOLDS = {
    "spanbert": WITH_TEXT | IN_WORDS,
    "doccano": WITH_TEXT | IN_WORDS,
    "prodigy": WITH_TEXT | IN_WORDS,
    "label_studio": WITH_TEXT | IN_WORDS,
    "brat": WITH_TEXT,
    "spacy": {"texts", "nesting"},
    "conll": {"nesting"},
    "tokens": IN_WORDS | {"relations"},
    "dygie": IN_WORDS | {"nesting", "relations", "clusters"},
    "spert": IN_WORDS | {"nesting", "relations"},
    "gliner": IN_WORDS | {"nesting"},
}


def random_document(rng, number, may_nest):
    text, edges = "", []
    for word in rng.choices(WORDS, k=12):
        edges.append((len(text), len(text) + len(word)))
        text += word + rng.choice(GAPS)
    cuts = sorted(rng.sample(range(13), rng.choice([0, 2, 4, 6])))
    places = list(zip(cuts[::2], cuts[1::2], strict=True))
    places += [(a, a + 1) for a, b in places if may_nest and b > a + 1]
    spans = sorted(Span(edges[a][0], edges[b - 1][1], rng.choice(["A", "Bé"])) for a, b in places)
    pairs = [pair for pair in itertools.permutations(spans, 2) if rng.random() < 0.3]
    return Document(
        id=f"text {number:02}",
        location="",
        text=text,
        spans=tuple(spans),
        relations=tuple(Relation(*pair, "of") for pair in pairs),
        clusters=[[span[:2] for span in spans[:2]]] if spans[1:] and rng.random() < 0.5 else None,
        coverage=rng.choice([None, Coverage(types=("A", "Bé"))]),
        metadata=rng.choice([{}, {"batch": number}, {"meta": {"by": "Zoë"}, "note": '"a"\n'}]),
    )


def contents(documents):
    """List everything by its kind. Positions leave out white space, which words cannot keep."""
    found = {kind: [] for kind in ("entities", *WITH_TEXT - {"nesting"}, *IN_WORDS)}
    for number, document in enumerate(documents):

        def place(span, document=document, number=number):
            return (
                number,
                *(len("".join(document.text[:edge].split())) for edge in span[:2]),
                *span[2:],
            )

        found["ids"].append(document.id)
        found["texts"].append(document.text)
        found["entities"] += map(place, document.spans)
        found["relations"] += [(place(a), place(b), label) for a, b, label in document.relations]
        found["clusters"] += [list(map(place, cluster)) for cluster in document.clusters or ()]
        found["metadata fields"] += [(number, *item) for item in document.metadata.items()]
        if document.coverage:
            found["declarations of partial labels"].append((number, document.coverage))
    return found


def read_everything(path):
    return read_for_converting(str(path), to_config({"task": "entities"}))


def convert(source, output, name, *flags):
    return "convert", f"--input={source}", f"--output={output}", f"--format={name}", *flags


@pytest.mark.parametrize("name", FORMATS)
def test_random_documents_come_back_the_same_or_the_loss_is_reported_exactly(name, tmp_path):
    rng = random.Random(name)
    documents = [random_document(rng, n, "nesting" in HOLDS[name]) for n in range(40)]
    messages = write_as(FORMATS[name], path := storage.as_path(tmp_path / "written"), documents)
    matches = (re.match(r"(\d+) of \d+ (.+?) as they are", message) for message in messages)
    reported = {match[2]: int(match[1]) for match in matches}
    before, after = contents(documents), contents(read_everything(path))
    lost = {kind: sum(item not in after[kind] for item in items) for kind, items in before.items()}
    assert reported == {kind: count for kind, count in lost.items() if count}
    for kind in before.keys() & (HOLDS[name] | {"entities"}):
        assert sorted(map(str, after[kind])) == sorted(map(str, before[kind])), kind


def test_our_own_format_holds_every_field_of_a_document(tmp_path):
    (base,) = read(CASES / "layouts/preco.jsonl", "coref")
    first, second = Span(0, 6, "A"), Span(0, 11, "B", gaps=((2, 4),))
    relation = Relation(first, second, "of")
    document = base.replace(
        pair="another",
        question="Who?",
        arguments=(Span(0, 6, ""),),
        words=base.words._replace(paragraph_starts=[0], speakers=["Al"] * len(base.word_offsets)),
        label="yes",
        answers=("Otters",),
        located_answers=((0, "Otters"),),
        spans=(first, second),
        relations=(relation,),
        coverage=Coverage(("A",), ((0, 11),), (Span(7, 11, "A"),)),
        scores={first: 0.5, relation: 0.25, "yes": 1.0, (0, 6): 0.75},
        metadata={"text": [1, {"start": 0, "end": 1}]},
        corpus=base.corpus._replace(benchmark="rte", section="s", may_be_unanswerable=False),
    )
    defaults = Document(id="", location="")
    assert all(value != default for value, default in zip(document, defaults, strict=True))
    assert write_as(FORMATS["spanbert"], storage.as_path(tmp_path / "a.jsonl"), [document]) == []
    assert read_everything(tmp_path / "a.jsonl")[0].replace(location=base.location) == document


@pytest.mark.parametrize(
    ("task", "record"),
    [
        ("classification", {"id": "a", "text": "Ann", "text_pair": "Bo", "label": ["x", "y"]}),
        (
            "qa",
            {"question": "?", "context": "Ann", "answers": [{"text": "Ann", "answer_start": 0}]},
        ),
        ("relation", {"id": 7, "sentence": "<e1>Ann</e1> runs <e2>Acme</e2>", "relation": "runs"}),
        ("coref", {"sentences": [["Ann"], ["She"]], "clusters": [[[0, 0], [1, 1]]]}),
        ("extraction", json.loads((ROUND_TRIP / "dygie.jsonl").read_text())),
    ],
)
def test_every_task_reads_our_own_format(task, record, tmp_path):
    source, output = save_records(tmp_path / "a.jsonl", [record]), tmp_path / "b.jsonl"
    assert run_here(*convert(source, output, "spanbert", f"--config.task={task}")) == 0
    (original,), (copy,) = read(source, task), read(output, task)
    assert copy.replace(location=original.location) == original
    assert type(copy.label) is type(original.label)


def records_to_extend(name):
    """Return a file's records, its task, and the objects in it to which a field could be added."""
    pair = {"token": ["a", "b"], "subj_start": 0, "subj_end": 0, "obj_start": 1, "obj_end": 1}
    others = {
        "argilla": ("entities", {"text": "Ann", "span.responses": [[]]}),
        "json_min": ("entities", {"text": "Ann", "annotation_id": 1}),
        "classification": ("classification", {"text": "Ann", "label": "a"}),
        "qa": ("qa", {"question": "?", "context": "a", "answers": []}),
        "relation": ("relation", pair | {"relation": "r"}),
        "coref": ("coref", {"sentences": [["Ann"]], "clusters": []}),
    }
    if name in others:
        task, record = others[name]
        records = [dict(record), dict(record)]
    else:
        documents = [random_document(random.Random(n), n, False) for n in range(4)]
        task, records = "entities", json.loads(json.dumps(FORMATS[name].write(documents)))
    objects = [record[1] if isinstance(record, list) else record for record in records]
    return records, task, objects + [item["data"] for item in objects if "data" in item]


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in FORMATS if FORMATS[name].containers),
        *("argilla", "json_min", "classification", "qa", "relation", "coref"),
    ],
)
def test_an_unknown_field_with_spans_never_passes_without_a_message(name, tmp_path, capsys):
    shapes = [
        [[0, 1, "X"]],
        [["X", 0, 1]],
        [[0, 1]],
        [{"start": 0, "end": 1, "label": "X"}],
        [{"begin": 0, "length": 1}],
        [{"head": 0, "tail": 1}],
        {"X": [[0, 1]]},
        {"layer": {"items": [{"offsets": [0, 1], "type": "X"}]}},
        ["O", "B-X"],
    ]
    rng = random.Random(name)
    for shape in shapes:
        records, task, objects = records_to_extend(name)
        field = "".join(rng.choices("qxzj", k=6))
        rng.choice(objects)[field] = shape
        path = save_records(tmp_path / "a.jsonl", records)
        if task == "classification":  # Spans are no labels of this task, so it only warns.
            read(path, task)
            assert f"ignoring {field} (1 of 2 rows)" in capsys.readouterr().err
            continue
        with pytest.raises(UserError, match=f"'{field}' seems to hold labels.*ignored_fields"):
            read(path, task)
        assert read(path, task, {"data.ignored_fields": field})


def test_any_other_field_is_reported_once_with_a_count(tmp_path, capsys):
    span = {"start": 0, "end": 3, "label": "PER", "kb_id": "Q1"}
    records = [{"text": "Ann", "entities": [span], "batch": n, "meta": {"n": n}} for n in range(3)]
    assert read(save_records(tmp_path / "a.jsonl", records))[2].metadata == {
        "batch": 2,
        "meta": {"n": 2},
    }
    warnings = capsys.readouterr().err.splitlines()
    assert len(warnings) == 2 and all(line.endswith("(3 in all).") for line in warnings)
    assert "'kb_id' of an entity is not read" in warnings[0] and "'batch'" in warnings[1]


@pytest.mark.parametrize(
    ("name", "kept", "reported"),
    [
        ("doccano.jsonl", {"id": 4711, "meta": {"source": "ticket-9"}, "Comments": ["check"]}, []),
        ("dygie.jsonl", {"id": "note7", "clusters": [[[0, 3], [15, 18]], [[9, 13], [27, 29]]]}, []),
        (
            "pubtator.txt",
            {"id": 1001},
            ["concept id is not read (3 in all)", "relation between concepts is not read (1 in"],
        ),
        (
            "brat",
            {"id": "patient17", "clusters": [[[0, 3], [15, 18]]]},
            [
                "an event is",
                "an attribute",
                "concept id",
                "annotator's note",
                "relation of an event",
            ],
        ),
    ],
)
def test_ids_metadata_and_clusters_survive_and_the_rest_is_counted(
    name, kept, reported, tmp_path, capsys
):
    assert run_here(*convert(ROUND_TRIP / name, tmp_path / "a.jsonl", "doccano")) == 0
    assert json.loads((tmp_path / "a.jsonl").read_text()).items() >= kept.items()
    log = capsys.readouterr().err
    assert all(phrase in log for phrase in reported) and "cannot hold" not in log


def test_brat_files_are_named_by_ids_that_stay_in_their_folder(tmp_path, capsys):
    records = [
        {"id": key, "text": "Ann", "label": []} for key in ("patient17", "../up", "Patient17")
    ]
    source = save_records(tmp_path / "a.jsonl", records)
    assert run_here(*convert(source, tmp_path / "brat", "brat")) == 0
    names = sorted(path.name for path in tmp_path.rglob("*.ann"))
    assert names == ["Patient17_2.ann", "_._up.ann", "patient17.ann"]
    assert "cannot hold 2 of 3 ids" in capsys.readouterr().err


def test_an_unlabelled_text_stays_unlabelled_or_is_left_out(tmp_path, capsys):
    source = CASES / "readers/label_studio/only_predictions.json"
    assert run_here(*convert(source, tmp_path / "a.jsonl", "doccano")) == 0
    assert json.loads((tmp_path / "a.jsonl").read_text()) == {
        "id": 0,
        "text": "Ann met Bob in Paris",
    }
    assert "a model's suggestions" in capsys.readouterr().err
    assert "no labelled text" in refusal(capsys, *convert(source, tmp_path / "a.conll", "conll"))


def test_nested_entities_and_their_relations_are_reported_as_lost_in_tags(tmp_path, capsys):
    record = {"sentences": [["Oslo", "Bank"]], "ner": [[[0, 1, "ORG"], [0, 0, "LOC"]]]}
    source = save_records(tmp_path / "a.jsonl", [record | {"relations": [[[0, 1, 0, 0, "in"]]]}])
    assert run_here(*convert(source, tmp_path / "b.jsonl", "tokens")) == 0
    log = capsys.readouterr().err
    assert "cannot hold 1 of 2 entities" in log and "cannot hold 1 of 1 relations" in log


def test_a_second_conversion_into_a_brat_folder_deletes_nothing(tmp_path, capsys):
    assert run_here(*convert(ROUND_TRIP / "doccano.jsonl", tmp_path, "brat")) == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "--overwrite" in refusal(capsys, *convert(ROUND_TRIP / "dygie.jsonl", tmp_path, "brat"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_outputs_suffix_is_honoured_or_refused(tmp_path, capsys):
    source = ROUND_TRIP / "doccano.jsonl"
    assert run_here(*convert(source, tmp_path / "a.jsonl.gz", "spert")) == 0
    assert json.loads(gzip.decompress((tmp_path / "a.jsonl.gz").read_bytes()))["id"] == 4711
    wrong = [
        ("a.parquet", "doccano"),
        ("a.csv", "doccano"),
        ("a.jsonl", "conll"),
        ("a.ann", "conll"),
    ]
    for output, name in [*wrong, ("a.jsonl", "brat")]:
        assert "what its name says" in refusal(capsys, *convert(source, tmp_path / output, name))
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl.gz"]


def test_convert_obeys_the_limit_on_input_size(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(text_files, "MAX_FILE_CHARACTERS", 1000)
    (tmp_path / "a.conll.gz").write_bytes(gzip.compress(b"Ann B-PER\n\n" * 1000))
    words = convert(tmp_path / "a.conll.gz", tmp_path / "b.jsonl", "doccano")
    assert "more than the limit of 1,000 characters" in refusal(capsys, *words)
