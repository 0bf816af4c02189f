"""Converts between a `Config` and flat settings such as `{"train.steps": 100}`, checking each."""

import contextlib
import dataclasses
import difflib
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from spanbert_jax.config import Config
from spanbert_jax.errors import UserError

Settings = dict[str, Any]

_SECTIONS: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(Config)
    if dataclasses.is_dataclass(field.type)
}
KEYS: dict[str, dataclasses.Field[Any]] = {
    **{field.name: field for field in dataclasses.fields(Config) if field.name not in _SECTIONS},
    **{
        f"{name}.{field.name}": field
        for name, section in _SECTIONS.items()
        for field in dataclasses.fields(section)
    },
}
# While the second key is set, the first one is worked out from it and the data.
DERIVED_FROM = {"train.steps": "train.epochs", "train.warmup_steps": "train.warmup_share"}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def flatten(nested: Mapping[str, Any]) -> Settings:
    settings = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            settings.update({f"{name}.{key}": leaf for key, leaf in flatten(value).items()})
        else:
            settings[name] = value
    return settings


def to_settings(config: Config) -> Settings:
    return flatten(dataclasses.asdict(config))


def to_config(settings: Settings) -> Config:
    """Values may be typed, or text from the command line. Missing keys get their defaults."""
    if any(key.startswith("variants.") for key in settings):
        raise UserError("This config is a sweep. Run `spanbert sweep`, or name one run: FILE:NAME.")
    values: dict[str, dict[str, Any]] = {name: {} for name in ("", *_SECTIONS)}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        value = checked(key, value)
        values[section][name] = value
    sections = {name: section(**values[name]) for name, section in _SECTIONS.items()}
    return Config(**values[""], **sections)


def changed(config: Config, settings: Settings) -> Config:
    return to_config(to_settings(config) | settings)


def overlaid(settings: Settings, changes: Settings) -> Settings:
    """Steps that are given outright replace the epochs from which they would be derived."""
    unset: Settings = {}
    for derived, source in DERIVED_FROM.items():
        if derived in changes:
            if changes.get(source) is not None:
                raise UserError(f"Give either {derived} or {source}, not both.")
            unset[source] = None
    return settings | unset | changes


def differences(stored: Config, wanted: Config) -> list[str]:
    """Describes each key that makes `wanted` another experiment than `stored`."""
    old, new = to_settings(stored), to_settings(wanted)
    for derived, source in DERIVED_FROM.items():
        if new[source] is not None:
            new[derived] = old[derived]
    for key in ("init_from", "data.tokenizer"):
        if old[key] and new[key] and _as_path(old[key]) == _as_path(new[key]):
            new[key] = old[key]
    return [
        f"{key} (was {_spell(old[key])}, now {_spell(new[key])})"
        for key, field in KEYS.items()
        if old[key] != new[key] and not field.metadata["free"]
    ]


def _as_path(name: str) -> str:
    return os.path.realpath(os.path.expanduser(name))


def _spell(value: Any) -> str:
    if value is None or value == ():
        return "unset"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def checked(key: str, value: Any) -> Any:
    if key not in KEYS:
        raise UserError(f"Unknown config key {key}. The nearest one is {_nearest_key(key)}.")
    field = KEYS[key]
    value = _convert(key, value, field.type)
    least, most = field.metadata["least"], field.metadata["most"]
    if value is not None and least is not None and value < least:
        raise UserError(f"{key} must be at least {least}, not {value}.")
    if value is not None and most is not None and value > most:
        raise UserError(f"{key} must be at most {most}, not {value}.")
    return value


def _nearest_key(key: str) -> str:
    def likeness(known: str) -> float:
        # The last part counts twice, which finds a key that was put in the wrong section.
        pairs = [(key, known), (key.rpartition(".")[2], known.rpartition(".")[2])]
        return sum(difflib.SequenceMatcher(None, a.lower(), b).ratio() for a, b in pairs)

    return max(KEYS, key=likeness)


def _convert(key: str, value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    unset = value is None or (isinstance(value, str) and value.lower() in ("", "none"))
    if origin is types.UnionType:
        return None if unset else _convert(key, value, arguments[0])
    if origin is tuple:
        if isinstance(value, str) and arguments[0] is int and not unset:
            value = value.strip("()[]").split(",")
        items = [] if unset else value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(key, item, arguments[0]) for item in items)
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise UserError(f"{key} must be one of {', '.join(arguments)}, not {value!r}.")
        return str(value).lower()
    converted = _convert_scalar(value, kind)
    if converted is None:
        raise UserError(f"{key} must be {_KINDS[kind]}, not {value!r}.")
    return converted


def _convert_scalar(value: Any, kind: type) -> Any:
    if kind is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if kind is bool:
        return _BOOLEANS.get(str(value).lower())
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            number = float(value)
            if math.isfinite(number) and (kind is float or number.is_integer()):
                return kind(number)
    return None
