import functools

import jax
import numpy as np
import pytest
from flax import nnx

from spanbert_jax import Encoder, ModelConfig
from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.models.execution import Execution
from tests.examples import lively_model, masked_batch, random_rows, weights_of
from tests.harness import assert_trees_close, micro_config


@pytest.mark.parametrize("architecture", ARCHITECTURES.entries)
def test_a_packed_segment_is_encoded_as_if_it_were_alone(architecture):
    _, model = lively_model(
        micro_config({"model.architecture": architecture, "modernbert.window": 3})
    )
    encode = nnx.jit(lambda encoder, *inputs: encoder(*inputs))
    tokens = np.random.default_rng(0).integers(5, 600, (1, 40), np.int32)
    segments = np.repeat(np.int32([1, 2, 3, 0]), [11, 11, 11, 7])[None]
    packed = np.asarray(encode(model.encoder, tokens, segments))
    alone = encode(model.encoder, tokens[:, :33].reshape(3, 11))
    np.testing.assert_allclose(packed[:, :33].reshape(alone.shape), alone, atol=1e-5)


@functools.cache
def loss_and_gradients(execution):
    task, model = lively_model(micro_config(), execution)
    batch, keys = masked_batch(task, random_rows(2, 64)), jax.random.bits(jax.random.key(0), (2, 2))

    def loss(model):
        means = task.measure(model, batch, keys).losses
        return means["sbo_loss"].total.mean() + means["mlm_loss"].total.mean() / 3

    return jax.tree.leaves(nnx.jit(nnx.value_and_grad(loss))(model))


@pytest.mark.parametrize(
    "execution",
    [
        pytest.param(Execution(remat=True, scan_layers=False), id="remat, unrolled"),
        pytest.param(
            Execution(attention="xla_by_head", remat_cheap_parts=True, cpu_products="float32"),
            id="as on a CPU",
        ),
    ],
)
def test_every_execution_gives_the_same_loss_and_gradients_with_dropout(execution):
    assert_trees_close(loss_and_gradients(execution), loss_and_gradients(Execution()), 1e-4)


def test_the_public_encoder_differentiates_in_forward_mode_too():
    structure, weights = nnx.split(lively_model(micro_config())[1].encoder)

    def output(scale):
        scaled = jax.tree.map(lambda x: scale * x, weights)
        return nnx.merge(structure, scaled)(jax.numpy.arange(8)[None])[0, 0, 0]

    forward, reverse = jax.jit(jax.jacfwd(output))(1.0), jax.jit(jax.grad(output))(1.0)
    np.testing.assert_allclose(forward, reverse, rtol=1e-3)


def test_the_base_encoder_has_berts_number_of_weights():
    encoder = nnx.eval_shape(lambda: Encoder(ModelConfig(), 28_996, rngs=nnx.Rngs(0)))
    # bert-base-cased has 108,310,272, of which 590,592 are the pooler's.
    assert sum(x.size for x in jax.tree.leaves(nnx.state(encoder))) == 108_310_272 - 590_592


def test_the_public_encoder_builds_any_architecture():
    sizes = ModelConfig(architecture="modernbert", num_layers=22, mlp_size=1152)
    encoder = nnx.eval_shape(lambda: Encoder(sizes, 50_368, rngs=nnx.Rngs(0)))
    # ModernBERT-base has 149,014,272 without a head. Ours has a norm that its first layer ignores.
    assert sum(x.size for x in jax.tree.leaves(nnx.state(encoder))) == 149_014_272 + 768


def test_layers_are_initialised_independently_with_berts_standard_deviation():
    encoder = nnx.jit(lambda: Encoder(micro_config().model, 600, rngs=nnx.Rngs(0)))()
    first, second = weights_of(encoder)["layers"]["mlp_input"]["kernel"]
    assert first.std() == pytest.approx(0.02, rel=0.05)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1
