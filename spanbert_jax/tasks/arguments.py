"""Checks the texts that are passed to a loaded model's methods, which take a string or a list."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.runtime.errors import UserError

Text = str | Sequence[str]


def as_text_list(texts: Text) -> list[str]:
    """Return a string, or any iterable of strings, as a list of strings."""
    refuse_table(texts)
    is_list = isinstance(texts, Iterable) and not isinstance(texts, str | bytes | Mapping)
    items: list[Any] = list(texts) if is_list else [texts]
    for index, text in enumerate(items):
        if not isinstance(text, str):
            raise UserError(
                f"Text {index} is {type(text).__name__}, not a string. Pass a string or a list of "
                "strings."
            )
        check_unicode(text, f"Text {index}")
    return items


def refuse_table(argument: Any) -> None:
    """Raise an error for a DataFrame or a data set, since iterating over it gives no texts."""
    if hasattr(argument, "columns") or hasattr(argument, "column_names"):
        raise UserError(
            f"A {type(argument).__name__} is a whole table. Pass one column of it, as in "
            "table['text']."
        )


def pair_texts(first: Text, second: Text | None) -> list[tuple[str, ...]]:
    """Pair up two lists of texts. A single string is paired with every text on the other side.

    Returns:
      A tuple for each input, which holds just one text if `second` is None.
    """
    left = as_text_list(first)
    if second is None:
        return [(text,) for text in left]
    right = as_text_list(second)
    if isinstance(second, str):
        right *= len(left)
    elif isinstance(first, str):
        left *= len(right)
    if len(left) != len(right):
        raise UserError(
            f"The two lists have {len(left)} and {len(right)} texts, so they cannot be paired. "
            "Pass lists of equal length, or a single string in place of one of them."
        )
    return list(zip(left, right, strict=True))


def unwrap_if_single(results: Any, texts: Text, second_texts: Text | None = None) -> Any:
    """Return the only result if the caller passed single strings, and otherwise all results."""
    is_single = isinstance(texts, str) and isinstance(second_texts, str | None)
    return results[0] if is_single else results
