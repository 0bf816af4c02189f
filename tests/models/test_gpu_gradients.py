"""The gradients that are written out for a GPU equal those of autodiff. These run on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import embedding
from tests.examples import lively_model, masked_batch, random_rows
from tests.harness import assert_trees_close, micro_config


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_a_whole_model_has_the_same_loss_and_gradients(architecture):
    def loss_and_gradients(execution):
        config = micro_config({"model.architecture": architecture})
        objective, model = lively_model(config, execution)
        batch = masked_batch(objective, random_rows(2, 64))
        keys = jax.random.bits(jax.random.key(0), (2, 2))

        def loss(model):
            return sum(
                x.total.mean() for x in objective.measure(model, batch, keys).losses.values()
            )

        return jax.tree.leaves(nnx.jit(nnx.value_and_grad(loss))(model))

    on_gpu = Execution(attention="xla_stored", gpu_gradients=True, scan_layers=False)
    assert_trees_close(loss_and_gradients(on_gpu), loss_and_gradients(Execution()), 1e-4)


@pytest.mark.parametrize("ids", [[[3]], [[0, 0, 0]], [[6, 0, 6], [2, 6, 5]], [[1, 2], [3, 4]]])
def test_an_embeddings_gradient_adds_up_each_use_of_a_row(ids):
    ids, table = jnp.array(ids), embedding(7, 4, nnx.Rngs(0), Execution(gpu_gradients=True))
    weights = np.random.default_rng(0).normal(size=(*ids.shape, 4)).astype(np.float32)
    expected = np.zeros((7, 4))
    np.add.at(expected, ids, weights)
    gradient = nnx.jit(nnx.grad(lambda table: (table(ids) * weights).sum()))(table)
    np.testing.assert_allclose(gradient.embedding[...], expected, atol=1e-6)
