"""Compares the default fine-tuning run with runs with another rate or length.

    python -m benchmarks.defaults --task=entities --train=train.txt --dev=dev.txt

It prints the default's settings, and each run's main metric on the dev set.
"""

import argparse
import collections
import json
import random
import tempfile
import time
from pathlib import Path

import spanbert_jax
from spanbert_jax.sweep.scores import FinishedRun, read_run
from spanbert_jax.training.workdir import Workdir

# The factors on the default's rate and steps.
NEIGHBOURS = {"slower": (0.4, 1), "faster": (2.5, 1), "shorter": (1, 0.5), "longer": (1, 2)}


def few_of_each_class(path: str, count: int, folder: str) -> str:
    """Write `count` random records of each label of a JSON Lines file, and return the new path."""
    by_label = collections.defaultdict(list)
    for line in Path(path).read_text().splitlines():
        by_label[json.loads(line)["label"]].append(line)
    rng, sample = random.Random(0), Path(folder, "sample.jsonl")
    chosen = [x for lines in by_label.values() for x in rng.sample(lines, min(count, len(lines)))]
    sample.write_text("\n".join(chosen))
    return str(sample)


def fine_tune(options: argparse.Namespace, folder: Path, **train: float) -> FinishedRun:
    """Fine-tune with the defaults and some changed `train` keys, and return the finished run."""
    config = spanbert_jax.load_config(f"finetune/{options.task}")
    config.init_from, config.data.train, config.data.valid = (
        options.model,
        options.train,
        options.dev,
    )
    config.train.update(train)
    spanbert_jax.train(config, folder)
    return read_run(Workdir(folder))


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--task", "--train"):
        parser.add_argument(name, required=True)
    parser.add_argument("--dev", default="")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--per-class", type=int, help="train on so many rows of each label")
    parser.add_argument("--neighbours", nargs="*", choices=NEIGHBOURS, default=list(NEIGHBOURS))
    parser.add_argument("--workdir", help="keep the runs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, started = Path(options.workdir or scratch), time.perf_counter()
        if options.per_class:
            options.train = few_of_each_class(options.train, options.per_class, scratch)
        default = fine_tune(options, folder / "default")
        rate, steps = (default.settings[f"train.{name}"] for name in ("learning_rate", "steps"))
        row = {"rate": rate, "steps": steps, "seconds": round(time.perf_counter() - started)}
        row["default"] = round(default.scores[default.metric], 1)
        for name in options.neighbours:
            faster, longer = NEIGHBOURS[name]
            settings = {"learning_rate": rate * faster, "steps": round(steps * longer)}
            row[name] = round(
                fine_tune(options, folder / name, **settings).scores[default.metric], 1
            )
    print(json.dumps(row))


if __name__ == "__main__":
    main()
