"""The GCS emulator ignores preconditions, so these tests bring a bucket that honours them."""

import http.server
import itertools
import json
import subprocess
import sys
import threading
import urllib.parse

import pytest

from spanbert_jax import RunError, UserError
from spanbert_jax.runtime import lock, storage

FOLDER = storage.as_path("gs://bucket/run")


class OneObject(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if ".lock" not in urllib.parse.urlsplit(self.path).path:
            return self.reply(200, b"{}")
        if not server.generation:
            return self.reply(404, b"{}")
        return self.reply(200, server.content if "alt=media" in self.path else self.metadata())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.before_write()
        if self.server.is_down:
            self.reply(503, b"{}")
        elif self.is_allowed():
            self.server.put(body.rsplit(b"\n\n", 1)[1].rsplit(b"\n--", 1)[0])
            self.reply(200, self.metadata())

    def do_DELETE(self):
        if self.is_allowed():
            self.server.generation = 0
            self.reply(200, b"{}")

    def is_allowed(self):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(self.path).query)
        allowed = query["ifGenerationMatch"] == [str(self.server.generation)]
        return allowed or self.reply(412, b"{}")

    def metadata(self):
        fields = {"name": "run/.lock", "size": len(self.server.content), "kind": "storage#object"}
        return json.dumps(fields | {"generation": str(self.server.generation)}).encode()

    def reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class StrictBucket(http.server.HTTPServer):
    generation, content, generations = 0, b"", itertools.count(1)
    is_down = False

    def before_write(self):
        pass

    def put(self, content):
        self.generation, self.content = next(self.generations), content


@pytest.fixture
def strict(monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.3)
    with StrictBucket(("127.0.0.1", 0), OneObject) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_a_live_holder_is_left_alone_and_a_dead_one_is_replaced(strict):
    strict.put(b"a run that was killed")
    with lock.lock_workdir(FOLDER) as confirm:
        with pytest.raises(UserError, match="in use"), lock.lock_workdir(FOLDER):
            pass
        confirm()
    assert not strict.generation


def test_of_two_runs_that_start_together_only_one_gets_the_lease(strict):
    strict.before_write = lambda: strict.put(b"the rival")
    with pytest.raises(UserError, match="in use"), lock.lock_workdir(FOLDER):
        pass
    assert strict.content == b"the rival"


@pytest.mark.parametrize("when", ["between beats", "within a beat"])
def test_a_holder_that_stalled_gives_way_to_its_successor(strict, monkeypatch, when):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 60)
    with lock.lock_workdir(FOLDER) as confirm:
        if when == "between beats":
            strict.put(b"the successor")
        else:
            strict.before_write = lambda: strict.put(b"the successor")
        monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.5e-6)  # So its last beat is long ago.
        with pytest.raises(RunError, match="Another run took over"):
            confirm()
        monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 60)
    assert (strict.content, bool(strict.generation)) == (b"the successor", True)


# The sleep at exit stands for a slow shutdown, and follows the closing of gcsfs's session.
_ENDS_IN_AN_OUTAGE = """
import atexit, time
atexit.register(time.sleep, 2.5)
from spanbert_jax.runtime import lock, storage
lock.HEARTBEAT_SECONDS = 0.1
with lock.lock_workdir(storage.as_path("gs://bucket/run")):
    input()
"""


def test_a_heartbeat_that_outlives_its_run_prints_nothing(strict):
    refused = threading.Event()

    def fail_once_held():
        if strict.generation:
            strict.is_down = True
            refused.set()

    strict.before_write = fail_once_held
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _ENDS_IN_AN_OUTAGE], **pipes) as run:
        assert refused.wait(60)
        _, errors = run.communicate("\n")
    assert (run.returncode, errors) == (0, "")
