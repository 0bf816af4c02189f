"""Install this checkout on every worker of a TPU VM slice, and start or resume a run there.

    python launch/tpu_pod.py --tpu=NAME --zone=ZONE -- --config=base --workdir=gs://BUCKET/run ...

This script needs only Python and gcloud. The arguments after `--` are passed to launch/train.py.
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
UPLOADED_PATHS = ("spanbert_jax", "configs", "launch", "requirements.txt")
ARCHIVE = "spanbert-jax.tar.gz"
STARTUP_CHECK_SECONDS = 45  # A mistake in the config or in a path ends a run within this time.

# TPU VM images come with a Python that is too old, so uv installs a newer one.
# PyTorch is needed to read the .bin and .pt files that init_from may name.
INSTALL_SCRIPT = f"""set -e
mkdir -p ~/spanbert-jax && cd ~/spanbert-jax
if ! flock -n run.lock true; then echo 'A run is active here. Stop it first.' >&2; exit 1; fi
rm -rf {" ".join(UPLOADED_PATHS)} && tar -xzf ~/{ARCHIVE}
[ -x tools/bin/uv ] || python3 -m pip install --quiet --target tools uv
[ -x .venv/bin/python ] || tools/bin/uv venv --quiet --python 3.12 .venv
tools/bin/uv pip install --quiet --python .venv -r requirements.txt 'jax[tpu]'
tools/bin/uv pip install --quiet --python .venv --torch-backend=cpu 'torch>=2.6'"""


def start_script(train_arguments: list[str]) -> str:
    """Return a shell script that starts training in the background and fails if it ends early."""
    train = shlex.join([".venv/bin/python", "launch/train.py", *train_arguments])
    return f"""cd ~/spanbert-jax
setsid -f flock -n run.lock {train} >>train.log 2>&1 </dev/null
sleep {STARTUP_CHECK_SECONDS}
if flock -n run.lock true; then tail train.log; echo 'The run has already ended.' >&2; exit 1; fi"""


def gcloud_commands(options: argparse.Namespace, archive: Path) -> list[list[str]]:
    """Return the gcloud commands that upload the code to all TPU workers and start training.

    `archive` is the packed checkout, and `options` is this script's parsed command line.
    """
    gcloud = ["gcloud", "compute", "tpus", "tpu-vm"]
    location = [f"--zone={options.zone}", "--worker=all"]
    location += [f"--project={options.project}"] if options.project else []
    return [
        [*gcloud, "scp", str(archive), f"{options.tpu}:", *location],
        [*gcloud, "ssh", options.tpu, *location, f"--command={INSTALL_SCRIPT}"],
        [*gcloud, "ssh", options.tpu, *location, f"--command={start_script(options.train)}"],
    ]


def parse_options() -> argparse.Namespace:
    """Parse the TPU launcher's command line, and exit with an error if the run could not work."""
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
    uploaded_configs = {str(path.relative_to(ROOT)) for path in (ROOT / "configs").rglob("*.py")}
    if not uploaded_configs & {name, f"configs/{name}.py"}:
        parser.error("give --config=configs/NAME.py: the workers get only this checkout's configs/")
    if not options.dry_run and not shutil.which("gcloud"):
        parser.error("gcloud is not on the PATH; install the Google Cloud CLI")
    return options


def skip_bytecode(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Leave `__pycache__` folders out of a tar archive, when passed as its `filter`."""
    return None if "__pycache__" in member.name else member


def main() -> None:
    """Pack this checkout, install it on every worker of a TPU slice, and start training there."""
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / ARCHIVE
        with tarfile.open(archive, "w:gz") as tar:
            for name in UPLOADED_PATHS:
                tar.add(ROOT / name, name, filter=skip_bytecode)
        for command in gcloud_commands(options, archive):
            print(shlex.join(command), flush=True)
            if not options.dry_run and subprocess.run(command).returncode:
                sys.exit("The gcloud command above failed. Fix the cause, and run this again.")
    if not options.dry_run:
        print(
            "The run has started. Follow its progress in the work directory's metrics.jsonl, or in "
            "~/spanbert-jax/train.log on host 0. Every worker's train.log says which host that is.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
