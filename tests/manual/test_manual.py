"""Runs the manual's examples. pages.py says which blocks are run, and how a page marks them."""

import json
import re
import shlex

import pytest

from tests.harness import ROOT, run_apart, run_here
from tests.manual.pages import find_pages, is_excerpt, read_blocks
from tests.manual.reader import Reader
from tests.public_data import redirected_to, write_public_data

BLOCKS = [block for page in find_pages() for block in read_blocks(page)]


@pytest.fixture(scope="module")
def public_data(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    write_public_data(real_data, folder)
    with redirected_to(folder):
        yield folder


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({block.page for block in BLOCKS if block.is_run}))
def test_the_examples_run_and_print_what_is_shown(page, public_data, tmp_path):
    reader = Reader(tmp_path, public_data)
    for block in read_blocks(page):
        if outcome := reader.follow(block):
            problem = outcome.problem(block)
            assert not problem, f"{block.place} {problem}:\n{outcome.printed}"


def test_each_python_example_that_prints_shows_its_output():
    examples = [block for block in BLOCKS if block.is_run and block.language == "python"]
    assert not [x.place for x in examples if re.search(r"\bp?print\(", x.code) and not x.output]


def test_excerpts_are_in_their_files():
    quoted = [
        (block, ROOT / block.marks["excerpt"]) for block in BLOCKS if "excerpt" in block.marks
    ]
    assert not [x.place for x, path in quoted if not is_excerpt(x.code, path.read_text())]


def test_the_reader_finds_the_mistakes_in_a_page(tmp_path):
    examples = [
        ("<!-- file: a.txt -->\n```text\none\ntwo\n```", "not run"),
        ("```bash\nN=1\ncat > b.py <<EOF\nprint($N + 1)\nEOF\n```", None),
        ("```bash\nhead -n $N \\\n  a.txt\npython b.py | cat\n```\n```text\none\n2\n```", None),
        ("```bash\nspanbert --help | head -n 1\n```\n\n```text\nusage: ...\n```", None),
        ("```bash\nspanbert train --config=none | cat\n```", "failed"),
        ("```bash\nspanbert train --config=none\n```\n```text\nerror: ...\n```", None),
        ("```bash\nfalse\ntrue\n```", "failed"),
        ("```python\nx = 3\nprint(x)\n```\n<!-- varies -->\n```text\n4\n```", None),
        ("```python\nprint(x)\n```\n```text\n4\n```", "printed something else than the page shows"),
        ("```python\nprint(y)\n```", "failed"),
    ]
    (page := tmp_path / "page.md").write_text("\n\nSome prose.\n\n".join(x for x, _ in examples))
    reader = Reader(tmp_path, tmp_path)
    for block, (_, problem) in zip(read_blocks(page), examples, strict=True):
        outcome = reader.follow(block)
        assert (outcome.problem(block) if outcome else "not run") == problem, outcome


@pytest.mark.slow
def test_the_experiment_on_spans_runs_each_task(public_data, tmp_path, capsys):
    words = ["sweep", f"--config=sweeps/spans:{public_data}/github/dbamman/litbank"]
    words += ["--config.seeds=0", f"--workdir={tmp_path}", "--index=6"]
    words += [f"--config.{kind}.train.steps=2" for kind in ("pretrain", "finetune")]
    assert run_here(*words) == 0
    printed = capsys.readouterr().out
    (row,) = re.findall(r"^\| spans_sbo .*", printed, re.MULTILINE)
    header = re.search(r"^\| Variant .*", printed, re.MULTILINE)[0]
    cells = zip(header.split("|"), row.split("|"), strict=True)
    scores = {name.split()[0]: cell for name, cell in cells if name.strip()}
    for task in ("probe_entities", "probe_coref", "entities", "squad"):
        assert 0 <= float(scores[task]) <= 100


def test_a_sixth_masking_scheme_from_a_config_file(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert run_here("inspect", "--config=examples/own_scheme.py", "--count=9", "--json") == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    masked = [x for row in rows for a, b in row["spans"] for x in row["tokens"][a:b]]
    assert len(masked) > 20
    assert not any(piece.startswith("▁") for piece in masked)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("page", "workdir", "train", "valid", "is_good"),
    [
        (
            "docs/guides/adapting.md",
            "runs/medical",
            *("text/books/train", "text/books/valid"),
            lambda x: x["mlm_loss"] <= 5.5 and x["selection_accuracy"] >= 31,
        ),
        (
            "docs/guides/coreference.md",
            "runs/coref",
            "coref/litbank/train,coref/ontogum/train,coref/ontogum_more/train,"
            "coref/gap/gap-development.tsv",
            "coref/litbank/dev",
            lambda x: x["conll_f1"] >= 70 and x["b_cubed_precision"] >= 70,
        ),
    ],
)
def test_a_guides_whole_run_reaches_its_figure(
    page, workdir, train, valid, is_good, real_data, tmp_path
):
    code = "".join(block.code for block in read_blocks(page)).replace("\\\n", " ")
    words = shlex.split(re.search(f"(?m)^spanbert train .*--workdir={workdir} .*", code)[0])
    words += [
        f"--config.data.train={','.join(str(real_data / x) for x in train.split(','))}",
        f"--config.data.valid={real_data / valid}",
    ]
    environment = {"PYTHONPATH": str(ROOT), "XLA_FLAGS": None}
    run_apart(words[1:], environment=environment, cwd=tmp_path)
    assert is_good(json.loads((tmp_path / workdir / "results.json").read_text()))
