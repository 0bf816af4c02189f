"""Digests of the Python code behind a config, so that a run can tell when that code has changed.

The code consists of the config file, the configs that it loads, and the modules that these import
from outside the installed packages. Comments and formatting do not affect a digest.
"""

import ast
import contextlib
import dataclasses
import hashlib
import importlib.util
import inspect
import linecache
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from spanbert_jax.config import keys, registry
from spanbert_jax.config.schema import Config

_PACKAGE = Path(__file__).resolve().parent.parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


@dataclasses.dataclass(frozen=True)
class UserCode:
    """The source files behind a config.

    Attributes:
      digests: The digest of each file, by its absolute path.
      affects_training: Whether the code does more than choose settings. It does if it defines
        something that the run uses, such as a loss, or if it imports this package's internals.
    """

    digests: Mapping[Path, str] = dataclasses.field(default_factory=dict)
    affects_training: bool = False

    def __or__(self, other: "UserCode") -> "UserCode":
        """Merge two sets of source-file digests. For a file in both, the left digest is kept."""
        return UserCode(
            {**other.digests, **self.digests}, self.affects_training or other.affects_training
        )


def digest_source_files(paths: Iterable[Path]) -> UserCode:
    """Hash some Python files, and all of the user's modules that they import, at any depth.

    Comments and formatting do not count. The result also says if they import this package's
    internals.
    """
    digests: dict[Path, str] = {}
    imports_internals = False
    pending = [(path.resolve(), "") for path in paths]
    while pending:
        path, package = pending.pop()
        if path in digests:
            continue
        # The cache of lines also holds the cells of a notebook, which are not files.
        linecache.checkcache(str(path))
        source = "".join(linecache.getlines(str(path)))
        try:
            tree = ast.parse(source)
        except SyntaxError:  # A module that is never actually imported need not be valid.
            tree = ast.parse(repr(source))
        digests[path] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
        for name in _imported_modules(tree, package):
            spec = _find_module(name)
            if spec is None or not (spec.origin or "").endswith(".py"):
                continue
            imports_internals |= name.startswith(f"{_PACKAGE.name}.")
            module_path = Path(str(spec.origin)).resolve()
            if not _is_installed(module_path):
                is_package = spec.submodule_search_locations is not None
                pending.append((module_path, name if is_package else name.rpartition(".")[0]))
    return UserCode(digests, imports_internals)


def code_of_registered_parts(config: Config) -> UserCode:
    """Hash the source files of the user-defined tasks, losses and so on that a config names."""
    names: set[Any] = set()
    for value in keys.used_settings(config).values():
        names.update(value if isinstance(value, tuple | list) else [value])
    parts = [
        entry.source
        for table in vars(registry).values()
        if isinstance(table, registry.Registry)
        for name, entry in table.entries.items()
        if entry.source is not None and name in names
    ]
    paths = {path for part in parts for path in _defining_files(part) if not _is_installed(path)}
    return UserCode(digest_source_files(paths).digests, affects_training=bool(paths))


def digest_definition(part: type) -> str | None:
    """Return a digest of the files that define a class, and of the user's modules that they import.

    The result is None if the class could change without a change to those files. That is so if it
    comes from a notebook or an installed package, or if it uses an enclosing function's variables.
    """
    paths = set(_defining_files(part))
    methods = [member for base in part.__mro__ for member in vars(base).values()]
    has_closure = any(
        set(method.__code__.co_freevars) - {"__class__"}
        for method in filter(inspect.isfunction, methods)
    )
    if has_closure or not paths or any(_is_installed(x) or not x.is_file() for x in paths):
        return None
    digests = sorted(digest_source_files(paths).digests.values())
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _defining_files(part: Any) -> Iterator[Path]:
    """Yield the files that define a function, or the methods of a class and of its bases."""
    if inspect.isclass(part):
        members = [member for base in part.__mro__ for member in vars(base).values()]
    else:
        members = [inspect.unwrap(part)]
    for function in filter(inspect.isfunction, members):
        if not function.__code__.co_filename.startswith("<"):  # Generated code has no source.
            yield Path(function.__code__.co_filename).resolve()


def _imported_modules(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that some code imports, and of its parent packages.

    Args:
      tree: The parsed code.
      package: The package that relative imports start from, or "" if the code is in none.
    """
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # A relative import may lead nowhere.
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                names = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names = [str(arg.value) for arg in node.args[:1] if isinstance(arg, ast.Constant)]
        for name in names:
            parts = name.split(".")
            yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


def _find_module(name: str) -> ModuleSpec | None:
    """Locate a module without importing it or its parents. Return None if there is none."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent_name, _, last_name = name.rpartition(".")
    if not parent_name:
        return PathFinder.find_spec(name)
    parent = _find_module(parent_name)
    if parent is None or not parent.submodule_search_locations:
        return None
    return PathFinder.find_spec(last_name, list(parent.submodule_search_locations))


def _is_installed(path: Path) -> bool:
    """Return whether a file belongs to Python, to an installed package or to this package."""
    return (
        not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or path.is_relative_to(_STANDARD_LIBRARY)
        or path.is_relative_to(_PACKAGE)
    )
