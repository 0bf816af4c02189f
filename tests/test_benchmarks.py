import subprocess
import sys

from tests.harness import ROOT


def test_a_peer_of_the_step_loads_none_of_our_libraries():
    """The Flax peer's environment lacks them, and they would count in a peer's peak memory."""
    # -S hides every installed package.
    command = [sys.executable, "-S", "-m", "benchmarks.pretraining_step", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
