"""A GCS emulator and multi-process jobs, all on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request

from tests.harness import Process

# Its default backlog of 5 connections makes parallel uploads wait for TCP's retries.
_EMULATOR = """import runpy, socketserver
socketserver.TCPServer.request_queue_size = 1024
runpy.run_module("gcp_storage_emulator", run_name="__main__")"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Bucket(contextlib.AbstractContextManager):
    """Emulates gs://bucket. Given a folder for its objects, it keeps them across a restart."""

    def __init__(self, folder=None):
        self._folder, self._port = folder, free_port()
        self._url = f"http://127.0.0.1:{self._port}"
        self.environment = {
            "STORAGE_EMULATOR_HOST": self._url,
            "TENSORSTORE_GCS_HTTP_URL": self._url,
        }
        self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = f"start --host 127.0.0.1 --port {self._port} --default-bucket bucket --quiet"
        options += "" if self._folder else " --in-memory"
        self._server = subprocess.Popen(
            [sys.executable, "-c", _EMULATOR, *options.split()],
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(600):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.1)
        raise TimeoutError("The emulator did not start.")

    def stop(self):
        self._server.kill()
        self._server.wait()

    def write(self, name, content):
        path = f"/upload/storage/v1/b/bucket/o?uploadType=media&name={urllib.parse.quote(name, '')}"
        self._request(path, content)

    def read(self, name):
        return self._request(
            f"/download/storage/v1/b/bucket/o/{urllib.parse.quote(name, '')}?alt=media"
        )

    def names(self, prefix):
        listing = json.loads(self._request(f"/storage/v1/b/bucket/o?prefix={prefix}"))
        return [item["name"] for item in listing.get("items", [])]

    def losses(self, workdir, split="train"):
        records = map(json.loads, self.read(f"{workdir}/metrics.jsonl").splitlines())
        return [(record["step"], record["loss"]) for record in records if record["split"] == split]

    def _request(self, path, content=None):
        request = urllib.request.Request(self._url + path, content, {"Content-Type": "text/plain"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()


@contextlib.contextmanager
def two_hosts(words, environment=None, **options):
    """Run one command as a job of two processes, with two devices each."""
    job = [f"--coordinator_address=127.0.0.1:{free_port()}", "--num_processes=2"]
    with (
        Process([*words, *job, "--process_id=0"], 2, environment, **options) as leader,
        Process([*words, *job, "--process_id=1"], 2, environment, **options) as follower,
    ):
        yield leader, follower


@contextlib.contextmanager
def two_slurm_tasks(words):
    address = f"127.0.0.1:{free_port()}"
    job = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_LOCALID": "0",
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
    }
    with (
        Process(words, 2, job | {"SLURM_PROCID": "0"}) as leader,
        Process(words, 2, job | {"SLURM_PROCID": "1"}) as follower,
    ):
        yield leader, follower
