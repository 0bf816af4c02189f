"""Turning a sweep's config into the list of its runs."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.config.user_code import UserCode
from spanbert_jax.pretraining.job import check_settings
from spanbert_jax.pretraining.phases import check_run_allows_phases
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.workdir import Workdir

MAX_RUNS = 10_000

_SECTIONS = ("variants", "tasks", "pretrain", "finetune", "grid")
SWEEP_KEYS = ("seeds", "control", *_SECTIONS)
PRETRAINING_FOLDER = "pretrain"
_VALID_NAME = re.compile(r"\w[\w-]*", re.ASCII)


class Variant(NamedTuple):
    """A pre-training config that is named on the command line: its keys and its source files."""

    settings: Settings
    code: UserCode


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """One planned run of a sweep.

    Attributes:
      name: The path of its work directory within the sweep's folder.
      config: Its config.
      workdir: Its work directory.
      variant: The name of the pre-training variant or model that it belongs to.
      task: The name of its task in the sweep, or None for a pre-training run.
      setting: The name of its point in the fine-tuning grid, or "" without a grid.
      code: The source files that only its variant depends on.
    """

    name: str
    config: Config
    workdir: Workdir
    variant: str
    task: str | None = None
    setting: str = ""
    code: UserCode = dataclasses.field(default_factory=UserCode)


def plan_runs(
    settings: Settings,
    flags: Settings,
    folder: storage.Path,
    more_variants: Mapping[str, Variant] = {},
) -> list[list[Run]]:
    """Return a sweep's runs, grouped into jobs that can run in parallel.

    A job is either a pre-training run followed by all the runs that start from it, or a single run
    that fine-tunes an existing model. `--index` selects one job.

    Args:
      settings: The keys that the sweep's config file sets.
      flags: The values of the `--config.KEY` flags.
      folder: The sweep's work directory.
      more_variants: The variants that `--vary` and `--against` describe, by name.
    """
    sweep = settings | flags
    _check_keys(sweep)
    _check_flags(settings, flags, list(more_variants))
    seeds = _parse_list(sweep.get("seeds", 0), "seeds")
    grid_points = expand_grid(_subsection("grid", sweep))
    tasks = {
        name: _merge_settings(settings, flags, "finetune", f"tasks.{name}")
        for name in _names_in("tasks", sweep)
    }
    tasks = {name: task for name, task in tasks.items() if task.get("data.train")}
    variants = list(dict.fromkeys([*more_variants, *_names_in("variants", sweep)]))
    if not tasks:
        no_data = "No task of the sweep has data. Set --config.tasks.NAME.data.train=PATH"
        if all(f"variants.{variant}" in sweep for variant in variants):
            raise UserError(f"{no_data}.")
        if _names_in("tasks", sweep):
            log.warning(f"{no_data} to fine-tune. Until then, the sweep only pre-trains.")
    if len(variants) * len(seeds) * max(len(tasks), 1) * len(grid_points) > MAX_RUNS:
        raise UserError(
            f"The sweep has more than the limit of {MAX_RUNS:,} runs. Split it into several sweeps."
        )

    def make_run(path_parts: list[str], run_settings: Settings, **labels: Any) -> Run:
        """Validate one run's settings, and plan it in the subfolder that `path_parts` name.

        `labels` are the other fields of the `Run`, such as the name of its variant.
        """
        name = "/".join(part for part in path_parts if part)
        try:
            config = keys.to_config(run_settings)
            _check_run_config(config, is_pretraining="task" not in labels)
        except UserError as error:
            raise UserError(f"{name}: {error}") from error
        return Run(name=name, config=config, workdir=Workdir(folder / name), **labels)

    jobs = []
    for variant, seed in itertools.product(variants, seeds):
        path_parts, key = [variant, f"seed{seed}"], f"variants.{variant}"
        if key in sweep:  # The variant names an existing model.
            pretraining = None
            starting_model = keys.check_value("init_from", sweep[key])
            if not starting_model:
                continue
        else:
            base, code = more_variants.get(variant, ({}, UserCode()))
            run_settings = _merge_settings(settings, flags, "pretrain", key, base) | {"seed": seed}
            pretraining = make_run(
                [*path_parts, PRETRAINING_FOLDER], run_settings, variant=variant, code=code
            )
            starting_model = str(pretraining.workdir.path)
        finetuning = [
            make_run(
                [*path_parts, task, setting],
                keys.overlay_settings(tasks[task], point)
                | {"seed": seed, "init_from": starting_model},
                variant=variant,
                task=task,
                setting=setting,
            )
            for task, (setting, point) in itertools.product(tasks, grid_points.items())
        ]
        jobs += [[pretraining, *finetuning]] if pretraining else [[run] for run in finetuning]
    if not jobs:
        raise UserError(
            "The sweep has no variant, which is a model or a pre-training config to compare. Name "
            "a model: --config.variants.NAME=MODEL."
        )
    return jobs


def find_control(settings: Settings, jobs: list[list[Run]]) -> str | None:
    """Return a sweep's `control`: the name of the baseline model that the others are compared to.

    If it is not set, it is the first variant in a sweep without tasks, and otherwise None. A name
    that no run in `jobs` has raises a `UserError`.
    """
    variants = list(dict.fromkeys(job[0].variant for job in jobs))
    has_tasks = any(run.task for job in jobs for run in job)
    control = settings.get("control") or (None if has_tasks else variants[0])
    if control is not None and control not in variants:
        raise UserError(
            f"control is {control!r}, but the variants with a model are {', '.join(variants)}. "
            "Set control, the baseline that the others are compared with, to one of them, or give "
            f"it a model with --config.variants.{control}=MODEL."
        )
    return control


def _check_keys(settings: Settings) -> None:
    """Raise a `UserError` for any key that a sweep's config cannot have."""
    not_in_grid = ("seed", "init_from", "task", *TASKS.entry(TASKS.default).sections)
    for key, value in settings.items():
        section, _, subkey = key.partition(".")
        if key not in ("seeds", "control") and not (section in _SECTIONS and subkey):
            raise UserError(
                f"Unknown sweep key {key}. A sweep's keys are seeds, control, variants.NAME.KEY, "
                "tasks.NAME.KEY, pretrain.KEY, finetune.KEY and grid.KEY."
            )
        if section == "grid" and subkey.partition(".")[0] in not_in_grid:
            raise UserError(
                f"{key}: a grid varies only fine-tuning settings. To vary this key, use the "
                "sweep's seeds, variants or tasks."
            )
        if section == "tasks" and "." in subkey:
            keys.check_value(subkey.partition(".")[2], value)


