"""Converts between a `Config` and flat settings such as `{"train.steps": 100}`, checking each."""

import dataclasses
import difflib
import os
from collections.abc import Collection, Mapping
from typing import Any

from spanbert_jax.config.registry import ARCHITECTURES, PRETRAIN, TASKS, USER_SECTIONS
from spanbert_jax.config.schema import Config, DataConfig, ModelConfig
from spanbert_jax.config.values import convert_value, means_unset
from spanbert_jax.runtime.errors import UserError

Settings = dict[str, Any]

_BUILT_IN_SECTIONS: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(Config)
    if dataclasses.is_dataclass(field.type)
}
# Every run uses these sections. The empty name stands for the keys that are in no section.
_COMMON_SECTIONS = ("", "model", "data", "train", "checkpoint", "mesh")
# While the second key of a pair is set, the first is computed from it and from the data.
DERIVED_FROM = {"train.steps": "train.epochs", "train.warmup_steps": "train.warmup_share"}
# How similar an unknown key must be to a known one, from 0 to 1, to count as a misspelling of it.
_MIN_SIMILARITY = 0.8


def flatten(nested: Mapping[str, Any]) -> Settings:
    """Turn nested dicts such as `{"train": {"steps": 5}}` into `{"train.steps": 5}`."""
    settings = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            settings.update({f"{name}.{key}": leaf for key, leaf in flatten(value).items()})
        else:
            settings[name] = value
    return settings


def unflatten(settings: Settings) -> dict[str, Any]:
    """Turn settings such as `{"train.steps": 5}` into `{"train": {"steps": 5}}`."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def all_keys() -> dict[str, dataclasses.Field[Any]]:
    """Return the dataclass field of every known config key, by the key's full name."""
    sections = {"": Config, **_BUILT_IN_SECTIONS, **USER_SECTIONS}
    return {
        f"{name}.{field.name}".lstrip("."): field
        for name, section in sections.items()
        for field in dataclasses.fields(section)
        if field.metadata or name in USER_SECTIONS
    }


def keys_with_rule(rule: str) -> dict[str, Any]:
    """Return the keys that are declared with a rule such as `fixed_by`, and its value for each."""
    rules = {key: field.metadata.get(rule) for key, field in all_keys().items()}
    return {key: value for key, value in rules.items() if value}


def value_of(config: Config, key: str) -> Any:
    """Return the value of a key such as "train.steps"."""
    section, _, name = key.rpartition(".")
    return getattr(config.section(section) if section else config, name)


def to_settings(config: Config) -> Settings:
    """Return the value of every key. A key that the run has yet to choose has the value None."""
    settings = {key: value_of(config, key) for key in all_keys()}
    unloaded_sections = {
        name: section for name, section in config.user_sections.items() if isinstance(section, dict)
    }
    return settings | flatten(unloaded_sections) | dict.fromkeys(config.unset)


def used_settings(config: Config) -> Settings:
    """Return the config's settings, without the sections of other tasks and architectures."""
    names = {config.task, config.model.architecture, config.train.optimizer, config.train.schedule}
    for registry in (TASKS, ARCHITECTURES):
        for name in names & registry.entries.keys():
            names.update(registry.entries[name].sections)
    if config.is_pretraining:
        names.update(config.objective.losses)
        names.update({config.masking.scheme} - _BUILT_IN_SECTIONS.keys())
    sections = {*_COMMON_SECTIONS, *names}
    settings = to_settings(config)
    return {key: value for key, value in settings.items() if key.rpartition(".")[0] in sections}


def to_config(settings: Settings, stored: bool = False) -> Config:
    """Check some settings, and return them as a `Config`. Missing keys get their defaults.

    Args:
      settings: The values, which may have their proper types or be text from the command line.
      stored: Whether the settings come from a saved run or model. They may then name a user's task
        or other part whose code is not loaded, and its keys are kept without being checked.
    """
    if any(key.startswith("variants.") for key in settings):
        raise UserError(
            "This config describes a sweep of several runs. Run it with `spanbert sweep`, or name "
            "one of its runs as in --config=FILE:NAME."
        )
    section_types, known_keys = _BUILT_IN_SECTIONS | USER_SECTIONS, all_keys()
    unset = frozenset(key for key in keys_with_rule("automatic") if means_unset(settings.get(key)))
    values: dict[str, dict[str, Any]] = {name: {} for name in ("", *_BUILT_IN_SECTIONS)}
    for key, value in settings.items():
        if key in unset:
            continue
        section, _, name = key.rpartition(".")
        is_unloaded = stored and section and section not in section_types
        values.setdefault(section, {})[name] = (
            value if is_unloaded else check_value(key, value, known_keys)
        )

    top_level = values.pop("")
    top_level["task"] = top_level.get("task", PRETRAIN).lower()
    if not stored:
        TASKS.entry(top_level["task"])
    sections = {name: section_types.get(name, dict)(**fields) for name, fields in values.items()}
    if not stored or sections["model"].architecture in ARCHITECTURES.entries:
        sections["model"] = _with_architecture_options(sections["model"], sections)
    built_in = {name: sections.pop(name) for name in _BUILT_IN_SECTIONS}
    return Config(**top_level, **built_in, user_sections=sections, unset=unset)


