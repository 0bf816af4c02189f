import csv
import gzip
import json
import textwrap

import pytest

from spanbert_jax import UserError
from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data.sources import find_sources
from spanbert_jax.runtime import text_files
from tests.harness import CASES
from tests.saving import WAYS_TO_SAVE, save_records, save_to_disk

DOCUMENTS = ["Zoë met Ann. They left for 北京.", "It rained.", "A third one follows. It is short."]
TEXT = "\n\n".join(document.replace(". ", ".\n") for document in DOCUMENTS) + "\n"
JSON_LINES = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in DOCUMENTS)
PARAGRAPH = "The tide went out, and we walked over the flats to the old light. Nobody spoke. " * 6


def read(name, **settings):
    documents = []
    for source in find_sources([str(name)], DataConfig(**settings), "data.train"):
        source.describe_documents()
        for text, starts_document, _ in source.passages():
            documents += [""] * starts_document
            documents[-1] += text
    return [" ".join(document.split()) for document in documents]


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", TEXT), ("a.JSONL", JSON_LINES), ("a", JSON_LINES)]
)
def test_every_compression_encoding_and_line_ending_reads_the_same(tmp_path, way, name, text):
    (tmp_path / name).write_bytes(WAYS_TO_SAVE[way](text))
    assert read(tmp_path / name) == DOCUMENTS


@pytest.mark.parametrize(
    ("text", "documents"),
    [
        pytest.param((textwrap.fill(PARAGRAPH) + "\n\n") * 9, 1, id="hard-wrapped"),
        pytest.param((PARAGRAPH.replace(". ", ".\n") + "\n") * 9, 9, id="a sentence a line"),
        pytest.param(
            "one two\nthree four five six seven\neight\nnine ten\nend\n\n" * 9, 9, id="no stops"
        ),
        pytest.param((PARAGRAPH + "\n\n") * 9, 9, id="passages"),
        pytest.param((PARAGRAPH + "\n") * 9, 9, id="a passage a line"),
        pytest.param((PARAGRAPH.replace(". ", ".\n") * 300 + "\n") * 3, 3, id="long documents"),
        pytest.param(
            " \n = A = \n \n x . \n = not one = \n \n = = B = = \n \n y \n" * 9, 9, id="wikitext"
        ),
    ],
)
def test_the_automatic_document_break_finds_the_documents(tmp_path, text, documents):
    (tmp_path / "a.txt").write_text(text)
    found = read(tmp_path)
    assert len(found) == documents
    assert " ".join(found).split() == text.split()


@pytest.mark.parametrize(("choice", "documents"), [("file", 1), ("line", 5), ("blank_line", 3)])
def test_an_explicit_document_break_is_obeyed(tmp_path, choice, documents):
    (tmp_path / "a.txt").write_text(TEXT)
    assert len(read(tmp_path, document_break=choice)) == documents


@pytest.mark.parametrize(
    ("folder", "documents"), [("books", 34), ("wikitext-2-raw", 60), ("zh", 220)]
)
def test_the_automatic_document_break_counts_the_documents_of_real_corpora(
    real_data, folder, documents
):
    assert len(read(real_data / "text" / folder)) == documents


@pytest.mark.parametrize("line", ["word " * 200_000, "字" * 300_000, "x" * 2**16], ids=len)
def test_a_long_line_arrives_in_bounded_parts_and_stays_one_document(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"{line}\nnext")
    (source,) = find_sources([str(tmp_path)], DataConfig(document_break="line"), "data.train")
    assert max(len(text) for text, *_ in source.passages()) < 2 * text_files.FRAGMENT_CHARACTERS
    assert read(tmp_path, document_break="line") == [line.strip(), "next"]


