"""A write that fails or is interrupted leaves the earlier file, and no temporary one."""

import os
import signal
import subprocess
import sys

import pytest

from spanbert_jax.runtime import outputs, storage, temporary
from tests.harness import ROOT

WRITES_SLOWLY = """
import sys
from spanbert_jax.runtime import outputs, storage, temporary
def chunks():
    yield b"half"
    print("writing", flush=True)
    sys.stdin.read()
with temporary.scratch_folder() as scratch:
    (scratch / "weights").write_bytes(b"large")
    outputs.write_file(storage.as_path(sys.argv[1]), chunks(), "text")
"""


@pytest.fixture
def output(tmp_path):
    """An earlier output, alone in a folder that also serves as the temporary directory."""
    path = storage.as_path(tmp_path / "predictions.txt")
    outputs.write_file(path, b"earlier", "text")
    return path


def start_writing(output):
    process = subprocess.Popen(
        [sys.executable, "-c", WRITES_SLOWLY, output],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(output.parent)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert process.stdout.readline() == b"writing\n"
    assert len(os.listdir(output.parent)) == 3
    return process


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_an_exception_or_ctrl_c_leaves_no_temporary_file(output, failure):
    def chunks():
        yield b"half"
        raise failure

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(failure):
        outputs.write_file(output, chunks(), "text")
    assert (os.listdir(output.parent), output.read_bytes()) == ([output.name], b"earlier")
    assert signal.getsignal(signal.SIGTERM) == handler


def test_sigterm_ends_the_process_and_leaves_no_temporary_file(output):
    with start_writing(output) as process:
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert (os.listdir(output.parent), output.read_bytes()) == ([output.name], b"earlier")


def test_the_next_command_removes_what_a_kill_left_but_not_what_is_in_use(output):
    with start_writing(output) as process:
        outputs.check_file(output)
        assert len(os.listdir(output.parent)) == 3
        process.kill()
    outputs.check_file(output)
    assert (os.listdir(output.parent), output.read_bytes()) == ([output.name], b"earlier")


def test_another_machines_temporary_file_is_removed_only_after_a_day(tmp_path, monkeypatch):
    with monkeypatch.context() as other_machine:
        other_machine.setattr("socket.gethostname", lambda: "another-machine")
        recent, old = tmp_path / temporary.new_name(), tmp_path / temporary.new_name()
    users_file = tmp_path / ".download.partial"
    for path in (recent, old, users_file):
        path.touch()
    for path in (old, users_file):
        os.utime(path, (0, 0))
    temporary.remove_abandoned(tmp_path)
    assert set(tmp_path.iterdir()) == {recent, users_file}
