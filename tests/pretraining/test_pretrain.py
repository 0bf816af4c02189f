import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import erf, log_softmax

from tests.examples import PAD, lively_model, masked_batch, random_rows, weights_of
from tests.harness import micro_config


def transform(x, dense, norm):
    x = x @ dense["kernel"] + dense["bias"]
    x = x * (1 + erf(x / np.sqrt(2))) / 2
    return (x - x.mean()) / np.sqrt(x.var() + 1e-12) * norm["scale"] + norm["bias"]


def summed(task, model, batch):
    return jax.tree.map(jnp.sum, task.measure(model, batch, None))


def test_both_heads_and_losses_match_a_plain_reference():
    task, model = lively_model(micro_config({"model.sbo_positions": 3}))
    rows = random_rows(6, 64)
    batch = masked_batch(task, rows)
    encoded = np.float64(model.encoder(batch.spans.inputs, batch.segment_ids))
    logits, weights = np.asarray(model(batch)[:, 1]), weights_of(model)
    embeddings, mlm, sbo = weights["encoder"]["tokens"]["embedding"], weights["mlm"], weights["sbo"]

    mlm_losses, sbo_losses = [], []
    for row, x in enumerate(encoded):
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

    measures = summed(task, model, batch)
    means = measures.losses
    assert 0 < len(sbo_losses) < len(mlm_losses)
    assert (means["mlm_loss"].count, means["sbo_loss"].count) == (len(mlm_losses), len(sbo_losses))
    assert measures.loss() == pytest.approx(np.mean(mlm_losses) + np.mean(sbo_losses), abs=1e-4)
    assert measures.tokens == (rows["tokens"] != PAD).sum()


def test_sbo_sees_only_the_two_boundaries():
    _, model = lively_model(micro_config())
    encoded = jax.random.normal(jax.random.key(0), (1, 12, 32))
    span = jnp.array([[4, 5, 6]]), jnp.full((1, 3), 4), jnp.full((1, 3), 7)
    gradient = jax.grad(lambda x: (model.sbo(x, *span) ** 3).sum())(encoded)
    assert np.flatnonzero(np.abs(gradient[0]).sum(axis=1)).tolist() == [3, 7]
    np.testing.assert_array_equal(
        model.sbo(encoded.at[:, 4:7].set(9.0), *span), model.sbo(encoded, *span)
    )


def test_no_targets_gives_zero_not_nan():
    task, model = lively_model(micro_config())
    batch = masked_batch(task, jax.tree.map(np.zeros_like, random_rows(2, 64)))
    loss, gradients = nnx.jit(nnx.value_and_grad(lambda m: summed(task, m, batch).loss()))(model)
    assert loss == 0
    assert not any(x.any() for x in jax.tree.leaves(gradients))
