"""`predict` writes one row for each record, survives kills and bad records, and runs on pods."""

import gzip
import json
import random
import socket
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest

import spanbert_jax
from spanbert_jax.prediction import inputs
from tests import toy_tasks
from tests.harness import Process, printed, refusal, run_here
from tests.stored.samples import STORED

MODELS = STORED / "v3_final"
TAGGER = MODELS / "entities/onnx"


def make_records(count):
    rng = random.Random(0)
    return [
        {"id": f"r{n}", "text": f"{toy_tasks.filler(rng)} not {n % 4} of", "year": n}
        for n in range(count)
    ]


def write_lines(path, records):
    lines = (x if isinstance(x, str) else json.dumps(x) for x in records)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def predict(source, output, model=TAGGER):
    return ["predict", f"--model={model}", f"--input={source}", f"--output={output}"]


@pytest.mark.parametrize(
    ("model", "method", "record"),
    [
        (TAGGER, "tag", {"text": "the name not 2 of"}),
        (MODELS / "classification/onnx", "classify", {"text": "the name not 2 of"}),
        (MODELS / "qa/onnx", "answer", {"question": "the value", "context": "the 2 of a class"}),
        (MODELS / "continued_linker/onnx", "resolve", {"text": "Tom left. Tom said he was ill."}),
        (STORED / "v3/extraction/onnx", "extract", {"text": "the name not 2 of 1 with 3"}),
    ],
)
def test_a_row_has_the_record_and_its_results_plain_data(model, method, record, tmp_path, capsys):
    source = write_lines(tmp_path / "in.jsonl", [{"id": 7, "note": "x"} | record])
    printed(capsys, *predict(source, tmp_path / "out.jsonl", model))
    (row,), loaded = rows_in(tmp_path / "out.jsonl"), spanbert_jax.load(model)
    result = getattr(loaded, method)(*record.values()).to_dict()
    assert json.loads(json.dumps(result)) == result
    assert row.items() >= ({"id": 7, "note": "x"} | record | result).items()
    assert loaded.predict_records([record])[0].items() >= result.items()


