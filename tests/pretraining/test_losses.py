"""The MLM and SBO losses, against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import erf, log_softmax

import spanbert_jax
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.pretraining.sbo import SpanBoundaryHead, SpanBoundaryLoss
from tests.examples import (
    PAD,
    enlivened,
    lively_model,
    masked_batch,
    random_rows,
    summed_measures,
    vocabulary,
    weights_of,
)
from tests.harness import micro_config


def transform(x, dense, norm):
    x = x @ dense["kernel"] + dense["bias"]
    x = x * (1 + erf(x / np.sqrt(2))) / 2
    return (x - x.mean()) / np.sqrt(x.var() + 1e-12) * norm["scale"] + norm["bias"]


def test_both_heads_and_losses_match_a_plain_reference():
    objective, model = lively_model(micro_config({"model.sbo_positions": 3}))
    rows = random_rows(6, 64)
    batch = masked_batch(objective, rows)
    encoded, logits = jax.device_get(
        nnx.jit(lambda model: (model.encode(batch), model(batch)[:, 1]))(model)
    )
    batch, weights = jax.device_get(batch), weights_of(model)
    embeddings, mlm, sbo = weights["encoder"]["tokens"]["embedding"], weights["mlm"], weights["sbo"]

    mlm_losses, sbo_losses = [], []
    for row, x in enumerate(np.float64(encoded)):
        masked = batch.spans.positions[row][batch.spans.valid[row]].tolist()
        for slot, i in enumerate(masked):
            label = rows["tokens"][row, i]
            scores = embeddings @ transform(x[i], mlm["dense"], mlm["norm"]) + mlm["bias"]
            mlm_losses.append(-log_softmax(scores)[label])
            left = max(j for j in range(i) if j not in masked)
            right = min(j for j in range(i, 64) if j not in masked)
            if i - left <= 3:
                h0 = np.concatenate(
                    [x[left], x[right], sbo["positions"]["embedding"][i - left - 1]]
                )
                h1 = transform(h0, sbo["first_dense"], sbo["first_norm"])
                scores = (
                    embeddings @ transform(h1, sbo["second_dense"], sbo["second_norm"])
                    + sbo["bias"]
                )
                np.testing.assert_allclose(logits[row, slot], scores, atol=1e-4)
                sbo_losses.append(-log_softmax(scores)[label])

    measures = summed_measures(objective, model, batch)
    means = measures.losses
    assert 0 < len(sbo_losses) < len(mlm_losses)
    assert (means["mlm_loss"].count, means["sbo_loss"].count) == (len(mlm_losses), len(sbo_losses))
    assert measures.loss() == pytest.approx(np.mean(mlm_losses) + np.mean(sbo_losses), abs=1e-4)
    assert measures.tokens == (rows["tokens"] != PAD).sum()


def test_sbo_sees_only_the_two_boundaries():
    head = enlivened(lambda rngs: SpanBoundaryHead(micro_config().model, 600, rngs=rngs))
    encoded = np.random.default_rng(0).standard_normal((1, 12, 32), np.float32)
    span = jnp.array([[4, 5, 6]]), jnp.full((1, 3), 4), jnp.full((1, 3), 7)
    gradient = jax.jit(jax.grad(lambda x: (head(x, *span) ** 3).sum()))(encoded)
    assert np.flatnonzero(np.abs(gradient[0]).sum(axis=1)).tolist() == [3, 7]
    represent, changed = jax.jit(lambda x: head(x, *span)), encoded.copy()
    changed[:, 4:7] = 9.0
    np.testing.assert_array_equal(represent(changed), represent(encoded))


def test_a_batch_without_targets_has_zero_loss_and_gradients():
    objective, model = lively_model(micro_config())
    batch = masked_batch(objective, jax.tree.map(np.zeros_like, random_rows(6, 64)))

    def total_loss(model):
        return jax.tree.map(jnp.sum, objective.measure(model, batch, None)).loss()

    loss, gradients = jax.device_get(nnx.jit(nnx.value_and_grad(total_loss))(model))
    assert loss == 0
    assert not any(x.any() for x in jax.tree.leaves(gradients))


def test_a_built_in_loss_gives_the_same_value_when_a_user_registers_it():
    @spanbert_jax.pretraining_loss
    class SecondBoundary(SpanBoundaryLoss):
        pass

    objective, model = lively_model(micro_config({"objective.losses": "second_boundary"}))
    nnx.update(model.second_boundary, nnx.state(model.sbo))
    batch = masked_batch(objective, random_rows(6, 64))
    metrics = summed_measures(objective, model, batch).metrics()
    assert metrics["second_boundary_loss"] == pytest.approx(metrics["sbo_loss"])
    assert metrics["loss"] == pytest.approx(metrics["mlm_loss"] + 2 * metrics["sbo_loss"])


def test_mlm_and_sbo_share_one_product_with_the_embeddings():
    objective, model = lively_model(micro_config())
    batch = masked_batch(objective, random_rows(6, 64))
    program = str(jax.make_jaxpr(lambda batch: objective.measure(model, batch, None))(batch))
    assert program.count(",600] = dot_general") == 1


def test_a_large_sample_of_negatives_gives_the_loss_of_the_whole_vocabulary():
    skewed = vocabulary(np.arange(600) % 7 + 1.0)
    exact = SpanObjective(micro_config(), skewed)
    sampled = SpanObjective(micro_config({"objective.negatives": 8192}), skewed)
    model = enlivened(lambda rngs: exact.build_model(Execution(), rngs))
    batch = masked_batch(sampled, random_rows(6, 64))
    expected = summed_measures(exact, model, batch._replace(negatives=None)).metrics()
    assert summed_measures(sampled, model, batch).metrics() == pytest.approx(expected, abs=0.03)


def test_a_users_loss_gets_dropout_in_training_and_none_in_validation():
    @spanbert_jax.pretraining_loss
    class Dropped(nnx.Module):
        def __init__(self, config, vocab_size, *, rngs):
            self.dropout = nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, batch):
            scores = batch.vectors @ batch.embeddings.T
            return self.dropout(scores) == 0, batch.segment_ids[..., None] > 0

    objective = SpanObjective(micro_config({"objective.losses": "dropped"}), vocabulary())
    model = nnx.jit(lambda: objective.build_model(Execution(), nnx.Rngs(0)))()
    batch = masked_batch(objective, random_rows(6, 64))

    @nnx.jit
    def dropped_fraction(model, keys):
        mean = objective.measure(model, batch, keys).losses["dropped_loss"]
        return mean.total.sum() / mean.count.sum()

    keys = np.arange(12, dtype=np.uint32).reshape(6, 2)
    assert dropped_fraction(model, keys) == pytest.approx(0.5, abs=0.01)
    assert dropped_fraction(model, None) == 0
