"""Takes `suggest`'s output through a real Label Studio and a browser, and trains on the export.

    python -m tests.label_studio_check PATH_OF_THE_LABEL_STUDIO_PROGRAM

It needs Playwright and Chromium. The server listens on loopback, and nothing else is contacted.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

from spanbert_jax.config.files import read_config
from spanbert_jax.formats.converting import read_for_converting
from tests.harness import finetune_command, run_here
from tests.stored.samples import STORED

ENCODER = STORED / "v3_final/bert/export"
TEXTS = [
    "Ann took aspirin in Oslo.",
    "🎉🎉 After the party 👩‍👩‍👧, aspirin helped. She flew to Oslo.",
    "First line\r\nsecond line\r\n\r\nthen aspirin\r\nand Oslo",
    "😀 One\r\n<b>two</b> &amp; 😀 aspirin,\nthree  spaces   before Oslo",
]
EXPECTED = [("aspirin", "DRUG"), ("Oslo", "CITY")]
EMAIL, PASSWORD, TOKEN = "check@example.invalid", "only-for-this-check", "only-for-this-check"


@contextlib.contextmanager
def label_studio(program):
    """Start a server with its data in the current folder, and yield a client of its API."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = {
        "LABEL_STUDIO_BASE_DATA_DIR": os.getcwd(),
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    settings |= {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false"}
    flags = ["--no-browser", "--internal-host=127.0.0.1", f"--port={port}", f"--username={EMAIL}"]
    flags += [f"--password={PASSWORD}", f"--user-token={TOKEN}", "--enable-legacy-api-token"]
    server = subprocess.Popen([program, "start", *flags], env=os.environ | settings)
    headers = {"Authorization": f"Token {TOKEN}"}
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as api:
            while True:
                assert server.poll() is None, "Label Studio has stopped."
                with contextlib.suppress(httpx.ConnectError):
                    api.get("/health")
                    break
                time.sleep(1)
            yield api
    finally:
        server.terminate()


def review(address, project):
    """Check what each task highlights in a browser, and submit it unchanged."""
    with sync_playwright() as playwright:
        only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=only_loopback
        )
        page = browser.new_page(base_url=address)
        page.set_default_timeout(120_000)
        page.goto("/user/login")
        page.fill("#email", EMAIL)
        page.fill("#password", PASSWORD)
        page.click("button[type=submit]")
        for task in range(1, len(TEXTS) + 1):
            page.goto(f"/projects/{project}/data?task={task}")
            page.wait_for_selector(".htx-highlight")
            shown = page.locator(".htx-highlight").all_text_contents()
            print(f"Task {task} highlights {shown}")
            assert shown == [text for text, _ in EXPECTED]
            with page.expect_response(lambda response: "/annotations" in response.url):
                page.get_by_role("button", name="Submit").first.click()


def main(program):
    Path("pile.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    Path("terms.csv").write_text("".join(f"{name},{label}\n" for name, label in EXPECTED))
    flags = ["--input=pile.jsonl", "--terms=terms.csv", "--count=4", "--output=tasks.json"]
    assert run_here("suggest", f"--model={ENCODER}", *flags) == 0
    with label_studio(program) as api:
        settings = {"title": "check", "label_config": Path("tasks.xml").read_text()}
        project = api.post("/api/projects/", json=settings).raise_for_status().json()["id"]
        upload = {"file": ("tasks.json", Path("tasks.json").read_bytes())}
        api.post(f"/api/projects/{project}/import", files=upload).raise_for_status()
        review(str(api.base_url), project)
        export = api.get(f"/api/projects/{project}/export", params={"exportType": "JSON"})
        Path("export.json").write_bytes(export.raise_for_status().content)

    documents = read_for_converting("export.json", read_config("finetune/entities", {}))
    assert len(documents) == len(TEXTS)
    for document in documents:
        assert document.text.split() == TEXTS[document.metadata["data_id"]].split()
        assert [
            (document.text[x.start : x.end], x.label) for x in sorted(document.spans)
        ] == EXPECTED
    changes = {"data.valid": "export.json"}
    assert run_here(*finetune_command("entities", ENCODER, "export.json", "run", changes)) == 0
    assert json.loads(Path("run/results.json").read_text())["f1"] == 100
    print("The suggestions were shown in the right places, and the export trained a model.")


if __name__ == "__main__":
    label_studio_program = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(label_studio_program)
