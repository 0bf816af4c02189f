"""Reading a sweep's description from its config file, or from `--vary` and `--against`."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from spanbert_jax.config import keys
from spanbert_jax.config.files import code_behind, read_settings, short_name
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.user_code import UserCode, code_of_registered_parts
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.sweep.grid import SWEEP_KEYS, Variant, expand_grid

_DEFAULT_SEEDS = (0, 1, 2)


class Sweep(NamedTuple):
    """What a command line asks a sweep to do.

    Attributes:
      name: The default name of the sweep's folder.
      settings: The sweep keys that its config file sets.
      flags: The sweep keys that `--config.KEY` flags set.
      variants: The variants that `--vary` and `--against` describe, by name.
      code: The source files that all runs depend on.
    """

    name: str
    settings: Settings
    flags: Settings
    variants: dict[str, Variant]
    code: UserCode


def read_sweep(config: str, flags: Settings, vary: Sequence[str], against: Sequence[str]) -> Sweep:
    """Return the sweep that the flags of `spanbert sweep` describe.

    Args:
      config: A sweep's config, or a pre-training config from which the variants are made.
      flags: The values of the `--config.KEY` flags.
      vary: The values of `--vary`, such as "masking.rate=0.15,0.3".
      against: The names of further pre-training configs.
    """
    settings = read_settings(config)
    if any(map(_is_sweep_key, settings)):
        if vary or against:
            raise UserError(
                f"{config} already describes a sweep, but --vary and --against make one from a "
                "pre-training config. Leave them out, or name a config such as tiny."
            )
        name, variants, code = short_name(config), {}, code_behind(config)
    elif not (vary or against or "seeds" in flags):
        raise UserError(
            "This config describes a single run. Say what to compare it with, as in "
            "--vary=masking.rate=0.15,0.3 or --against=FILE, or run it with `spanbert train`."
        )
    else:
        shared = {key: value for key, value in flags.items() if not _is_sweep_key(key)}
        variants = _make_variants([config, *against], _parse_axes(vary, shared))
        flags = {f"pretrain.{key}" if key in shared else key: flags[key] for key in flags}
        settings = {"seeds": _DEFAULT_SEEDS, "control": next(iter(variants))}
        name, code = f"{short_name(config)}-sweep", UserCode()

    for key in [key for key in flags if key.startswith("tasks.") and key.count(".") == 1]:
        task_config, flags = flags[key], {k: value for k, value in flags.items() if k != key}
        settings = {k: value for k, value in settings.items() if not k.startswith(f"{key}.")}
        settings |= {f"{key}.{k}": value for k, value in read_settings(task_config).items()}
        code |= code_behind(task_config)
    return Sweep(name, settings, flags, variants, code)


def _is_sweep_key(key: str) -> bool:
    """Return whether a key belongs to a sweep, and not to a single run."""
    return key.partition(".")[0] in SWEEP_KEYS


def _parse_axes(vary: Sequence[str], shared: Settings) -> Settings:
    """Return the values that each `--vary` flag lists, by config key.

    `shared` has the keys that flags set for all variants, which cannot also be varied.
    """
    axes: Settings = {}
    for text in vary:
        key, _, values = text.removeprefix("config.").partition("=")
        if not values:
            raise UserError(
                f"--vary={text} lists no values. Write it as in --vary=masking.rate=0.15,0.3."
            )
        if key in axes or key in shared:
            raise UserError(f"{key} is given twice. List all of its values in one --vary flag.")
        axes[key] = values.split("|") if "|" in values else values
    if "seed" in axes | shared:
        raise UserError("A sweep sets each run's seed. List the seeds as in --config.seeds=0,1,2.")
    return axes


def _make_variants(configs: list[str], axes: Settings) -> dict[str, Variant]:
    """Return a variant for each config with each combination of the varied keys' values."""
    loaded = _load_configs(configs)
    variants = {}
    for name, (point_name, point) in itertools.product(loaded, expand_grid(axes).items()):
        name_parts = [name if len(loaded) > 1 or not point else "", point_name]
        settings = keys.overlay_settings(loaded[name].settings, point)
        variants[",".join(filter(None, name_parts))] = loaded[name]._replace(settings=settings)
    return variants


def _load_configs(configs: list[str]) -> dict[str, Variant]:
    """Run some pre-training configs, and return them by the names of their rows in the table.

    All runs share one process. So two files must not register different code under one name, since
    the later one would silently replace the earlier one.
    """
    variants, registered = {}, {}
    for name in configs:
        if short_name(name) in variants:
            raise UserError(f"Two configs would both be called {short_name(name)}. Rename one.")
        settings = read_settings(name)
        config = keys.to_config(settings)
        if not config.is_pretraining:
            raise UserError(
                f"{name} is a fine-tuning config, but --vary and --against compare pre-training "
                "runs. To vary fine-tuning settings, use a grid such as --config=sweeps/grid:TASK."
            )
        variants[short_name(name)] = Variant(settings, code_behind(name))
        registered[name] = config, code_of_registered_parts(config)
    for name, (config, code) in registered.items():
        if others := code_of_registered_parts(config).digests.keys() - code.digests.keys():
            raise UserError(
                f"{min(others)} registers a loss, masking scheme or other part under a name that "
                f"{name} also uses. Rename the function or class in one of the two files."
            )
    return variants
