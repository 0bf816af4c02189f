"""Extending the package from a config file, as examples/ does."""

import ast
import json
import runpy
import shutil
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.hub.reading import read_pretrained
from tests.harness import (
    MICRO,
    ROOT,
    Process,
    assert_trees_close,
    logged,
    printed,
    refusal,
    run_apart,
    run_here,
    saved_state,
    train_command,
)

LONG = {"train.steps": 60, "checkpoint.every": 20, "train.valid_every": 60, "mesh.fsdp": -1}


def killed_and_resumed(example, settings, tmp_path):
    """Returns the work directory, which must end as that of an undisturbed run."""
    words = ["train", f"--config={ROOT}/examples/{example}.py"]
    words += [f"--config.{key}={value}" for key, value in (settings | LONG).items()]
    assert run_here(*words, f"--workdir={tmp_path}/whole") == 0
    with Process([*words, f"--workdir={tmp_path}/run"], devices=4) as process:
        process.wait_until((tmp_path / "run/checkpoints/20").exists)
    assert process.popen.returncode == -signal.SIGKILL
    assert not (tmp_path / "run/checkpoints/60").exists()
    assert run_here(*words, f"--workdir={tmp_path}/run") == 0
    assert_trees_close(saved_state(tmp_path / "run", 60), saved_state(tmp_path / "whole", 60))
    return tmp_path / "run"


def without_the_code(workdir, program):
    """In a process that has never seen the config file."""
    start = "import spanbert_jax, sys; from spanbert_jax.cli.main import main\n"
    start += "main(['export', '--model', sys.argv[1], '--output', sys.argv[1] + '-hf'])\n"
    start += "model = spanbert_jax.load(sys.argv[1] + '-hf')\n"
    output = run_apart([workdir], program=("-c", start + program))
    assert_trees_close(read_pretrained(f"{workdir}-hf").weights, read_pretrained(workdir).weights)
    return output


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_public_names_only(path):
    assert len(path.read_text().splitlines()) < 80
    for node in ast.walk(ast.parse(path.read_text())):
        assert not (isinstance(node, ast.ImportFrom) and "spanbert_jax" in node.module)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "spanbert_jax":
            assert node.attr in spanbert_jax.__all__


def test_the_example_loop_runs():
    names = runpy.run_path(str(ROOT / "examples/own_loop.py"))
    assert names["logits"].shape == (*names["masked"].labels.shape, 100)


@pytest.mark.slow
def test_a_users_optimiser_and_schedule_train_and_survive_a_kill(tmp_path):
    run = killed_and_resumed("own_optimizer", MICRO | {"smooth_lion.smoothing": 0.5}, tmp_path)
    kinds = {name.partition(".")[0] for name in saved_state(run, 60)["optimizer"]}
    assert {"mu", "ema"} <= kinds and "nu" not in kinds
    schedule = optax.cosine_onecycle_schedule(60, 3e-3)
    assert_trees_close(
        [x["learning_rate"] for x in logged(run)], list(map(schedule, range(60))), 1e-7
    )
    assert logged(run, "valid")[-1]["loss"] < logged(run, "valid")[0]["loss"] - 1
    assert json.loads((run / "config.json").read_text())["smooth_lion"] == {"smoothing": 0.5}
    assert "Blank(" in without_the_code(run, "print(model.fill('a [MASK]'))")


@pytest.mark.slow
def test_a_users_loss_falls_and_survives_a_kill(tmp_path):
    run = killed_and_resumed("own_objective", MICRO, tmp_path)
    first, *_, last = logged(run, "valid")
    assert last["span_length_loss"] < first["span_length_loss"] - 0.05
    assert last["loss"] == pytest.approx(
        sum(last[f"{x}_loss"] for x in ("mlm", "sbo", "span_length"))
    )
    program = "main(['evaluate', '--model', sys.argv[1], '--data=builtin:pydoc'])"
    assert "sbo_accuracy" in without_the_code(run, program)
    assert read_pretrained(f"{run}-hf").has_module("span_length")