def test_a_bad_record_costs_one_row(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_TEXT_CHARACTERS", 100)
    good = make_records(8)
    bad = ["{broken", "[1]", {"id": "a", "text": None}, {"id": "b"}, {"id": "c", "text": 5}]
    bad += [{"id": "d", "text": "word " * 21}, {"id": "e", "text": "\ud800"}]
    source = write_lines(tmp_path / "in.jsonl", [*bad[:3], *good, *bad[3:]])
    assert run_here(*predict(source, tmp_path / "out.jsonl")) == 0
    assert "7 of 15 records could not be used" in capsys.readouterr().err
    rows = rows_in(tmp_path / "out.jsonl")
    assert [row["id"] for row in rows] == [None, None, "a", *(x["id"] for x in good), *"bcde"]
    for line, row in enumerate(rows, 1):
        assert ("entities" in row) == (4 <= line <= 11) != (f"line {line}" in row.get("error", ""))


def test_a_text_that_the_task_refuses_costs_one_row():
    marked = "<e1>name</e1> with <e2>value</e2>"
    rows = spanbert_jax.load(STORED / "v3/relation/onnx").predict_records([marked, "plain", marked])
    assert ["error" in row for row in rows] == [False, True, False]


def test_a_file_of_mostly_bad_records_stops_with_the_cause(tmp_path, capsys):
    source = write_lines(tmp_path / "in.jsonl", [{"text": None}] * 5000 + make_records(6000))
    message = refusal(capsys, *predict(source, tmp_path / "out.jsonl"))
    assert "2,048 of the first 2,048 records" in message and "'text' is null" in message
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_a_users_field_is_never_taken_for_a_result():
    record = {"text": "the name", "label": "gold", "error": "mine"}
    (row,) = spanbert_jax.load(MODELS / "classification/onnx").predict_records([record])
    assert (row["input_label"], row["input_error"]) == ("gold", "mine") and "error" not in row


def test_every_kind_of_input_and_output_gives_the_same_rows(tmp_path, capsys):
    records = make_records(3000)
    printed(capsys, *predict(write_lines(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl"))
    expected = rows_in(tmp_path / "out.jsonl")
    assert [row["id"] for row in expected] == [record["id"] for record in records]

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "in.parquet")
    printed(capsys, *predict(tmp_path / "in.parquet", tmp_path / "out.parquet"))
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == expected

    write_lines(tmp_path / "part0.jsonl", records[:100])
    write_lines(tmp_path / "part1.jsonl", records[100:])
    printed(capsys, *predict(tmp_path / "part*.jsonl", tmp_path / "out.jsonl.gz"))
    whole = (tmp_path / "out.jsonl").read_bytes()
    assert gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()) == whole

    command = [sys.executable, "-m", "spanbert_jax", *predict("-", "-")]
    content = (tmp_path / "in.jsonl").read_bytes().removesuffix(b"\n")
    assert subprocess.run(command, input=content, capture_output=True).stdout == whole


def test_parquet_keeps_a_column_that_begins_late_or_has_mixed_types(tmp_path, capsys):
    records = [{"text": "", "extra": 1}] * 2048 + [{"text": "not 2", "extra": [2], "late": 0.5}]
    printed(capsys, *predict(write_lines(tmp_path / "in.jsonl", records), tmp_path / "out.parquet"))
    first, *_, last = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert (first["extra"], first["late"], last["extra"], last["late"]) == ("1", None, "[2]", 0.5)
    assert last["entities"] and first["entities"] == []


def test_a_threshold_holds_for_one_call_only():
    tagger, text = spanbert_jax.load(TAGGER), "the name not 2 of 3 in a class"
    usual = tagger.tag(text)
    assert tagger.tag(text, threshold=1) == [] != usual == tagger.tag(text)
    classifier = spanbert_jax.load(MODELS / "classification/onnx")
    result = classifier.classify(text, threshold=0.001)
    assert set(result.labels) == {x for x, p in result.probabilities.items() if p > 0.001}
    assert spanbert_jax.load(MODELS / "qa/onnx").answer("the value", text, threshold=1).text == ""
    with pytest.raises(spanbert_jax.UserError, match="must be a number from"):
        tagger.tag(text, threshold=50)


@pytest.mark.slow
def test_killed_three_times_it_gives_the_same_bytes_and_never_stale_rows(tmp_path, capsys):
    records, output = make_records(40_000), tmp_path / "out.jsonl"
    source, folder = write_lines(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl.unfinished"
    for parts in (2, 5, 8):
        with Process(predict(source, output)) as process:
            process.wait_until(lambda parts=parts: len(list(folder.glob("*.part"))) >= parts)
        assert not output.exists()
    first, second, third = sorted(folder.glob("*.part"))[:3]
    written = first.stat().st_mtime_ns

    # The second part's input changes, and the third part is damaged.
    records[3000]["text"] = "3 is new"
    write_lines(source, records)
    third.write_bytes(third.read_bytes()[:-9])
    assert run_here(*predict(source, output)) == 1 and not output.exists()
    assert "was damaged" in capsys.readouterr().err
    assert first.stat().st_mtime_ns == written
    assert len(list(folder.glob(f"{second.name[:8]}-*"))) == 2
    printed(capsys, *predict(source, output))
    printed(capsys, *predict(source, tmp_path / "whole.jsonl"))
    assert output.read_bytes() == (tmp_path / "whole.jsonl").read_bytes()
    assert not folder.exists()


@pytest.mark.slow
def test_parts_are_not_reused_under_another_setting(tmp_path, capsys):
    source, output = write_lines(tmp_path / "in.jsonl", make_records(20_000)), tmp_path / "o.jsonl"
    with Process(predict(source, output)) as process:
        process.wait_until(lambda: list(tmp_path.glob("*.unfinished/*.part")))
    printed(capsys, *predict(source, output), "--config.entities.threshold=1")
    assert not any(row["entities"] for row in rows_in(output))


@pytest.mark.slow
def test_two_hosts_write_what_one_does(tmp_path):
    source, model = (
        write_lines(tmp_path / "in.jsonl", make_records(7000)),
        MODELS / "entities/export",
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"--coordinator_address=127.0.0.1:{probe.getsockname()[1]}"
    words = [*predict(source, tmp_path / "pod.jsonl", model), address, "--num_processes=2"]
    with (
        Process([*words, "--process_id=0"], devices=2) as first,
        Process([*words, "--process_id=1"], devices=2) as second,
    ):
        first.finish(), second.finish()
    with Process(predict(source, tmp_path / "one.jsonl", model), devices=2) as alone:
        alone.finish()
    assert (tmp_path / "pod.jsonl").read_bytes() == (tmp_path / "one.jsonl").read_bytes()


def test_a_text_column_of_another_name_is_refused_with_the_key_that_reads_it(tmp_path, capsys):
    (tmp_path / "notes.csv").write_text("id,body\n7,The class.\n")
    command = predict(tmp_path / "notes.csv", tmp_path / "rows.jsonl")
    assert "--config.data.text_field" in refusal(capsys, *command)
    assert run_here(*command, "--config.data.text_field=body") == 0
    assert rows_in(tmp_path / "rows.jsonl")[0]["text"] == "The class."
