"""`predict` writes what the output's name says, and never costs the user a file."""

import csv
import pickle
import shutil

import pytest

import spanbert_jax
from spanbert_jax.data import tables
from spanbert_jax.runtime import storage
from tests.harness import printed, refusal, run_here
from tests.stored.samples import STORED

V2 = STORED / "v2"
ONNX_MODEL = STORED / "v3/extraction/onnx"  # It needs no compiling.
ENTITY_MODEL = V2 / "entities/export"
TEXT = "the name is not 2 of the class"
SPANS = "T1\tNUMBER 16 17\t2\n"


def predict(source, output, model=ONNX_MODEL):
    return "predict", f"--model={model}", f"--input={source}", f"--output={output}"


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def brat(tmp_path):
    (tmp_path / "brat").mkdir()
    for name in "ab":
        (tmp_path / f"brat/{name}.txt").write_text(TEXT)
        (tmp_path / f"brat/{name}.ann").write_text(SPANS)
    return tmp_path / "brat"


def test_a_table_has_one_row_for_each_entity_or_mention(brat, tmp_path, capsys):
    printed(capsys, *predict(brat, tmp_path / "a.csv", ENTITY_MODEL))
    rows = rows_of(tmp_path / "a.csv")
    assert rows and all(TEXT[int(x["start"]) : int(x["end"])] == x["entity"] for x in rows)
    printed(capsys, *predict(brat, tmp_path / "tagged", ENTITY_MODEL))
    score = "score", "--task=entities", f"--gold={brat}"
    table_scores = printed(capsys, *score, f"--predictions={tmp_path}/a.csv")
    assert table_scores == printed(capsys, *score, f"--predictions={tmp_path}/tagged")

    story = V2 / "data/story.txt"
    printed(capsys, *predict(story, tmp_path / "b.csv", V2 / "ranker/export"))
    rows, text = rows_of(tmp_path / "b.csv"), story.read_text()
    assert rows and all(text[int(x["start"]) : int(x["end"])] == x["mention"] for x in rows)


def test_entities_can_be_sent_between_processes():
    found = spanbert_jax.load(ENTITY_MODEL).tag(TEXT)
    copy = pickle.loads(pickle.dumps(found))
    assert found and (copy, copy.text) == (found, TEXT)


@pytest.mark.parametrize(("source", "output"), [("a.txt", "a.ann"), ("a.ann", "a.txt")])
def test_the_other_half_of_a_brat_document_is_kept(brat, source, output, capsys):
    assert "half of a brat" in refusal(
        capsys, *predict(brat / source, brat / output), "--overwrite"
    )
    assert [(brat / x).read_text() for x in ("a.txt", "a.ann")] == [TEXT, SPANS]


@pytest.mark.parametrize("kind", ["run", "export", "onnx"])
def test_no_file_of_a_model_is_replaced_even_with_overwrite(brat, kind, tmp_path, capsys):
    model = shutil.copytree(STORED / "v3/extraction" / kind, tmp_path / "model")
    for path in model.rglob("*"):
        if path.is_file() and len(path.relative_to(model).parts) < 4:
            to_output = predict(brat / "a.txt", path)
            assert "of the model" in refusal(capsys, *to_output, "--overwrite"), path
    for _ in range(2):
        assert run_here(*predict(brat / "a.txt", model / "predictions.jsonl")) == 0


def test_an_interrupted_folder_is_marked_unfinished_and_an_edited_one_is_kept(
    brat, tmp_path, capsys, monkeypatch
):
    command, write = predict(brat, output := tmp_path / "tagged"), storage.write_bytes

    def write_until_stopped(path, content):
        if path.name == "b.txt":
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_bytes", write_until_stopped)
        assert run_here(*command) == 130
    score = "score", "--task=entities", f"--gold={brat}", f"--predictions={output}"
    assert "unfinished" in refusal(capsys, *score)
    assert run_here(*command) == run_here(*command) == run_here(*score) == 0
    assert sorted(x.name for x in output.glob("[!.]*")) == ["a.ann", "a.txt", "b.ann", "b.txt"]
    (output / "a.ann").write_text("")
    assert "has been edited" in refusal(capsys, *command)


def test_any_text_is_written_as_one_cell_and_never_as_a_formula(tmp_path):
    cells = ["a\r=1", "\t=1", "\r@x", "=1", "-2", 'a "b",\nc']
    tables.write_rows(storage.as_path(tmp_path / "a.csv"), [["text"], *zip(cells)])
    found = [row["text"] for row in rows_of(tmp_path / "a.csv")]
    assert found == ["a\r=1", "'\t=1", "'\r@x", "'=1", "-2", 'a "b",\nc']


def test_words_in_tagged_columns_are_never_written_as_formulas(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("=1+1,O\nnot,B-DENIAL\n2,I-DENIAL\n")
    printed(capsys, *predict(tmp_path / "a.csv", tmp_path / "b.csv", ENTITY_MODEL))
    assert (tmp_path / "b.csv").read_text().startswith("'=1+1,")
    files = f"--gold={tmp_path}/a.csv", f"--predictions={tmp_path}/b.csv"
    assert "f1" in printed(capsys, "score", "--task=entities", *files)
