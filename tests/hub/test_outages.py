"""Loads models by their hub names through the real client, while a local fake of the hub fails."""

import shutil

import pytest

from tests.harness import run_apart
from tests.hub_server import environment, serving
from tests.stored.samples import STORED

pytestmark = pytest.mark.slow

EMBED = "import spanbert_jax; print('vector', spanbert_jax.load('owner/model').embed('the ferry'))"


def test_a_cached_model_opens_offline_and_an_unfetched_file_is_not_taken_as_absent(tmp_path):
    shutil.copytree(STORED / "v1/export", tmp_path / "hub/owner/model")
    with serving(tmp_path / "hub") as server:

        def embed(status=0):
            variables = environment(server, tmp_path / "cache")
            output = run_apart([], status, program=("-c", EMBED), environment=variables)
            return output if status else output.partition("vector")[2]

        expected = embed()
        server.is_down, server.asked = True, []
        assert embed() == expected
        assert sum("owner/model" in path for path in server.asked) == 1

        (marker,) = tmp_path.glob("cache/*/.no_exist/*/modules.json")
        marker.unlink()
        assert "once with a network" in embed(1)

        command = ["evaluate", "--model=owner/other", "--data=a"]
        assert "503" in run_apart(command, 1, environment=environment(server, tmp_path / "cache"))
