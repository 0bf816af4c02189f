"""Plots validation MLM loss against time for the modern recipe, the paper's and transformers.

    python -m benchmarks.time_to_loss --books=books --plot=curves.png

First the runs are trained, which gives the loss at each step and does not depend on the machine.
They are kept in --workdir, so the command can be resumed, and --runs trains only some of them. Then
a step of each run is timed. The runs take turns at this, because a shared machine's speed drifts.
The reported seconds are the steps multiplied by that time, so they omit start-up and validation.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from spanbert_jax import runs
from spanbert_jax.config.files import read_config
from spanbert_jax.config.schema import Config
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.pretraining.inputs.corpus import open_corpus
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import storage
from spanbert_jax.training.mesh import local_mesh
from spanbert_jax.training.sharded_step import Trainer
from spanbert_jax.training.workdir import Workdir

Curve = list[tuple[int, float]]

# A run that only has to reach the target does better with a shorter decay.
SHORT = {"train.steps": 165, "train.valid_every": 165, "train.decay_share": 0.25}
# Every run here masks the paper's spans, so that only the model and the optimiser differ.
PAPERS_SPANS = {"masking.geometric_p": 0.2}
PUBLISHED_ATTENTION = {
    "modernbert.window": 64,
    "modernbert.local_theta": 10_000.0,
    "modernbert.global_theta": 160_000.0,
}
PAPER = {"data.vocab_size": 8000, "train.batch_size": 32, "train.warmup_steps": 300}
OURS: dict[str, tuple[str, dict[str, Any]]] = {
    "paper": ("tiny", PAPER | {"train.steps": 5000, "train.valid_every": 500}),
    "modern": ("modern:tiny", {"train.steps": 1500, "train.valid_every": 150}),
    "short": ("modern:tiny", SHORT | {"train.valid_every": 33}),
    # Each of these takes one ingredient out of the short run.
    "adamw": ("modern:tiny", SHORT | {"train.optimizer": "adamw", "train.learning_rate": 4e-3}),
    "bert": ("modern:tiny", SHORT | {"model.architecture": "bert", "model.max_positions": 128}),
    "rate_15": ("modern:tiny", SHORT | {"masking.rate": 0.15}),
    "no_unigram_start": ("modern:tiny", SHORT | {"objective.unigram_start": False}),
    "wide_window": ("modern:tiny", SHORT | PUBLISHED_ATTENTION),
    "dropout": ("modern:tiny", SHORT | {"model.dropout": 0.1, "model.attention_dropout": 0.1}),
}
# These train transformers' model with the short run's other settings. The learning rates bracket
# its best one, at which it also gets a run that is only as long as the target loss needs.
PEERS = {
    f"transformers_{rate}_{steps}": (
        "modern:tiny",
        SHORT | {"train.steps": steps, "train.learning_rate": rate},
    )
    for rate, steps in [(7e-4, 600), (1.5e-3, 600), (4e-3, 600), (1.5e-3, 450)]
}
RUNS = OURS | PEERS
_ROUNDS, _STEPS_A_ROUND = 3, 5


def config_of(name: str, books: str) -> Config:
    """Return the config of the named run on the corpus in the folder `books`."""
    data = {"data.train": f"{books}/train", "data.valid": f"{books}/valid"}
    return read_config(RUNS[name][0], data | PAPERS_SPANS | RUNS[name][1])


class Ours:
    """Our implementation of one run, which can be trained step by step."""

    def __init__(self, config: Config) -> None:
        self.config, self.corpus = config, open_corpus(config, storage.local_cache())
        self.objective = SpanObjective(config, self.corpus.masking_vocabulary())
        self.trainer = Trainer(self.objective, config, local_mesh())

    def batches(self) -> Iterator[Any]:
        """Yield the masked batch and the dropout keys of each step."""
        updates, seed = range(self.config.train.steps), self.config.seed
        for done, batch in enumerate(self.corpus.batches(self.config, updates, self.trainer.mesh)):
            yield self.trainer.augment(seed, done, batch)

    def steps(self) -> Iterator[None]:
        """Train a new model, and yield after each step."""
        state = self.trainer.initial_state(0)
        for inputs in self.batches():
            state, _ = jax.block_until_ready(self.trainer.update(state, *inputs))
            yield


class Peer(Ours):
    """transformers' ModernBERT on our masked batches. It has no SBO, and scores only targets."""

    @functools.cached_property
    def model(self) -> Any:
        """The PyTorch model, with the sizes of ours and random weights."""
        import torch
        import transformers

        torch.manual_seed(0)
        tokenizer = self.corpus.tokenizer
        sizes = architecture_of(self.config.model).write_config(tokenizer)
        sizes |= {"vocab_size": len(tokenizer.vocabulary), "pad_token_id": tokenizer.special.pad}
        config = transformers.ModernBertConfig(**sizes, sparse_prediction=True)
        return transformers.ModernBertForMaskedLM(config)

    def loss(self, batch: Any) -> Any:
        """Return the mean MLM loss of a masked batch."""
        import torch

        spans, segment_ids = jax.device_get((batch.spans, batch.segment_ids))
        labels = np.full(segment_ids.shape, -100)
        sequences, _ = np.nonzero(spans.valid)
        labels[sequences, spans.positions[spans.valid]] = spans.labels[spans.valid]
        tokens, is_real = torch.tensor(spans.inputs).long(), torch.tensor(segment_ids > 0)
        return self.model(tokens, attention_mask=is_real, labels=torch.tensor(labels)).loss

    def steps(self) -> Iterator[None]:
        """Train the model with AdamW and the run's schedule, and yield after each step."""
        import torch
        import transformers

        train, weights = self.config.train, list(self.model.parameters())
        betas, warmup = (train.adam_beta1, train.adam_beta2), int(train.warmup_share * train.steps)
        optimizer = torch.optim.AdamW(
            weights, train.learning_rate, betas, weight_decay=train.weight_decay, fused=True
        )
        decay = int(train.decay_share * (train.steps - warmup))
        schedule = transformers.get_wsd_schedule(
            optimizer, warmup, decay, train.steps, decay_type="linear"
        )
        for batch, _ in self.batches():
            self.loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(weights, train.clip_norm)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            yield

    def validation_loss(self) -> float:
        """Return the MLM loss on the validation set, with the masks that our runs are given."""
        import torch

        valid, total, count = self.corpus.valid[0], 0.0, 0
        trainer = Trainer(self.objective.with_paper_masking(), self.config, self.trainer.mesh)
        indices = np.arange(len(valid))
        masked = jax.jit(trainer.validation_batch)(valid.take(indices), indices)
        for first in range(0, len(valid), 32):
            batch = jax.tree.map(lambda x, at=slice(first, first + 32): np.asarray(x)[at], masked)
            with torch.no_grad():
                total += self.loss(batch).item() * batch.spans.valid.sum()
            count += batch.spans.valid.sum()
        return float(total / count)


