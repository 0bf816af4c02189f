import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.interpreters import mlir
from scipy.special import softmax

from spanbert_jax.config.schema import MeshConfig
from spanbert_jax.models.attention import Window, attend
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.gpu.cudnn_determinism import deterministic_scale
from spanbert_jax.training.hardware import find_kernel_fault
from spanbert_jax.training.mesh import batch_sharding, build_mesh
from tests.harness import assert_trees_close

QKV = tuple(jnp.asarray(np.random.default_rng(0).normal(size=(3, 4, 2, 128, 64)), jnp.float32))
SEGMENTS = jnp.asarray(
    [np.repeat([1, 2, 3, 0], n) for n in ([128, 0, 0, 0], [3, 60, 60, 5], [0, 0, 0, 128], [32] * 4)]
)
KEYS = jax.random.bits(jax.random.key(0), (4, 2))


def output_and_gradients(execution, qkv=QKV, rate=0.0):
    @jax.jit
    def run(qkv):
        output, pull = jax.vjp(lambda *qkv: attend(*qkv, SEGMENTS, rate, KEYS, execution), *qkv)
        return output, pull(qkv[2])

    return run(qkv)


@functools.cache
def xla_output_and_gradients():
    return output_and_gradients(Execution())


def formula_output_and_gradients(qkv, segments, is_near=True):
    """Compute with NumPy the output, and the gradients if the output's gradient is the values."""
    query, key, value = np.float64(qkv)
    scale = query.shape[-1] ** -0.5
    allowed = is_near & np.asarray(segments[:, None, :, None] == segments[:, None, None, :])
    weights = softmax(np.where(allowed, query @ key.mT * scale, -np.inf), axis=-1)
    of_weights = value @ value.mT
    of_scores = scale * weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    return weights @ value, (of_scores @ key, of_scores.mT @ query, weights.mT @ value)


def test_xla_equals_the_formula():
    output, gradients = formula_output_and_gradients(QKV, SEGMENTS)
    np.testing.assert_allclose(xla_output_and_gradients()[0], output, atol=1e-5)
    assert_trees_close(xla_output_and_gradients()[1], gradients, 1e-4)


def test_one_head_at_a_time_equals_all_at_once_with_dropout():
    together = output_and_gradients(Execution(), rate=0.1)
    assert_trees_close(
        output_and_gradients(Execution(attention="xla_by_head"), rate=0.1), together, 1e-5
    )
    assert_trees_close(
        output_and_gradients(Execution(attention="xla_stored"), rate=0.1), together, 1e-4
    )
    assert not np.allclose(together[0], xla_output_and_gradients()[0], atol=0.01)


@pytest.mark.parametrize("path", ["splash_interpreted", "cudnn_emulated"])
def test_a_kernel_on_four_devices_equals_xla(path):
    rows = batch_sharding(build_mesh(MeshConfig(fsdp=2), jax.devices()))
    fused = output_and_gradients(Execution(attention=path, batch_sharding=rows))
    assert_trees_close(fused, xla_output_and_gradients(), 1e-4)


def test_cudnn_is_used_only_where_a_trial_agrees_with_xla():
    assert find_kernel_fault("cudnn_emulated", 8, 8, 2) is None
    fault = find_kernel_fault("cudnn", 64, 64, None)
    assert fault is None if jax.default_backend() == "gpu" else "cuDNN is not detected" in fault


def test_only_our_calls_to_cudnn_are_marked_as_deterministic():
    scale = deterministic_scale()
    assert np.float32(scale) == 1

    def settings(scale, is_bwd):
        sizes, mask = (2, 2, 64, 64), cudnn.MaskType.NO_MASK
        with mlir.make_ir_context():
            arguments = *sizes, mlir.dtype_to_ir_type(np.dtype("bfloat16")), scale, 0, 0.0, mask
            write = cudnn.create_dot_product_attention_backend_config
            return write(*arguments, 0, None, 1, False, is_bwd=is_bwd)

    assert '"force_deterministic": true' in settings(scale, True)
    assert "force_deterministic" not in settings(1.0, True) + settings(scale, False)


def test_splash_never_drops_dropout_silently():
    with pytest.raises(ValueError, match="no dropout"):
        output_and_gradients(Execution(attention="splash_interpreted"), rate=0.1)


@pytest.mark.parametrize("path", ["xla", "xla_stored", "splash_interpreted"])
def test_scores_in_the_thousands_stay_finite_in_bfloat16(path):
    query, key, value = (x.astype(jnp.bfloat16) for x in QKV)
    assert jnp.einsum("bhqd,bhkd->bhqk", 40 * QKV[0], 40 * QKV[1]).max() / 8 > 3000
    result = output_and_gradients(Execution(attention=path), (40 * query, 40 * key, value))
    assert all(jnp.isfinite(x).all() for x in jax.tree.leaves(result))


@pytest.mark.parametrize(
    ("path", "length", "reach"),
    [
        ("xla", 50, 20),
        ("xla", 100, 7),
        ("xla_stored", 100, 7),
        ("xla_by_head", 1100, 64),
        ("splash_interpreted", 256, 64),
        ("cudnn_emulated", 100, 7),
        ("cudnn_emulated", 300, 64),
        ("cudnn_emulated", 500, 150),
    ],
)
def test_local_and_global_layers_equal_the_formula(path, length, reach):
    rng, positions = np.random.default_rng(0), np.arange(length)
    shape = (3, 2, 1, length, 4) if length > 100 else (3, 2, 2, length, 16)
    qkv = rng.normal(size=shape).astype(np.float32)
    segments = np.array([positions * 0 + 1, (1 + positions * 3 // (length - 4)) % 4], np.int32)

    @jax.jit
    def run(qkv, segments, is_global):
        def attention(*qkv):
            window = Window(reach, is_global)
            return attend(*qkv, segments, 0.0, None, Execution(attention=path), window)

        output, pull = jax.vjp(attention, *qkv)
        return output, pull(qkv[2])

    for is_global in (False, True):
        is_near = is_global | (abs(positions[:, None] - positions) <= reach)
        expected = formula_output_and_gradients(qkv, segments, is_near)
        assert_trees_close(run(qkv, segments, is_global), expected, 1e-4)


@pytest.mark.parametrize("path", ["xla", "xla_by_head"])
def test_local_attention_never_builds_the_full_matrix_of_scores(path):
    def local(*qkv):
        window, execution = Window(64, jnp.array(False)), Execution(attention=path)
        return attend(*qkv, jnp.ones((1, 1000), int), 0.1, KEYS[:1], execution, window).sum()

    traced = jax.make_jaxpr(jax.grad(local, (0, 1, 2)))(*[jnp.ones((1, 2, 1000, 8))] * 3)
    branches = [x.params["branches"] for x in traced.eqns if x.primitive.name == "cond"]
    assert len(branches) == 2  # Forward and backward.
    assert [["1000,1000]" in str(branch) for branch in pair] for pair in branches] == [
        [False, True]
    ] * 2
