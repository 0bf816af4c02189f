"""Thread counts follow a container's CPU quota."""

import builtins
import os

import psutil
import pytest

from spanbert_jax.runtime import processor

CGROUPS = "/sys/fs/cgroup"
V1_QUOTA, V1_PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


@pytest.fixture
def container(monkeypatch, tmp_path):
    """Return a function that sets the cgroup files of a host with 32 cores and 64 threads."""

    def redirected(function):
        def call(path, *arguments, **options):
            if str(path).startswith(CGROUPS):
                path = str(path).replace(CGROUPS, str(tmp_path))
            return function(path, *arguments, **options)

        return call

    def write(files):
        (tmp_path / "cpu").mkdir()
        for name, content in files.items():
            (tmp_path / name).write_text(content + "\n")

    monkeypatch.setattr(builtins, "open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 64 if logical else 32)
    return write


@pytest.mark.parametrize(
    ("files", "threads", "physical"),
    [
        ({"cpu.max": "300000 100000"}, 3, 3),
        ({"cpu.max": "50000 100000"}, 1, 1),
        ({"cpu.max": "max 100000"}, 64, 32),
        ({V1_QUOTA: "250000", V1_PERIOD: "100000"}, 3, 3),
        ({V1_QUOTA: "-1", V1_PERIOD: "100000"}, 64, 32),
    ],
)
def test_the_core_count_follows_the_quota(files, threads, physical, container):
    container(files)
    assert processor.usable_cores() == threads
    assert processor.usable_cores(physical=True) == physical


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"PJRT_NPROC": "3"}), ({"PJRT_NPROC": "5"},) * 2, ({"NPROC": "5"},) * 2],
)
def test_xla_is_given_the_quota_unless_the_user_chose(before, after, container, monkeypatch):
    container({"cpu.max": "300000 100000"})
    monkeypatch.setattr(os, "environ", dict(before))
    processor.limit_xla_threads()
    assert {name: value for name, value in os.environ.items() if "NPROC" in name} == after
