"""Finds the Python files that a user's config needs, without running any of them.

Like the launcher, this module uses only the standard library.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

# The launcher uploads this package anyway.
_OUR_PACKAGE = "spanbert_jax"


def files_needed_by(configs: Sequence[Path], search_path: Sequence[Path]) -> set[Path]:
    """Return the config files, the modules that they import and the configs that they name.

    Imports are followed to any depth, including those inside functions. Installed packages are
    not included, since they are not in the folders that are searched.

    Args:
      configs: The config files, as absolute paths.
      search_path: The folders in which to look for modules and named configs, beside the folder
        of each config.
    """
    found: set[Path] = set()
    pending = [(config, (config.parent, *search_path)) for config in configs]
    while pending:
        path, folders = pending.pop()
        if path in found:
            continue
        found.add(path)
        for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
            pending += [(module, folders) for module in _imported_files(node, path, folders)]
            for config in _named_files(node, (path.parent, *folders)):
                pending.append((config, (config.parent, *folders)))
    return found


def _imported_files(node: ast.AST, importer: Path, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that a node of `importer`'s syntax tree runs, if the node is an import."""
    names = []
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        if node.level:
            folders = list(importer.parents)[node.level - 1 : node.level]
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
        names = [str(value.value) for value in node.args[:1] if isinstance(value, ast.Constant)]
    for parts in (name.split(".") for name in names):
        if parts[0] == _OUR_PACKAGE:
            continue
        for folder in folders:
            for part in parts:  # Importing a module also runs the packages that hold it.
                candidates = (folder / f"{part}.py", folder / part / "__init__.py")
                yield from filter(Path.is_file, candidates)
                folder = folder / part


def _named_files(node: ast.AST, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the Python files that a string such as "other.py:tiny" may name in these folders."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        name = node.value.partition(":")[0]
        if name.endswith(".py") and "\n" not in name and not Path(name).is_absolute():
            candidates = (Path(os.path.abspath(folder / name)) for folder in folders)
            yield from filter(os.path.isfile, candidates)
