"""Generates the manual's pages on the commands and the config keys.

Run `make reference` after changing a flag, a key or the description of either.
"""

import argparse
import ast
import dataclasses
import inspect
import itertools
import textwrap
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from spanbert_jax.cli.arguments import build_parser
from spanbert_jax.cli.descriptions import COMMANDS, PROGRAM
from spanbert_jax.config.declaration import LARGEST_SIZE
from spanbert_jax.config.schema import Config

FOLDER = Path(__file__).parent.parent / "docs/reference"

_NOTICE = "<!-- This page is generated from the source by `make reference`. Do not edit it. -->"
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "`true` or `false`"}
_LIST_NAMES = {int: "a list of whole numbers", float: "a list of numbers", str: "a list"}
_RULE_LABELS = {
    "automatic": "automatic",
    "fixed_by": "taken from `init_from`",
    "may_change_on_resume": "may change on resuming",
    "may_change_after_training": "may change after training",
}

_CONFIG_INTRODUCTION = """\
# Config keys

A config holds all the settings of a run. `--config` names a built-in one, such as `tiny` or
`finetune/entities`, and `--config.KEY=VALUE` changes any of its keys:

```sh
spanbert train --config=tiny --config.masking.rate=0.3 --config.train.steps=1000
```

Put commas between the items of a list. An empty value, or `none`, unsets a key.

You can also write a config as a Python file. Its function `get_config()` returns an
`ml_collections.ConfigDict`, which needs only the keys that you change. This one starts from a
built-in config:

```py
import spanbert_jax


def get_config():
    config = spanbert_jax.load_config("base")
    config.masking.rate = 0.3
    return config
```

Use it with `--config=FILE`. If `get_config` takes an argument, pass it with
`--config=FILE:ARGUMENT`.

## How to read this page

Each key's *default* is the value that it has when nothing sets it. The defaults are the paper's
recipe for a base model. The other [built-in configs](../../configs) change some of them.

Some keys have labels:

- **Automatic.** If you leave the key unset, a run may choose its value from the model or the data.
  The default applies if it does not.
- **Taken from `init_from`.** The key describes a part of the model. When a run loads that part from
  a trained model, it gets the key's value from there too.
- **May change on resuming.** You can resume an interrupted run with another value. The same holds
  for the keys of other tasks. A change to any other key makes it a different run,
  which needs its own work directory or [`--amend`](commands.md#spanbert-train).
- **May change after training.** `evaluate`, `predict`, `score` and `export` accept another value,
  as in `--config.data.max_length=256`.

The keys of a sweep are described in [the guide to sweeps](../guides/sweeps.md).

## General keys"""


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    """Return the parser of each command, by the command's name."""
    actions = build_parser()._actions
    (commands,) = (action for action in actions if isinstance(action, argparse._SubParsersAction))
    return commands.choices


def commands_page() -> Iterator[str]:
    """Yield the paragraphs of the page on the commands."""
    parsers = command_parsers()
    yield "# Commands"
    yield _wrap(f"Everything is done with one program, `spanbert`. {PROGRAM.details[0]}")
    yield from map(_wrap, PROGRAM.details[1:])
    yield "[Config keys](config.md) lists the keys. `spanbert --version` names the release."
    rows = [f"| [`{name}`](#spanbert-{name}) | {COMMANDS[name].summary} |" for name in parsers]
    yield "\n".join(["| Command | What it does |", "|---|---|", *rows])

    for name, parser in parsers.items():
        description = COMMANDS[name]
        yield f"## `spanbert {name}`"
        yield from map(_wrap, [description.summary, *description.details])
        yield f"```sh\n{description.format_examples()}\n```"
        for group in parser._action_groups:
            if actions := [action for action in group._group_actions if action.dest != "help"]:
                yield f"**{group.title[0].upper()}{group.title[1:]}**"
                yield "\n".join(map(_describe_flag, actions))


