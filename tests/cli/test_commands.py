import contextlib
import io
import json
import logging
import os
import shutil

import pytest

import spanbert_jax
from spanbert_jax.runtime.console import log
from tests.harness import MICRO, flags, logged, refusal, run_apart, run_here, train_command


def test_help_does_not_import_jax():
    code = "from spanbert_jax.cli import arguments, main; arguments.build_parser()"
    code += "; import sys; print('jax' in sys.modules)"
    assert run_apart([], program=("-c", code)).strip() == "False"


def test_a_mistake_gives_status_2_and_no_traceback():
    output = run_apart(["train", "--config=tiny", "--config.train.step", "5"], status=2)
    assert output == "error: Unknown config key train.step. The nearest one is train.steps.\n"


@pytest.mark.parametrize(
    ("word", "remedy"), [("--steps=3", "--config.train.steps=100"), ("b.txt", "in quotes")]
)
def test_an_unknown_flag_or_stray_word_is_explained(capsys, word, remedy):
    assert remedy in refusal(capsys, "train", "--config=tiny", word)


def test_a_log_level_that_the_program_chose_first_is_kept():
    code = """
import logging
from spanbert_jax.runtime.console import log
logging.getLogger("spanbert").setLevel(logging.WARNING)
log.info("Hidden.")
log.warning("Shown.")
"""
    assert run_apart([], program=("-c", code)) == "warning: Shown.\n"


def test_training_from_python_is_silent_at_the_warning_level(tmp_path, capfd, caplog):
    config = spanbert_jax.load_config("tiny")
    config.update_from_flattened_dict(MICRO)
    assert log.isEnabledFor(logging.INFO)  # This sets the level that `at_level` will restore.
    with caplog.at_level(logging.WARNING, "spanbert"):
        spanbert_jax.train(config, tmp_path)
    assert tuple(capfd.readouterr()) == ("", "")
    assert (tmp_path / "results.json").exists()


@pytest.mark.slow
def test_the_base_config_without_a_corpus_runs_a_trial(tmp_path):
    small = [f"--config.{key}={value}" for key, value in MICRO.items() if key.startswith("model.")]
    words = ["--config=configs/base.py", *small, f"--workdir={tmp_path}"]
    output = run_apart(words, program=("launch/train.py",))
    assert output.startswith("No corpus is named, so this is a trial run")
    assert len(logged(tmp_path)) == 6
    suggestion = output.splitlines()[-1].split()
    assert suggestion[:3] == ["python", "launch/train.py", "--config=configs/base.py"]
    assert "--config.data.train=YOUR_CORPUS" in suggestion


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_progress_bar(pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    (run / "results.json").unlink()
    shutil.rmtree(run / "checkpoints/12")
    with contextlib.redirect_stderr(Terminal()) as terminal:
        assert run_here(*train_command(run)) == 0
    shown = terminal.getvalue()
    bar = shown.split("100%|")[-1]
    assert all(part in bar for part in ("12/12", "mlm", "sbo", "tokens/s", "left"))
    assert "step 11/12" not in shown


def test_prepare_prints_where_the_corpus_is_stored(capsys):
    assert run_here("prepare", *flags()) == 0
    summary = json.loads(capsys.readouterr().out)
    assert os.path.exists(f"{summary['store']}/manifest.json")
    assert summary["vocab_size"] == 600


def test_inspect_shows_the_masked_spans_as_json_and_in_colour(capsys, monkeypatch):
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


def test_escape_characters_never_reach_the_terminal(tmp_path, capsys):
    message = refusal(capsys, "evaluate", f"--model={tmp_path}/\x1b[2J\x9b", "--data=a")
    assert r"\x1b[2J\x9b" in message


def test_the_export_of_an_unfinished_run_says_so_in_its_card(pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    assert run_here("export", f"--model={run}", f"--output={tmp_path}/whole") == 0
    (run / "results.json").unlink()
    shutil.rmtree(run / "checkpoints/12")
    assert run_here("export", f"--model={run}", f"--output={tmp_path}/half") == 0
    whole, half = ((tmp_path / name / "README.md").read_text() for name in ("whole", "half"))
    assert "not finished.** It is from step 8 of a run of 12" in half
    assert "not finished" not in whole
