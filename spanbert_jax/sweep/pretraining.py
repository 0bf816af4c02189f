"""Summarising a sweep's pre-training runs, and deciding whose validation losses can be compared."""

import dataclasses
import statistics
from collections.abc import Collection
from typing import NamedTuple

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.runtime.console import log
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


def warn_of_incomparable_variants(all_runs: list[Run], control: str | None) -> None:
    """Warn, before anything is trained, of variants whose losses will not be comparable.

    This goes by the configs alone. The table later checks what the runs were really scored on.
    """
    settings = {
        run.variant: keys.to_settings(keys.with_defaults(run.config))
        for run in all_runs
        if run.task is None
    }
    if not settings:
        return
    baseline = control if control in settings else next(iter(settings))
    for name, variant in settings.items():
        pair = variant, settings[baseline]
        reason = _why_settings_conflict(*pair)
        train_tokenizers = not any(side["data.tokenizer"] or side["init_from"] for side in pair)
        if train_tokenizers and _differ(*pair, "data.vocab_size", "data.train"):
            reason = (
                "each run trains another tokenizer. Give both the same data.tokenizer, or the same "
                "data.train and data.vocab_size."
            )
        if reason:
            log.warning(
                f"The losses of {name} and {baseline} will not be comparable, because {reason}"
            )


def _why_incomparable(run: FinishedRun, baseline: FinishedRun) -> str | None:
    """Say why two runs were not scored on the same masked tokens, or return None if they were."""
    tokenizers = [side.workdir.tokenizer() for side in (run, baseline)]
    if len({tokenizer.digest for tokenizer in tokenizers if tokenizer}) > 1:
        return "the runs have different tokenizers. Give both the same data.tokenizer."
    if reason := _why_settings_conflict(run.settings, baseline.settings):
        return reason
    if not have_same_examples((run, baseline)):
        return "the runs are validated on different text. Give both the same data.valid."
    return None


def _why_settings_conflict(first: Settings, second: Settings) -> str | None:
    """Say why two configs would score the same text differently, or return None if they do not."""
    if _differ(first, second, "data.max_length"):
        return (
            "the runs are validated on sequences of different lengths. Give both the same "
            "data.max_length, and train on shorter sequences with train.phases."
        )
    if _differ(first, second, "objective.nsp"):
        return "only one run is validated on pairs of texts (objective.nsp)."
    if bool(first["objective.selection_weight"]) != bool(second["objective.selection_weight"]):
        return "only one run has span selection's questions in its validation sequences."
    if _differ(first, second, "objective.negatives"):
        return "the runs estimate the loss from different numbers of tokens (objective.negatives)."
    if "as_trained" in (first["objective.validation"], second["objective.validation"]):
        sections = "masking.", f"{first['masking.scheme']}."  # A scheme may have keys of its own.
        masking_keys = [name for name in first if name.startswith(sections)]
        if _differ(first, second, "objective.validation", *masking_keys):
            return "the runs are validated on different masks. Set objective.validation=paper."
    return None


def _differ(first: Settings, second: Settings, *names: str) -> bool:
    """Return whether two configs have different values for any of these keys."""
    return any(first.get(name) != second.get(name) for name in names)
