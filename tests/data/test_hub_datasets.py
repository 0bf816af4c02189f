"""hf:// paths, through the real huggingface_hub, against a stand-in for the hub on loopback."""

from tests.harness import run_apart
from tests.hub_server import serving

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
main(["score", "--task=glue", *files, "--predictions=hf://datasets/owner/set/answers.tsv"])
main(["export", "--model=any", "--output=hf://datasets/owner/set/model"])
"""


def test_files_folders_and_globs_are_fetched_and_nothing_else(tmp_path):
    (tmp_path / "hub/owner/set/data").mkdir(parents=True)
    for name, content in FILES.items():
        (tmp_path / "hub/owner/set" / name).write_bytes(content)
    with serving(tmp_path / "hub") as server:
        environment = {
            "HF_ENDPOINT": server.endpoint,
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": None,
            "no_proxy": "127.0.0.1",
        }
        output = run_apart([], 2, program=("-c", PROGRAM), environment=environment)
    assert "hf://datasets/owner/set/*.parquet matches no file" in output
    assert "Cannot download hf://datasets/owner/other" in output
    assert '"accuracy": 100.0' in output
    assert "only to read from" in output
    assert any("refs/convert/parquet" in path for path in server.asked)
    assert not any(path.endswith("README.md") for path in server.asked)
