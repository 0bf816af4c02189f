"""Trains, resumes and exports with the GCS emulator standing in for a bucket."""

import asyncio
import gzip
import http.server
import threading
import time
import types
from pydoc_data.topics import topics

import numpy as np
import pytest

from spanbert_jax.data import store
from spanbert_jax.runtime import storage
from tests.harness import (
    IMPATIENT,
    ROOT,
    Process,
    flags,
    refusal,
    run_apart,
    run_here,
    train_command,
)

pytestmark = pytest.mark.slow


def use_in_this_process(bucket, monkeypatch):
    for name, value in bucket.environment.items():
        monkeypatch.setenv(name, value)


def test_only_the_shards_that_are_trained_on_are_copied(bucket, tmp_path, monkeypatch):
    use_in_this_process(bucket, monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder, layout = storage.as_path("gs://bucket/corpus"), store.StoreLayout(4)
    tokens = np.arange(40 * 3 * 4).reshape(-1, 4)
    for number, rows in enumerate(np.split(tokens, 40)):
        store.write_shard(folder, f"shard-{number:02d}", {"tokens": rows}, 1, layout, tokens.size)
    store.write_manifest(folder, layout, tokens.size, {})

    corpus, spread = store.TokenStore(folder), np.arange(1, 120, 3)
    corpus.check()
    np.testing.assert_array_equal(corpus.read(spread, fetch=False)["tokens"], tokens[spread])
    assert len(list(tmp_path.rglob("*.rows"))) == 16
    np.testing.assert_array_equal(corpus.read(np.array([119, 0]))["tokens"], tokens[[119, 0]])
    assert len(list(tmp_path.rglob("*.rows"))) == 17


def test_data_cache_runs_and_exports_can_all_be_in_a_bucket(
    bucket, tokenizer, tmp_path, monkeypatch, capsys
):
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
    assert "data.train: 32 documents" in run_apart(command, devices=4, environment=environment)
    assert bucket.names("cache/corpora/") and bucket.names("cache/compiled/")
    assert bucket.names("run/tensorboard/") and not bucket.names("run/checkpoints/4/")
    first = bucket.losses("run")

    # TensorStore reads the emulator's address once, so no other test may use it in this process.
    use_in_this_process(bucket, monkeypatch)
    for name in bucket.names("run/checkpoints/12/state/params.mlm.bias/0"):
        bucket.write(name, b"damaged")
    assert run_here(*command) == 0
    output = capsys.readouterr().err
    assert "Resuming from step 8" in output
    assert "Tokenising" not in output
    assert bucket.names("run/damaged/12-1/")
    assert bucket.losses("run") == first

    for _ in range(2):  # The second export replaces the first.
        assert run_here("export", "--model=gs://bucket/run", "--output=gs://bucket/hf") == 0
    bucket.write("notes/README.md", b"Mine.")
    export = "export", "--model=gs://bucket/run", "--output=gs://bucket/notes"
    assert "--overwrite" in refusal(capsys, *export)

    bucket.write("mine.py", (ROOT / "configs/tiny.py").read_bytes())
    command = train_command(tmp_path / "next", changes | {"init_from": "gs://bucket/hf"})
    assert run_here(*command, "--config=gs://bucket/mine.py") == 0
    assert "Weights from gs://bucket/hf" in capsys.readouterr().err

    bucket.write("cache/corpora/mine.txt", b"Mine.")
    assert run_here("cache", "--clear", "--config.cache_dir=gs://bucket/cache") == 0
    assert bucket.names("cache/") == ["cache/corpora/mine.txt"]


def test_outages_lose_no_finished_checkpoint(lasting_bucket, monkeypatch, capsys):
    bucket = lasting_bucket
    command = train_command("gs://bucket/run", {"train.steps": 10**6, "checkpoint.every": 10**6})
    command += ["--config.train.valid_every=1000000", "--config.train.log_every=100"]
    options = {"environment": bucket.environment, "program": IMPATIENT}

    # A save rides out a short outage.
    with Process(command, **options) as run:
        run.wait_for("step 100/")
        use_in_this_process(bucket, monkeypatch)
        assert "in use" in refusal(capsys, *command)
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


def test_a_missing_bucket_is_explained(bucket, monkeypatch, capsys):
    use_in_this_process(bucket, monkeypatch)
    assert "no such bucket" in refusal(capsys, *train_command("gs://missing/run"))


def test_a_tfds_dataset_is_not_downloaded_into_a_bucket(bucket, monkeypatch, capsys):
    use_in_this_process(bucket, monkeypatch)
    changes = {"data.train": "tfds:squad", "data.tfds_dir": "gs://bucket/tfds"}
    assert run_here("prepare", *flags(changes)) == 2
    output = capsys.readouterr().err
    assert "gcloud storage rsync" in output
    assert "Downloading" not in output


@pytest.mark.parametrize(
    ("code", "status", "text"), [(403, 2, "permission denied"), (503, 1, "unreachable")]
)
def test_a_refusal_gives_status_2_and_an_outage_status_1(code, status, text, monkeypatch, capsys):
    class Failing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(code)

        do_POST = do_GET

    no_waiting = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(0)}
    monkeypatch.setattr("gcsfs.retry.asyncio", types.SimpleNamespace(**no_waiting))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        assert run_here(*train_command("gs://bucket/run")) == status
        server.shutdown()
    assert text in capsys.readouterr().err
