"""No command changes a file that it did not write, and every output holds what its name says."""

import argparse
import bz2
import csv
import gzip
import json
import lzma
import shutil

import pyarrow.parquet
import pytest
from backports import zstd

from spanbert_jax.cli.arguments import build_parser
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.errors import UserError
from tests.harness import flags, printed, refusal, run_here
from tests.stored.samples import STORED

DATA = STORED / "v3/data"
ABSTRACTS = DATA / "abstracts.jsonl"
ONNX_MODEL = STORED / "v3/extraction/onnx"
USER_CONTENT = b'{"note": "The user wrote this."}\n'

PREDICT = ["predict", f"--model={ONNX_MODEL}", f"--input={DATA}/story.txt"]
SUGGEST = ["suggest", f"--model={ONNX_MODEL}", f"--input={ABSTRACTS}", "--count=2"]
CONVERT = ["convert", f"--input={ABSTRACTS}"]
EXPORT = ["export", f"--model={STORED}/v3/relation/export"]
SWEEP_SETTINGS = {
    "seeds": 0,
    "variants.only": STORED / "v3/relation/export",
    "control": "only",
    "grid.train.learning_rate": 0.01,
    "grid.train.batch_size": 4,
    "finetune.data.train": DATA / "relations.txt",
    "finetune.data.max_length": 64,
    "finetune.train.steps": 1,
}
# One or more ways to run each command. They run in an empty folder, and name outputs within it.
COMMAND_LINES = {
    "train": [["train", *flags(), "--workdir=run"]],
    "prepare": [["prepare", *flags()]],
    "inspect": [["inspect", *flags()]],
    "plan": [["plan", *flags(), "--topology=none"]],
    "evaluate": [["evaluate", f"--model={ONNX_MODEL}", f"--data={ABSTRACTS}"]],
    "predict": [[*PREDICT, "--output=out"]],
    "score": [["score", "--task=extraction", f"--gold={ABSTRACTS}", f"--predictions={ABSTRACTS}"]],
    "suggest": [[*SUGGEST, f"--format={name}", "--output=out"] for name in ("doccano", "brat")],
    "distil": [
        [
            *("distil", f"--teacher={ONNX_MODEL}", f"--student={STORED}/v3/extraction/export"),
            *(f"--input={DATA}/story.txt", f"--config.data.valid={ABSTRACTS}"),
            *("--config.train.steps=1", "--workdir=run"),
        ]
    ],
    "convert": [[*CONVERT, f"--format={name}", "--output=out"] for name in ("doccano", "brat")],
    "export": [[*EXPORT, "--output=out"]],
    "sweep": [
        [
            "sweep",
            "--config=sweeps/grid:relation",
            *(f"--config.{key}={value}" for key, value in SWEEP_SETTINGS.items()),
            "--workdir=sweep",
        ]
    ],
    "compare": [["compare", "finished", "finished", "--workdir=comparison"]],
    "cache": [["cache", "--clear", "--config.cache_dir=."]],
}
# Without this list, the property test would also pass if a command line above were refused.
KNOWN_OUTPUTS = {
    *[("predict", "--output"), ("predict", "--html"), ("convert", "--output")],
    *[("export", "--output"), ("train", "--workdir"), ("sweep", "--workdir")],
    *[("compare", "--workdir"), ("suggest", "--output"), ("distil", "--workdir")],
}