def test_folders_globs_and_lists_name_the_visible_files_in_order(tmp_path):
    for name in ("b.txt", "a[1],x.txt", "deep/er/c.md", ".hidden/d.txt", "Thumbs.db"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    assert read(tmp_path) == ["a[1],x.txt", "b.txt", "deep/er/c.md"]
    assert read(tmp_path / "a[1],x.txt") == ["a[1],x.txt"]
    assert read(f"{tmp_path}/**/*.md, {tmp_path}/b.txt") == ["deep/er/c.md", "b.txt"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", bytes(range(256)), "cannot decode|binary data"),
        ("a.txt", "“Yes”".encode("utf-16-le"), r"NUL byte.*data\.encoding"),
        ("a.txt", b"%PDF-1.7 ...", "it is a PDF"),
        ("a.txt", b"fine\n" * 99_999 + b"a\0b", "line 100000: binary data"),
        (
            "a.txt",
            b"fine\n" * 99_999 + "café.".encode("cp1252"),
            "line 100000: cannot decode byte 0xe9",
        ),
        ("a.gz", gzip.compress(TEXT.encode())[:-12], "cut short"),
        ("a.csv", b"id,body\n1,a\n", "line 2: no field 'text'.*data.text_field"),
        ("a.parquet", b"PAR1 and no more", "not whole Parquet"),
        ("a.json", b'[{"text": "a"},\n{"text": "b"} {}]', "item 3, from line 2: bad JSON"),
        ("a.json", b'[{"text": "a"}', "bad JSON"),
        ("a.zst", WAYS_TO_SAVE["zstd"](TEXT)[:-9], "cut short"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": }\n', "line 3, column 10: bad JSON"),
        ("a.json", b'[{"text": "a"}, 5]', "record 2: not a JSON object"),
        ("a.jsonl", b'{"title": "a", "body": "b"}', "no field 'text'. Its fields are title, body"),
        ("a.jsonl", b'{"text": 5}', "line 1: the field 'text' holds"),
        ("a.jsonl", b'{"text": "\\ud800"}', "line 1: cannot decode"),
        ("a.jsonl", b"[" * 200_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        read(tmp_path)
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone", "does not exist"), ("*.txt", "matches no file"), ("", "is empty")],
)
def test_missing_files_are_explained(tmp_path, name, message):
    with pytest.raises(UserError, match=f"data.train: .*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["json", "parquet", "arrow", "feather", "csv", "tsv"])
def test_records_read_the_same_from_json_tables_parquet_and_arrow(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(text_files, "CHUNK_BYTES", 16)
    texts = [*DOCUMENTS, 'She said "no",\n\tand left.']
    records = [{"id": number, "Body": text} for number, text in enumerate(texts)]
    if suffix.endswith("sv"):
        with open(tmp_path / f"a.{suffix}", "w", newline="") as file:
            writer = csv.DictWriter(file, records[0], delimiter="," if suffix == "csv" else "\t")
            writer.writeheader()
            writer.writerows(records)
    else:
        save_records(tmp_path / f"a.{suffix}", records)
    expected = [" ".join(text.split()) for text in texts]
    assert read(tmp_path, text_field="body") == expected
    (tmp_path / f"a.{suffix}").rename(tmp_path / "a.txt")
    assert read(tmp_path, text_field="body", format=suffix.replace("feather", "Arrow")) == expected


def test_a_saved_dataset_gives_one_split_once(tmp_path):
    splits = {"train": [{"text": text} for text in DOCUMENTS], "test": [{"text": "Unseen."}]}
    assert read(save_to_disk(tmp_path, splits)) == DOCUMENTS
    assert read(tmp_path / "test") == ["Unseen."]


def test_wikiextractors_articles_lose_their_tags():
    documents = read(CASES / "layouts/wiki_00")
    assert (len(documents), "<" in "".join(documents)) == (6, False)
    assert documents[1].startswith("Pond birch Pond birch is a small lake")
    assert "<doc id" in read(CASES / "layouts/wiki_00", format="text")[0]


def test_an_explicit_format_or_encoding_overrides_detection(tmp_path):
    (tmp_path / "a.jsonl").write_text(JSON_LINES)
    assert read(tmp_path, format="text", document_break="line") == JSON_LINES.splitlines()
    (tmp_path / "a.jsonl").write_bytes("Ã©".encode("cp1252"))
    assert read(tmp_path, format="text", encoding="windows-1252") == ["Ã©"]
    with pytest.raises(UserError, match=r"data\.format must be one of text"):
        read(tmp_path, format="xml")
    with pytest.raises(UserError, match=r"data\.encoding must be"):
        read(tmp_path, encoding="zip")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("unpacked.gz", "“Yes,” she said.".encode()),
        ("misnamed.bz2", gzip.compress("“Yes,” she said.".encode())),
    ],
)
def test_compression_is_detected_from_the_content_and_not_the_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path) == ["“Yes,” she said."]


def test_a_training_corpus_leaves_out_the_validation_and_test_files(tmp_path):
    for name in ("wiki.train.txt", "wiki.valid.txt", "wiki.test.txt"):
        (tmp_path / name).write_text(name)
    assert read(tmp_path) == ["wiki.train.txt"]
    assert len(read(tmp_path, splits="all")) == 3
