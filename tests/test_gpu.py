"""Training on a real GPU resumes exactly, and agrees with a CPU. `make test-gpu` runs these."""

import signal

import pytest

from tests import toy_tasks
from tests.harness import (
    MICRO,
    MODERN,
    Process,
    assert_trees_close,
    finetune_command,
    logged,
    run_apart,
    saved_state,
    train_command,
)

pytestmark = pytest.mark.gpu

STEPS = 300
RUN = {"train.steps": STEPS, "train.valid_every": STEPS, "checkpoint.every": 20}
# In a smaller model, the order of a sum might not vary even without deterministic operations.
SIZES = {"model.hidden_size": 128, "model.mlp_size": 256, "data.max_length": 512}
LOCAL = MODERN | {"model.attention_dropout": 0, "model.num_layers": 5, "modernbert.window": 16}
RECIPES = {
    "paper": ({}, "XLA"),
    "modern": (LOCAL | {"train.microbatch_size": 4}, "cuDNN."),
    "unrolled": (LOCAL | {"train.scan_layers": False}, "cuDNN."),
}
TASKS = {
    "entities": lambda folder: toy_tasks.write_entities(folder / "a.jsonl", 200, 0),
    "qa": lambda folder: toy_tasks.write_questions(folder / "a.json", 200, 0),
    "coref": lambda folder: toy_tasks.write_story(folder / "a.jsonl"),
}


def assert_survives_a_kill(command, folder):
    """Returns the output of the run that was not killed."""
    output = run_apart(command(folder / "whole"))
    assert "NVIDIA" in output
    with Process(command(folder / "killed")) as process:
        process.wait_until((folder / "killed/checkpoints/20").exists)
    assert process.popen.returncode == -signal.SIGKILL
    assert not (folder / f"killed/checkpoints/{STEPS}").exists()
    # The run compiles again, as it would on another machine.
    environment = {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    assert "Resuming from step" in run_apart(command(folder / "killed"), environment=environment)
    assert_trees_close(*(saved_state(folder / name, STEPS) for name in ("killed", "whole")))
    return output


@pytest.mark.parametrize("recipe", RECIPES)
def test_pretraining_survives_a_kill_with_the_same_bits(recipe, tmp_path):
    changes, kernel = RECIPES[recipe]
    output = assert_survives_a_kill(lambda run: train_command(run, SIZES | RUN | changes), tmp_path)
    assert f"Attention kernel: {kernel}" in output
    first, last = logged(tmp_path / "whole", "valid")
    assert last["mlm_loss"] < first["mlm_loss"] - 0.3


@pytest.mark.parametrize("task", TASKS)
def test_fine_tuning_survives_a_kill_with_the_same_bits(task, pretrained, tmp_path):
    data = TASKS[task](tmp_path)
    changes = RUN | {"data.valid": data} | ({"train.batch_size": 1} if task == "coref" else {})
    assert_survives_a_kill(
        lambda run: finetune_command(task, pretrained, data, run, changes), tmp_path
    )


@pytest.mark.parametrize("recipe", ["paper", "unrolled"])
def test_a_gpu_takes_the_same_steps_as_a_cpu(recipe, tmp_path):
    def losses(platform, precision):
        workdir = tmp_path / f"{platform}-{precision}"
        command = train_command(
            workdir, SIZES | RECIPES[recipe][0] | {"train.precision": precision}
        )
        run_apart(command, environment={"JAX_PLATFORMS": platform})
        return [record["loss"] for record in logged(workdir)]

    expected = losses("cpu", "float32")
    assert len(expected) == MICRO["train.steps"]
    assert losses("cuda", "float32") == pytest.approx(expected, abs=2e-3)
    assert losses("cuda", "bfloat16") == pytest.approx(expected, abs=0.03)
