"""The `spanbert compare` command."""

import argparse
import json
import zlib
from collections.abc import Sequence

from spanbert_jax.cli.quiet import quieten_failed_saves
from spanbert_jax.config import keys
from spanbert_jax.config.files import code_behind, read_settings
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import escape_control_characters, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.sweep import comparison
from spanbert_jax.sweep.comparison import Side
from spanbert_jax.sweep.grid import plan_runs
from spanbert_jax.sweep.running import do_runs
from spanbert_jax.sweep.scores import Difference, decimals_for, read_run
from spanbert_jax.sweep.staleness import StalenessChecker
from spanbert_jax.training.workdir import Workdir

_PLOT_FILE = "curves.png"
_JSON_FIELDS = ("first", "second", "difference", "low", "high")


def compare(arguments: argparse.Namespace) -> None:
    """Run `spanbert compare`: print two runs' differences in metrics and settings, and plot them.

    With `--config`, the two arguments are models, and each is first fine-tuned with several seeds.
    """
    names = arguments.first, arguments.second
    # Each comparison gets its own folder, which the same command finds again.
    command = json.dumps([names, arguments.config, arguments.overrides], sort_keys=True)
    default_folder = f"runs/compare-{zlib.crc32(command.encode()):08x}"
    folder = storage.as_path(arguments.workdir or default_folder)
    outputs.check_reports(folder, [_PLOT_FILE])
    if arguments.config:
        workdirs_by_side = _fine_tune_both(arguments, folder)
    elif arguments.overrides:
        raise UserError(
            "--config.KEY applies only when compare fine-tunes two models. Add "
            "--config=finetune/TASK, or leave it out to compare two finished runs."
        )
    else:
        workdirs_by_side = [[Workdir(name)] for name in names]
    first, second = (
        Side(name, [read_run(workdir) for workdir in workdirs])
        for name, workdirs in zip(names, workdirs_by_side, strict=True)
    )

    differences = comparison.compare_metrics(first, second)
    settings = comparison.differing_settings(first, second)
    verdict = comparison.reach_verdict(first, second)
    outputs.write_report(folder / _PLOT_FILE, comparison.plot_curves(first, second))
    log.info(f"Wrote {folder / _PLOT_FILE}")
    if arguments.json:
        metrics = {
            metric: {field: getattr(difference, field) for field in _JSON_FIELDS}
            for metric, difference in differences.items()
        }
        conclusion = {"seeds": len(first.runs), "better": verdict.better}
        print(json.dumps({"metrics": metrics, "settings": settings, **conclusion}))
        return
    score_rows = [
        [metric, *_format_cells(difference)] for metric, difference in differences.items()
    ]
    setting_rows = [[key, *map(keys.format_value, values)] for key, values in settings.items()]
    paragraphs = [
        f"A: {names[0]}\nB: {names[1]}",
        _align_columns([["Metric", "A", "B", "B - A", "95% interval"], *score_rows]),
        _align_columns([["Setting", "A", "B"], *setting_rows])
        if settings
        else "The settings are the same.",
        verdict.text,
    ]
    print(escape_control_characters("\n\n".join(paragraphs)))


def _fine_tune_both(arguments: argparse.Namespace, folder: storage.Path) -> list[list[Workdir]]:
    """Fine-tune the two models given to `spanbert compare`, once for each seed, under `folder`.

    Return two lists of work directories, one for each model, in the order of the seeds.
    """
    if reserved := sorted(arguments.overrides.keys() & {"init_from", "seed"}):
        raise UserError(
            f"compare sets {reserved[0]} itself, so leave out --config.{reserved[0]}. Name the two "
            "models as arguments, and the number of seeds with --seeds."
        )
    settings = keys.overlay_settings(read_settings(arguments.config), arguments.overrides)
    config = keys.to_config(settings)
    if config.is_pretraining:
        raise UserError("compare takes a fine-tuning config. Use --config=finetune/TASK.")
    if not config.data.train:
        raise UserError("compare needs labelled data. Set --config.data.train=FILE.")
    models = {"A": arguments.first, "B": arguments.second}
    for model in models.values():  # Report a wrong second name before the first model trains.
        read_pretrained(model, config.data.tokenizer).check_has_weights("training")
    sweep: keys.Settings = {f"variants.{letter}": model for letter, model in models.items()}
    sweep |= {f"tasks.{config.task}.{key}": value for key, value in settings.items()}
    jobs = plan_runs(sweep | {"seeds": range(arguments.seeds)}, {}, folder)
    quieten_failed_saves()
    # The comparison needs every run, so it ends at the first failure.
    do_runs(jobs, StalenessChecker(code_behind(arguments.config)), keep_going=False)
    return [[run.workdir for (run,) in jobs if run.variant == letter] for letter in models]


def _format_cells(difference: Difference) -> list[str]:
    """Format two runs' scores, their difference and its 95% interval as four table cells."""
    decimals = decimals_for(difference.first, difference.second)
    interval = ""
    if difference.low is not None:
        interval = f"{difference.low:+.{decimals}f} to {difference.high:+.{decimals}f}"
    return [
        f"{difference.first:.{decimals}f}",
        f"{difference.second:.{decimals}f}",
        f"{difference.difference:+.{decimals}f}",
        interval,
    ]


def _align_columns(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells as lines of text, padded so that the columns line up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
