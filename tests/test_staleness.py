"""A stored run is reused only while its settings, code, starting weights and data are unchanged."""

import csv
import json
import shutil
import subprocess
import sys

import jax
import pytest

import spanbert_jax
from spanbert_jax.config.files import code_behind, read_settings
from spanbert_jax.sweep.grid import plan_runs
from spanbert_jax.sweep.staleness import StalenessChecker
from tests import toy_tasks
from tests.harness import ROOT, losses, refusal, run_here

# The sweep loads a second config, which imports a module from beside it. That imports another.
SOURCES = {
    "sweep.py": """
from pathlib import Path
from ml_collections import ConfigDict
import spanbert_jax

def get_config():
    folder = Path(__file__).parent
    variants = {"missing": str(folder / "missing"), "model": str(folder / "model")}
    task = spanbert_jax.load_config(folder / "task.py")
    return ConfigDict({"seeds": [0], "variants": variants, "tasks": {"labels": task}})
""",
    "task.py": """
import sys
from pathlib import Path
import spanbert_jax
sys.path.insert(0, str(Path(__file__).parent))
import staleness_schedule

def get_config():
    config = spanbert_jax.load_config("finetune/classification")
    train, valid = (str(Path(__file__).parent / name) for name in ("labels.csv", "valid.csv"))
    config.data.update(train=train, valid=valid, max_length=64)
    config.train.update(steps=2, batch_size=4, learning_rate=0.01, schedule="scaled")
    config.checkpoint.every = 1
    return config
""",
    "staleness_schedule.py": """
import optax
import spanbert_jax

@spanbert_jax.schedule
def scaled(config):
    from staleness_constants import SCALE
    return optax.constant_schedule(SCALE * config.learning_rate)
""",
    "staleness_constants.py": "SCALE = 0.5\n",
}
RUN = "sweep/model/seed0/labels"


@pytest.fixture(scope="module")
def finished_sweep(pretrained, tmp_path_factory):
    """The folder of a sweep with one finished run, and a backup of that folder."""
    folder = tmp_path_factory.mktemp("staleness") / "project"
    shutil.copytree(pretrained, folder / "model")
    toy_tasks.write_labelled_csv(folder / "labels.csv", 60, seed=0)
    toy_tasks.write_labelled_csv(folder / "valid.csv", 20, seed=1)
    for name, source in SOURCES.items():
        (folder / name).write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        assert run_here(*sweep_command(folder), "--index=1") == 0
        yield folder, shutil.copytree(folder, folder.with_name("backup"))


@pytest.fixture
def folder(finished_sweep):
    """The runs name their inputs by path, so each test gets the same folder, restored."""
    folder, backup = finished_sweep
    shutil.rmtree(folder)
    return shutil.copytree(backup, folder)


def sweep_command(folder):
    return ["sweep", f"--config={folder}/sweep.py", f"--workdir={folder}/sweep"]


def train_command(folder):
    config = f"--config={folder}/task.py", f"--config.init_from={folder}/model"
    return ["train", *config, f"--workdir={folder / RUN}"]


def count_runs_in_table(folder, *flags):
    """Job 0 fails at once because its model is missing, so this trains nothing."""
    assert run_here(*sweep_command(folder), "--index=0", *flags) == 1
    with open(folder / "sweep/table.csv") as file:
        return int(list(csv.DictReader(file))[1]["runs"])


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def add_a_label(folder):
    with open(folder / "labels.csv", "a") as file:
        file.write("the name with a value,good\r\n")


def retrain_the_model(folder):
    """Make the model's folder stand for other weights: those of an earlier checkpoint."""
    replace_in(folder / "model/results.json", '"step": 12', '"step": 8')


def edit_an_imported_module(folder):
    replace_in(folder / "staleness_constants.py", "0.5", "0.25")


def edit_a_loaded_config(folder):
    replace_in(folder / "task.py", "def get", "staleness_schedule.OPTION = 1\ndef get")


def edit_a_setting(folder):
    replace_in(folder / "task.py", "rate=0.01", "rate=0.02")


def stored_config(folder):
    return json.loads((folder / RUN / "config.json").read_text())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (add_a_label, "the contents of data.train or data.valid have changed"),
        (retrain_the_model, "/model have changed"),
        (edit_an_imported_module, "code has changed in staleness_constants.py"),
        (edit_a_loaded_config, "code has changed in task.py"),
        (edit_a_setting, "train.learning_rate (was 0.01, now 0.02)"),
    ],
)
def test_the_table_leaves_out_an_outdated_run_and_says_why(folder, change, reason, capsys):
    change(folder)
    assert count_runs_in_table(folder) == 0
    assert reason in capsys.readouterr().err


