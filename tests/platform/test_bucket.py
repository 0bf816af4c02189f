import gzip
import http.server
import threading
import time
from pydoc_data.topics import topics

import pytest

from tests.harness import IMPATIENT, ROOT, Process, flags, run_apart, train_command

pytestmark = pytest.mark.slow


def test_everything_can_live_in_a_bucket(bucket, tokenizer, tmp_path):
    from tests.tfds_example import prepare

    prepare(tmp_path / "tfds", "array_record")
    for path in (tmp_path / "tfds").rglob("*.*"):
        if path.is_file():
            bucket.write(str(path.relative_to(tmp_path)), path.read_bytes())
    bucket.write("text/a/first.txt.gz", gzip.compress(topics["specialnames"].encode()))
    bucket.write("text/second.txt", topics["types"].encode())
    bucket.write("valid-1.txt", topics["assignment"].encode())
    bucket.write("my.model", tokenizer.serialized)
    changes = {
        "data.train": "gs://bucket/text,tfds:example_articles",
        "data.valid": "gs://bucket/valid-*.txt",
        "data.tfds_dir": "gs://bucket/tfds",
        "data.tokenizer": "gs://bucket/my.model",
        "data.document_break": "file",
        "cache_dir": "gs://bucket/cache",
        "checkpoint.keep": 2,
    }
    command = train_command("gs://bucket/run", changes)
    environment = bucket.environment | {"JAX_COMPILATION_CACHE_DIR": None}
    assert "data.train: 32 documents" in run_apart(command, environment=environment)
    assert bucket.names("cache/corpora/") and bucket.names("cache/compiled/")
    assert bucket.names("run/tensorboard/") and not bucket.names("run/checkpoints/4/")
    first = bucket.losses("run")

    for name in bucket.names("run/checkpoints/12/state/params.mlm.bias/0"):
        bucket.write(name, b"damaged")
    output = run_apart(command, environment=environment)
    assert "Resuming from step 8" in output
    assert "Tokenising" not in output
    assert bucket.names("run/damaged/12-1/")
    assert bucket.losses("run") == first

    run_apart(
        ["export", "--model=gs://bucket/run", "--output=gs://bucket/hf"], environment=environment
    )
    bucket.write("mine.py", (ROOT / "configs/tiny.py").read_bytes())
    changes |= {"init_from": "gs://bucket/hf", "train.steps": 1}
    command = [*train_command(tmp_path / "next", changes), "--config=gs://bucket/mine.py"]
    assert "Weights from gs://bucket/hf" in run_apart(command, environment=environment)


def test_outages_lose_no_finished_checkpoint(lasting_bucket):
    bucket = lasting_bucket
    command = train_command("gs://bucket/run", {"train.steps": 10**6, "checkpoint.every": 10**6})
    command += ["--config.train.valid_every=1000000", "--config.train.log_every=100"]
    options = {"environment": bucket.environment, "program": IMPATIENT}

    # A save rides out a short outage.
    with Process(command, **options) as run:
        run.wait_for("step 100/")
        assert "in use" in run_apart(command, status=2, **options)
        bucket.stop()
        run.popen.terminate()
        time.sleep(1)
        bucket.start()
        saved = run.finish(143).split("Saved step ")[1].split()[0]

    # A long one ends the run with a message.
    with Process(command, **options) as run:
        run.wait_for("tokens/s")
        bucket.stop()
        run.popen.terminate()
        output = run.finish(1)
    assert f"Resuming from step {saved} " in output
    assert "the bucket is unreachable" in output.splitlines()[-1]
    assert "Traceback" not in output

    bucket.start()
    with Process(command, **options) as run:
        run.wait_for(f"Resuming from step {saved} ")


def test_a_missing_bucket_is_explained(bucket):
    output = run_apart(train_command("gs://missing/run"), status=2, environment=bucket.environment)
    assert "no such bucket" in output
    assert "Traceback" not in output


def test_a_dataset_is_not_downloaded_for_a_bucket(bucket):
    changes = {"data.train": "tfds:squad", "data.tfds_dir": "gs://bucket/tfds"}
    output = run_apart(["prepare", *flags(changes)], status=2, environment=bucket.environment)
    assert "gcloud storage rsync" in output
    assert "Downloading" not in output


@pytest.mark.parametrize(
    ("code", "status", "text"), [(403, 2, "permission denied"), (503, 1, "unreachable")]
)
def test_a_refusal_is_final_and_an_outage_is_not(code, status, text):
    class Forbidding(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(code)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{server.server_port}"}
        output = run_apart(
            train_command("gs://bucket/run"), status, environment=environment, program=IMPATIENT
        )
        server.shutdown()
    assert text in output
