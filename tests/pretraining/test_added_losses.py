"""The weights of the losses, and what a user's loss can see and hold."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import log_softmax

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.models.abstract import params_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import flatten_params
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.training.mesh import build_mesh
from spanbert_jax.training.sharded_step import Trainer
from tests.examples import (
    MASK,
    lively_model,
    masked_batch,
    random_rows,
    summed_measures,
    vocabulary,
)
from tests.harness import (
    assert_trees_close,
    logged,
    micro_config,
    refusal,
    run_here,
    saved_state,
    train_command,
)

ROWS = random_rows(8, 64)
ONLY_ADDED = {"objective.mlm_weight": 0, "objective.sbo_weight": 0}


def register(name, call, **methods):
    """Register a loss that has no weights, under the snake case of `name`."""

    def construct(self, config, vocab_size, *, rngs):
        pass

    members = {"__init__": construct, "__call__": lambda self, *x: call(*x), **methods}
    spanbert_jax.pretraining_loss(type(name, (nnx.Module,), members))


def metrics_of(changes):
    objective, model = lively_model(micro_config(changes))
    return summed_measures(objective, model, masked_batch(objective, ROWS)).metrics()


def trainer_of(changes):
    config = micro_config(changes)
    mesh = build_mesh(config.mesh, jax.devices())
    return Trainer(SpanObjective(config, vocabulary()), config, mesh)


def test_the_total_loss_is_the_weighted_sum_and_each_loss_is_logged_unweighted():
    register("Three", lambda batch: (jnp.full(batch.tokens.shape, 3.0), batch.is_text))
    weights = {"objective.mlm_weight": 0.5, "objective.sbo_weight": 2, "three.weight": 10}
    metrics = metrics_of({"objective.losses": "three", **weights})
    assert metrics["three_loss"] == 3
    expected = 0.5 * metrics["mlm_loss"] + 2 * metrics["sbo_loss"] + 30
    assert metrics["loss"] == pytest.approx(expected)


@pytest.mark.parametrize("key", ["objective.mlm_weight", "objective.sbo_weight", "biased.weight"])
def test_a_loss_with_the_weight_zero_has_no_head_and_is_not_computed(key):
    @spanbert_jax.pretraining_loss
    class Biased(nnx.Module):
        def __init__(self, config, vocab_size, *, rngs):
            self.bias = nnx.Param(jnp.zeros(()))

        def __call__(self, batch):
            return batch.vectors[..., 0] + self.bias[...], batch.is_text

    objective, model = lively_model(micro_config({"objective.losses": "biased", key: 0}))
    measures = jax.eval_shape(
        lambda: objective.measure(model, masked_batch(objective, ROWS), dropout_keys=None)
    )
    left = {name for name in ("mlm", "sbo", "biased") if name not in key}
    assert params_of(model).keys() == {"encoder", *left}
    assert {*measures.losses, *measures.others} == {f"{name}_loss" for name in left}


def test_weights_that_cannot_work_are_refused(tmp_path, capsys):
    register("Negated", lambda batch: None)
    for changes, message in [
        (ONLY_ADDED, "nothing to train"),
        ({"objective.anchor_weight": 1}, "Set init_from"),
        ({"objective.losses": "negated", "negated.weight": -1}, "negated.weight must be at least"),
    ]:
        assert message in refusal(capsys, *train_command(tmp_path, changes))


def test_a_loss_sees_the_progress_and_the_tokens_before_masking():
    def report(batch):
        everywhere = jnp.ones(batch.tokens.shape, bool)
        return {
            "loss": (batch.progress * everywhere, everywhere),
            "id": spanbert_jax.LogOnly(batch.tokens, batch.is_text),
            "masked": spanbert_jax.LogOnly(batch.is_masked, everywhere),
        }

    register("Report", report)
    changes = {"objective.losses": "report", "train.steps": 5, **ONLY_ADDED}
    trainer, (objective, model) = trainer_of(changes), lively_model(micro_config(changes))
    for step, progress in [(0, 0), (1, 0.25), (4, 1)]:
        batch, _ = trainer.augment(0, step, ROWS)
        metrics = jax.tree.map(jnp.sum, nnx.jit(objective.measure)(model, batch, None)).metrics()
        assert metrics["loss"] == metrics["report_loss"] == progress
    assert metrics["report_id"] == pytest.approx(ROWS["tokens"][ROWS["tokens"] > MASK].mean())
    assert metrics["report_masked"] == pytest.approx(np.sum(batch.spans.valid) / (8 * 64))


def test_the_encoder_reads_the_rewritten_input_and_validation_scores_mlm_without_it():
    def distance(batch, handed_on):
        clean = batch.encode(batch.tokens)
        return {
            "loss": (jnp.abs(batch.vectors - clean), batch.is_text[..., None]),
            "handed_on": spanbert_jax.LogOnly(handed_on, True),
        }

    def restore(self, batch):
        return batch.replace_targets(batch.spans.labels), jnp.full(len(batch.tokens), 7)

    register("Unmask", distance, rewrite=restore)
    objective, model = lively_model(micro_config({"objective.losses": "unmask"}))
    batch = masked_batch(objective, ROWS)
    metrics = summed_measures(objective, model, batch).metrics()
    assert metrics["unmask_loss"] == pytest.approx(0, abs=1e-6)
    assert metrics["unmask_handed_on"] == 7

    spans, logits = batch.spans, nnx.jit(lambda model: model(batch))(model)[:, 0]
    log_probabilities = np.take_along_axis(log_softmax(logits, -1), spans.labels[..., None], -1)
    assert metrics["mlm_loss"] == pytest.approx(-log_probabilities[spans.valid].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("call", "methods", "message"),
    [
        (lambda batch: batch.vectors, {}, "must return a pair"),
        (lambda batch: (batch.vectors.mean(), True), {}, "sequences on the first axis"),
        (lambda batch: (batch.vectors, batch.is_text), {}, "Give both the same shape"),
        (lambda batch: batch.mlm_logits(batch.vectors), {}, "mlm_weight=0 removes"),
        (None, {"rewrite": lambda self, batch: batch.spans.labels}, "replace_targets"),
        (None, {"rewrite": lambda self, batch: batch.vectors}, "before the encoder"),
    ],
)
def test_mistakes_in_a_loss_are_explained(call, methods, message):
    register("Mistaken", call, **methods)
    objective, model = lively_model(micro_config({"objective.losses": "mistaken", **ONLY_ADDED}))
    with pytest.raises(UserError, match=message):
        jax.eval_shape(lambda: objective.measure(model, masked_batch(objective, ROWS), None))


def test_a_frozen_module_computes_as_the_original_does_without_dropout():
    linear = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    frozen = spanbert_jax.Frozen(nnx.Sequential(linear, nnx.Dropout(0.5, rngs=nnx.Rngs(1))))
    inputs = np.ones((4, 3), np.float32)
    assert_trees_close(frozen(inputs), linear(inputs))
    assert not params_of(frozen)


def register_two_networks():
    @spanbert_jax.pretraining_loss
    class TwoNetworks(nnx.Module):
        def __init__(self, config, vocab_size, *, rngs, context, teacher: str = ""):
            self.student = context.new_encoder(rngs, num_layers=1)
            self.teacher = spanbert_jax.Frozen(context.load(teacher))

        def __call__(self, batch):
            arguments = batch.tokens, batch.segment_ids
            targets = self.teacher(*arguments)
            errors = jnp.square(self.student(*arguments) - targets).mean(axis=-1)
            return {"loss": (errors, batch.is_text)}


def test_the_flops_include_a_second_network_and_only_the_forward_pass_of_a_frozen_one(pretrained):
    register_two_networks()

    def flops(changes):
        objective = SpanObjective.without_data(micro_config(changes), 600, read_pretrained)
        return objective.flops_per_sequence()

    added = flops({"objective.losses": "two_networks", "two_networks.teacher": str(pretrained)})
    layer_forward = 64 * 2 * (4 * 32 * 32 + 2 * 32 * 64 + 2 * 64 * 32)
    assert added - flops({}) == pytest.approx((3 * 1 + 2) * layer_forward, rel=0.1)


def test_a_loaded_model_has_the_vectors_and_predictions_of_the_original(pretrained):
    source = read_pretrained(pretrained)
    objective = SpanObjective.without_data(micro_config(), 600, read_pretrained)
    loaded = objective._loss_context(Execution()).load(str(pretrained))
    model = spanbert_jax.load(pretrained)
    encoded = model.encode("The name of a class.")
    vectors = nnx.jit(lambda f, x: f(x))(spanbert_jax.Frozen(loaded), jnp.array([encoded.ids]))
    assert_trees_close(vectors[0], encoded.vectors, 1e-5)
    transformed = np.asarray(loaded.mlm.transform(vectors))
    expected = transformed @ source.weights["encoder.tokens.embedding"].T
    logits = nnx.jit(lambda model, x: model.mlm_logits(x))(loaded, vectors)
    assert_trees_close(logits, expected + source.weights["mlm.bias"], 1e-4)


@pytest.mark.slow
def test_a_second_network_is_trained_and_a_frozen_one_is_not_saved(pretrained, tmp_path, capsys):
    register_two_networks()
    teacher, run = shutil.copytree(pretrained, tmp_path / "teacher"), tmp_path / "run"
    changes = {"objective.losses": "two_networks", "two_networks.teacher": teacher, **ONLY_ADDED}
    command = train_command(run, changes | {"mesh.fsdp": -1})
    assert run_here(*command) == 0
    first, *_, last = logged(run, "valid")
    assert last["two_networks_loss"] < 0.8 * first["two_networks_loss"]
    state = saved_state(run, 12)
    for part in ("params", "optimizer"):
        names = " ".join(flatten_params(state[part]))
        assert "two_networks.student" in names and "teacher" not in names

    # The same path now holds the weights of an earlier step.
    shutil.rmtree(teacher)
    assert run_here("export", f"--model={pretrained}/checkpoints/8", f"--output={teacher}") == 0
    shutil.rmtree(run / "checkpoints/12")
    assert "weights have since changed" in refusal(capsys, *command)

    shutil.rmtree(teacher)
    assert run_here("export", f"--model={pretrained}", f"--output={teacher}") == 0
    assert run_here(*command) == 0
    assert_trees_close(saved_state(run, 12), state)

    other_tokens = train_command(tmp_path / "other", changes | {"data.vocab_size": 1000})
    assert "whose vocabulary is not this run's" in refusal(capsys, *other_tokens)


@pytest.mark.slow
def test_the_anchor_loss_starts_at_zero_and_keeps_the_encoder_near_its_start(pretrained, tmp_path):
    distances = {}
    for weight in (1e-6, 100):
        run = tmp_path / str(weight)
        changes = {"init_from": pretrained, "seed": 1, "objective.anchor_weight": weight}
        assert run_here(*train_command(run, changes)) == 0
        first, *_, last = logged(run, "valid")
        assert first["anchor_loss"] == pytest.approx(0, abs=1e-9)
        distances[weight] = last["anchor_loss"]
    assert distances[100] < distances[1e-6] / 3
