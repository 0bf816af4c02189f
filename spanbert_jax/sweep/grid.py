"""Turns a sweep's config into its runs."""

import dataclasses
import itertools
import re
from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.pretraining.job import check_settings
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.workdir import Workdir

MOST_RUNS = 10_000

_SECTIONS = ("variants", "tasks", "pretrain", "finetune", "grid")
_NAME = re.compile(r"\w[\w-]*", re.ASCII)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    name: str
    config: Config
    workdir: Workdir
    variant: str
    task: str | None = None  # None for pre-training.
    setting: str = ""  # Its point in the fine-tuning grid.


def plan_runs(settings: Settings, flags: Settings, folder: storage.Path) -> list[list[Run]]:
    """For each index: a pre-training run and all that start from it, or one run by itself."""
    given = settings | flags
    _check_keys(given)
    _check_flags(settings, flags)
    seeds = _listed(given.get("seeds", 0), "seeds")
    points = _grid_points(_under("grid", given))
    tasks = {
        name: _layered(settings, flags, "finetune", f"tasks.{name}")
        for name in _names("tasks", given)
    }
    tasks = {name: task for name, task in tasks.items() if task.get("data.train")}
    if not tasks:
        raise UserError("No task of the sweep has data. Set --config.tasks.NAME.data.train=PATH.")
    variants = _names("variants", given)
    if len(variants) * len(seeds) * len(tasks) * len(points) > MOST_RUNS:
        raise UserError(f"The sweep has more than the limit of {MOST_RUNS:,} runs. Divide it.")

    def make_run(parts: list[str], own: Settings, **labels: Any) -> Run:
        name = "/".join(part for part in parts if part)
        try:
            config = keys.to_config(own)
            _check_kind(config, labels.get("task"))
        except UserError as error:
            raise UserError(f"{name}: {error}") from error
        return Run(name=name, config=config, workdir=Workdir(folder / name), **labels)

    indices = []
    for variant, seed in itertools.product(variants, seeds):
        parts, first = [variant, f"seed{seed}"], []
        if f"variants.{variant}" not in given:
            own = _layered(settings, flags, "pretrain", f"variants.{variant}") | {"seed": seed}
            first = [make_run([*parts, "pretrain"], own, variant=variant)]
            start = str(first[0].workdir.path)
        elif not (start := keys.checked("init_from", given[f"variants.{variant}"])):
            continue
        later = [
            make_run(
                [*parts, task, setting],
                keys.overlaid(tasks[task], point) | {"seed": seed, "init_from": start},
                variant=variant,
                task=task,
                setting=setting,
            )
            for task, (setting, point) in itertools.product(tasks, points.items())
        ]
        indices += [first + later] if first else [[run] for run in later]
    if not indices:
        raise UserError("The sweep has no variant. Name a model: --config.variants.NAME=MODEL.")
    return indices


def control_of(settings: Settings, indices: list[list[Run]]) -> str | None:
    """The variant with which the others are compared."""
    variants = list(dict.fromkeys(index[0].variant for index in indices))
    if (control := settings.get("control") or None) not in [None, *variants]:
        raise UserError(
            f"control is {control!r}, but the variants with a model are {', '.join(variants)}. "
            "Name one of them, or give that variant a model."
        )
    return control


def _check_keys(settings: Settings) -> None:
    if "task" in settings:
        raise UserError("This config is a single run. Use `spanbert train`, or a sweep's config.")
    for key in settings:
        section, _, rest = key.partition(".")
        if key not in ("seeds", "control") and not (section in _SECTIONS and rest):
            raise UserError(
                f"Unknown sweep key {key}. A sweep has seeds, control, variants.NAME.KEY, "
                "tasks.NAME.KEY, pretrain.KEY, finetune.KEY and grid.KEY."
            )
        fixed = ("seed", "init_from", "task", *TASKS.entry(TASKS.default).sections)
        if section == "grid" and rest.partition(".")[0] in fixed:
            raise UserError(f"{key}: a grid varies only fine-tuning. Use seeds or variants for it.")
        if section == "tasks" and "." in rest:
            keys.checked(rest.partition(".")[2], settings[key])


def _check_flags(settings: Settings, flags: Settings) -> None:
    """A flag that would be ignored, or that would add a run by a typo."""
    for key in flags:
        section, _, rest = key.partition(".")
        if section in ("variants", "tasks"):
            name, _, rest = rest.partition(".")
            if rest and name not in (names := _names(section, settings)):
                raise UserError(f"{key}: the config's {section} are {', '.join(names)}. Name one.")
        if section in ("finetune", "tasks") and f"grid.{rest}" in settings | flags:
            raise UserError(f"{key} is varied by the grid. Set --config.grid.{rest} instead.")


def _check_kind(config: Config, task: str | None) -> None:
    if config.is_pretraining != (task is None):
        raise UserError("A variant must be a pre-training config, and a task a fine-tuning one.")
    if not config.data.train:
        raise UserError("no corpus is named. Set --config.pretrain.data.train=PATH.")
    if task is None:
        check_settings(keys.settled(config))


def _layered(settings: Settings, flags: Settings, shared: str, own: str) -> Settings:
    """The run's config, then what all its kind share, then the flags for all, then its own."""
    layered = _under(own, settings)
    for changes in (_under(shared, settings), _under(shared, flags), _under(own, flags)):
        layered = keys.overlaid(layered, changes)
    return layered


def _under(prefix: str, settings: Settings) -> Settings:
    start = f"{prefix}."
    return {key.removeprefix(start): x for key, x in settings.items() if key.startswith(start)}


def _names(section: str, settings: Settings) -> list[str]:
    names = list(dict.fromkeys(key.partition(".")[0] for key in _under(section, settings)))
    for name in names:
        if not _NAME.fullmatch(name) or name == "pretrain":
            raise UserError(
                f"{section}: {name!r} cannot name a folder here. Use letters, digits, _ and -, and "
                "not the word pretrain."
            )
    return names


def _grid_points(axes: Settings) -> dict[str, Settings]:
    values = [[keys.checked(key, x) for x in _listed(axes[key], key)] for key in axes]
    points = {}
    for chosen in itertools.islice(itertools.product(*values), MOST_RUNS + 1):
        point = dict(zip(axes, chosen, strict=True))
        name = ",".join(f"{key.rpartition('.')[2]}={x}" for key, x in point.items())
        if (name := re.sub(r"[^\w=,.+-]", "_", name)) in points:
            raise UserError(f"The grid has {name} twice. Give each value once.")
        points[name] = point
    return points


def _listed(value: Any, key: str) -> list[Any]:
    if isinstance(value, str):
        value = [part.strip() for part in value.strip("()[]").split(",") if part.strip()]
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if not items or len(set(map(str, items))) < len(items):
        raise UserError(f"{key} must list one or more different values, such as 1,2,3.")
    return items