@pytest.mark.slow
def test_a_users_task_learns_predicts_and_survives_a_kill(pretrained, tmp_path, capsys):
    text, config = tmp_path / "a.txt", f"--config={ROOT}/examples/own_task.py"
    text.write_text("".join(f"The name is {n}, and not a value. " for n in range(200)))
    settings = {"init_from": pretrained, "data.train": text, "data.max_length": 64}
    settings |= {"data.valid_overlap": "keep"}
    settings |= {"train.learning_rate": 5e-3, "punctuation.words_per_example": 12}
    run = killed_and_resumed("own_task", settings, tmp_path)
    assert spanbert_jax.load(run).predict("and not a value the name is 7 and") == [
        x.strip() for x in "   .   , "
    ]

    evaluated = printed(capsys, "evaluate", f"--model={run}", config, f"--data={text}")
    printed(
        capsys, "predict", f"--model={run}", config, f"--input={text}", f"--output={tmp_path}/p"
    )
    files = [
        f"--gold={text}",
        f"--predictions={tmp_path}/p",
        "--config.punctuation.words_per_example=12",
    ]
    assert (
        printed(capsys, "score", "--task=punctuation", config, *files)["f1"] == evaluated["f1"] > 90
    )

    program = f"""
assert model.encode("the").vectors.shape == (3, 32)
try:
    model.predict("the")
except spanbert_jax.UserError as error:
    print(error)
model = spanbert_jax.load(sys.argv[1] + "-hf", config="{ROOT}/examples/own_task.py")
print(model.predict(["and not a value the name is 7 and"]))"""
    output = without_the_code(run, program)
    assert "never run unless you name it" in output
    assert str([[x.strip() for x in "   .   , "]]) in output


@pytest.mark.slow
def test_any_state_of_an_optimiser_resumes_and_another_is_refused(tmp_path, capsys):
    @spanbert_jax.optimizer
    def unusual(rate, config):
        """Has a random key, bfloat16, an empty array and a need for the loss."""
        empty = optax.GradientTransformation(lambda _: jnp.zeros(0), lambda x, state, _: (x, state))
        noise = optax.add_noise(0.01, 0.55, jax.random.key(0))
        momentum = optax.sgd(rate, 0.9, accumulator_dtype=jnp.bfloat16)
        return optax.chain(noise, empty, momentum, optax.contrib.reduce_on_plateau(patience=1))

    command = train_command(tmp_path / "run", {"train.optimizer": "unusual"})
    assert run_here(*command) == 0
    whole = saved_state(tmp_path / "run", 12)
    shutil.rmtree(tmp_path / "run/checkpoints/12")
    assert run_here(*command) == 0
    assert_trees_close(
        *(jax.tree.map(np.float64, x) for x in (saved_state(tmp_path / "run", 12), whole))
    )

    @spanbert_jax.optimizer
    def unusual(rate, config):  # noqa: F811
        return optax.sgd(rate)

    assert "saved by another model or optimiser" in refusal(capsys, *command)
    assert not (tmp_path / "run/damaged").exists()


def test_mistakes_in_an_extension_are_explained(tmp_path, capsys):
    for key, decorator in [
        ("train.optimizer", "optimizer"),
        ("objective.losses", "pretraining_loss"),
    ]:
        assert f"spanbert_jax.{decorator} in" in refusal(
            capsys, *train_command(tmp_path, {key: "x"})
        )
    with pytest.raises(UserError, match="define decode, head, loss, metrics, targets, best_metric"):
        spanbert_jax.task(type("Empty", (spanbert_jax.Task,), {}))
    with pytest.raises(UserError, match="The name mlm is the package's own"):
        spanbert_jax.pretraining_loss(type("Mlm", (nnx.Module,), {}))

    @spanbert_jax.pretraining_loss
    class Stateful(nnx.Module):
        def __init__(self, config, vocab_size, *, rngs):
            self.norm = nnx.BatchNorm(4, rngs=rngs)

    changes = {"objective.losses": "stateful"}
    assert "not an nnx.Param" in refusal(capsys, *train_command(tmp_path, changes))


def test_a_loaded_model_hands_over_its_encoder(pretrained):
    model = spanbert_jax.load(pretrained)
    encoded = model.encode("The name of a class.")
    assert isinstance(model.encoder, spanbert_jax.Encoder)
    assert_trees_close(
        nnx.jit(lambda f, x: f(x))(model.encoder, jnp.array([encoded.ids]))[0],
        encoded.vectors,
        1e-5,
    )
