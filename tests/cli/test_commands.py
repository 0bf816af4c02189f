import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys
import termios

import pytest

from tests.harness import MICRO, ROOT, flags, logged, refusal, run_apart, run_here, train_command


def test_help_does_not_import_jax():
    code = "import sys, spanbert_jax.cli.main as m; m._build_parser(); print('jax' in sys.modules)"
    assert run_apart([], program=("-c", code)).strip() == "False"


def test_a_mistake_gives_status_2_and_no_traceback():
    output = run_apart(["train", "--config=tiny", "--config.train.step", "5"], status=2)
    assert output == "error: Unknown config key train.step. The nearest one is train.steps.\n"


@pytest.mark.parametrize(
    ("word", "remedy"), [("--steps=3", "--config.train.steps=100"), ("b.txt", "in quotes")]
)
def test_a_stray_word_gets_a_remedy(capsys, word, remedy):
    assert remedy in refusal(capsys, "train", "--config=tiny", word)


def test_training_from_python_is_silent_at_the_level_that_the_program_chose(tmp_path):
    code = f"""
import logging, spanbert_jax
logging.getLogger("spanbert").setLevel(logging.WARNING)
config = spanbert_jax.load_config("tiny")
config.update_from_flattened_dict({MICRO})
spanbert_jax.train(config, "{tmp_path}")
"""
    assert run_apart([], program=("-c", code)) == ""
    assert (tmp_path / "results.json").exists()


@pytest.mark.slow
def test_base_without_a_corpus_is_a_trial(tmp_path):
    small = [f"--config.{key}={value}" for key, value in MICRO.items() if key.startswith("model.")]
    words = ["--config=configs/base.py", *small, f"--workdir={tmp_path}"]
    output = run_apart(words, program=("launch/train.py",))
    assert output.startswith("No corpus is named, so this is a trial run")
    assert len(logged(tmp_path)) == 6
    suggestion = output.splitlines()[-1].split()
    assert suggestion[:3] == ["python", "launch/train.py", "--config=configs/base.py"]
    assert "--config.data.train=YOUR_CORPUS" in suggestion


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "spanbert_jax", *train_command(tmp_path)]
    termios.tcsetwinsize(terminal, (50, 200))
    with subprocess.Popen(command, cwd=ROOT, stderr=terminal):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # How Linux reports that the other end has closed.
            while chunk := os.read(screen, 4096):
                shown += chunk
    bar = shown.decode().split("100%|")[-1]
    assert all(part in bar for part in ("12/12", "mlm", "sbo", "tokens/s", "left"))
    assert "step 3/12" not in shown.decode()


def test_prepare_reports_the_store(capsys):
    assert run_here("prepare", *flags()) == 0
    summary = json.loads(capsys.readouterr().out)
    assert os.path.exists(f"{summary['store']}/manifest.json")
    assert summary["vocab_size"] == 600


def test_inspect_as_json_and_in_colour(capsys, monkeypatch):
    assert run_here("inspect", *flags(), "--count=11", "--json") == 0
    examples = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(examples) == 11
    for example in examples:
        tokens, inputs = example["tokens"], example["inputs"]
        assert (tokens[0], tokens[-1]) == ("[CLS]", "[SEP]")
        inside = {place for start, end in example["spans"] for place in range(start, end)}
        changed = {place for place, (a, b) in enumerate(zip(tokens, inputs, strict=True)) if a != b}
        assert inside and changed <= inside

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert run_here("inspect", *flags(), "--count=1") == 0
    assert capsys.readouterr().out.count("\x1b[0m") == len(examples[0]["spans"])


def test_the_cache_is_private_and_is_listed_and_cleared(tmp_path, capsys):
    assert run_here("prepare", *flags({"cache_dir": tmp_path})) == 0
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o700}
    (tmp_path / "notes.txt").touch()
    assert run_here("cache", f"--config.cache_dir={tmp_path}") == 0
    assert "Prepared corpora" in capsys.readouterr().out
    assert run_here("cache", f"--config.cache_dir={tmp_path}", "--clear") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_escape_characters_never_reach_the_terminal(tmp_path, capsys):
    message = refusal(capsys, "evaluate", f"--model={tmp_path}/\x1b[2J\x9b", "--data=a")
    assert r"\x1b[2J\x9b" in message


def test_an_unfinished_runs_export_says_so(pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    assert run_here("export", f"--model={run}", f"--output={tmp_path}/whole") == 0
    (run / "results.json").unlink()
    shutil.rmtree(run / "checkpoints/12")
    assert run_here("export", f"--model={run}", f"--output={tmp_path}/half") == 0
    whole, half = ((tmp_path / name / "README.md").read_text() for name in ("whole", "half"))
    assert "not finished.** It is from step 8 of a run of 12" in half
    assert "not finished" not in whole
