"""Install this checkout and your config on a TPU VM slice, and run a spanbert command there.

    python launch/tpu_pod.py --tpu=NAME --zone=ZONE -- train --config=base --workdir=gs://BUCKET/run

The words after `--` are those that follow `spanbert`. If they start with a flag, the command is
train. This script needs only Python and gcloud.
"""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from config_files import files_needed_by

ROOT = Path(__file__).resolve().parent.parent
UPLOADED_PATHS = ("spanbert_jax", "configs", "requirements.txt")
USER_FOLDER = "project"  # On a worker, this holds the user's files.
ARCHIVE = "spanbert-jax.tar.gz"
STARTUP_CHECK_SECONDS = 45  # A mistake in the config or in a path ends a run within this time.

# These commands join all the workers into one job. Any other runs on worker 0 alone.
MULTI_HOST_COMMANDS = ("train", "sweep", "predict")
# These may take hours, so they outlive the SSH connection. Any other prints to the terminal.
BACKGROUND_COMMANDS = (*MULTI_HOST_COMMANDS, "prepare", "distil")
CONFIG_FLAGS = ("--config", "--against")


class Upload(NamedTuple):
    """The user's files, which keep their places relative to each other and to the current folder.

    Attributes:
      paths: The files and folders to copy.
      search_path: The folders of PYTHONPATH that hold some of them.
      base: The deepest folder that holds all of these and the current folder.
    """

    paths: list[Path]
    search_path: list[Path]
    base: Path

    def name_on_worker(self, path: Path) -> str:
        """Return where a local file or folder is on a worker, relative to ~/spanbert-jax."""
        return (USER_FOLDER / path.relative_to(self.base)).as_posix()


def install_script(packages: list[str]) -> str:
    """Return a shell script that unpacks the archive, and installs it with some more packages."""
    requirements = shlex.join(["-r", "requirements.txt", "jax[tpu]", *packages])
    # TPU VM images come with a Python that is too old, so uv installs a newer one.
    # PyTorch is needed to read the .bin and .pt files that init_from may name.
    return f"""set -e
mkdir -p ~/spanbert-jax && cd ~/spanbert-jax
if ! flock -n run.lock true; then echo 'A run is active here. Stop it first.' >&2; exit 1; fi
rm -rf {" ".join(UPLOADED_PATHS)} {USER_FOLDER} && tar -xzf ~/{ARCHIVE}
[ -x tools/bin/uv ] || python3 -m pip install --quiet --target tools uv
[ -x .venv/bin/python ] || tools/bin/uv venv --quiet --python 3.12 .venv
tools/bin/uv pip install --quiet --python .venv {requirements}
tools/bin/uv pip install --quiet --python .venv --torch-backend=cpu 'torch>=2.6'"""


def start_script(options: argparse.Namespace, upload: Upload) -> str:
    """Return a shell script that runs the command, and fails if the command does so at once."""
    command = options.words[0]
    folder = shlex.quote(upload.name_on_worker(Path.cwd()))
    search_path = [shlex.quote(upload.name_on_worker(path)) for path in upload.search_path]
    lines = [
        'top="$HOME/spanbert-jax"',
        f'mkdir -p "$top"/{folder} && cd "$top"/{folder} || exit 1',
        "export PYTHONPATH=" + ":".join(['"$top"', *(f'"$top"/{path}' for path in search_path)]),
    ]
    # One worker of a larger slice cannot use its chips without the others.
    if command not in MULTI_HOST_COMMANDS and not options.single_host:
        lines.append("export JAX_PLATFORMS=cpu")
    lock = 'flock -n "$top/run.lock"'
    program = f'"$top/.venv/bin/python" -m spanbert_jax {shlex.join(options.words)}'
    if command not in BACKGROUND_COMMANDS:
        return "\n".join([*lines, f"{lock} {program}"])
    record_status = """sh -c '"$@"; echo $? >"$0"' "$top/status\""""
    lines += [
        'rm -f "$top/status"',
        f'setsid -f {lock} {record_status} {program} >>"$top/train.log" 2>&1 </dev/null',
        f"sleep {STARTUP_CHECK_SECONDS}",
        f"if {lock} true; then",
        """  tail "$top/train.log"; echo 'The command has already ended.' >&2""",
        '  exit "$(cat "$top/status" || echo 1)"',
        "fi",
    ]
    return "\n".join(lines)


def gcloud_commands(options: argparse.Namespace, upload: Upload, archive: Path) -> list[list[str]]:
    """Return the gcloud commands that upload the archive, install it and start the command."""
    gcloud = ["gcloud", "compute", "tpus", "tpu-vm"]
    workers = "all" if options.words[0] in MULTI_HOST_COMMANDS else "0"
    location = [f"--zone={options.zone}", f"--worker={workers}"]
    location += [f"--project={options.project}"] if options.project else []
    scripts = install_script(options.install), start_script(options, upload)
    return [
        [*gcloud, "scp", str(archive), f"{options.tpu}:", *location],
        *([*gcloud, "ssh", options.tpu, *location, f"--command={script}"] for script in scripts),
    ]


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of this script's own command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tpu", required=True, help="the name of the TPU VM")
    parser.add_argument("--zone", required=True, help="its zone, such as us-east5-b")
    parser.add_argument("--project", help="its Google Cloud project (default: gcloud's)")
    parser.add_argument(
        "--upload",
        action="append",
        default=[],
        metavar="PATH",
        help="another file or folder that the command needs; may be repeated",
    )
    parser.add_argument(
        "--install",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="another package to install with pip, such as onnx; may be repeated",
    )
    parser.add_argument(
        "--single-host",
        action="store_true",
        help="say that the TPU VM has only one worker, so that every command may use its chips",
    )
    parser.add_argument("--dry-run", action="store_true", help="print the commands and stop")
    parser.add_argument("words", nargs="+", metavar="WORD", help="the command and its flags")
    return parser


