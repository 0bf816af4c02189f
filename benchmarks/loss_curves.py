"""Draws a pre-training run's losses beside the unigram entropy that it printed at its start.

python -m benchmarks.loss_curves WORKDIR --entropy=NATS --output=curves.png
"""

import argparse
import json

from matplotlib.figure import Figure

from spanbert_jax.runtime import storage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("--entropy", type=float, required=True)
    parser.add_argument("--output", required=True)
    options = parser.parse_args()
    lines = (storage.as_path(options.workdir) / "metrics.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines]

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, colour in [("mlm", "tab:blue"), ("sbo", "tab:orange")]:
        for split, style in [("train", {"alpha": 0.3}), ("valid", {"marker": "."})]:
            points = [(r["step"], r[f"{name}_loss"]) for r in records if r["split"] == split]
            axes.plot(
                *zip(*points, strict=True), color=colour, label=f"{name.upper()}, {split}", **style
            )
    axes.axhline(options.entropy, color="grey", linestyle="--", label="unigram entropy")
    axes.set(xlabel="step", ylabel="loss (nats)", ylim=(None, options.entropy + 1))
    axes.legend(ncols=3)
    figure.savefig(options.output, dpi=110)


if __name__ == "__main__":
    main()
