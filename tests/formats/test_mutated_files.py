"""Whatever is done to a valid file, a reader gives a result or a `UserError`."""

import contextlib
import json
import os
import random
import re

import pytest

from spanbert_jax import UserError
from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data.sources import find_sources
from spanbert_jax.document import Coverage, Document, Relation, Span
from spanbert_jax.formats.entities.spans import with_words
from spanbert_jax.formats.table import writable_formats
from spanbert_jax.runtime import storage
from tests.formats.reading import Reader
from tests.formats.test_tools import PUBTATOR, TOOLS, WEBANNO
from tests.harness import CASES
from tests.saving import WAYS_TO_SAVE, save_records

ROUNDS = int(os.environ.get("SPANBERT_MUTATIONS", 50))
QUESTION = {"id": "a", "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}]}
MRQA = {
    "qid": "a",
    "question": "Who?",
    "answers": ["Ann"],
    "detected_answers": [{"char_spans": [[0, 2]]}],
}
WORDS = {"id": "a", "token": ["Ann", "runs", "Acme"], "relation": "runs"}
ENTITIES = {"subj_start": 0, "subj_end": 0, "obj_start": 2, "obj_end": 2, "subj_type": "PERSON"}
CONLLU = "# newdoc id = a\n# speaker = Ann\n" + "".join(
    f"{n}\t{word}" + "\t_" * 7 + f"\tEntity={marks}\n"
    for n, word, marks in [
        (1, "Ann", "(e1-x)"),
        (2, "her", "(e2[1/2]-x(e1)"),
        (3, "dog", "e2[1/2])"),
    ]
)
ANN, ACME = Span(0, 3, "PER"), Span(9, 13, "ORG")
RELATED = Document(
    id="a",
    location="",
    text="Ann runs Acme",
    spans=(ANN, ACME),
    relations=(Relation(ANN, ACME, "runs"),),
    clusters=[[ANN[:2], ACME[:2]]],
    coverage=Coverage(("PER", "ORG"), ((0, 13),), (Span(4, 8, "PER"),)),
    scores={ANN: 0.5, ANN[:2]: 0.5},
)
RECORDS = {
    name: json.loads(json.dumps(found.write([with_words(RELATED)])))
    for name, found in writable_formats().items()
    if found.containers
}
READERS = CASES / "readers"


def first_record(name):
    text = (READERS / name).read_text()
    return json.loads(text)[:1] if name.endswith(".json") else [json.loads(text.splitlines()[0])]


# By task and file name. A list or a dict is saved as JSON.
SAMPLES = {
    "corpus/a.txt": " = Title = \n\nOne. Two.\n\nThree.\n",
    "corpus/wiki_00": (CASES / "layouts/wiki_00").read_text()[:600],
    "corpus/a.jsonl": [{"text": "Ann ran.", "entities": [[0, 3]]}] * 2,
    "corpus/a.json": [{"text": "Ann ran."}] * 2,
    "corpus/a.csv": 'id,text\n1,"a ""b"", c"\n2,d\n',
    "corpus/a.parquet": [{"text": "Ann ran."}] * 3,
    "qa/squad.json": {
        "version": "2",
        "data": [{"paragraphs": [{"context": "Ann", "qas": [QUESTION]}]}],
    },
    "qa/mrqa.jsonl": [{"header": {}}, {"context": "Ann", "qas": [MRQA]}],
    "qa/a.jsonl": [
        QUESTION | {"context": "Ann", "answers": {"text": ["Ann"], "answer_start": [0]}}
    ],
    "glue/a.tsv": 'index\tsentence1\tsentence2\tlabel\n0\t"a"\tb\t1\n1\tc\t"d ""e"""\t0\n',
    "classification/a.csv": "sep=;\ntext;label\na;['x']\nb;1,5\n",
    "classification/a.jsonl": [{"text": "a", "label": ["x"]}, {"text": "b", "label": -1}],
    "classification/a.arrow": [{"text": "a", "label": 0}, {"text": "b", "label": 1}],
    "entities/webanno.tsv": WEBANNO,
    "entities/pubtator.txt": PUBTATOR,
    "entities/words.csv": (TOOLS / "sentence_column/gold.csv").read_text(),
    "entities/lists.csv": (TOOLS / "list_cells/gold.csv").read_text(),
    **{f"entities/{name}.jsonl": records for name, records in RECORDS.items()},
    "entities/a.conllu": (READERS / "misc_tags/gold.conllu")
    .read_text()[:380]
    .rpartition("\n\n")[0],
    "entities/sentences.tsv": (READERS / "webanno/across_sentences.tsv").read_text(),
    "entities/argilla.jsonl": first_record("argilla/gold.jsonl"),
    "entities/decisions.jsonl": first_record("prodigy_binary/entities.jsonl"),
    "entities/json_min.json": first_record("label_studio/two_controls.json"),
    "classification/decisions.jsonl": first_record("prodigy_binary/gold.jsonl"),
    "classification/cats.jsonl": first_record("spacy_cats/gold.jsonl"),
    "extraction/dygie.jsonl": RECORDS["dygie"],
    "extraction/doccano.jsonl": RECORDS["doccano"],
    "relation/dygie.jsonl": RECORDS["dygie"],
    "coref/doccano.jsonl": RECORDS["doccano"],
    "coref/spanbert.jsonl": RECORDS["spanbert"],
    "relation/a.json": [WORDS | ENTITIES],
    "relation/a.jsonl": [WORDS | {"h": {"pos": [0, 1]}, "t": {"pos": [2, 3]}}],
    "relation/a.txt": '1\t"<e1>Ann</e1> runs <e2>Acme</e2>"\nOwns(e1,e2)\nComment:\n',
    "coref/a.conll": (CASES / "layouts/semeval2010_gold.conll").read_text(),
    "coref/a.conllu": CONLLU,
    "coref/a.jsonl": [
        {
            "sentences": [["Ann"], ["She"]],
            "speakers": [["a"], ["b"]],
            "clusters": [[[0, 0], [1, 1]]],
        }
    ],
    "coref/gap.tsv": (
        "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\n"
        "1\tAnn met Eve, as she said.\tshe\t16\tAnn\t0\tTRUE\tEve\t8\tFALSE\n"
    ),
    "coref/preco.jsonl": [json.loads((CASES / "layouts/preco.jsonl").read_text())],
}
ODD_VALUES = [
    None,
    True,
    -1,
    10**30,
    1.5,
    "",
    "x",
    "\ud800",
    [],
    [[]],
    [None],
    [1, "a"],
    {},
    {"a": 1},
]
ODD_TEXT = [
    *'"\t\n,;|()[]{}<>#-=\\²٣\0',
    "9" * 5000,
    "[" * 3000,
    "\ufeff",
    "NaN",
    "\\ud800",
    "\n\n",
]


def with_a_value_changed(value, rng):
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.15:
        del copy[key]
    else:
        copy[key] = with_a_value_changed(copy[key], rng)
    return copy


def with_bytes_changed(content, rng):
    parts = re.findall(rb"\w+|.", content, re.DOTALL) or [b""]
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(parts) or 1)
        new = [[], [rng.choice(ODD_TEXT).encode()], [rng.randbytes(1)], parts[start:][:5] * 2]
        parts[start : start + rng.choice([0, 1, 1, 1, 5, 10**6])] = rng.choice(new)
    return b"".join(parts)


