"""The registries of what a config can name: tasks, architectures, schemes, losses and optimisers.

A built-in part registers itself when its folder or module is imported. A user's part is registered
by a decorator in their config file.
"""

import dataclasses
import functools
import importlib
import inspect
import operator
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

PRETRAIN = "pretrain"  # The value of the key `task` for pre-training, which is not a `Task`.

# The dataclass of each config section that a user's part has declared, by the part's name.
USER_SECTIONS: dict[str, type] = {}

# A user's part gives its name to a config section and to a module of the model, so it cannot have
# the name of one of ours.
_RESERVED_NAMES = (
    "task",
    "seed",
    "init_from",
    "cache_dir",
    "model",
    "data",
    "train",
    "checkpoint",
    "mesh",
    "sections",
    "unset",
    "seeds",
    "variants",
    "tasks",
    "encoder",
    "decoder",
    "head",
    "cls",
    "classifier",
    "pooler",
    "mlm",
    "sbo",
    "nsp",
)


class Entry(NamedTuple):
    """One registered part.

    Attributes:
      implementation: The function or class. A built-in one may be given as "module:name", so that
        JAX is not imported until the part is used. With `selected_by`, it is a dict of those.
      sections: The names of the config sections that the part uses.
      flags: The flags that a task adds to `spanbert predict`, each with its argparse options.
      is_users: Whether a user registered the part, as opposed to this package.
      selected_by: The config key whose value selects among several implementations, if any.
      adapter: The class that this package uses in place of a user's own, if it needs one.
    """

    implementation: Any
    sections: tuple[str, ...] = ()
    flags: Mapping[str, dict[str, Any]] = {}
    is_users: bool = False
    selected_by: str | None = None
    adapter: Any = None

    @property
    def source(self) -> Any:
        """The function or class that a user registered, or None for a built-in part."""
        return self.implementation if self.is_users else None


class Registry:
    """The parts that one config key can name."""

    def __init__(self, key: str, decorator: str | None, home: str | None) -> None:
        """Create an empty registry.

        Args:
          key: The config key, for messages.
          decorator: The name of the public decorator with which users add a part, if there is one.
          home: The module that registers the built-in parts, or the package whose folders do. It
            is imported when the registry is first read.
        """
        self._key, self._decorator, self._home = key, decorator, home
        self._entries: dict[str, Entry] = {}
        self._default = ""

    def add(
        self,
        name: str,
        implementation: Any,
        *,
        sections: Sequence[str] = (),
        flags: Mapping[str, dict[str, Any]] = {},
        is_default: bool = False,
        selected_by: str | None = None,
    ) -> None:
        """Register one of this package's own tasks, architectures or other parts under a name.

        The other arguments are described in `Entry`.
        """
        self._entries[name] = Entry(implementation, tuple(sections), flags, False, selected_by)
        if is_default:
            self._default = name

    def add_decorated(self, source: Any, common_keys: Mapping[str, Any] = {}) -> None:
        """Register a decorated function or class under its own name.

        Args:
          source: The function or class. Its keyword-only arguments that have defaults become the
            keys of a config section.
          common_keys: The defaults of keys that the section has even if `source` does not take
            them, such as a loss's weight.
        """
        if source.__module__ == self._home:
            self.add(source.__name__, source)
            return
        name = name_of(source)
        earlier = self.entries.get(name)
        section = _section_from_arguments(source, common_keys)
        reserved = {*_RESERVED_NAMES, *TASKS.built_in_names(), *ARCHITECTURES.built_in_names()}
        needs_free_name = section is not None or inspect.isclass(source)
        if name in self.built_in_names() or (needs_free_name and name in reserved):
            raise UserError(
                f"The name {name} is the package's own. Rename your function or class "
                f"{source.__name__}."
            )
        if section and name in USER_SECTIONS and not earlier:
            raise UserError(
                f"Another of your functions or classes already has the config section {name}. "
                f"Rename {source.__name__}."
            )
        if earlier and _fingerprint(earlier.implementation) != _fingerprint(source):
            log.warning(f"{self._key}={name} is redefined, for every config that names it.")
        if section:
            USER_SECTIONS[name] = section
        self._entries[name] = Entry(source, (name,) if section else (), is_users=True)

    @property
    def entries(self) -> dict[str, Entry]:
        """Everything that is registered, such as all tasks or all optimisers, by name."""
        if self._home:
            _import_built_in_parts(self._home)
        return self._entries

    @property
    def default(self) -> str:
        """The name of the entry, such as an architecture, that a config gets if it names none."""
        return self._default if self.entries else ""

    def built_in_names(self) -> set[str]:
        """Return the names of this package's own entries, and of their config sections."""
        built_in = {name: entry for name, entry in self.entries.items() if not entry.is_users}
        return {*built_in, *(section for entry in built_in.values() for section in entry.sections)}

    def entry(self, name: str) -> Entry:
        """Return the entry with this name, or raise a `UserError` that lists the known names."""
        if name in self.entries:
            return self.entries[name]
        if self.entries:
            message = f"{self._key} must be one of {', '.join(self.entries)}, not {name!r}."
        else:
            message = f"{self._key} names {name!r}, which is not defined."
        if self._decorator:
            message += (
                f" To add your own, decorate it with spanbert_jax.{self._decorator} in your config "
                "file."
            )
        raise UserError(message)

    def __getitem__(self, name: str) -> Any:
        """Return the function or class that is registered under a name.

        If a config key selects among several classes, this is the first of them. They must have
        the same class attributes. Use `configured` to get the one that a config selects.
        """
        implementation = self.entry(name).adapter or self.entry(name).implementation
        if isinstance(implementation, dict):
            implementation = next(iter(implementation.values()))
        if isinstance(implementation, str):
            return pkgutil.resolve_name(implementation)
        return implementation

    def configured(self, name: str, config: Any) -> Callable[..., Any]:
        """Return the named function or class, with its config keys bound as arguments."""
        entry = self.entry(name)
        if entry.selected_by:
            choice = operator.attrgetter(entry.selected_by)(config)
            return pkgutil.resolve_name(entry.implementation[choice])
        if entry.is_users and entry.sections:
            values, taken = dataclasses.asdict(config.section(name)), key_arguments(self[name])
            return functools.partial(self[name], **{key: values[key] for key in taken})
        return self[name]