def _check_flags(settings: Settings, flags: Settings, more_variants: list[str]) -> None:
    """Raise a `UserError` for a sweep's `--config.KEY` flag that is misspelt or has no effect.

    Such a flag names a model variant or task that is in neither the config file's `settings` nor
    `more_variants`, or sets a key that the hyperparameter grid varies.
    """
    for key in flags:
        section, _, subkey = key.partition(".")
        if section in ("variants", "tasks"):
            name, _, subkey = subkey.partition(".")
            names = _names_in(section, settings) + (more_variants if section == "variants" else [])
            if subkey and not names and section == "tasks":
                raise UserError(
                    f"{key}: the sweep has no task {name}. Add it as in "
                    f"--config.tasks.{name}=finetune/TASK."
                )
            if subkey and name not in names:
                raise UserError(
                    f"{key}: the config's {section} are {', '.join(names)}. Use one of those names."
                )
        if section in ("finetune", "tasks") and f"grid.{subkey}" in settings | flags:
            raise UserError(f"{key} is varied by the grid. Set --config.grid.{subkey} instead.")


def _check_run_config(config: Config, is_pretraining: bool) -> None:
    """Raise a `UserError` if the config of one of a sweep's runs lacks data or is invalid.

    `is_pretraining` says whether it must be a pre-training config or a fine-tuning config.
    """
    if config.is_pretraining != is_pretraining:
        raise UserError(
            "Each of a sweep's variants must be a pre-training config or a model, and each of its "
            "tasks a fine-tuning config. Move this entry to the other of those two sections of "
            "the sweep's config."
        )
    if not config.data.train:
        raise UserError(
            "this pre-training run has no text to train on. Set --config.pretrain.data.train=PATH."
        )
    check_run_allows_phases(config)
    if is_pretraining:
        check_settings(keys.with_defaults(config))


def _merge_settings(
    settings: Settings, flags: Settings, shared: str, specific: str, base: Settings | None = None
) -> Settings:
    """Return the config keys of one pre-training variant or fine-tuning task of a sweep.

    Its own section is overridden by the section that all such runs share, and both by the flags.

    Args:
      settings: The keys that the sweep's config file sets.
      flags: The values of the `--config.KEY` flags.
      shared: The section for all runs of this kind, which is "pretrain" or "finetune".
      specific: The section of this variant or task, such as "tasks.squad".
      base: The keys of a variant that is not in the config file.
    """
    merged = base or _subsection(specific, settings)
    for prefix, source in [(shared, settings), (shared, flags), (specific, flags)]:
        merged = keys.overlay_settings(merged, _subsection(prefix, source))
    return merged


def _subsection(prefix: str, settings: Settings) -> Settings:
    """Return the settings whose keys begin with `prefix.`, without that prefix."""
    start = f"{prefix}."
    return {
        key.removeprefix(start): value for key, value in settings.items() if key.startswith(start)
    }


def _names_in(section: str, settings: Settings) -> list[str]:
    """Return the names in a sweep's `variants` or `tasks`, checking that each can name a folder."""
    names = list(dict.fromkeys(key.partition(".")[0] for key in _subsection(section, settings)))
    for name in names:
        if not _VALID_NAME.fullmatch(name) or name == PRETRAINING_FOLDER:
            raise UserError(
                f"{section}: {name!r} cannot be the name of a run's folder. Use only letters, "
                "digits, _ and -, and do not use the name pretrain."
            )
    return names


def expand_grid(axes: Settings) -> dict[str, Settings]:
    """Return every combination of a hyperparameter grid, by a name such as "batch_size=16".

    `axes` maps each config key to the values to try.
    """
    values = [
        [keys.check_value(key, value) for value in _parse_list(axes[key], key)] for key in axes
    ]
    points = {}
    for combination in itertools.islice(itertools.product(*values), MAX_RUNS + 1):
        point = dict(zip(axes, combination, strict=True))
        name = ",".join(f"{key.rpartition('.')[2]}={value}" for key, value in point.items())
        name = re.sub(r"[^\w=,.+-]", "_", name)
        if name in points:
            raise UserError(f"The sweep's grid has {name} twice. List each value only once.")
        points[name] = point
    return points


def _parse_list(value: Any, key: str) -> list[Any]:
    """Convert a sequence, comma-separated text or a single value to a list.

    If the list is empty or repeats an item, raise a `UserError` that names the config key `key`.
    """
    if isinstance(value, str):
        value = [part.strip() for part in value.strip("()[]").split(",") if part.strip()]
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if not items or len(set(map(str, items))) < len(items):
        raise UserError(f"{key} must list one or more different values, such as 1,2,3.")
    return items
