"""Beam's workers and the example server give the rows that one process gives."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import spanbert_jax
from tests.harness import Process
from tests.tasks.test_streaming import TAGGER, make_records

pytestmark = pytest.mark.slow

PIPELINE = """
import json, sys
import apache_beam as beam
from apache_beam.ml.inference.base import RunInference
from apache_beam.options.pipeline_options import PipelineOptions
from spanbert_jax.beam import ModelHandler

model, source, output = sys.argv[1:]
options = PipelineOptions([], direct_num_workers=2, direct_running_mode="multi_processing")
with beam.Pipeline("FnApiRunner", options) as pipeline:
    records = pipeline | beam.Create(json.load(open(source)))
    results = records | RunInference(ModelHandler(model, min_batch_size=8, max_batch_size=32))
    rows = results | beam.Map(lambda result: json.dumps(result.inference))
    rows | beam.io.WriteToText(output)
"""


def assert_same_rows(rows, records):
    """Other batches change a score only by rounding."""
    expected = spanbert_jax.load(TAGGER).predict_records(records)
    for row in expected:
        for entity in row.get("entities", ()):
            entity["score"] = pytest.approx(entity["score"], abs=1e-4)
    assert sorted(rows, key=lambda row: row["year"]) == expected
    assert any(row["entities"] for row in rows)


def test_two_workers_of_beam_give_the_same_rows(tmp_path):
    records = make_records(300)
    (tmp_path / "in.json").write_text(json.dumps(records))
    words = [TAGGER, tmp_path / "in.json", tmp_path / "out"]
    with Process(words, program=("-c", PIPELINE)) as process:
        process.finish()
    files = [path.read_text().splitlines() for path in tmp_path.glob("out-*")]
    assert len(files) == 2 and all(files)
    assert_same_rows([json.loads(line) for lines in files for line in lines], records)


def test_the_example_server_answers_concurrent_and_bad_requests():
    import httpx

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = ["--app-dir=examples", "server:app", "--host=127.0.0.1", f"--port={port}"]
    records = make_records(60)
    with (
        Process(words, environment={"MODEL": str(TAGGER)}, program=("-m", "uvicorn")) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
        ThreadPoolExecutor(16) as callers,
    ):
        server.wait_for("Uvicorn running")
        bodies = [{"text": None}, {"body": "x"}, {"text": "a" * 200_000}, *records]
        replies = list(callers.map(lambda body: client.post("/predict", json=body), bodies))
        assert client.get("/health").json() == {"status": "ok", "waiting": 0}
    assert [reply.status_code for reply in replies[:3]] == [422, 422, 413]
    assert_same_rows([reply.json() for reply in replies[3:]], records)
