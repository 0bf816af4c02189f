"""Reads hf:// paths through the real huggingface_hub, from a mock of the hub on loopback."""

import shutil

import pytest

from tests.harness import ROOT, flags, run_apart
from tests.hub_server import environment, serving

FILES = {
    "README.md": b"A card.",
    "data/train-0.csv": b"text,label\na,x\n",
    "data/train-1.csv": b"text,label\nb,y\n",
    "data/test-0.csv": b"text,label\nc,x\n",
    "answers.tsv": b"index\tprediction\n0\tx\n",
}
PROGRAM = """
from spanbert_jax import UserError
from spanbert_jax.cli.main import main
from spanbert_jax.data.listing import list_files
def names(name):
    return [file.path.name for file in list_files(f"hf://datasets/{name}", "data.train")]
assert names("owner/set/data/train-*") == ["train-0.csv", "train-1.csv"]
assert names("owner/set@refs%2Fconvert%2Fparquet/**/*-1.csv") == ["train-1.csv"]
assert len(names("owner/set/data")) == 3
for wrong in ("owner/set/*.parquet", "owner/other/data"):
    try:
        names(wrong)
    except UserError as error:
        print(error)
files = ["--gold=hf://datasets/owner/set/data/test-0.csv"]
main(["score", "--task=classification", *files, "--predictions=hf://datasets/owner/set/answers.tsv"])
main(["export", "--model=any", "--output=hf://datasets/owner/set/model"])
"""


def test_only_the_named_files_folders_and_globs_are_downloaded(tmp_path):
    (tmp_path / "hub/owner/set/data").mkdir(parents=True)
    for name, content in FILES.items():
        (tmp_path / "hub/owner/set" / name).write_bytes(content)
    with serving(tmp_path / "hub") as server:
        output = run_apart(
            [], 2, program=("-c", PROGRAM), environment=environment(server, tmp_path)
        )
    assert "hf://datasets/owner/set/*.parquet matches no file" in output
    assert "Cannot download hf://datasets/owner/other" in output
    assert '"accuracy": 100.0' in output
    assert "URL is not supported here" in output
    assert any("refs/convert/parquet" in path for path in server.asked)
    assert not any(path.endswith("README.md") for path in server.asked)


@pytest.mark.slow
def test_a_hub_corpus_is_prepared_once_for_all_machines_and_an_outage_gives_status_1(tmp_path):
    (tmp_path / "hub/owner/set").mkdir(parents=True)
    shutil.copy(ROOT / "README.md", tmp_path / "hub/owner/set/text.txt")
    changes = {"data.train": "hf://datasets/owner/set/text.txt", "cache_dir": tmp_path / "shared"}
    command = ["prepare", *flags(changes)]
    with serving(tmp_path / "hub") as server:
        for machine in ("first", "second"):
            output = run_apart(command, environment=environment(server, tmp_path / machine))
            assert ("Tokenising" in output) == (machine == "first")
        server.is_down = True
        convert = [
            "convert",
            f"--input={changes['data.train']}",
            "--format=conll",
            f"--output={tmp_path}/a",
        ]
        assert "Cannot download" in run_apart(convert, 1, environment=environment(server, tmp_path))
