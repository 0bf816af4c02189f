"""Detecting whether a process belongs to a job of several hosts, without using the network."""

import http.server
import os
import re
import threading

import pytest

from spanbert_jax import UserError
from spanbert_jax.runtime import hosts
from tests.harness import run_apart, train_command


@pytest.mark.parametrize(
    ("chips", "environment", "joins"),
    [
        pytest.param(False, {}, False, id="laptop"),
        pytest.param(False, {"SLURM_NTASKS": "8"}, False, id="batch script without srun"),
        pytest.param(True, {}, True, id="TPU VM"),
        pytest.param(True, {"TPU_WORKER_HOSTNAMES": "localhost"}, False, id="Colab"),
        pytest.param(True, {"TPU_WORKER_HOSTNAMES": "a,b"}, True, id="GKE"),
        pytest.param(True, {"JAX_PLATFORMS": "cpu"}, False, id="CPU run on a TPU VM"),
    ],
)
def test_only_a_host_of_a_pod_joins_a_job(monkeypatch, chips, environment, joins):
    for name in ("JAX_PLATFORMS", "TPU_WORKER_HOSTNAMES", "SLURM_STEP_NUM_TASKS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    found = (4 * chips, None)
    monkeypatch.setattr(
        "jax._src.hardware_utils.num_available_tpu_chips_and_device_id", lambda: found
    )
    assert (hosts.cluster_options(None, None, None) is not None) == joins


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, 2, 0), "together"),
        (("localhost", 2, 0), "HOST:PORT"),
        (("localhost:1", 2, 2), "0 to 1"),
    ],
)
def test_invalid_coordinator_flags_are_refused_with_an_explanation(arguments, message):
    with pytest.raises(UserError, match=message):
        hosts.cluster_options(*arguments)


@pytest.mark.slow
def test_a_plain_run_makes_no_network_call(tmp_path):
    """Nothing disables the metadata look-ups here, but they would go to a local mock server."""
    program = """
import os, sys
sys.modules["libtpu"] = None  # As on a laptop.
def forbid(event, arguments):
    names = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname")
    if event in names and "127.0.0.1" not in repr(arguments[event == "socket.connect"]):
        print(event, arguments, flush=True)
        os._exit(9)
sys.addaudithook(forbid)
from spanbert_jax.cli.main import main
main(sys.argv[1:])
from jax._src.clusters.cloud_tpu_cluster import get_metadata
get_metadata("asked-by-the-test")
"""
    asked = []

    class MetadataServer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path.rpartition("/")[2])
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), MetadataServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        disables_lookups = re.compile(
            r"JAX_PLATFORMS|TPU_|NO_GCE|GOOGLE_AUTH|GCSFS|FSSPEC|ENABLE_RUN|(?i:.*_proxy)"
        )
        environment = dict.fromkeys(filter(disables_lookups.match, os.environ)) | {
            f"GCE_METADATA_{name}": f"127.0.0.1:{server.server_port}"
            for name in ("HOST", "ROOT", "IP")
        }
        output = run_apart(
            train_command(tmp_path), devices=4, program=("-c", program), environment=environment
        )
        server.shutdown()
    assert "step 12/12" in output
    assert asked == ["asked-by-the-test"]


@pytest.mark.parametrize(
    ("environment", "devices"),
    [
        pytest.param({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None, id="the node's GPUs, by rank"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "3"}, [0], id="bound to one"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, [0, 1], id="two"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "3", "JAX_LOCAL_DEVICE_IDS": "0"}, None, id="named"),
    ],
)
def test_a_slurm_task_gets_gpus_that_it_can_see(monkeypatch, environment, devices):
    for name, value in (environment | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "3"}).items():
        monkeypatch.setenv(name, value)
    assert hosts.cluster_options(None, None, None)["local_device_ids"] == devices
