"""A fake Hugging Face hub on loopback, which serves a folder laid out as OWNER/NAME/FILES."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

COMMIT = "c" * 40


class _Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        self.server.asked.append(path)
        repository = re.match("(?:/api)?(?:/datasets|/models)?/([^/]+/?[^/]*)", path)[1]
        folder = self.server.folder / repository
        files = {
            str(file.relative_to(folder)): file.read_bytes()
            for file in folder.rglob("*")
            if file.is_file()
        }
        missing = "EntryNotFound" if files else "RepoNotFound"
        if self.server.is_down or not files:
            status, content = 503 if self.server.is_down else 404, b"{}"
        elif found := re.search(r"/resolve/\w+/(.+)", path):
            status, content = (200, files[found[1]]) if found[1] in files else (404, b"{}")
        elif "/tree/" in path:
            entries = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
            status, content = 200, json.dumps(entries).encode()
        else:
            info = {
                "id": repository,
                "sha": COMMIT,
                "siblings": [{"rfilename": name} for name in files],
            }
            status, content = 200, json.dumps(info).encode()
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", missing)
        if files:
            self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def environment(server, cache):
    """Return the environment variables that point the hub's client at the server and a cache."""
    places = {"HF_ENDPOINT": server.endpoint, "HF_HUB_CACHE": str(cache), "HF_HOME": str(cache)}
    return places | {"HF_HUB_OFFLINE": None, "no_proxy": "127.0.0.1"}


@contextlib.contextmanager
def serving(folder):
    """Yield the server, with its `endpoint` and the paths that it was `asked` for."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.folder, server.asked, server.is_down = folder, [], False
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