def flags_that_can_name_a_path():
    """Yield a test case for every flag of every command whose value is any text."""
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        free_text = [a for a in parser._actions if (a.nargs, a.choices) == (None, None)]
        names = [a.option_strings[0] for a in free_text if a.option_strings and a.type is not int]
        for number, words in enumerate(COMMAND_LINES[command]):
            for flag in [*names, *(["--config.cache_dir"] if command == "cache" else [])]:
                trains = command in ("train", "sweep", "distil") and flag == "--workdir"
                marks = [pytest.mark.slow] if trains else []
                yield pytest.param(words, flag, id=f"{command}{number}{flag}", marks=marks)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant(paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(USER_CONTENT)


def is_intact(path):
    return path.is_file() and path.read_bytes() == USER_CONTENT


@pytest.fixture(autouse=True)
def in_an_empty_folder(request, tmp_path, monkeypatch):
    if "compare" in request.node.name:
        (tmp_path / "finished").symlink_to(request.getfixturevalue("pretrained"))
    monkeypatch.chdir(tmp_path)


def one_file_per_entry(target):
    """Return a file of each entry in a folder, or the file itself, relative to the target."""
    files = [target] if target.is_file() else sorted(contents(target))
    relative = [path.relative_to(target) for path in files]
    return list({path.parts[:1]: path for path in relative}.values())


@pytest.mark.parametrize(("words", "flag"), list(flags_that_can_name_a_path()))
def test_no_flag_of_any_command_changes_a_users_file(words, flag, tmp_path, capsys):
    """Find what a flag writes at a new path, put the user's files there, and run it again."""
    run_here(*words, f"{flag}={tmp_path}/new")
    written = one_file_per_entry(tmp_path / "new")
    assert written or (words[0], flag) not in KNOWN_OUTPUTS, capsys.readouterr().err
    if words[0] == "sweep":  # The folders of its runs are covered by `train`.
        written = [path for path in written if len(path.parts) == 1]
    if words[0] == "distil":  # So is the student's run.
        written = [path for path in written if path.parts[0] == "teacher"]

    # One refusal may hide another file that is at risk, so go on without the file that it names.
    for attempt in range(len(written)):
        target = tmp_path / f"taken{attempt}"
        plant(planted := [target / path for path in written])
        capsys.readouterr()
        status = run_here(*words, f"{flag}={target}")
        message = capsys.readouterr().err.split("error: ")[-1]
        assert status in (0, 2) and all(map(is_intact, planted)), message
        if status == 0:
            break
        named = (path for path in written if path.parts and path.parts[0] in message)
        written.remove(next(named, written[0]))

    # Whether or not the flag is an output, it may name a file or a folder of other files.
    others = [tmp_path / "file", tmp_path / "folder/notes.txt", tmp_path / "folder/configs/a.py"]
    plant(others)
    run_here(*words, f"{flag}={tmp_path}/file")
    if words[0] not in ("train", "sweep", "distil") or flag != "--workdir":
        run_here(*words, f"{flag}={tmp_path}/folder")
    assert all(map(is_intact, others))
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("words", "file_name"),
    [
        ([*PREDICT, "--output=gold.jsonl"], "gold.jsonl"),
        ([*PREDICT, "--output=a.jsonl", "--html=page.html"], "page.html"),
        ([*CONVERT, "--format=doccano", "--output=gold.jsonl"], "gold.jsonl"),
        ([*CONVERT, "--format=brat", "--output=brat"], "brat/*.ann"),
        ([*EXPORT, "--output=model"], "model/README.md"),
        (["compare", "finished", "finished", "--workdir=."], "curves.png"),
    ],
    ids=["predict", "html", "convert", "brat", "export", "compare"],
)
def test_a_command_replaces_its_own_output_and_an_edited_one_only_with_overwrite(
    words, file_name, tmp_path, capsys
):
    assert run_here(*words) == run_here(*words) == 0
    path = min(tmp_path.glob(file_name))
    original = path.read_bytes()
    plant([path])
    assert "add --overwrite" in refusal(capsys, *words)
    assert is_intact(path)
    assert run_here(*words, "--overwrite") == 0
    assert path.read_bytes() == original


def test_predict_does_not_replace_the_labels_that_convert_wrote(capsys):
    assert run_here(*CONVERT, "--format=doccano", "--output=gold.jsonl") == 0
    assert "add --overwrite" in refusal(capsys, *PREDICT, "--output=gold.jsonl")


def write_documents(path, *names):
    """Write a brat document with one entity for each name, as an input for `convert`."""
    path.mkdir(exist_ok=True)
    for name in names:
        (path / f"{name}.txt").write_text(f"Ada wrote {name}.")
        (path / f"{name}.ann").write_text("T1\tPerson 0 3\tAda\n")


