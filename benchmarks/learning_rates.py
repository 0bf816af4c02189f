"""Plots the modern recipe's validation loss against its learning rate, for several widths.

    python -m benchmarks.learning_rates --train=books/train --valid=books/valid --plot=rates.png

If the curves have their minimum at the same rate, then a rate that was tuned on a narrow model
also suits a wide one. The runs are kept in --workdir, so the command can be resumed.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import spanbert_jax

STEPS, BATCH_SIZE = 200, 8
HEAD_SIZE, MLP_RATIO = 32, 4  # As in modern:tiny.


def validation_loss(width: int, rate: float, arguments: argparse.Namespace) -> float:
    """Train `modern:tiny` at another width and learning rate, and return its final MLM loss."""
    config = spanbert_jax.load_config("modern:tiny")
    config.data.train, config.data.valid = arguments.train, arguments.valid
    config.model.hidden_size, config.model.num_heads = width, width // HEAD_SIZE
    config.model.mlp_size = MLP_RATIO * width
    config.train.learning_rate, config.train.batch_size = rate, BATCH_SIZE
    config.masking.geometric_p = 0.2  # The paper's span lengths, as the larger configs have.
    config.train.steps = config.train.valid_every = config.checkpoint.every = STEPS
    return spanbert_jax.train(config, arguments.workdir / f"width{width}-rate{rate}")["mlm_loss"]


def plot(losses: dict[int, dict[float, float]], path: Path) -> None:
    """Draw a curve for each width, given its losses by learning rate."""
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", xlabel="Peak learning rate", ylabel="Validation MLM loss")
    for width, by_rate in losses.items():
        axes.plot(list(by_rate), list(by_rate.values()), marker="o", label=f"Width {width}")
        axes.set_xticks(list(by_rate), map(str, by_rate))
    axes.minorticks_off()
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    """Train every combination of width and rate, and print and plot their losses."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--train", required=True, help="the training text")
    parser.add_argument("--valid", required=True, help="the validation text")
    parser.add_argument("--widths", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--rates", type=float, nargs="+", default=[0.005, 0.01, 0.02, 0.04])
    parser.add_argument("--workdir", type=Path, default=Path("runs/learning_rates"))
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    arguments = parser.parse_args()
    losses = {
        width: {rate: validation_loss(width, rate, arguments) for rate in sorted(arguments.rates)}
        for width in arguments.widths
    }
    for width, by_rate in losses.items():
        print(f"Width {width}:", ", ".join(f"{x:.3f} at {rate}" for rate, x in by_rate.items()))
    if arguments.plot:
        plot(losses, arguments.plot)


if __name__ == "__main__":
    main()
