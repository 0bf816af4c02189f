"""hf:// paths, through the real huggingface_hub, against a stand-in for the hub on loopback."""

import hashlib
import http.server
import json
import threading
import urllib.parse

from tests.harness import run_apart

COMMIT = "c" * 40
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


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        self.server.asked.append(path)
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if "/owner/set" not in path:
            status, content = 404, b"{}"
        elif name:
            status, content = 200, FILES[name]
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": x, "size": len(y), "oid": hashlib.sha1(y).hexdigest()}
                for x, y in FILES.items()
            ]
            status, content = 200, json.dumps(entries).encode()
        else:
            info = {"id": "owner/set", "sha": COMMIT, "siblings": [{"rfilename": x} for x in FILES]}
            status, content = 200, json.dumps(info).encode()
        self.send_response(status)
        self.send_header(
            "X-Error-Code" if status == 404 else "X-Repo-Commit",
            "RepoNotFound" if status == 404 else COMMIT,
        )
        self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


def test_files_folders_and_globs_are_fetched_and_nothing_else(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": None,
            "no_proxy": "127.0.0.1",
        }
        output = run_apart([], 2, program=("-c", PROGRAM), environment=environment)
        server.shutdown()
    assert "hf://datasets/owner/set/*.parquet matches no file" in output
    assert "Cannot download hf://datasets/owner/other" in output
    assert '"accuracy": 100.0' in output
    assert "only to read from" in output
    assert any("refs/convert/parquet" in path for path in server.asked)
    assert not any(path.endswith("README.md") for path in server.asked)
