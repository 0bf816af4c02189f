"""Compiled programs are right even under jaxlib 0.10.2, which miscompiles some on a CPU."""

import jax
import numpy as np
from flax import nnx

from spanbert_jax.models.compilation import safe_jit
from spanbert_jax.training.programs import JaxRunner, Program

MATRIX = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)


def squared_norms(points):
    """With 40,000 points, plain `jax.jit` gets thousands of these wrong under that version."""
    return ((MATRIX @ points.T) ** 2).sum(axis=0)


def assert_matches_numpy(function, count):
    points = np.random.default_rng(1).normal(size=(count, 3)).astype(np.float32)
    np.testing.assert_allclose(function(points), squared_norms(points), rtol=1e-4, atol=1e-5)


def test_a_reduced_product_is_right_at_each_shape():
    function = safe_jit(squared_norms)
    for count in (4, 40_000):
        assert_matches_numpy(function, count)
    assert jax.eval_shape(function, np.ones((40_000, 3), np.float32)).shape == (40_000,)


def test_a_models_program_with_a_reduced_product_is_right():
    program = Program(
        lambda _, rngs: nnx.Module(),
        {"points": "float32[count, 3]"},
        lambda _, inputs: squared_norms(inputs["points"]),
        has_batch_axis=False,
    )
    runner = JaxRunner(program).with_weights({})
    assert_matches_numpy(lambda points: runner({"points": points}), 40_000)


def test_a_sound_program_is_compiled_only_once(caplog):
    """As in attention, its reductions come before its product."""
    function = safe_jit(lambda scores: jax.nn.softmax(scores) @ scores, donate_argnums=0)
    values = jax.device_put(np.ones((64, 64, 64), np.float32))
    with jax.log_compiles():
        function(function(values))
    assert caplog.text.count("Finished XLA compilation") == 1