def config_page() -> Iterator[str]:
    """Yield the paragraphs of the page on the config keys."""
    defaults = Config()
    yield _CONFIG_INTRODUCTION
    yield from _describe_keys(defaults, prefix="")
    for field in dataclasses.fields(Config):
        if dataclasses.is_dataclass(field.type):
            yield f"## `{field.name}`"
            yield inspect.getdoc(field.type)
            yield from _describe_keys(getattr(defaults, field.name), prefix=f"{field.name}.")


def generated_pages() -> dict[Path, str]:
    """Return the Markdown of each generated page, by the path at which it belongs."""
    pages = {"commands.md": commands_page(), "config.md": config_page()}
    return {FOLDER / name: "\n\n".join([*page, _NOTICE]) + "\n" for name, page in pages.items()}


def _describe_flag(action: argparse.Action) -> str:
    """Return an item of a Markdown list that describes a flag or a positional argument."""
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    if not action.option_strings:
        spelling = value
    elif action.nargs == 0:
        spelling = action.option_strings[0]
    else:
        spelling = f"{action.option_strings[0]}={value}"
    required = " (required)" if action.required else ""
    return _wrap(f"- `{spelling}`{required}: {action.help.replace('%%', '%')}.", indent="  ")


def _describe_keys(section: Any, prefix: str) -> Iterator[str]:
    """Yield a heading, a description and a line of facts for each key of a config section."""
    docstrings = _field_docstrings(type(section))
    for field in dataclasses.fields(section):
        if not field.metadata:  # Only the fields that `key` declares are config keys.
            continue
        if field.name not in docstrings:
            raise ValueError(f"{prefix}{field.name} needs a docstring directly under its field.")
        yield f"### `{prefix}{field.name}`"
        yield docstrings[field.name]
        facts = [f"**Default:** {_format_default(getattr(section, field.name))}."]
        if values := _describe_values(field):
            facts.append(f"**Values:** {values}.")
        if labels := [label for rule, label in _RULE_LABELS.items() if field.metadata[rule]]:
            facts.append(f"*{'; '.join(labels).capitalize()}.*")
        yield "\n".join(facts)


def _field_docstrings(section_type: type) -> dict[str, str]:
    """Return the docstring under each field of a dataclass, which only its source has."""
    docstrings = {}
    for base in filter(dataclasses.is_dataclass, reversed(section_type.__mro__)):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for pair in itertools.pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = inspect.cleandoc(text)
    return docstrings


def _format_default(value: Any) -> str:
    """Return a key's default value as it would be written in a flag."""
    if value is None or value == ():
        return "unset"
    if isinstance(value, tuple):
        return f"`{','.join(map(str, value))}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _describe_values(field: dataclasses.Field[Any]) -> str | None:
    """Describe the type and the limits of a key, or return None if it takes any text."""
    value_type = field.type
    if typing.get_origin(value_type) in (types.UnionType, typing.Union):
        value_type = typing.get_args(value_type)[0]
    origin, arguments = typing.get_origin(value_type), typing.get_args(value_type)
    if origin is Literal:
        *others, last = (f"`{choice}`" for choice in arguments)
        return f"{', '.join(others)} or {last}"
    if origin is tuple:
        return _LIST_NAMES[arguments[0]]
    name = _TYPE_NAMES.get(value_type)
    minimum, maximum = field.metadata["minimum"], field.metadata["maximum"]
    if minimum is None:
        return name
    if maximum in (None, LARGEST_SIZE):  # No real model comes near the latter.
        return f"{name}, at least {minimum:,}"
    return f"{name} from {minimum:,} to {maximum:,}"


def _wrap(paragraph: str, indent: str = "") -> str:
    """Wrap a paragraph at the manual's line length, indenting all lines but the first."""
    return textwrap.fill(paragraph, 120, subsequent_indent=indent, break_on_hyphens=False)


if __name__ == "__main__":
    for path, markdown in generated_pages().items():
        path.write_text(markdown, encoding="utf-8")
        print(f"Wrote {path}")
