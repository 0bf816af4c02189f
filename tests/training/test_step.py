"""The sharded training step, its optimiser, and the choices that depend on the hardware."""

import functools
import os
import types

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from spanbert_jax import UserError
from spanbert_jax.config.keys import to_config
from spanbert_jax.config.schema import Config, MeshConfig, TrainConfig
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.training import hardware
from spanbert_jax.training.hardware import choose_attention, has_native_bfloat16
from spanbert_jax.training.mesh import build_mesh, check_batch_divides
from spanbert_jax.training.optimizers import build_optimizer, build_schedule
from spanbert_jax.training.programs import JaxRunner, Program
from spanbert_jax.training.sharded_step import Trainer, count_microbatches, round_up_batch_size
from tests.examples import make_row, random_rows, vocabulary
from tests.harness import assert_trees_close, micro_config


def build(devices=1, changes=None):
    config = micro_config(changes)
    mesh = build_mesh(config.mesh, jax.devices()[:devices])
    return Trainer(SpanObjective(config, vocabulary()), config, mesh)


def run_steps(trainer, steps=3):
    state, losses = trainer.initial_state(0), []
    for done in range(steps):
        state, report = trainer.update(state, *trainer.augment(0, done, random_rows(8, 64, done)))
        losses.append(float(report.measures.loss()))
    return state, losses


@functools.cache
def plain_trainer():
    return build()


@pytest.mark.parametrize(
    ("devices", "changes"),
    [
        pytest.param(4, {}, id="data parallel"),
        pytest.param(
            4,
            {"mesh.fsdp": 2, "mesh.slices": 2, "train.microbatch_size": 1},
            id="fsdp with gradient accumulation",
        ),
    ],
)
@pytest.mark.parametrize("as_on", ["cpu", "gpu"])
def test_every_device_layout_takes_the_same_steps_as_one_device(
    devices, changes, as_on, monkeypatch
):
    expected_state, expected_losses = run_steps(plain_trainer())
    if as_on == "gpu":  # There the embeddings and the losses have other gradient formulas.
        monkeypatch.setattr(hardware, "_platform", lambda _: as_on)
        changes = changes | {"train.precision": "float32"}
    state, losses = run_steps(build(devices, changes))
    assert losses == pytest.approx(expected_losses, abs=1e-5)
    assert_trees_close(*(optax.tree.get(x.optimizer, "mu") for x in (state, expected_state)), 1e-6)
    assert_trees_close(state.params, expected_state.params, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["modernbert", "roberta", "distilbert"])
def test_one_device_equals_four_for_every_architecture(architecture):
    changes = {"model.architecture": architecture, "modernbert.window": 4}
    changes |= {"train.optimizer": "muon"} if architecture == "modernbert" else {}
    (one, expected), (four, losses) = (
        run_steps(build(n, changes | {"mesh.fsdp": n})) for n in (1, 4)
    )
    assert losses == pytest.approx(expected, abs=1e-5)
    assert_trees_close(four.params, one.params, 1e-4)


def test_fsdp_shards_weights_and_moments():
    arrays = jax.tree.leaves(build(4, {"mesh.fsdp": -1, "model.hidden_size": 128}).abstract_state)
    large = [array for array in arrays if array.size >= 2**14]
    assert sum(array.size for array in large) > 0.9 * sum(array.size for array in arrays)
    assert all(
        np.prod(array.sharding.shard_shape(array.shape)) * 4 == array.size for array in large
    )


def test_the_update_is_clipped_adamw_without_decay_on_biases_and_norms():
    trainer = plain_trainer()
    state = trainer.initial_state(0)
    paths, leaves = zip(*jax.tree.leaves_with_path(jax.device_get(state.params)), strict=True)
    weights = [np.float64(x) for x in leaves]
    first, second = [0.0] * len(weights), [0.0] * len(weights)
    compute_gradients = jax.jit(trainer.gradients)
    for step in (1, 2):
        batch = trainer.augment(0, step, random_rows(8, 64, step))
        gradients = jax.tree.leaves(jax.device_get(compute_gradients(state.params, *batch)[0]))
        norm = np.sqrt(sum(np.square(g).sum() for g in gradients))
        assert norm > 1
        for i, gradient in enumerate(gradients):
            first[i] = 0.9 * first[i] + 0.1 * gradient / norm
            second[i] = 0.999 * second[i] + 0.001 * (gradient / norm) ** 2
            change = first[i] / (1 - 0.9**step) / (np.sqrt(second[i] / (1 - 0.999**step)) + 1e-8)
            decay = 0 if paths[i][-1].key in ("bias", "scale") else 0.1
            weights[i] -= 3e-3 * step / 3 * (change + decay * weights[i])
        state, _ = trainer.update(state, *batch)
    assert_trees_close(jax.tree.leaves(state.params), weights, 2e-6)