def test_converting_another_input_into_a_brat_folder_deletes_nothing(tmp_path, capsys):
    write_documents(tmp_path / "first", "a")
    write_documents(tmp_path / "second", "b")
    to_brat = "convert", "--format=brat", "--output=brat"
    assert run_here(*to_brat, "--input=first") == 0
    before = contents(tmp_path / "brat")
    assert "from the same source" in refusal(capsys, *to_brat, "--input=second")
    assert contents(tmp_path / "brat") == before

    plant([tmp_path / "brat/annotation.conf"])
    assert run_here(*to_brat, "--input=second", "--overwrite") == 0
    after = contents(tmp_path / "brat")
    assert before.items() <= after.items()
    assert {path.name for path in after} == {"a.ann", "a.txt", "b.ann", "b.txt", "annotation.conf"}


def test_a_brat_text_stays_as_long_as_its_edited_annotations_do(tmp_path):
    write_documents(tmp_path / "source", "current", "dropped", "edited")
    words = "convert", "--input=source", "--format=brat", "--output=brat"
    assert run_here(*words) == 0
    plant([tmp_path / "brat/edited.ann"])
    shutil.rmtree(tmp_path / "source")
    write_documents(tmp_path / "source", "current")
    assert run_here(*words, "--overwrite") == 0
    names = {path.name for path in contents(tmp_path / "brat")}
    assert names == {"current.ann", "current.txt", "edited.ann", "edited.txt"}


@pytest.mark.parametrize(
    "words",
    [
        ["predict", "--model=model", "--input=data/a.jsonl", "--output=data/a.jsonl"],
        ["predict", "--model=model", "--input=data/*.jsonl", "--output=data"],
        ["predict", "--model=model", "--input=data/a.jsonl", "--output=link"],
        ["predict", "--model=model", "--input=data/a.jsonl", "--output=model"],
        ["predict", "--model=model", "--input=data/a.jsonl", "--output=model/weights.onnx_data"],
        [*PREDICT, "--output=a.jsonl", "--html=model/weights.onnx_data"],
        [*PREDICT, "--output=task.py", "--config=task.py"],
        ["convert", "--input=data/a.jsonl", "--format=doccano", "--output=data/a.jsonl"],
        ["convert", "--input=data/a.jsonl", "--format=brat", "--output=model"],
        ["export", "--model=model", "--output=model"],
        [*EXPORT, "--output=model"],
    ],
    ids=lambda words: f"{words[0]}{words[-1]}",
)
def test_overwrite_never_replaces_an_input_or_a_model(words, tmp_path, capsys):
    shutil.copytree(ONNX_MODEL, tmp_path / "model")
    plant([tmp_path / "task.py", tmp_path / "data/a.jsonl"])
    shutil.copy(ABSTRACTS, tmp_path / "data/a.jsonl")
    (tmp_path / "link").symlink_to(tmp_path / "data/a.jsonl")
    before = contents(tmp_path)
    assert "never replaced" in refusal(capsys, *words, "--overwrite")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["predict", "export"])
def test_an_output_is_checked_before_the_model_is_opened(command, tmp_path, capsys):
    plant([tmp_path / "taken/notes.txt"])
    inputs = [f"--input={ABSTRACTS}"] if command == "predict" else []
    words = command, f"--model={tmp_path}/missing", *inputs
    assert "add --overwrite" in refusal(capsys, *words, "--output=taken")
    assert "does not exist" in refusal(capsys, *words, "--output=new/folder/output")
    assert not (tmp_path / "new").exists()


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    path = storage.as_path("late.txt")

    def chunks():
        yield b"prediction"
        plant([tmp_path / "late.txt"])

    with pytest.raises(UserError, match="add --overwrite"):
        outputs.write_file(path, chunks(), "text")
    assert contents(tmp_path) == {tmp_path / "late.txt": USER_CONTENT}


