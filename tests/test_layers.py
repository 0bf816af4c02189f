"""Imports run one way, and shared code names no task and no architecture."""

import ast
import graphlib
import itertools
import re

import pytest

from spanbert_jax.config.registry import ARCHITECTURES, TASKS
from tests.harness import ROOT, run_apart

PACKAGE = ROOT / "spanbert_jax"
LAYERS = [
    {"__main__"},
    {"cli", "__init__", "spacy_component", "beam"},
    {"sweep", "labelling", "spacy_worker"},
    {"runs", "api"},
    {"hub"},
    {"trained", "prediction"},
    {"pretraining"},
    {"tasks"},
    {"training", "formats"},
    {"document"},
    {"inference"},
    {"data", "models"},
    {"masking", "tokenizers"},
    {"migrations"},
    {"config"},
    {"runtime", "__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
# These folders are about particular tasks by their nature.
EXEMPT = [PACKAGE / name for name in ("config", "formats", "migrations", "pretraining")]
# These are other people's names, or a released key, and not references to a part of ours.
ALLOWED = {
    "__init__.py": {"bert"},  # Where the public Encoder lives.
    "data/tfds.py": {"glue"},
    "data/phrases.py": {"entities"},  # spaCy's, for masking.
    "masking/schemes.py": {"entities"},
    "tokenizers/published.py": {"bert", "distilbert", "modernbert", "roberta"},  # Their classes.
    "hub/origin.py": {"bert"},  # In the name of a file.
    # The classes of their results.
    "api.py": {"classification", "coref", "entities", "extraction", "glue", "qa", "relation"},
    "spacy_component.py": {"coref", "entities"},
    "spacy_worker.py": {"classification", "coref", "entities", "extraction", "glue"},
    "cli/arguments.py": {"entities", "qa"},  # In the help.
    "cli/descriptions.py": {"bert", "roberta"}
    | {"classification", "coref", "entities", "extraction", "qa", "relation"},
    "labelling/distilling.py": {"classification", "glue"},  # GLUE has no recipe for a student.
    "labelling/suggesting.py": {"entities"},  # The kind of file that a first round reads.
    "cli/convert.py": {"entities"},
    # Kinds of annotation.
    "document.py": {"relation"},
    "tasks/inspection.py": {"entities", "relation"},
}


def part_folders():
    """The folder of each shipped task and architecture, by its name."""
    folders = {}
    for registry in (TASKS, ARCHITECTURES):
        for name, entry in registry.entries.items():
            if entry.implementation and not entry.is_users:
                module = registry[name].__module__
                folders[name] = PACKAGE.joinpath(*module.split(".")[1:3])
    return folders


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("spanbert_jax"):
            yield from (f"{node.module}.{name.name}".split(".")[1:] for name in node.names)


def parts_named(source):
    """In identifiers, strings and imports. Comments and docstrings may give examples."""
    tree, folders = ast.parse(source), part_folders()
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    words = set(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", ast.unparse(tree).replace("SpanBERT", "")))
    paths = {PACKAGE.joinpath(*parts[:2]) for parts in imported(source)}
    return {x for x, folder in folders.items() if x in map(str.lower, words) or folder in paths}


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for other in {parts[0] for parts in imported(path.read_text())} - {part}:
            assert DEPTH[other] > DEPTH[part], f"{path} imports {other}"


def test_shared_code_names_no_task_and_no_architecture():
    named = {
        str(path.relative_to(PACKAGE)): parts_named(path.read_text())
        for path in PACKAGE.rglob("*.py")
        if not set(path.parents) & {*EXEMPT, *part_folders().values()}
    }
    assert {path: parts for path, parts in named.items() if parts} == ALLOWED


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ('is_ours = task == "qa"', {"qa"}),
        ("size = config.coref.rounds", {"coref"}),
        ("def import_bert(): ...", {"bert"}),
        ("from spanbert_jax.tasks.classification.formats import Texts", {"glue", "classification"}),
        ('"""As in BERT."""\nimport spanbert_jax', set()),
    ],
)
def test_the_check_for_named_parts_finds_them(source, named):
    assert parts_named(source) == named


def test_no_modules_import_each_other():
    modules = {
        ".".join(x.relative_to(PACKAGE).with_suffix("").parts): x for x in PACKAGE.rglob("*.py")
    }
    graph = {
        name: {".".join(x) for parts in imported(path.read_text()) for x in (parts, parts[:-1])}
        for name, path in modules.items()
    }
    assert modules.keys() <= set(graphlib.TopologicalSorter(graph).static_order())


def test_formats_and_tasks_can_be_imported_without_jax():
    parts = (PACKAGE.glob(f"tasks/**/{name}.py") for name in ("task", "decoding", "metrics"))
    paths = itertools.chain(PACKAGE.glob("formats/**/[!_]*.py"), *parts)
    names = ", ".join(".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths)
    program = f"import sys, {names}, spanbert_jax.tasks.predict; print('jax' in sys.modules)"
    assert run_apart([], program=("-c", program)) == "False\n"


def test_importing_changes_no_global_state():
    program = """
import csv, importlib.util, logging, os, pkgutil, signal, sys, threading, warnings
import fsspec, flax.nnx, grain, jax, matplotlib.figure, optax, orbax.checkpoint, tokenizers
def state():
    loggers = [logging.getLogger(name) for name in ("", "absl", "gcsfs", "spanbert")]
    return repr([
        [(x.level, x.handlers, x.filters, x.propagate) for x in loggers], fsspec.config.conf,
        dict(os.environ), jax.config.values, csv.field_size_limit(), threading.excepthook,
        sys.unraisablehook, signal.getsignal(signal.SIGTERM),
    ])
before = state()
import spanbert_jax
skipped = {"spanbert_jax.__main__", "spanbert_jax.beam"}  # Beam itself sets up logging.
if not importlib.util.find_spec("spacy"):  # Only these modules need the spacy extra.
    skipped |= {"spanbert_jax.spacy_component", "spanbert_jax.spacy_worker"}
for module in pkgutil.walk_packages(spanbert_jax.__path__, "spanbert_jax."):
    if module.name not in skipped:
        importlib.import_module(module.name)
assert state() == before, (before, state())
"""
    assert run_apart([], program=("-c", program)) == ""
