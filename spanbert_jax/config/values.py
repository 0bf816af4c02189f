"""Converts a value from a config file or from the command line to the type of its key."""

import contextlib
import math
import numbers
import os
import types
import typing
from typing import Any, Literal

from spanbert_jax.runtime.errors import UserError

# Lists of names, which a flag gives with commas between them. Other lists of strings hold paths,
# which may contain commas, so they are split later.
_LISTS_OF_NAMES = ("objective.losses", "train.trained_heads", "data.ignored_fields")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def means_unset(value: Any) -> bool:
    """Return whether a value unsets its key: it is None, an empty string or the word "none"."""
    return value is None or (isinstance(value, str) and value.lower() in ("", "none"))


def convert_value(key: str, value: Any, value_type: Any) -> Any:
    """Return a value as the given type, or raise a `UserError` that names its key.

    The type is int, float, bool, str or a `Literal`, or a tuple or an optional of one of those.
    """
    origin, type_arguments = typing.get_origin(value_type), typing.get_args(value_type)
    if origin in (types.UnionType, typing.Union):
        return None if means_unset(value) else convert_value(key, value, type_arguments[0])
    if origin is tuple:
        item_type = type_arguments[0]
        splits_at_commas = item_type is not str or key in _LISTS_OF_NAMES
        items = _as_items(value, splits_at_commas)
        return tuple(convert_value(key, item, item_type) for item in items)
    if origin is Literal:
        if str(value).lower() not in type_arguments:
            raise UserError(f"{key} must be one of {', '.join(type_arguments)}, not {value!r}.")
        return str(value).lower()
    if value_type not in _TYPE_NAMES:
        raise UserError(
            f"{key} has a type that a config key cannot have. Annotate its argument as int, float, "
            "bool or str, or as one of those | None."
        )
    converted = _convert_scalar(value, value_type)
    if converted is None:
        raise UserError(f"{key} must be {_TYPE_NAMES[value_type]}, not {value!r}.")
    return converted


def _as_items(value: Any, splits_at_commas: bool) -> list[Any]:
    """Return the items of a value that was given for a list: a list, one item, or text."""
    if means_unset(value):
        return []
    if isinstance(value, str) and splits_at_commas:
        return [item.strip() for item in value.strip("()[]").split(",")]
    return list(value) if isinstance(value, list | tuple) else [value]


def _convert_scalar(value: Any, value_type: type) -> Any:
    """Return a value as an int, float, bool or str, or None if it cannot be one."""
    if value_type is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if value_type is bool:
        return _BOOLEANS.get(str(value).lower())
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            number = float(value)
            if math.isfinite(number) and (value_type is float or number.is_integer()):
                return value_type(number)
    return None
