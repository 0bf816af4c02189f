"""Runs a page of the manual at full length, and prints the real output of each block.

    SPANBERT_TEST_DATA=FOLDER python -m tests.manual.record docs/guides/entities.md

A second call starts afresh but for `runs/`, so it reuses the runs that have finished. The earlier
calls' outputs stay in the folder's `.recorder/output.txt`.
"""

import argparse
import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.manual.pages import ROOT, read_blocks


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("page", type=Path)
    parser.add_argument(
        "--folder", type=Path, help="where to run it; by default, under runs/manual"
    )
    parser.add_argument("--until", type=int, metavar="LINE", help="stop at this line of the page")
    parser.add_argument(
        "--short", action="store_true", help="run it as the tests do, in a temporary folder"
    )
    return parser.parse_args()


def clear(folder):
    """Remove what an earlier call left in the folder, except its runs and the recorder's files."""
    if folder.exists() and any(folder.iterdir()) and not (folder / ".recorder").exists():
        sys.exit(f"{folder} has files that the recorder did not write. Choose another --folder.")
    (folder / ".recorder").mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        if path.name not in ("runs", ".recorder"):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def record(blocks, folder, short):
    """Print each block's output until one fails, and return whether the page agrees with them."""
    if short:  # This sets the tests' four devices, which must happen before JAX is imported.
        importlib.import_module("tests.conftest")
    from tests.manual.reader import Reader
    from tests.public_data import redirected_to, write_public_data

    clear(folder)
    public, agrees = folder / ".recorder/public", True
    write_public_data(Path(os.environ["SPANBERT_TEST_DATA"]), public, whole=not short)
    with redirected_to(public), open(folder / ".recorder/output.txt", "a") as kept:
        reader = Reader(folder, public, shorten=short)
        for block in blocks:
            if outcome := reader.follow(block):
                problem = outcome.problem(block)
                heading = f"===== {block.place} {problem or ''}".strip()
                for stream in (sys.stdout, kept):
                    print(heading, outcome.printed, sep="\n", file=stream, flush=True)
                agrees &= not problem
                if problem == "failed":
                    break
    return agrees


def main():
    arguments = parse_arguments()
    blocks = read_blocks(arguments.page.resolve())
    blocks = [block for block in blocks if block.line <= (arguments.until or block.line)]
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or ROOT / "runs/manual" / arguments.page.stem
        folder = Path(temporary) if arguments.short else folder.resolve()
        sys.exit(0 if record(blocks, folder, arguments.short) else 1)


if __name__ == "__main__":
    main()