def with_flags_joined(words: list[str]) -> list[str]:
    """Return the command's words, with `--flag=VALUE` for each flag that this script looks at."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in (*CONFIG_FLAGS, "--workdir", "--output", "--config.cache_dir"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def check_results_are_kept(words: list[str]) -> None:
    """Raise a `ValueError` if the command would leave its results on a worker's own disk."""
    command, values = words[0], dict(word.split("=", 1) for word in words if "=" in word)
    flags = [flag for flag in ("--workdir", "--output") if flag in values]
    if command == "prepare":
        flags.append("--config.cache_dir")
    elif command == "predict":
        flags.append("--output")
    elif command in BACKGROUND_COMMANDS or (command == "compare" and "--config" in values):
        flags.append("--workdir")
    for flag in flags:
        if not values.get(flag, "").startswith("gs://"):
            raise ValueError(f"give {flag}=gs://BUCKET/NAME, so that the result outlives the slice")


def find_configs(words: list[str]) -> tuple[list[str], list[Path]]:
    """Return the command's words as a worker needs them, and the local config files that they name.

    A config file's path is made relative to the current folder, as on the worker.
    """
    changed, configs = [], []
    for word in words:
        flag, _, value = word.partition("=")
        if flag in CONFIG_FLAGS and "://" not in value:
            name, colon, argument = value.partition(":")
            if os.path.isfile(name):
                configs.append(Path(os.path.abspath(name)))
                word = f"{flag}={Path(os.path.relpath(name)).as_posix()}{colon}{argument}"
            elif not any((ROOT / "configs" / file).is_file() for file in (name, f"{name}.py")):
                raise ValueError(f"there is no config {name}; give a file or a shipped config")
        changed.append(word)
    return changed, configs


def plan_upload(configs: list[Path], other_names: list[str]) -> Upload:
    """Return the files that these configs need, together with those that `--upload` names."""
    others = [Path(os.path.abspath(name)) for name in other_names]
    if missing := [path for path in others if not path.exists()]:
        raise ValueError(f"--upload names {missing[0]}, which does not exist")
    names = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    search_path = [Path(os.path.abspath(name)) for name in names]
    paths = sorted({*files_needed_by(configs, [Path.cwd(), *search_path]), *others})
    used = [folder for folder in search_path if any(path.is_relative_to(folder) for path in paths)]
    base = os.path.commonpath([Path.cwd(), *used, *(path.parent for path in paths)])
    return Upload(paths, used, Path(base))


def write_archive(archive: Path, upload: Upload) -> None:
    """Pack this checkout's code and the user's files, without any `__pycache__` folders."""

    def skip_bytecode(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        """Return a member of the archive, or None to leave it out."""
        return None if "__pycache__" in member.name else member

    with tarfile.open(archive, "w:gz", dereference=True) as tar:
        for name in UPLOADED_PATHS:
            tar.add(ROOT / name, name, filter=skip_bytecode)
        for path in upload.paths:
            tar.add(path, upload.name_on_worker(path), filter=skip_bytecode)


def main() -> None:
    """Pack this checkout and the user's config, install them on a TPU slice, and run a command."""
    parser = build_parser()
    options = parser.parse_args()
    words = ["train", *options.words] if options.words[0].startswith("-") else options.words
    try:
        options.words, configs = find_configs(with_flags_joined(words))
        check_results_are_kept(options.words)
        upload = plan_upload(configs, options.upload)
    except (ValueError, SyntaxError) as error:
        parser.error(str(error))
    if not options.dry_run and not shutil.which("gcloud"):
        parser.error("gcloud is not on the PATH; install the Google Cloud CLI")
    if upload.paths:
        print(f"Uploading {', '.join(map(os.path.relpath, upload.paths))}", file=sys.stderr)

    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / ARCHIVE
        write_archive(archive, upload)
        for command in gcloud_commands(options, upload, archive):
            # In a real run, stdout is left to the command's own results.
            print(shlex.join(command), file=None if options.dry_run else sys.stderr, flush=True)
            if not options.dry_run and subprocess.run(command).returncode:
                sys.exit("The gcloud command above failed. Fix the cause, and run this again.")
    if not options.dry_run and words[0] in BACKGROUND_COMMANDS:
        print(
            "The command was started. Its log is ~/spanbert-jax/train.log on each worker that runs "
            "it. Training also logs to metrics.jsonl in the work directory.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
