"""JAX's primitives give the same results in ONNX Runtime, for inputs of any size."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx
from onnx import helper, numpy_helper

from spanbert_jax.hub.onnx.graph import Graph
from spanbert_jax.hub.onnx.translation import translate
from spanbert_jax.training.programs import Program

INPUTS = {"x": "float32[rows, columns, 4]", "i": "int32[rows, columns]"}


@jax.jit
def gelu(x):
    """A user's function with the name of one of ours."""
    return x + 1


CASES = {
    "activations": lambda x, i: jax.nn.gelu(x, False) + jax.nn.silu(x) + jax.nn.softplus(x) ** 1.5,
    "namesake": lambda x, i: gelu(x) + jax.nn.gelu(x) + jax.nn.elu(x),
    "whole numbers": lambda x, i: (i - 2) // 2 + 10 * ((i - 2) % 3) + x.shape[1] // 2,
    "booleans": lambda x, i: jnp.where(i > 0, i < 2, x[..., 0] > 0) ^ (x > 0).all(axis=-1),
    "running": lambda x, i: jax.lax.cummax(x, 1) + jax.lax.cummax(x, 0, True) + x.cumsum(1),
    "slices": lambda x, i: jnp.roll(x, 1, axis=1)[::-1, :, 1::2] + x[-1:, :1, :2],
    "padding": lambda x, i: jnp.pad(x, [(1, 0), (0, 2), (0, 0)], constant_values=3)[:, 1:],
    "moving slice": lambda x, i: jax.vmap(lambda y, j: jax.lax.dynamic_slice_in_dim(y, j[0], 3, 1))(
        x, i
    ),
    "rows": lambda x, i: x.reshape(-1, 4).at[i].get(mode="clip"),
    "columns": lambda x, i: x[:, :, i[0]],
    "along": lambda x, i: jnp.take_along_axis(x, i[..., None], axis=2),
    "sums": lambda x, i: jax.vmap(lambda y, j: jax.ops.segment_sum(y, j - 1, 2))(x, i),
    "maxima": lambda x, i: jnp.zeros((4, 4)).at[i].max(x),
    "products": lambda x, i: jnp.einsum("abc,dbc->bda", x, x) + jnp.einsum("abc,abc", x, x),
    "order": lambda x, i: i.argsort(axis=1) + 10 * jax.lax.top_k(x, 2)[1][..., 1] + x.argmin(-1),
    "loop": lambda x, i: jax.lax.scan(lambda y, z: (y * z + 1, y), jnp.ones_like(x[0]), x)[1],
    "two loops": lambda x, i: jax.lax.map(jnp.sin, x) - jax.lax.map(jnp.cos, x),
}


def onnx_session(function):
    program = Program(lambda _, rngs: nnx.Module(), INPUTS, lambda _, inputs: function(**inputs))
    finished = translate(program, {}, graph := Graph())
    finished.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in graph.constants.items()
    )
    model = helper.make_model(finished, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("name", CASES)
def test_a_translated_function_gives_jaxs_result(name):
    session, rng = onnx_session(CASES[name]), np.random.default_rng(0)
    for shape in [(1, 1), (3, 5)]:
        inputs = {
            "x": rng.normal(size=(*shape, 4)).astype("f4"),
            "i": rng.integers(0, 4, shape, "i4"),
        }
        (actual,), expected = session.run(None, inputs), jax.jit(CASES[name])(**inputs)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5)


def test_the_error_names_a_primitive_without_a_translation():
    with pytest.raises(NotImplementedError, match="fft"):
        onnx_session(lambda x, i: jnp.fft.rfft(x).real)


def test_prng_keys_may_be_held_but_not_drawn_from():
    def hold_keys(x, i):
        return jax.lax.scan(lambda y, _: (y + 1, None), x, jnp.zeros(2, jax.random.key(0).dtype))[0]

    inputs = {"x": np.zeros((1, 1, 4), "f4"), "i": np.zeros((1, 1), "i4")}
    np.testing.assert_array_equal(onnx_session(hold_keys).run(None, inputs)[0], inputs["x"] + 2)
    with pytest.raises(NotImplementedError, match="random numbers"):
        onnx_session(lambda x, i: x + jax.random.normal(jax.random.key(0), (4,)))
