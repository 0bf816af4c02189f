import importlib.metadata
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from jaxtyping import install_import_hook

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.runtime import storage

# Set before JAX and the Google libraries load, as several would ask the cloud's metadata server.
os.environ.update(
    JAX_PLATFORMS=os.environ.get("SPANBERT_TEST_PLATFORM", "cpu"),
    JAX_NUM_CPU_DEVICES="4",
    # An emulated device blocks a thread while it waits for the others. With only one thread for
    # each, they can wait in different collective operations for ever.
    PJRT_NPROC="16",
    TPU_SKIP_MDS_QUERY="1",
    TPU_ACCELERATOR_TYPE="v5litepod-4",
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_LOG_DIR="disabled",
    ALLOW_MULTIPLE_LIBTPU_LOAD="1",
    ENABLE_RUNTIME_UPTIME_TELEMETRY="0",
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_ROOT="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    GOOGLE_AUTH_TOKEN_FOR_TESTING="dummy",
    CLOUDSDK_CONFIG="/nonexistent",
    GCSFS_NO_TELEMETRY="1",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    FSSPEC_GCS='{"token":"anon"}',
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_BASE_URL="http://127.0.0.1:9",
    WANDB__DISABLE_MACHINE_INFO="true",
    WANDB__DISABLE_META="true",
    WANDB__DISABLE_STATS="true",
    WANDB__STATS_COREWEAVE_METADATA_BASE_URL="http://127.0.0.1:9",
)

# Downloaded models stay in the user's cache; all else goes to one that this session owns.
_scratch = tempfile.TemporaryDirectory(prefix="spanbert-tests-")
_user_cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
os.environ.setdefault("HF_HOME", str(Path(_user_cache) / "huggingface"))
os.environ["XDG_CACHE_HOME"] = _scratch.name
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{_scratch.name}/compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# The models are so small that optimising their code would take longer than running it.
_flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
# This version's older emitters take half as long.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    _flags += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
# A GPU's unoptimised code can crash with an illegal memory access.
os.environ.setdefault("XLA_FLAGS", _flags if os.environ["JAX_PLATFORMS"] == "cpu" else "")

# The array shapes in these modules' signatures are checked on every call.
install_import_hook(
    ["spanbert_jax.masking", "spanbert_jax.models"],
    "beartype.beartype",
)


def pytest_collection_modifyitems(items):
    """The slow suite starts its longest files first, so that its workers finish together."""
    longest = ["many_hosts", "manual", "bucket", "notebook", "sweep", "examples", "interruptions"]
    rank = {f"test_{name}.py": place for place, name in enumerate(longest)}
    slow = [item for item in items if item.get_closest_marker("slow")]
    others = [item for item in items if not item.get_closest_marker("slow")]
    items[:] = others + sorted(slow, key=lambda item: rank.get(item.path.name, len(rank)))


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("spanbert_jax.training.checkpoint_files.RETRY_SECONDS", 0)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SPANBERT_TEST_DATA")
    if not folder:
        if os.environ.get("CI"):
            pytest.fail("CI must set SPANBERT_TEST_DATA.")
        pytest.skip("Set SPANBERT_TEST_DATA to the data folder that tests/README.md describes.")
    return Path(folder)


@pytest.fixture(scope="session")
def tokenizer():
    """A small SentencePiece model of the built-in corpus."""
    from spanbert_jax.data.sources import find_sources
    from spanbert_jax.data.tokenizer_training import load_or_train_tokenizer

    sources = find_sources(["builtin:pydoc"], DataConfig(), "data.train")
    return load_or_train_tokenizer(sources, 1000, storage.local_cache())


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """The work directory of a finished pre-training run. Copy it before changing it."""
    from tests.harness import run_here, train_command

    workdir = tmp_path_factory.mktemp("pretrained")
    assert run_here(*train_command(workdir)) == 0
    return workdir


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("source") / "repository"
    shutil.copytree(
        Path(__file__).parent.parent,
        folder,
        ignore=shutil.ignore_patterns(".*", "runs", "__pycache__", "tests"),
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return folder


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test ids. gzip's hold the time, so the workers' ids could differ."""
    return argname if isinstance(val, bytes) else None
