"""`spanbert compare`."""

import argparse
import json
import zlib
from collections.abc import Sequence

from spanbert_jax.cli.quiet import quieten_failed_saves
from spanbert_jax.config import keys
from spanbert_jax.config.files import read_settings
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log, printable
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.sweep import comparison
from spanbert_jax.sweep.comparison import Difference, Side, read_run
from spanbert_jax.sweep.grid import plan_runs
from spanbert_jax.sweep.running import do_runs
from spanbert_jax.training.workdir import Workdir


def compare(arguments: argparse.Namespace) -> None:
    names = arguments.first, arguments.second
    # Each comparison gets a folder of its own, which repeating the command finds again.
    described = json.dumps([names, arguments.config, arguments.overrides], sort_keys=True)
    folder = storage.as_path(
        arguments.workdir or f"runs/compare-{zlib.crc32(described.encode()):08x}"
    )
    if arguments.config:
        workdirs = _fine_tuned(arguments, folder)
    elif arguments.overrides:
        raise UserError("--config.KEY is for fine-tuning two models. Add --config=finetune/TASK.")
    else:
        workdirs = [[Workdir(name)] for name in names]
    sides = [Side(name, list(map(read_run, x))) for name, x in zip(names, workdirs, strict=True)]

    differences, settings = comparison.differences(*sides), comparison.differing_settings(*sides)
    storage.write_bytes(folder / "curves.png", comparison.plot(*sides))
    log.info(f"Wrote {folder / 'curves.png'}")
    if arguments.json:
        metrics = {name: x._asdict() for name, x in differences.items()}
        print(json.dumps({"metrics": metrics, "settings": settings}))
        return
    scores = [[name, *_cells(x)] for name, x in differences.items()]
    changes = [[key, *map(keys.spelled, values)] for key, values in settings.items()]
    parts = [
        f"A: {names[0]}\nB: {names[1]}",
        _aligned([["Metric", "A", "B", "B - A", "95% interval"], *scores]),
        _aligned([["Setting", "A", "B"], *changes]) if changes else "The settings are the same.",
        comparison.verdict(*sides),
    ]
    print(printable("\n\n".join(parts)))


def _fine_tuned(arguments: argparse.Namespace, folder: storage.Path) -> list[list[Workdir]]:
    """A sweep of two variants. Returns each one's work directories."""
    if fixed := sorted(arguments.overrides.keys() & {"init_from", "seed"}):
        raise UserError(
            f"compare sets {fixed[0]} itself. Leave it out; --seeds says how many to run."
        )
    settings = keys.overlaid(read_settings(arguments.config), arguments.overrides)
    config = keys.to_config(settings)
    if config.is_pretraining:
        raise UserError("compare takes a fine-tuning config, as in --config=finetune/TASK.")
    if not config.data.train:
        raise UserError("compare needs labelled data. Set --config.data.train=FILE.")
    variants = {"A": arguments.first, "B": arguments.second}
    for model in variants.values():  # A wrong second name should not wait for the first's runs.
        read_pretrained(model, config.data.tokenizer).check_has_weights("training")
    sweep: keys.Settings = {f"variants.{letter}": model for letter, model in variants.items()}
    sweep |= {f"tasks.{config.task}.{key}": value for key, value in settings.items()}
    indices = plan_runs(sweep | {"seeds": range(arguments.seeds)}, {}, folder)
    quieten_failed_saves()
    do_runs(indices, keep_going=False)  # The comparison needs every run.
    return [[run.workdir for (run,) in indices if run.variant == letter] for letter in variants]


def _cells(found: Difference) -> list[str]:
    digits = 1 if min(abs(found.first), abs(found.second)) >= 10 else 3
    interval = "" if found.low is None else f"{found.low:+.{digits}f} to {found.high:+.{digits}f}"
    return [*(f"{x:.{digits}f}" for x in found[:2]), f"{found.difference:+.{digits}f}", interval]


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