def test_comments_moved_data_and_a_deleted_model_do_not_outdate_a_run(folder):
    replace_in(folder / "staleness_constants.py", "0.5", "(0.5)  # Half.")
    shutil.rmtree(folder / "model")
    moved = shutil.copy(folder / "labels.csv", folder / "moved.csv")
    assert count_runs_in_table(folder, f"--config.finetune.data.train={moved}") == 1


def test_a_run_with_missing_data_is_trusted_only_if_no_file_is_left(folder, capsys):
    add_a_label(folder)
    (folder / "valid.csv").unlink()
    words = *sweep_command(folder), "--index=1"
    assert "valid.csv does not exist" in refusal(capsys, *words)
    # A sweep checks the runs outside its --index in this way, when it writes the table.
    config = str(folder / "sweep.py")
    _, job = plan_runs(read_settings(config), {}, folder / "sweep")
    (status,) = StalenessChecker(code_behind(config)).check(job, may_read_data=False)
    assert not status.is_done and f"checked without {folder}/valid.csv" in status.stale_because

    (folder / "labels.csv").unlink()
    assert run_here(*words) == 0
    messages = capsys.readouterr().err
    assert "Skipping 1 finished run" in messages and "could not be checked against" in messages


def test_an_outdated_run_is_repeated_once_and_the_earlier_one_is_kept(folder, capsys):
    (folder / RUN / "notes.txt").write_text("The user's own file.")
    earlier_losses = losses(folder / RUN, "valid")
    retrain_the_model(folder)
    for _ in range(2):
        assert run_here(*sweep_command(folder), "--index=1") == 0
    assert capsys.readouterr().err.count("Rerunning model/seed0/labels, because the weights") == 1
    kept = folder / f"{RUN}.superseded-1"
    assert losses(kept, "valid") == earlier_losses != losses(folder / RUN, "valid")
    assert (kept / "notes.txt").exists()
    assert count_runs_in_table(folder) == 1


def test_a_run_without_digests_is_checked_by_its_examples(folder, capsys):
    def remove_what_earlier_releases_lack():
        new_fields = ("provenance", "input_digests", "main_metric")
        old = {key: value for key, value in stored_config(folder).items() if key not in new_fields}
        (folder / RUN / "config.json").write_text(json.dumps(old))

    remove_what_earlier_releases_lack()
    assert run_here(*sweep_command(folder), "--index=1") == 0
    output = capsys.readouterr()
    assert "recorded no digest" in output.err and "Run 1 of" not in output.err
    assert "labels macro_f1" in output.out and count_runs_in_table(folder) == 1

    remove_what_earlier_releases_lack()
    add_a_label(folder)
    assert count_runs_in_table(folder) == 0


def test_train_refuses_a_finished_run_whose_starting_weights_have_changed(folder, capsys):
    retrain_the_model(folder)
    assert "have changed since the run" in refusal(capsys, *train_command(folder))


def test_config_json_records_the_provenance_and_the_main_metric(folder):
    config = stored_config(folder)
    provenance = config["provenance"]
    assert provenance["spanbert_jax"] == spanbert_jax.__version__
    assert provenance["jax"] == jax.__version__
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    assert provenance["git_commit"] == (head.stdout.strip() if (ROOT / ".git").exists() else None)
    assert provenance["config_files"].keys() == SOURCES.keys()
    assert config["main_metric"] == {"name": "macro_f1", "higher_is_better": True}


def test_resuming_under_changed_code_says_so_and_records_both_versions(folder, capsys):
    original = stored_config(folder)["provenance"]
    shutil.rmtree(folder / RUN / "checkpoints/2")
    (folder / RUN / "results.json").unlink()
    edit_an_imported_module(folder)
    retrain_the_model(folder)
    config = spanbert_jax.load_config(folder / "task.py")
    config.init_from = folder / "model"
    spanbert_jax.train(config, folder / RUN)

    messages = capsys.readouterr().err
    assert "Resuming from step 1" in messages and "/model have changed" in messages
    assert "code has changed" in messages and "staleness_constants.py" in messages
    provenance = stored_config(folder)["provenance"]
    (resumed,) = provenance.pop("resumed_with")
    assert provenance == original
    assert resumed["step"] == 1 and resumed["config_code"] != original["config_code"]
