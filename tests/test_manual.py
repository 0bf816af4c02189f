"""Runs the `bash` and `python` blocks of the manual. Blocks marked `sh` need a TPU or full data."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import ROOT, run_apart, run_here

SHORT = ["--config.train.steps=2", "--config.train.batch_size=4"]
SMALL = ["--config.model.num_layers=1", "--config.model.hidden_size=48"]


def blocks_of(page):
    return re.findall(r"```(bash|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands_in(code):
    code = code.replace("\\\n", " ").replace("python launch/train.py", "spanbert train")
    for line in code.replace("=configs/", f"={ROOT}/configs/").splitlines():
        yield line, shlex.split(line, comments=True)


def shortened(words):
    if "--trial" in words:
        return words
    words = [x for x in words if not re.match(r"--config.train.(epochs|steps|batch)", x)] + SHORT
    if f"--config={ROOT}/configs/base.py" in words:
        words += [*SMALL, "--config.data.max_length=32", "--config.data.vocab_size=600"]
    if {"--config=finetune/coref:fast", "--config.init_from=answerdotai/ModernBERT-base"} & {
        *words
    }:
        words += ["--config.init_from=google/bert_uncased_L-2_H-128_A-2"]
    return words


@pytest.fixture(scope="module")
def little_data(real_data, tmp_path_factory):
    """The beginnings of the files that the manual names."""
    folder = tmp_path_factory.mktemp("data")

    def copies(pattern):
        for path in sorted(real_data.glob(pattern))[:2]:
            copy = folder / path.relative_to(real_data)
            copy.parent.mkdir(parents=True, exist_ok=True)
            yield Path(shutil.copyfile(path, copy))

    for pattern in (
        "text/books/train/*",
        "text/books/valid/2*",
        "relation/sem*/*",
        "glue/S*/*.tsv",
        "entities/bc5cdr/*",
    ):
        for path in real_data.glob(pattern):
            (copy,) = copies(str(path.relative_to(real_data)))
            copy.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:100]))
    for copy in [*copies("qa/squad1/*"), *copies("qa/xquad/*zh.dev*")]:
        article = json.loads(copy.read_text())["data"][0]
        copy.write_text(json.dumps({"data": [{"paragraphs": article["paragraphs"][:2]}]}))
    assert [*copies("coref/litbank/train/*"), *copies("coref/litbank/dev/*emma*")]
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{x}.md"
            for x in ("adapting", "coreference", "entities", "extending", "finetuning", "python")
        ),
    ],
)
def test_the_examples_run(page, little_data, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(little_data)
    for name in ("docs", "examples", "LICENSE"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks_of(page):
        if language == "python":
            exec(code, names)
            continue
        for line, words in commands_in(code):
            if words[:1] == ["spanbert"]:
                assert run_here(*(shortened(words) if "train" in words else words)[1:]) == 0, line
            elif words and words[0] != "make":  # CI itself runs the make targets.
                subprocess.run(line, shell=True, check=True)
    assert list(tmp_path.glob("runs/*/results.json"))


def test_a_sixth_masking_scheme_from_a_config_file(tmp_path, monkeypatch, capsys):
    (_, source), (_, command) = blocks_of("docs/ablations.md")
    (tmp_path / "word_ends.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    assert run_here(*command.split()[1:], "--count=9", "--json") == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    masked = [x for row in rows for a, b in row["spans"] for x in row["tokens"][a:b]]
    assert len(masked) > 20
    assert not any(piece.startswith("▁") for piece in masked)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("page", "is_good"),
    [
        ("docs/adapting.md", lambda x: x["mlm_loss"] <= 5.65 and x["sbo_loss"] <= 6.70),
        ("docs/coreference.md", lambda x: x["conll_f1"] >= 70 and x["b_cubed_precision"] >= 70),
    ],
)
def test_a_guides_whole_run_reaches_its_figure(page, is_good, real_data, tmp_path):
    (tmp_path / "data").symlink_to(real_data)
    _, words = next(commands_in(blocks_of(page)[0][1]))
    environment = {"PYTHONPATH": str(ROOT), "XLA_FLAGS": None}
    run_apart(words[1:], environment=environment, cwd=tmp_path)
    assert is_good(json.loads(next(tmp_path.glob("runs/*/results.json")).read_text()))