def curve_of(name: str, config: Config, folder: Path) -> Curve:
    """Train the named run unless `folder` has it, and return its validation losses by step."""
    if name in OURS:
        runs.run(config, Workdir(folder / name))
        lines = map(json.loads, (folder / name / "metrics.jsonl").read_text().splitlines())
        return [(line["step"], line["mlm_loss"]) for line in lines if line["split"] == "valid"]
    if not (path := folder / f"{name}.json").exists():
        peer, last = Peer(config), config.train.steps
        steps = (n for n, _ in enumerate(peer.steps(), 1) if n % 100 == 0 or n == last)
        curve = [(n, peer.validation_loss()) for n in steps]
        storage.write_json(storage.as_path(path), curve)
    return json.loads(path.read_text())


def step_seconds(contenders: dict[str, Callable[[], Iterator[None]]]) -> dict[str, float]:
    """Return the median seconds of each contender's step, timing them in turns."""
    running = {name: steps() for name, steps in contenders.items()}
    seconds: dict[str, list[float]] = {name: [] for name in running}
    for _ in range(_ROUNDS):
        for name, steps in running.items():
            next(steps)  # This step compiles or warms the caches, and is not timed.
            for _ in range(_STEPS_A_ROUND):
                started = time.perf_counter()
                next(steps)
                seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in seconds.items()}


def report(curves: dict[str, Curve], seconds: dict[str, float]) -> None:
    """Print how soon each run reaches the final loss of the paper's recipe."""
    target = curves["paper"][-1][1]
    print(f"{'':26}{'steps':>7}{'s a step':>10}{'MLM':>8}  first at {target:.3f} or less")
    for name, curve in curves.items():
        reached = next((step * seconds[name] for step, loss in curve if loss <= target), None)
        speedup = reached and curves["paper"][-1][0] * seconds["paper"] / reached
        when = f"{reached:6.0f} s, {speedup:.1f} times as fast" if reached else "  none"
        print(f"{name:26}{curve[-1][0]:7}{seconds[name]:10.3f}{curve[-1][1]:8.3f}  {when}")


def plot(curves: dict[str, Curve], seconds: dict[str, float], path: str) -> None:
    """Draw the main runs' validation losses against seconds, and save the figure at `path`."""
    peer = min(PEERS, key=lambda name: curves[name][-1][1])
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    titles = {
        "paper": "the paper's recipe",
        peer: "transformers' ModernBERT, AdamW",
        "modern": "modern:tiny",
        "short": f"modern:tiny, {SHORT['train.steps']} steps",
    }
    for name, title in titles.items():
        points = [(step * seconds[name], loss) for step, loss in curves[name] if step]
        axes.plot(*zip(*points, strict=True), marker=".", label=title)
    axes.axhline(curves["paper"][-1][1], color="grey", linestyle="--", linewidth=0.8)
    axes.set(xlabel="seconds", ylabel="validation MLM loss (nats)", xscale="log")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    """Train the runs, time their steps, and report the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--books", required=True, help="a folder with train/ and valid/")
    parser.add_argument("--workdir", type=Path, default=Path("runs/time-to-loss"))
    parser.add_argument("--runs", nargs="+", choices=RUNS, help="do only these, and time nothing")
    parser.add_argument("--plot")
    options = parser.parse_args()
    configs = {name: config_of(name, options.books) for name in options.runs or RUNS}
    curves = {name: curve_of(name, config, options.workdir) for name, config in configs.items()}
    if options.runs:
        print(json.dumps(curves))
        return
    seconds = step_seconds(
        {name: (Ours if name in OURS else Peer)(configs[name]).steps for name in RUNS}
    )
    report(curves, seconds)
    if options.plot:
        plot(curves, seconds, options.plot)


if __name__ == "__main__":
    main()