def test_another_machine_may_replace_the_reports_in_a_shared_workdir(tmp_path, monkeypatch):
    for machine in ("first", "second"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        outputs.write_report(storage.as_path("sweep/table.md"), machine.encode())
    assert (tmp_path / "sweep/table.md").read_text() == "second"


def test_predicting_works_without_a_writable_cache(tmp_path, monkeypatch, capsys):
    plant([tmp_path / "not a folder"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "not a folder"))
    assert run_here(*PREDICT, "--output=a.jsonl") == 0
    assert "will need --overwrite" in capsys.readouterr().err


DECOMPRESS = {
    "": bytes,
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".ZST": zstd.decompress,
}
WRITING_COMMANDS = {
    "predict": [*PREDICT, "--output={}"],
    **{
        f"{model}-{name}": [
            "predict",
            f"--model={STORED}/v3/{model}/onnx",
            f"--input={DATA / name}",
            "--output={}",
        ]
        for model, name in [("relation", "relations.txt"), ("extraction", "abstracts.jsonl")]
    },
    "html": [*PREDICT, "--output=plain.jsonl", "--html={}"],
    "doccano": [*CONVERT, "--format=doccano", "--output={}"],
    "label_studio": [*CONVERT, "--format=label_studio", "--output={}"],
    "conll": [*CONVERT, "--format=conll", "--output={}"],
    "brat": [*CONVERT, "--format=brat", "--output={}"],
    "export": [*EXPORT, "--output={}"],
}


def is_table(text, separator):
    rows = [row for row in csv.reader(text.splitlines(), delimiter=separator) if row]
    return len(rows[0]) > 1 and not text.startswith(("{", "[", "<"))


HOLDS_FORMAT = {
    ".csv": lambda text: is_table(text, ","),
    ".tsv": lambda text: is_table(text, "\t"),
    ".jsonl": lambda text: all(isinstance(json.loads(line), dict) for line in text.splitlines()),
    ".html": lambda text: text.startswith("<!doctype html>"),
    **dict.fromkeys([".parquet", ".arrow", ".xlsx", ".zip"], lambda text: False),
}


@pytest.mark.parametrize("name", WRITING_COMMANDS)
def test_a_suffix_is_honoured_or_refused(name, tmp_path, capsys):
    compressed = [(".csv", ".gz"), (".jsonl", ".gz"), (".html", ".gz"), (".parquet", ".gz")]
    for suffix, compression in [*((suffix, "") for suffix in HOLDS_FORMAT), *compressed]:
        path = tmp_path / f"output{suffix}{compression}"
        status = run_here(*(word.format(path) for word in WRITING_COMMANDS[name]))
        if status == 0 and suffix == ".parquet":
            assert pyarrow.parquet.read_table(path).num_rows
        elif status == 0:
            assert HOLDS_FORMAT[suffix](DECOMPRESS[compression](path.read_bytes()).decode()), path
        else:
            assert "would not hold what its name says" in capsys.readouterr().err
            assert (status, path.exists()) == (2, False)


@pytest.mark.parametrize("name", ["predict", "html", "conll"])
def test_a_compressed_output_holds_the_same_as_a_plain_one(name, tmp_path):
    decompressed = set()
    for compression, decompress in DECOMPRESS.items():
        path = tmp_path / f"output{compression}"
        assert run_here(*(word.format(path) for word in WRITING_COMMANDS[name])) == 0
        decompressed.add(decompress(path.read_bytes()))
    assert len(decompressed) == 1


@pytest.mark.parametrize(
    ("task", "gold", "name"),
    [
        ("relation", "relations.txt", "a.txt"),
        ("relation", "relations.txt", "a.csv"),
        ("extraction", "abstracts.jsonl", "a.jsonl"),
    ],
)
def test_score_reads_compressed_predictions(task, gold, name, capsys):
    predict = "predict", f"--model={STORED}/v3/{task}/onnx", f"--input={DATA / gold}"
    score = "score", f"--task={task}", f"--gold={DATA / gold}"
    scores = []
    for output in (name, f"{name}.gz"):
        printed(capsys, *predict, f"--output={output}")
        scores.append(printed(capsys, *score, f"--predictions={output}"))
    assert scores[0] == scores[1]
