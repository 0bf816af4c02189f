"""Imports run one way, from the top of this list down."""

import ast

from tests.harness import ROOT

LAYERS = [
    {"__main__"},
    {"cli", "__init__"},
    {"sweep"},
    {"runs", "api"},
    {"tasks"},
    {"interop"},
    {"training"},
    {"data", "model", "caches"},
    {"masking", "config_files", "model_folder", "hosts"},
    {"masking_schemes"},
    {"config_keys", "storage", "console"},
    {"config"},
    {"errors", "__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("spanbert_jax"):
            yield from (f"{node.module}.{name.name}".split(".")[1] for name in node.names)


def test_imports_run_one_way():
    package = ROOT / "spanbert_jax"
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        for imported in set(imported_parts(path)) - {part}:
            assert DEPTH[imported] > DEPTH[part], f"{path} imports {imported}"
