"""Follows a page as a reader would: one folder, one shell and one Python session.

Bash runs the shell blocks. Their `spanbert` commands and Python scripts come back to this process.
"""

import contextlib
import dataclasses
import io
import json
import os
import runpy
import select
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from spanbert_jax import runs
from tests.harness import run_here
from tests.manual.pages import ROOT, matches
from tests.manual.shortening import shorten_command, shorten_config

_CHECKOUT = ("configs", "docs", "examples", "launch", "LICENSE", "README.md")

# These come first on the shell's PATH. CI itself runs the commands that install something.
_STAND_INS = {
    "spanbert": 'exec {forward} spanbert "$@"',
    "python": """case $1 in
        launch/train.py) shift; exec {forward} spanbert train "$@";;
        *.py) exec {forward} "$@";;
        *) exec {python} "$@";;
    esac""",
    "make": '[ "$1" != tiny ] || spanbert train --config=configs/tiny.py',
    "pip": "",
    "curl": """for word; do
        [[ $word =~ ^https://raw.githubusercontent.com/([^/]+/[^/]+)/[^/]+/(.*) ]] &&
            word={github}/${{BASH_REMATCH[1]}}/${{BASH_REMATCH[2]}}
        words+=("$word")
    done
    exec {curl} --silent --show-error --proto =file "${{words[@]}}" """,
}


@dataclasses.dataclass
class Outcome:
    """What a block printed, which of that were messages on stderr, and whether it failed."""

    printed: str = ""
    messages: str = ""
    failed: bool = False

    def problem(self, block):
        """Say how this differs from what the page shows, which may leave out all the messages."""
        shown = block.output.code if block.output else ""
        if self.failed != any(line.startswith("error: ") for line in shown.splitlines()):
            return "failed" if self.failed else "did not fail"
        if not block.output or "varies" in block.output.marks:
            return None
        messages = set(self.messages.splitlines())
        results = "\n".join(x for x in self.printed.splitlines() if x not in messages)
        if matches(shown, self.printed) or matches(shown, results):
            return None
        return "printed something else than the page shows"


class _CopiedStream(io.TextIOWrapper):
    """A text stream on a file descriptor, which keeps a copy of what is written."""

    def __init__(self, descriptor):
        super().__init__(io.FileIO(descriptor, "w", closefd=False), "utf-8", write_through=True)
        self.copy = ""

    def write(self, text):
        self.copy += text
        return super().write(text)


class Reader:
    """Runs blocks in `folder`, which gets the files of a checkout that the manual refers to.

    `public` is the folder with the copies of the public data.
    """

    def __init__(self, folder, public, shorten=True):
        self._folder, self._public, self._shorten = folder, public, shorten
        self._names = {"__name__": "__main__"}
        self._variables = {}
        for name in _CHECKOUT:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
        (folder / ".venv/bin").mkdir(parents=True)
        (folder / ".venv/bin/activate").touch()

    def follow(self, block):
        """Save or run a block, as its marks say. Return its `Outcome` if it was run."""
        if name := block.marks.get("file"):
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(block.code)
        if not block.is_run:
            return None
        mark = block.marks.get("shorten")
        self._is_short = self._shorten and mark != "no"
        self._flags = shlex.split(mark) if mark else None
        self._outcome = Outcome()
        with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "ab") as log:
            if block.language == "bash":
                self._run_shell(block.code, log, Path(scratch))
            else:
                code = compile("\n" * block.line + block.code, ROOT / block.page, "exec")
                with self._as_process(self._folder, {1: log.fileno(), 2: log.fileno()}):
                    self._status_of(lambda: exec(code, self._names))
            self._outcome.printed = Path(log.name).read_text()
        return self._outcome

    def _run_shell(self, code, log, scratch):
        """Run a block in bash, and keep its variables and its folder for the next block."""
        places = {
            "forward": f"{sys.executable} -IS {ROOT}/tests/manual/forward.py {scratch}/socket",
            "python": sys.executable,
            "curl": shutil.which("curl"),
            "github": (self._public / "github").as_uri(),
        }
        for name, script in _STAND_INS.items():
            (scratch / name).write_text(f"#!/usr/bin/env bash\n{script.format(**places)}\n")
            (scratch / name).chmod(0o755)
        path = os.pathsep.join([str(scratch), os.path.dirname(sys.executable), os.environ["PATH"]])
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(scratch / "socket"))
            server.listen()
            shell = subprocess.Popen(
                ["bash", "-aec", f"{code}\nenv -0 > {scratch}/variables"],
                cwd=self._folder,
                env=os.environ | self._variables | {"PATH": path},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            while shell.poll() is None:
                if select.select([server], [], [], 0.02)[0]:
                    self._serve(server.accept()[0])
        if shell.returncode:
            self._outcome.failed = True
        else:
            entries = (scratch / "variables").read_text().split("\0")[:-1]
            self._variables = dict(entry.split("=", 1) for entry in entries)
            self._folder = Path(self._variables["PWD"])

    def _serve(self, connection):
        """Run the command that forward.py sends, on that process's own streams."""
        with connection, connection.makefile() as lines:
            descriptors = socket.recv_fds(connection, 1, 3)[1]
            request = json.loads(lines.readline())
            program, *words = request["words"]
            if program == "spanbert" and self._is_short:
                words = shorten_command(words, self._flags)

            def run():
                if program == "spanbert":
                    sys.exit(run_here(*words))
                runpy.run_path(program, run_name="__main__")

            with (
                self._as_process(request["folder"], dict(enumerate(descriptors))),
                mock.patch.dict(os.environ, request["environment"]),
                mock.patch.object(sys, "argv", [program, *words]),
            ):
                status = self._status_of(run)
            for descriptor in descriptors:
                os.close(descriptor)
            connection.sendall(str(status).encode())

    def _status_of(self, function):
        """Call a function as if it were a program, and return its exit status."""
        status = 0
        try:
            function()
        except SystemExit as stop:
            status = int(bool(stop.code))
        except Exception:
            traceback.print_exc()
            status = 1
        self._outcome.failed |= bool(status)
        return status

    @contextlib.contextmanager
    def _as_process(self, folder, descriptors):
        """Give this process another folder and other standard streams, and shorten its training."""
        train = runs.train

        def train_briefly(config, *arguments, **options):
            return train(shorten_config(config, self._flags), *arguments, **options)

        with contextlib.ExitStack() as stack:
            for number, descriptor in descriptors.items():
                original = os.dup(number)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, number)
                os.dup2(descriptor, number)
            stack.enter_context(contextlib.chdir(folder))
            stack.enter_context(contextlib.redirect_stdout(_CopiedStream(1)))
            messages = stack.enter_context(contextlib.redirect_stderr(_CopiedStream(2)))
            stdin = stack.enter_context(open(0, closefd=False))
            stack.enter_context(mock.patch.object(sys, "stdin", stdin))
            stack.enter_context(mock.patch.object(sys, "path", [str(folder), *sys.path]))
            if self._is_short:
                stack.enter_context(mock.patch.object(runs, "train", train_briefly))
            yield
            self._outcome.messages += messages.copy