@pytest.mark.parametrize(
    ("name", "warmup", "expected"),
    [
        ("linear", 2, [0.5, 1, 1, 2 / 3, 1 / 3]),
        ("linear", 0, [1, 0.8, 0.6, 0.4, 0.2]),
        ("linear", 10, [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("cosine", 2, [0.5, 1, 1, 0.75, 0.25]),
        ("constant", 2, [0.5, 1, 1, 1, 1]),
    ],
)
def test_each_schedule_gives_the_expected_rates(name, warmup, expected):
    rate = build_schedule(Config(train=TrainConfig(steps=5, warmup_steps=warmup, schedule=name)), 1)
    assert [float(rate(done)) for done in range(5)] == pytest.approx(expected)


def test_heads_with_their_own_rate_are_clipped_apart():
    # With so large an epsilon, Adam passes the size of the clipped gradient on.
    config = TrainConfig(warmup_steps=0, learning_rate=1, head_learning_rate=10, adam_epsilon=1)
    gradients = {"encoder": {"bias": np.float32([0.25])}, "head": {"bias": np.float32([400])}}
    optimizer = build_optimizer(Config(train=config))
    updates, _ = jax.jit(lambda x: optimizer.update(x, optimizer.init(x), x))(gradients)
    assert_trees_close(jax.tree.leaves(updates), [-0.25 / 1.25, -10 * 1 / 2], 1e-4)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_gradient_norm_never_sums_a_frozen_weights_zeros(is_frozen):
    """With microbatches, XLA would evaluate that sum while compiling, one number at a time."""
    trainer = build(1, {"train.freeze_embeddings": is_frozen, "train.microbatch_size": 2})
    inputs = trainer.augment(0, 0, random_rows(8, 64, 0))
    program = trainer.update.lower(trainer.abstract_state, *inputs).as_text()
    rows, size = trainer.abstract_state.params["encoder"]["tokens"]["embedding"].shape
    sum_of_embeddings = f"dimensions = [0, 1] : (tensor<{rows}x{size}xf32>, tensor<f32>)"
    assert (sum_of_embeddings in program) is not is_frozen


def test_masks_and_dropout_are_fresh_for_each_step_seed_and_row():
    row = make_row([[1] * 62], 64, np.random.default_rng(0))
    rows = jax.tree.map(
        lambda x: np.repeat(x, 8, axis=0), {"tokens": row[0][None], "word_starts": row[1][None]}
    )
    draws = [plain_trainer().augment(*when, rows) for when in [(0, 0), (0, 1), (1, 0)]]
    assert len(np.unique(np.concatenate([keys for _, keys in draws]), axis=0)) == 24
    assert len(np.unique(np.concatenate([b.spans.inputs for b, _ in draws]), axis=0)) == 24


@pytest.mark.parametrize("as_on", ["this platform", "gpu"])
def test_bfloat16_follows_float32_and_keeps_float32_weights(as_on, monkeypatch):
    expected = run_steps(build(1, {"train.precision": "float32"}), steps=12)[1]
    if as_on == "gpu":  # There the activations are in bfloat16 too.
        monkeypatch.setattr(hardware, "_platform", lambda _: as_on)
    state, losses = run_steps(build(1, {"train.precision": "bfloat16"}), steps=12)
    assert losses == pytest.approx(expected, abs=0.02)
    assert losses != pytest.approx(expected, abs=1e-5)
    assert {x.dtype.name for x in jax.tree.leaves(state) if x.ndim} == {"float32"}


@pytest.mark.parametrize(
    ("flags", "width", "expected"),
    [
        ("avx512f avx512_bf16", 256, "bfloat16"),
        ("avx512f avx512_bf16", 128, "float32"),
        ("avx2 avx512f", 256, "float32"),
        (None, 256, "float32"),
    ],
)
def test_a_cpu_takes_bfloat16_where_it_has_it(flags, width, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware.processor, "_CPU_INFO", tmp_path / "cpuinfo")
    if flags:
        (tmp_path / "cpuinfo").write_text(f"processor : 0\nflags : {flags}\n")
    mesh = build_mesh(MeshConfig(), jax.devices("cpu")[:1])
    chosen = hardware.choose_execution(micro_config({"model.hidden_size": width}), mesh)
    assert (chosen.cpu_products, chosen.dtype) == (expected, "float32")


def test_a_size_that_does_not_divide_over_the_devices_is_refused():
    with pytest.raises(UserError, match=r"train.batch_size \(6\) does not divide over 4"):
        check_batch_divides(6, build_mesh(MeshConfig(), jax.devices()))
    with pytest.raises(UserError, match=r"mesh\.fsdp=3 does not divide"):
        build_mesh(MeshConfig(fsdp=3), jax.devices())
    with pytest.raises(UserError, match=r"mesh\.slices=3"):
        build_mesh(MeshConfig(slices=3), jax.devices())


def test_microbatches_are_equal_and_within_the_limit():
    mesh = build_mesh(MeshConfig(), jax.devices())
    sizes = {256: 8, 32: 1, 40: 2, 44: 11}
    assert {n: count_microbatches(n, micro_config(), mesh) for n in sizes} == sizes


@pytest.mark.parametrize(
    ("length", "passes", "padded"), [(64, 2, 28), (384, 8, 32), (2048, 16, 28)]
)
def test_a_cpu_takes_fewer_long_sequences_at_a_time(length, passes, padded):
    config = micro_config({"data.max_length": length, "model.max_positions": length})
    mesh = build_mesh(MeshConfig(), jax.devices())
    assert count_microbatches(64, config, mesh) == passes
    assert round_up_batch_size(25, config, mesh) == padded


def test_splash_is_chosen_only_on_a_tpu_without_attention_dropout():
    def chosen(platform, changes):
        devices = np.array([types.SimpleNamespace(platform=platform, compute_capability="7.5")])
        return choose_attention(micro_config(changes), types.SimpleNamespace(devices=devices))[0]

    without, long = {"model.attention_dropout": 0}, {"data.max_length": 128}
    assert chosen("tpu", without | long) == "splash"
    assert chosen("gpu", {"train.precision": "bfloat16"}) == "xla_stored"
    assert chosen("gpu", without | long) == chosen("tpu", long) == chosen("tpu", without) == "xla"


@pytest.mark.parametrize(
    ("platform", "user_flag", "is_deterministic"),
    [("gpu", "", True), ("gpu", "--xla_gpu_deterministic_ops=false", False), ("tpu", "", False)],
)
def test_on_a_gpu_every_program_is_compiled_with_deterministic_operations(
    platform, user_flag, is_deterministic, monkeypatch
):
    """Without a GPU, this can only show that the programs are compiled with the option."""
    requested = []

    def recording_jit(function, jit=jax.jit, **options):
        requested.append(options.get("compiler_options") or {})
        return jit(function, **options)

    trainer = plain_trainer()
    environment = os.environ["XLA_FLAGS"] + f" {user_flag}"
    monkeypatch.setenv("XLA_FLAGS", environment)
    monkeypatch.setattr(hardware, "_platform", lambda _: platform)
    monkeypatch.setattr(jax, "jit", recording_jit)
    Trainer(trainer.objective, trainer.config, trainer.mesh)
    layer = Program(lambda _, rngs: nnx.Linear(2, 2, rngs=rngs), {"vectors": "float32[batch, 2]"})
    JaxRunner(layer, trainer.mesh)
    # The trainer has four programs: for initialising, augmenting, updating and validating.
    count = requested.count({"xla_gpu_deterministic_ops": True})
    assert count == (5 if is_deterministic else 0)
    assert os.environ["XLA_FLAGS"] == environment
    # XLA refuses an option that it does not know.
    assert hardware.jit_for(trainer.mesh, lambda value: value + 1)(1) == 2


@pytest.mark.parametrize(
    ("platform", "changes", "scans"),
    [
        ("gpu", {}, False),
        ("gpu", {"train.steps": 10}, True),
        ("gpu", {"train.scan_layers": True}, True),
        ("tpu", {}, True),
        ("cpu", {}, True),
    ],
)
def test_only_a_long_run_on_a_gpu_unrolls_its_layers(platform, changes, scans, monkeypatch):
    monkeypatch.setattr(hardware, "_platform", lambda _: platform)
    config, mesh = to_config(changes), build_mesh(MeshConfig(), jax.devices()[:1])
    assert hardware.choose_execution(config, mesh).scan_layers == scans


def test_gpus_before_ampere_compute_in_float32():
    gpus = {"7.0": False, "7.5": False, "8.0": True, "12.0": True, "gfx90a": True}
    for capability, is_native in gpus.items():
        device = types.SimpleNamespace(platform="gpu", compute_capability=capability)
        assert has_native_bfloat16(device) == is_native


def test_cudnn_needs_a_recent_jax_and_is_tried_with_the_runs_attention_window(monkeypatch):
    mesh = types.SimpleNamespace(devices=np.array([types.SimpleNamespace(platform="gpu")]))
    changes = {"model.architecture": "modernbert", "modernbert.window": 4}
    config, tried = micro_config(changes | {"model.attention_dropout": 0}), []
    monkeypatch.setattr(hardware, "find_kernel_fault", lambda *arguments: tried.append(arguments))
    for version, path in [((0, 10, 2), "xla_stored"), ((0, 11, 2), "cudnn")]:
        monkeypatch.setattr(jax, "__version_info__", version)
        assert choose_attention(config, mesh)[0] == path
    assert tried == [("cudnn", 64, 16, 4)]