def with_changes(config: Config, settings: Settings) -> Config:
    """Return a copy of the config with some keys set to new values, which are checked."""
    changes = {key: check_value(key, value) for key, value in settings.items()}
    config = to_config(to_settings(config) | changes, stored=True)
    config.check_length()
    return config


def with_choices(config: Config, choices: Settings) -> Config:
    """Return the config with the chosen values filled in for those keys that are still unset."""
    return with_changes(
        config, {key: value for key, value in choices.items() if key in config.unset}
    )


def with_defaults(config: Config) -> Config:
    """Give defaults to the keys that a run may choose but that nothing has set or chosen yet."""
    if not config.unset:
        return config
    defaults = {key: value_of(config, key) for key in config.unset}
    length = min(config.data.max_length, config.model.max_positions, DataConfig.max_length)
    return with_choices(config, defaults | {"data.max_length": length})


def overlay_settings(settings: Settings, changes: Settings) -> Settings:
    """Return the settings with some changes applied on top.

    A change that gives a number of steps also unsets the epochs or the fraction from which that
    number would otherwise be computed.
    """
    unset: Settings = {}
    for derived, source in DERIVED_FROM.items():
        if derived in changes:
            if not means_unset(changes.get(source)):
                raise UserError(f"Give either {derived} or {source}, not both.")
            unset[source] = None
    return settings | unset | changes


def describe_differences(stored: Config, wanted: Config, but: Collection[str] = ()) -> list[str]:
    """Describe each key whose value makes `wanted` a different experiment from `stored`.

    Keys that may change when a run resumes are ignored, and so are those in `but`.
    """
    old, new = used_settings(stored), used_settings(wanted)
    ignored = {*keys_with_rule("may_change_on_resume"), *but}
    ignored |= {derived for derived, source in DERIVED_FROM.items() if new[source] is not None}
    for key in ("init_from", "data.tokenizer"):
        if old[key] and new[key] and _real_path(old[key]) == _real_path(new[key]):
            ignored.add(key)
    return [
        f"{key} (was {format_value(old[key])}, now {format_value(new[key])})"
        for key in new
        if key in old and old[key] != new[key] and key not in ignored
    ]


def format_value(value: Any) -> str:
    """Return a key's value as text for a message, in the form that a flag would give it."""
    if value is None or value == ():
        return "unset"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def check_value(
    key: str, value: Any, known: Mapping[str, dataclasses.Field[Any]] | None = None
) -> Any:
    """Return a value converted to its key's type, after checking the key and the value's range.

    Args:
      key: The full name of the key.
      value: The value, which may be text from the command line.
      known: The result of `all_keys()`, to save computing it for each of many keys.
    """
    known = known or all_keys()
    if (parent := key.rpartition(".")[0]) in known:
        raise UserError(f"{parent} is a key, not a section, so {key} cannot be set by itself.")
    if key not in known:
        raise UserError(f"Unknown config key {key}. {_suggest_key(key, known)}")
    field = known[key]
    if field.metadata.get("automatic") and means_unset(value):
        return None
    if normalize := field.metadata.get("normalize"):
        value = normalize(value)
    value = convert_value(key, value, field.type)
    minimum, maximum = field.metadata.get("minimum"), field.metadata.get("maximum")
    if value is not None and minimum is not None and value < minimum:
        raise UserError(f"{key} must be at least {minimum}, not {value}.")
    if value is not None and maximum is not None and value > maximum:
        raise UserError(f"{key} must be at most {maximum}, not {value}.")
    return value


def _with_architecture_options(model: ModelConfig, sections: Mapping[str, Any]) -> ModelConfig:
    """Copy the sections of a model's architecture into its config, from which it is built."""
    for name in ARCHITECTURES.entry(model.architecture).sections:
        if name in USER_SECTIONS:
            values = dataclasses.asdict(sections.get(name) or USER_SECTIONS[name]())
            model = dataclasses.replace(model, user_options=tuple(values.items()))
        else:
            model = dataclasses.replace(model, options=sections[name])
    return model


def _real_path(name: str) -> str:
    """Return a path with `~` and symbolic links resolved."""
    return os.path.realpath(os.path.expanduser(name))


def _suggest_key(key: str, known: Collection[str]) -> str:
    """Return a sentence that helps with an unknown key: the key it resembles, or its section's."""
    section, _, name = key.lower().rpartition(".")

    def similarity(other: str) -> tuple[float, bool]:
        """Return how alike a known key's name is to the unknown one, and if the section matches."""
        other_section, _, other_name = other.rpartition(".")
        return difflib.SequenceMatcher(None, name, other_name).ratio(), section == other_section

    nearest = max(known, key=similarity)
    if similarity(nearest)[0] >= _MIN_SIMILARITY:
        return f"The nearest one is {nearest}."
    if names := [other.partition(".")[2] for other in known if other.startswith(f"{section}.")]:
        return f"The keys of {section} are {', '.join(names)}."
    return "docs/reference/config.md lists all the keys."
