"""Reading the value of `train.phases`, which is text in a flag or a list of dicts in a file."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from spanbert_jax.config.values import convert_value, means_unset
from spanbert_jax.runtime.errors import UserError

_EXAMPLE = "'share=0.8 max_length=64; batch_size=32'"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhaseConfig:
    """The settings of one phase. A setting that is None has the same value as in the whole run.

    Attributes:
      steps: The phase's length in steps.
      share: The phase's length as a fraction of `train.steps`.
      max_length: Takes the place of `data.max_length`.
      batch_size: Takes the place of `train.batch_size`.
      weights: Takes the place of `data.weights`.
      masking_rate: Takes the place of `masking.rate`.
    """

    steps: int | None = None
    share: float | None = None
    max_length: int | None = None
    batch_size: int | None = None
    weights: tuple[float, ...] | None = None
    masking_rate: float | None = None


def parse_phases(value: Any) -> list[PhaseConfig]:
    """Return the phases that a value of `train.phases` lists, or raise a `UserError`."""
    if means_unset(value):
        return []
    items = value.strip("; ").split(";") if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        raise UserError(f"train.phases must be a list of dicts, or text such as {_EXAMPLE}.")
    phases = [_parse_phase(item, number) for number, item in enumerate(items, 1)]
    for number, phase in enumerate(phases, 1):
        lengths = [length for length in (phase.steps, phase.share) if length is not None]
        if (
            len(lengths) > 1
            or min(lengths, default=1) <= 0
            or not (lengths or number == len(items))
        ):
            raise UserError(
                f"train.phases: phase {number} needs one length above 0. Give either steps, or "
                "share for a fraction of train.steps. Only the last phase may have neither."
            )
    return phases


def format_phases(phases: Iterable[PhaseConfig]) -> str | None:
    """Return phases as the text that a flag would give, or None if there are none."""

    def format_phase(phase: PhaseConfig) -> str:
        """Return the settings of one phase as NAME=VALUE pairs with spaces between them."""
        return " ".join(
            f"{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in dataclasses.asdict(phase).items()
            if value is not None
        )

    return "; ".join(filter(None, map(format_phase, phases))) or None


def normalize_phases(value: Any) -> str | None:
    """Return a value of `train.phases` in the one form in which it is stored and compared."""
    return format_phases(parse_phases(value))


def _parse_phase(item: Any, number: int) -> PhaseConfig:
    """Convert one phase, given as a dict or as NAME=VALUE pairs, to the types of its settings."""
    place = f"train.phases: phase {number}"
    if isinstance(item, str):
        pairs = [word.split("=") for word in item.split()]
        if any(len(pair) != 2 or not pair[1] for pair in pairs):
            raise UserError(
                f"{place} is {item.strip()!r}. Write NAME=VALUE pairs with spaces between them, "
                f"and semicolons between the phases, as in {_EXAMPLE}."
            )
    elif isinstance(item, Mapping) or hasattr(item, "to_dict"):
        pairs = [list(pair) for pair in item.items()]
    else:
        raise UserError(f"{place} must be a dict such as {{'share': 0.8, 'max_length': 64}}.")
    types = {field.name: field.type for field in dataclasses.fields(PhaseConfig)}
    settings = {}
    for name, value in pairs:
        if name not in types or name in settings:
            raise UserError(
                f"{place} has an unknown or repeated setting, {name}. A phase may set each of "
                f"{', '.join(types)} once. Put a semicolon between two phases."
            )
        settings[name] = convert_value(f"{place}: {name}", value, types[name])
    return PhaseConfig(**settings)
