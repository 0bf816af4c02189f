"""What a config can name: tasks, architectures, masking schemes, losses, optimisers, schedules.

Ours register themselves from their own folder or file, and a user's from their config file.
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

# The dataclass of each config section that a part has declared.
USER_SECTIONS: dict[str, type] = {}
# A user's part gives its name to a section of the config and to a module of the model.
_RESERVED = (
    "task seed init_from cache_dir model data train checkpoint mesh sections unset seeds variants "
    "tasks encoder decoder head cls classifier pooler mlm sbo nsp"
)


class Entry(NamedTuple):
    implementation: Any  # Or "module:name", which spares JAX's import until the part is used.
    sections: tuple[str, ...]
    flags: Mapping[str, dict[str, Any]]  # That it adds to `predict`, with argparse's options.
    source: Any  # A user's own function or class.
    selected_by: str | None = None


class Registry:
    def __init__(self, key: str, decorator: str | None, home: str | None) -> None:
        """`home` is the module that registers ours, or the package whose folders do."""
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
        """Registers one of ours."""
        self._entries[name] = Entry(implementation, tuple(sections), flags, None, selected_by)
        self._default = name if is_default else self._default

    def add_own(self, source: Any, implementation: Any = None, has_keys: bool = True) -> None:
        """Registers a user's function or class. Its keyword-only arguments become config keys."""
        if source.__module__ == self._home:
            self.add(source.__name__, source)
            return
        name = name_of(source)
        earlier, section = self.entries.get(name), _section_of(source) if has_keys else None
        ours = {*_RESERVED.split(), *TASKS.our_names(), *ARCHITECTURES.our_names()}
        if name in self.our_names() or (name in ours and (section or inspect.isclass(source))):
            raise UserError(f"The name {name} is the package's own. Give yours another name.")
        if section and name in USER_SECTIONS and not earlier:
            raise UserError(f"The config has a section {name} already. Give yours another name.")
        if earlier and _definition(earlier.source) != _definition(source):
            log.warning(f"{self._key}={name} is redefined, for every config that names it.")
        sections = {name: section} if section else {}
        USER_SECTIONS.update(sections)
        self._entries[name] = Entry(implementation or source, tuple(sections), {}, source)

    @property
    def entries(self) -> dict[str, Entry]:
        if self._home:
            _import_home(self._home)
        return self._entries

    @property
    def default(self) -> str:
        return self._default if self.entries else ""

    def our_names(self) -> set[str]:
        """With those of their sections."""
        ours = {name: entry for name, entry in self.entries.items() if entry.source is None}
        return {*ours, *(section for entry in ours.values() for section in entry.sections)}

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            known = f"must be one of {', '.join(self.entries)}, not" if self.entries else "has no"
            how = (
                f" To add one, decorate it with spanbert_jax.{self._decorator} in your config file."
            )
            raise UserError(f"{self._key} {known} {name!r}.{how * bool(self._decorator)}")
        return self.entries[name]

    def __getitem__(self, name: str) -> Any:
        found = self.entry(name).implementation
        found = next(iter(found.values())) if isinstance(found, dict) else found
        return pkgutil.resolve_name(found) if isinstance(found, str) else found

    def configured(self, name: str, config: Any) -> Callable[..., Any]:
        """The function or class, given the keys of its own section."""
        entry = self.entry(name)
        if entry.selected_by:
            variant = operator.attrgetter(entry.selected_by)(config)
            return pkgutil.resolve_name(entry.implementation[variant])
        has_keys = entry.source and name in entry.sections
        own = dataclasses.asdict(config.section(name)) if has_keys else {}
        return functools.partial(entry.source or self[name], **own)


TASKS = Registry("task", "task", "spanbert_jax.tasks")
ARCHITECTURES = Registry("model.architecture", None, "spanbert_jax.models")
SCHEMES = Registry("masking.scheme", "masking_scheme", "spanbert_jax.masking.schemes")
LOSSES = Registry("objective.losses", "pretraining_loss", None)
OPTIMIZERS = Registry("train.optimizer", "optimizer", "spanbert_jax.training.optimizers")
SCHEDULES = Registry("train.schedule", "schedule", "spanbert_jax.training.optimizers")

PRETRAIN = "pretrain"  # The value of the key `task` for pre-training, which is not a `Task`.
TASKS.add(PRETRAIN, None, sections=["masking", "objective"], is_default=True)


def task_names() -> list[str]:
    """Return the names of all the fine-tuning tasks, including those that a user has registered."""
    return [name for name in TASKS.entries if name != PRETRAIN]


def task_flags() -> dict[str, dict[str, Any]]:
    """Those that any task adds to `predict`. Several may have the same one."""
    return {flag: x for entry in TASKS.entries.values() for flag, x in entry.flags.items()}


def name_of(source: Any) -> str:
    """A function's own name, and `span_length` for the class `SpanLength`."""
    if not inspect.isclass(source):
        return source.__name__
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", source.__name__).lower()


@functools.cache
def _import_home(name: str) -> None:
    for found in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
        if found.ispkg:
            importlib.import_module(f"{name}.{found.name}")


def _section_of(source: Any) -> type | None:
    function = source.__init__ if inspect.isclass(source) else source
    fields = [
        (name, type(x.default) if x.annotation is x.empty else x.annotation, x.default)
        for name, x in inspect.signature(function, eval_str=True).parameters.items()
        if x.kind is x.KEYWORD_ONLY and x.default is not x.empty
    ]
    return dataclasses.make_dataclass(source.__name__, fields, frozen=True) if fields else None


def _definition(source: Any) -> list[Any]:
    """The same each time that one config file is run with one argument."""
    functions = vars(source).values() if inspect.isclass(source) else [source]
    return [
        (x.__code__, [repr(cell.cell_contents) for cell in x.__closure__ or ()])
        for x in filter(inspect.isfunction, functions)
    ]
