"""Installs this checkout on every worker of a TPU VM slice, and starts or resumes a run there.

    python launch/tpu_pod.py --tpu=NAME --zone=ZONE -- --config=base --workdir=gs://BUCKET/run ...

Needs only Python and gcloud. The arguments after `--` are those of launch/train.py.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ("spanbert_jax", "configs", "launch", "requirements.txt")
ARCHIVE = "spanbert-jax.tar.gz"
WATCHED_SECONDS = 45  # Long enough for a mistake in the config or a path to show.

# TPU VM images come with a Python that is too old, so uv brings a newer one.
# PyTorch reads the .bin and .pt files that init_from may name.
INSTALL = f"""set -e
mkdir -p ~/spanbert-jax && cd ~/spanbert-jax
if ! flock -n run.lock true; then echo 'A run is active on this worker.' >&2; exit 1; fi
rm -rf {" ".join(SHIPPED)} && tar -xzf ~/{ARCHIVE}
[ -x tools/bin/uv ] || python3 -m pip install --quiet --target tools uv
[ -x .venv/bin/python ] || tools/bin/uv venv --quiet --python 3.12 .venv
tools/bin/uv pip install --quiet --python .venv -r requirements.txt 'jax[tpu]'
tools/bin/uv pip install --quiet --python .venv --torch-backend=cpu 'torch>=2.6'"""


def start_script(train_arguments: list[str]) -> str:
    train = shlex.join([".venv/bin/python", "launch/train.py", *train_arguments])
    return f"""cd ~/spanbert-jax
setsid -f flock -n run.lock {train} >>train.log 2>&1 </dev/null
sleep {WATCHED_SECONDS}
if flock -n run.lock true; then tail train.log; echo 'The run has already ended.' >&2; exit 1; fi"""


def gcloud_commands(options: argparse.Namespace, archive: Path) -> list[list[str]]:
    gcloud = ["gcloud", "compute", "tpus", "tpu-vm"]
    where = [f"--zone={options.zone}", "--worker=all"]
    where += [f"--project={options.project}"] if options.project else []
    return [
        [*gcloud, "scp", str(archive), f"{options.tpu}:", *where],
        [*gcloud, "ssh", options.tpu, *where, f"--command={INSTALL}"],
        [*gcloud, "ssh", options.tpu, *where, f"--command={start_script(options.train)}"],
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tpu", required=True, help="the name of the TPU VM")
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project", help="default: gcloud's")
    parser.add_argument("--dry-run", action="store_true", help="print the commands and stop")
    parser.add_argument("train", nargs="+", metavar="TRAIN_ARGUMENT")
    options = parser.parse_args()

    train_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    train_parser.add_argument("--config", default="")
    train_parser.add_argument("--workdir", default="")
    train, _ = train_parser.parse_known_args(options.train)
    if not train.workdir.startswith("gs://"):
        parser.error("give --workdir=gs://BUCKET/NAME, so that the run outlives the slice")
    name = train.config.partition(":")[0]
    sent = {str(path.relative_to(ROOT)) for path in (ROOT / "configs").rglob("*.py")}
    if not sent & {name, f"configs/{name}.py"}:
        parser.error("give --config=configs/NAME.py: the workers get only this checkout's configs/")
    if not options.dry_run and not shutil.which("gcloud"):
        parser.error("gcloud is not on the PATH; install the Google Cloud CLI")
    return options


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / ARCHIVE
        with tarfile.open(archive, "w:gz") as tar:
            for name in SHIPPED:
                tar.add(ROOT / name, name, filter=lambda x: None if "__pycache__" in x.name else x)
        for command in gcloud_commands(options, archive):
            print(shlex.join(command), flush=True)
            if not options.dry_run and subprocess.run(command).returncode:
                sys.exit("That gcloud command failed. Mend the cause and run this again.")
    if not options.dry_run:
        print(
            "Started. Each worker's ~/spanbert-jax/train.log names the one that logs the progress, "
            "which is also in the work directory's metrics.jsonl.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
