"""Summarising a sweep's pre-training runs, and deciding whose validation losses can be compared."""

import dataclasses
import statistics
from collections.abc import Collection
from typing import NamedTuple

from spanbert_jax.sweep.cells import Cell
from spanbert_jax.sweep.grid import PRETRAINING_FOLDER, Run
from spanbert_jax.sweep.scores import FinishedRun, have_same_examples, read_run
from spanbert_jax.training.costs import Costs, read_costs

MAIN_LOSS = "mlm_loss"


class PretrainedVariant(NamedTuple):
    """The pre-training runs of a sweep that differ only in their seed.

    Attributes:
      name: The variant's name.
      runs_by_seed: The runs that are finished and up to date.
      planned: How many runs there will be in the end.
      incomparable_because: Why its losses cannot be compared with the baseline's, or None if they
        can.
    """

    name: str
    runs_by_seed: dict[int, FinishedRun]
    planned: int
    incomparable_because: str | None = None

    @property
    def losses(self) -> list[str]:
        """The names of the variant's validation losses, without their weights and their sum."""
        names = dict.fromkeys(name for run in self.runs_by_seed.values() for name in run.scores)
        return [x for x in names if x.endswith("_loss") and not x.startswith("weighted_")]

    def cell(self, loss: str) -> Cell:
        """Return the table cell of one validation loss, which is empty if the runs lack it."""
        runs = {
            seed: dataclasses.replace(run, metric=loss, scores={loss: run.scores[loss]})
            for seed, run in self.runs_by_seed.items()
            if loss in run.scores
        }
        planned = 0 if self.runs_by_seed and not runs else self.planned
        return Cell(self.name, "", PRETRAINING_FOLDER, runs, planned, self.incomparable_because)

    def mean_costs(self) -> Costs | None:
        """Return the mean costs of a whole run, or None if no run has recorded them."""
        histories = [read_costs(run.workdir) for run in self.runs_by_seed.values()]
        totals = [history[max(history)] for history in histories if history]
        return Costs(*map(statistics.fmean, zip(*totals, strict=True))) if totals else None


def summarize_pretraining(
    all_runs: list[Run], done: Collection[str], control: str | None
) -> list[PretrainedVariant]:
    """Group a sweep's pre-training runs by variant, and check each against the baseline.

    The baseline is `control`, or the first variant if the control has no finished pre-training run.
    Only the runs whose names are in `done` are read.
    """
    groups: dict[str, list[Run]] = {}
    for run in all_runs:
        if run.task is None:
            groups.setdefault(run.variant, []).append(run)
    finished = {
        name: {run.config.seed: read_run(run.workdir) for run in runs if run.name in done}
        for name, runs in groups.items()
    }
    first_runs = {name: next(iter(runs.values())) for name, runs in finished.items() if runs}
    baseline = control if control in first_runs else next(iter(first_runs), None)
    variants = []
    for name, runs in finished.items():
        reason = None
        if runs and baseline and name != baseline:
            reason = _why_incomparable(first_runs[name], first_runs[baseline])
            reason = (
                reason
                and f"The losses of {name} and {baseline} cannot be compared, because {reason}"
            )
        variants.append(PretrainedVariant(name, runs, len(groups[name]), reason))
    return variants


def all_losses(variants: list[PretrainedVariant]) -> list[str]:
    """Return the name of every validation loss that any variant has, beginning with MLM's."""
    names = dict.fromkeys(loss for variant in variants for loss in variant.losses)
    return sorted(names, key=lambda loss: loss != MAIN_LOSS)


def _why_incomparable(run: FinishedRun, baseline: FinishedRun) -> str | None:
    """Say why two runs were not scored on the same masked tokens, or return None if they were."""

    def differ(*names: str) -> bool:
        """Return whether the two runs have different values for any of these config keys."""
        return any(run.settings.get(name) != baseline.settings.get(name) for name in names)

    pair = run, baseline
    tokenizers = [side.workdir.tokenizer() for side in pair]
    if len({tokenizer.digest for tokenizer in tokenizers if tokenizer}) > 1:
        return "the runs have different tokenizers. Give both the same data.tokenizer."
    if differ("data.max_length"):
        return (
            "the runs are validated on sequences of different lengths. Give both the same "
            "data.max_length, and train on shorter sequences with train.phases."
        )
    if differ("objective.nsp"):
        return "only one run is validated on pairs of texts (objective.nsp)."
    if not have_same_examples(pair):
        return "the runs are validated on different text. Give both the same data.valid."
    if len({bool(side.settings["objective.selection_weight"]) for side in pair}) > 1:
        return "only one run has span selection's questions in its validation sequences."
    if differ("objective.negatives"):
        return "the runs estimate the loss from different numbers of tokens (objective.negatives)."
    if any(side.settings["objective.validation"] == "as_trained" for side in pair):
        masking_keys = [name for name in run.settings if name.startswith("masking.")]
        if differ("objective.validation", *masking_keys):
            return "the runs are validated on different masks. Set objective.validation=paper."
    return None
