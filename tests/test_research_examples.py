"""The variants of the method in examples/ learn, resume exactly, and run on any device layout."""

import signal

import pytest

from tests.harness import (
    MICRO,
    ROOT,
    Process,
    assert_trees_close,
    logged,
    run_apart,
    run_here,
    saved_state,
)

# For each example, the validation losses that training must lower.
EXAMPLES = {
    "pmi_masking": ["mlm_loss", "sbo_loss"],
    "electra": ["electra_generator_loss", "electra_discriminator_loss"],
    "gated_layer": ["mlm_loss", "sbo_loss"],
    "distillation": ["mlm_loss", "distillation_cosine_loss"],
}
STEPS = 60
SETTINGS = MICRO | {"train.steps": STEPS, "train.valid_every": STEPS, "checkpoint.every": 20}
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("example", EXAMPLES)]


def test_an_example_runs_as_a_trial(example, tmp_path):
    config = f"--config={ROOT}/examples/{example}.py"
    assert run_here("train", config, "--trial", f"--workdir={tmp_path}") == 0
    assert set(EXAMPLES[example]) <= logged(tmp_path, "valid")[-1].keys()


def test_an_example_learns_survives_a_kill_and_agrees_on_eight_devices(example, tmp_path, request):
    settings = SETTINGS | {"mesh.fsdp": -1}
    if example == "distillation":
        teacher = request.getfixturevalue("pretrained")
        settings |= {"distillation.teacher": teacher, "data.tokenizer": teacher}

    def command(name):
        flags = [f"--config.{key}={value}" for key, value in settings.items()]
        config = f"--config={ROOT}/examples/{example}.py"
        return ["train", config, *flags, f"--workdir={tmp_path / name}"]

    run_apart(command("whole"), devices=1)
    first, last = logged(tmp_path / "whole", "valid")
    for name in EXAMPLES[example]:
        assert last[name] < 0.9 * first[name], name

    with Process(command("killed"), devices=1) as process:
        process.wait_until((tmp_path / "killed/checkpoints/20").exists)
    assert process.popen.returncode == -signal.SIGKILL
    assert not (tmp_path / f"killed/checkpoints/{STEPS}").exists()
    assert "Resuming from step" in run_apart(command("killed"), devices=1)
    assert_trees_close(*(saved_state(tmp_path / name, STEPS) for name in ("killed", "whole")))

    assert "weights sharded over 8" in run_apart(command("eight"), devices=8)
    # Later, a difference in rounding could change a token that ELECTRA's generator samples.
    for one, eight in zip(*(logged(tmp_path / x)[:10] for x in ("whole", "eight")), strict=True):
        for name in ["loss", *EXAMPLES[example]]:
            assert eight[name] == pytest.approx(one[name], rel=1e-4), (name, one["step"])
