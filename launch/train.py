"""Run `spanbert train` from a checkout in which only the requirements are installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from spanbert_jax.cli.main import main

    main(["train", *sys.argv[1:]], program=f"python {sys.argv[0]}")
