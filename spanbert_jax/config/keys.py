"""Converts between a `Config` and flat settings such as `{"train.steps": 100}`, checking each."""

import contextlib
import dataclasses
import difflib
import math
import numbers
import os
import types
import typing
from collections.abc import Collection, Mapping
from typing import Any, Literal

from spanbert_jax.config.registry import ARCHITECTURES, TASKS, USER_SECTIONS
from spanbert_jax.config.schema import Config, DataConfig
from spanbert_jax.runtime.errors import UserError

Settings = dict[str, Any]

_CORE: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(Config)
    if dataclasses.is_dataclass(field.type)
}
# While the second key is set, the first one is worked out from it and the data.
DERIVED_FROM = {"train.steps": "train.epochs", "train.warmup_steps": "train.warmup_share"}
_NEAR = 0.8  # The share of letters that a misspelt key has in common with the one that was meant.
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


def unflatten(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree


def all_keys() -> dict[str, dataclasses.Field[Any]]:
    sections = {"": Config, **_CORE, **USER_SECTIONS}
    return {
        f"{name}.{field.name}".lstrip("."): field
        for name, section in sections.items()
        for field in dataclasses.fields(section)
        if field.metadata or (name and name not in _CORE)
    }


def value_of(config: Config, key: str) -> Any:
    section, _, name = key.rpartition(".")
    return getattr(config.section(section) if section else config, name)


def to_settings(config: Config) -> Settings:
    """Every key, also of the sections that the run does not use."""
    unknown = {name: x for name, x in config.user_sections.items() if isinstance(x, dict)}
    settings = {key: value_of(config, key) for key in all_keys()}
    return settings | flatten(unknown) | dict.fromkeys(config.unset)


def used_settings(config: Config) -> Settings:
    """Without the sections of those tasks and other parts that the run does not name."""
    names = {config.task, config.model.architecture, config.train.optimizer, config.train.schedule}
    for parts in (TASKS, ARCHITECTURES):
        names |= {x for name in names & parts.entries.keys() for x in parts.entries[name].sections}
    settings = to_settings(config)
    # A section can name further parts, as objective.losses does.
    lists = [x for key, x in settings.items() if key.partition(".")[0] in names]
    names |= {name for x in lists if isinstance(x, tuple) for name in x}
    used = {"", "model", "data", "train", "checkpoint", "mesh", *names}
    return {key: x for key, x in settings.items() if key.rpartition(".")[0] in used}


def to_config(settings: Settings, stored: bool = False) -> Config:
    """Values may be typed, or text from the command line. Missing keys get their defaults.

    What was `stored` may name a user's parts whose code is not loaded. Their keys stay as they are.
    """
    if any(key.startswith("variants.") for key in settings):
        raise UserError("This config is a sweep. Run `spanbert sweep`, or name one run: FILE:NAME.")
    kinds, known = _CORE | USER_SECTIONS, all_keys()
    values: dict[str, dict[str, Any]] = {name: {} for name in ("", *_CORE)}
    unset = frozenset(key for key in keys_where("automatic") if _is_unset(settings.get(key)))
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        is_unknown = stored and section and section not in kinds
        if key not in unset:
            own = values.setdefault(section, {})
            own[name] = value if is_unknown else checked(key, value, known)
    top = values.pop("")
    top["task"] = top.get("task", TASKS.default).lower()
    if not stored:
        TASKS.entry(top["task"])
    sections = {name: kinds.get(name, dict)(**own) for name, own in values.items()}
    model = sections["model"]
    if ARCHITECTURES.entry(name := model.architecture).sections:
        sections["model"] = dataclasses.replace(model, options=sections[name])
    core = {name: sections.pop(name) for name in _CORE}
    return Config(**top, **core, user_sections=sections, unset=unset)


def changed(config: Config, settings: Settings) -> Config:
    changes = {key: checked(key, value) for key, value in settings.items()}
    config = to_config(to_settings(config) | changes, stored=True)
    config.check_length()
    return config


def with_choices(config: Config, choices: Settings) -> Config:
    """Sets those of these automatic keys that the user has left unset."""
    return changed(config, {key: value for key, value in choices.items() if key in config.unset})


def settled(config: Config) -> Config:
    """Gives the automatic keys that nothing has chosen their defaults."""
    if not config.unset:
        return config
    defaults = {key: value_of(config, key) for key in config.unset}
    length = min(config.data.max_length, config.model.max_positions, DataConfig.max_length)
    return with_choices(config, defaults | {"data.max_length": length})


def keys_where(rule: str) -> dict[str, Any]:
    """The keys that were declared with a rule, such as `free`, and its value for each."""
    return {key: x for key, field in all_keys().items() if (x := field.metadata.get(rule))}


def overlaid(settings: Settings, changes: Settings) -> Settings:
    """Steps that are given outright replace the epochs from which they would be derived."""
    unset: Settings = {}
    for derived, source in DERIVED_FROM.items():
        if derived in changes:
            if not _is_unset(changes.get(source)):
                raise UserError(f"Give either {derived} or {source}, not both.")
            unset[source] = None
    return settings | unset | changes


def differences(stored: Config, wanted: Config, but: Collection[str] = ()) -> list[str]:
    """Describes each key that makes `wanted` another experiment than `stored`."""
    old, new, free = (
        used_settings(stored),
        used_settings(wanted),
        keys_where("may_change_on_resume"),
    )
    for derived, source in DERIVED_FROM.items():
        if new[source] is not None:
            new[derived] = old[derived]
    for key in ("init_from", "data.tokenizer"):
        if old[key] and new[key] and _as_path(old[key]) == _as_path(new[key]):
            new[key] = old[key]
    return [
        f"{key} (was {spelled(old[key])}, now {spelled(new[key])})"
        for key in new
        if key in old and old[key] != new[key] and key not in free and key not in but
    ]


def _as_path(name: str) -> str:
    return os.path.realpath(os.path.expanduser(name))


def spelled(value: Any) -> str:
    if value is None or value == ():
        return "unset"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def checked(key: str, value: Any, known: Mapping[str, dataclasses.Field[Any]] | None = None) -> Any:
    known = known or all_keys()
    if key not in known:
        raise UserError(f"Unknown config key {key}. {_suggestion(key, known)}")
    field = known[key]
    if field.metadata.get("automatic") and _is_unset(value):
        return None
    value = _convert(key, value, field.type)
    least, most = field.metadata.get("minimum"), field.metadata.get("maximum")
    if value is not None and least is not None and value < least:
        raise UserError(f"{key} must be at least {least}, not {value}.")
    if value is not None and most is not None and value > most:
        raise UserError(f"{key} must be at most {most}, not {value}.")
    return value


def _suggestion(key: str, known: Collection[str]) -> str:
    """A key with a slip of the hand, or one in the wrong section."""
    section, _, name = key.lower().rpartition(".")

    def likeness(other: str) -> tuple[float, bool]:
        its_section, _, its_name = other.rpartition(".")
        return difflib.SequenceMatcher(None, name, its_name).ratio(), section == its_section

    if likeness(nearest := max(known, key=likeness))[0] >= _NEAR:
        return f"The nearest one is {nearest}."
    own = [other.partition(".")[2] for other in known if other.startswith(f"{section}.")]
    return f"Those of {section} are {', '.join(own)}." if own else "docs/config.md lists them all."


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in ("", "none"))


def _convert(key: str, value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    unset = _is_unset(value)
    if origin in (types.UnionType, typing.Union):
        return None if unset else _convert(key, value, arguments[0])
    if origin is tuple:
        if (
            isinstance(value, str)
            and not unset
            and (
                arguments[0] is not str
                or key in ("objective.losses", "train.trained_heads", "data.ignored_fields")
            )
        ):
            value = [item.strip() for item in value.strip("()[]").split(",")]
        items = [] if unset else value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(key, item, arguments[0]) for item in items)
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise UserError(f"{key} must be one of {', '.join(arguments)}, not {value!r}.")
        return str(value).lower()
    if kind not in _KINDS:
        raise UserError(f"{key} cannot be a config key. Give it a type such as int or str | None.")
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