def content_of(path, sample):
    if isinstance(sample, str):
        return sample.encode("utf-8", "replace")
    if path.suffix == ".json" or not isinstance(sample, list):
        return json.dumps(sample).encode()
    features = {"label": {"_type": "ClassLabel", "names": ["x", "y"]}}
    return save_records(path, sample, features).read_bytes()


def read(reader, path):
    if reader is None:
        (source,) = find_sources([str(path)], DataConfig(), "data.train")
        return source.describe_documents(), list(source.passages("entities"))
    return reader.read(path, "--gold")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_gives_a_result_or_a_message(name, tmp_path):
    kind, file_name = name.split("/")
    reader = None if kind == "corpus" else Reader(kind)
    path, sample, rng = tmp_path / file_name, SAMPLES[name], random.Random(name)
    path.write_bytes(valid := content_of(path, sample))
    assert read(reader, path)

    refused = 0
    for _ in range(ROUNDS):
        if "json" in path.suffix and rng.random() < 0.5:
            content = content_of(path, with_a_value_changed(sample, rng))
        elif isinstance(sample, str) and rng.random() < 0.2:
            save = WAYS_TO_SAVE[rng.choice(["gzip", "bz2", "xz", "zstd", "utf-16"])]
            content = with_bytes_changed(save(sample), rng)
        else:
            content = with_bytes_changed(valid, rng)
        path.write_bytes(content)
        try:
            read(reader, path)
        except UserError as error:
            refused += 1
            assert file_name in str(error), content
    assert refused

    if reader:  # The same holds for its predictions.
        path.write_bytes(valid)
        gold = read(reader, path)
        output = reader.write(storage.as_path(tmp_path / "predictions"), gold)
        written = output.read_bytes()
        for _ in range(ROUNDS // 3):
            output.write_bytes(with_bytes_changed(written, rng))
            with contextlib.suppress(UserError):
                reader.files.read_predictions(output, gold)