TASKS = Registry("task", "task", "spanbert_jax.tasks")
TASKS.add(PRETRAIN, None, sections=["masking", "objective"], is_default=True)
ARCHITECTURES = Registry("model.architecture", "architecture", "spanbert_jax.models")
SCHEMES = Registry("masking.scheme", "masking_scheme", "spanbert_jax.masking.schemes")
LOSSES = Registry("objective.losses", "pretraining_loss", None)
OPTIMIZERS = Registry("train.optimizer", "optimizer", "spanbert_jax.training.optimizers")
SCHEDULES = Registry("train.schedule", "schedule", "spanbert_jax.training.optimizers")


def task_names() -> list[str]:
    """Return the names of all the fine-tuning tasks, including those that a user has registered."""
    return [name for name in TASKS.entries if name != PRETRAIN]


def task_flags() -> dict[str, dict[str, Any]]:
    """Return the flags that any task adds to `spanbert predict`, each with its argparse options."""
    return {
        flag: options for entry in TASKS.entries.values() for flag, options in entry.flags.items()
    }


def name_of(source: Any) -> str:
    """Return a function's name, or a class's name in snake case: `span_length` for `SpanLength`."""
    if not inspect.isclass(source):
        return source.__name__
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", source.__name__).lower()


@functools.cache
def _import_built_in_parts(home: str) -> None:
    """Import a module and any packages in it, so that their tasks or models get registered."""
    for module in pkgutil.iter_modules(getattr(importlib.import_module(home), "__path__", [])):
        if module.ispkg:
            importlib.import_module(f"{home}.{module.name}")


def key_arguments(source: Any) -> dict[str, inspect.Parameter]:
    """Return the arguments of a function or class that are config keys, by name.

    These are the keyword-only arguments that have defaults.
    """
    function = source.__init__ if inspect.isclass(source) else source
    return {
        name: parameter
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
    }


def _section_from_arguments(source: Any, common_keys: Mapping[str, Any]) -> type | None:
    """Return a dataclass of a part's config keys, or None if it has none."""
    fields = {name: (name, type(default), default) for name, default in common_keys.items()}
    for name, parameter in key_arguments(source).items():
        is_annotated = parameter.annotation is not parameter.empty
        field_type = parameter.annotation if is_annotated else type(parameter.default)
        fields[name] = name, field_type, parameter.default
    if not fields:
        return None
    return dataclasses.make_dataclass(source.__name__, fields.values(), frozen=True)


def _fingerprint(source: Any) -> list[Any]:
    """Return a value that is equal for two functions or classes if they have the same code."""
    members = vars(source).values() if inspect.isclass(source) else [source]
    return [
        (function.__code__, [repr(cell.cell_contents) for cell in function.__closure__ or ()])
        for function in filter(inspect.isfunction, members)
    ]
