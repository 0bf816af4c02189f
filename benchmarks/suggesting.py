r"""Compares the texts that `spanbert suggest` picks with random ones, by the score that they give.

    python -m benchmarks.suggesting --task=entities --pile=train.tsv --dev=dev.tsv \\
      --step=50 --rounds=4 --random=100,200,400 --plot=suggesting.png

The gold labels of the pile stand in for the annotator. Both ways begin with the same `--step`
random texts. Each model is trained with `:fast`, and scored at a fixed threshold.
"""

import argparse
import json
import random
import shutil
import statistics
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

from spanbert_jax.api import open_model
from spanbert_jax.cli.main import main as spanbert
from spanbert_jax.config.files import read_config
from spanbert_jax.document import Document
from spanbert_jax.formats import native
from spanbert_jax.formats.converting import read_for_converting
from spanbert_jax.labelling.stored_vectors import predictor_on_stored_vectors
from spanbert_jax.tasks.creation import compute_metrics

METRICS = {"entities": "f1", "classification": "accuracy"}
Point = tuple[int, int, float]  # The number of texts, the number of words, and the score.


def write(path: Path, documents: list[Document]) -> Path:
    """Write documents with their labels, and return the path."""
    path.write_text("".join(json.dumps(record) + "\n" for record in native.write(documents)))
    return path


def train(options: argparse.Namespace, texts: list[Document], seed: int, folder: Path) -> Point:
    """Train a model in `folder / "run"` on some labelled texts, and score it."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    settings = {"seed": seed, "data.train": write(folder / "train.jsonl", texts)}
    # A few validation texts take the place of cross-validation, which is not needed here.
    settings |= {
        "data.valid": write(folder / "valid.jsonl", texts[:5]),
        "data.valid_overlap": "keep",
    }
    if options.task == "entities":
        settings["entities.threshold"] = 0.2
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    spanbert(["train", f"--config=finetune/{options.task}:fast", *flags, f"--workdir={folder}/run"])
    predictor = predictor_on_stored_vectors(open_model(folder / "run"))
    predicted = [prediction.document for prediction in predictor(options.dev_texts)]
    if options.task == "entities":
        score = compute_metrics(predictor.task, options.dev_texts, predicted)["f1"]
    else:  # The few labels may lack some of the classes.
        pairs = zip(options.dev_texts, predicted, strict=True)
        score = 100 * statistics.fmean(gold.label == text.label for gold, text in pairs)
    return len(texts), sum(len(text.text.split()) for text in texts), score


def run_seed(options: argparse.Namespace, seed: int, folder: Path) -> dict[str, list[Point]]:
    """Return the points of both curves for one seed."""
    pile = [text.replace(id=str(number)) for number, text in enumerate(options.pile_texts)]
    unlabelled = write(folder / "pile.jsonl", [x.replace(spans=None, label=None) for x in pile])
    shuffled = random.Random(seed).sample(pile, len(pile))
    labelled = shuffled[: options.step]
    chosen = [train(options, labelled, seed, folder)]
    for _ in range(options.rounds - 1):
        paths = [f"--input={unlabelled}", f"--exclude={folder}/train.jsonl"]
        paths += [f"--model={folder}/run", f"--output={folder}/next.jsonl"]
        spanbert(["suggest", *paths, f"--count={options.step}"])
        picked = map(json.loads, (folder / "next.jsonl").read_text().splitlines())
        labelled = labelled + [pile[int(record["id"])] for record in picked]
        chosen.append(train(options, labelled, seed, folder))
    sizes = map(int, options.random.split(","))
    at_random = [train(options, shuffled[:size], seed, folder) for size in sizes]
    return {"suggested": chosen, "random": [chosen[0], *at_random]}


def plot(curves: dict[str, list[list[float]]], metric: str, path: str) -> None:
    """Draw the mean curves against the texts and against the words that were labelled."""
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axis, panel in enumerate(figure.subplots(1, 2, sharey=True)):
        for name, points in curves.items():
            panel.plot([x[axis] for x in points], [x[2] for x in points], marker="o", label=name)
        panel.set(xlabel=("Texts labelled", "Words labelled")[axis], ylabel=metric)
        panel.grid(color="0.9")
        panel.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", required=True, choices=METRICS)
    for name in ("--pile", "--dev", "--random", "--plot"):
        parser.add_argument(name, required=True)
    for name, default in (("--step", 50), ("--rounds", 4), ("--seeds", 3)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    config = read_config(f"finetune/{options.task}", {})
    options.pile_texts = read_for_converting(options.pile, config)
    options.dev_texts = read_for_converting(options.dev, config)

    runs = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seeds):
            runs.append(run_seed(options, seed, Path(folder)))
            print(f"Seed {seed}: {runs[-1]}", flush=True)
    curves = {
        name: [
            list(map(statistics.fmean, zip(*points, strict=True)))
            for points in zip(*(run[name] for run in runs), strict=True)
        ]
        for name in runs[0]
    }
    for name, points in curves.items():
        for texts, words, score in points:
            print(f"{name}: {score:.1f} from {texts:.0f} texts with {words:,.0f} words")
    plot(curves, METRICS[options.task], options.plot)


if __name__ == "__main__":
    main()
