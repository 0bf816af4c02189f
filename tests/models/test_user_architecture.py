"""Architectures that a user registers, against NumPy, the built-in encoders and ONNX Runtime."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import spanbert_jax
from spanbert_jax import Encoder, UserError
from spanbert_jax.config.registry import ARCHITECTURES, USER_SECTIONS
from spanbert_jax.hub.inheriting import check_can_start_from, inherit_sizes
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.models.abstract import params_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.user_checks import check_keeps_texts_apart, check_weights_match_code
from tests.harness import (
    CASES,
    MICRO,
    ROOT,
    assert_trees_close,
    losses,
    micro_config,
    refusal,
    run_apart,
    run_here,
)
from tests.stored.samples import STORED

OWN, GATED = CASES / "own_architectures.py", ROOT / "examples/gated_layer.py"
PUBLISHED = STORED / "v2/bert/export"
TOKENS = np.random.default_rng(0).integers(5, 600, (2, 12), np.int32)
TEXT = "Names refer to objects."


@pytest.fixture(autouse=True)
def nothing_registered():
    """Start and end each test as a new process would, without any user's architecture."""

    def forget():
        for name in [name for name, entry in ARCHITECTURES.entries.items() if entry.is_users]:
            del ARCHITECTURES.entries[name]
            USER_SECTIONS.pop(name, None)

    forget()
    yield forget
    forget()


def build(architecture, changes=None, **options):
    config = micro_config({"model.architecture": architecture} | (changes or {})).model
    return nnx.jit(lambda: Encoder(config, 600, rngs=nnx.Rngs(0), **options))()


@nnx.jit
def encode(encoder, keys=None):
    return encoder(jnp.asarray(TOKENS), dropout_keys=keys)


def train(config, workdir, settings):
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    return ["train", f"--config={config}", *flags, f"--workdir={workdir}"]


def normalize(x, weights):
    centred = x - x.mean(-1, keepdims=True)
    return centred / centred.std(-1, keepdims=True) * weights["scale"] + weights["bias"]


def test_a_replaced_layer_computes_what_numpy_does_and_has_only_its_own_weights():
    spanbert_jax.load_config(OWN)
    encoder = build("numbered_layer")
    weights = jax.device_get(params_of(encoder))
    assert list(weights["layers"]) == ["numbered_layer"]
    x = weights["tokens"]["embedding"][TOKENS] + weights["positions"]["embedding"][:12]
    x = normalize(x + weights["token_types"]["embedding"][0], weights["embedding_norm"])
    dense = weights["layers"]["numbered_layer"]["dense"]
    for index in range(2):
        x = x @ dense["kernel"][index] + dense["bias"][index] + index
    np.testing.assert_allclose(encode(encoder), x, atol=1e-4)
    dropped = encode(encoder, jax.random.bits(jax.random.key(0), (2, 2)))
    assert np.mean(dropped == 1) == pytest.approx(0.5, abs=0.1)


def test_a_module_can_change_one_layer_and_keep_the_others():
    spanbert_jax.load_config(OWN)
    changed = build("skip_second")
    tokens = jnp.asarray(TOKENS)
    first_layer = nnx.jit(lambda model: model.first_layers(tokens, jnp.ones_like(tokens), 1))
    np.testing.assert_allclose(encode(changed), first_layer(build("bert"))[0], atol=1e-5)


def test_replaced_attention_keeps_the_options_and_the_precision_of_its_base():
    spanbert_jax.load_config(OWN)
    changes = {"model.architecture": "shared_heads", "modernbert.window": 3}
    config = micro_config(changes).model
    check_keeps_texts_apart(config)
    execution = Execution(dtype="bfloat16")
    encoder = nnx.eval_shape(lambda: Encoder(config, 600, rngs=nnx.Rngs(0), execution=execution))
    assert config.options.window == 3
    assert "query_key_value" not in params_of(encoder)["layers"]
    assert nnx.eval_shape(encode, encoder, np.ones((2, 2), np.uint32)).dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        (lambda x: jnp.roll(x, 1, axis=1), "leak into each other.*segment_ids"),
        (lambda x: x.mean(axis=0), "leak into each other"),
        (lambda x: jnp.arange(x.shape[1])[:, None], "another place.*positions"),
    ],
)
def test_a_leak_is_found_even_behind_a_gate_that_starts_closed(mix, message):
    @spanbert_jax.architecture
    class Leaky(nnx.Module):
        def __init__(self, config, *, rngs):
            self.gate = nnx.Param(jnp.zeros(config.hidden_size))

        def __call__(self, x):
            return x + self.gate * mix(x)

    with pytest.raises(UserError, match=message):
        check_keeps_texts_apart(micro_config({"model.architecture": "leaky"}).model)


def test_mistakes_in_a_module_are_explained():
    class Narrow(nnx.Module):
        def __init__(self, config, *, rngs):
            pass

        def __call__(self, x, layer_index):
            return x[..., :3]

    with pytest.raises(UserError, match=r"asks for layer_index.*can ask for segment_ids"):
        spanbert_jax.architecture(Narrow)
    with pytest.raises(UserError, match=r"base must be one of .*modernbert.*, not 'gpt2'"):
        spanbert_jax.architecture(base="gpt2")(Narrow)
    with pytest.raises(UserError, match=r"cannot be built as Linear\(config, rngs=rngs\)"):
        spanbert_jax.architecture(nnx.Linear)
    spanbert_jax.architecture(replaces="mlp")(Narrow)
    with pytest.raises(UserError, match="must return one array with the shape of its input"):
        check_keeps_texts_apart(micro_config({"model.architecture": "narrow"}).model)


def test_a_model_of_another_base_is_refused():
    spanbert_jax.load_config(OWN)
    config = micro_config({"model.architecture": "shared_heads"})
    with pytest.raises(UserError, match=r"changes a modernbert encoder.*base='bert'"):
        check_can_start_from(config, read_pretrained(PUBLISHED))


def test_own_keys_come_from_the_starting_model_unless_they_are_set():
    spanbert_jax.load_config(GATED)
    donor = micro_config({"model.architecture": "gated_layer", "gated_layer.gate_size": 4})
    assert inherit_sizes(micro_config(), donor).model == donor.model
    other = micro_config({"model.architecture": "gated_layer", "gated_layer.gate_size": 8})
    assert inherit_sizes(other, donor).section("gated_layer").gate_size == 8


@pytest.mark.slow
def test_a_gate_added_to_a_published_model_starts_as_that_model(tmp_path, capsys):
    settings = {"init_from": PUBLISHED, "train.steps": 1, "train.warmup_steps": 0}
    assert run_here(*train(GATED, tmp_path, MICRO | settings | {"train.learning_rate": 0})) == 0
    assert "newly initialised: encoder.layers.gated_layer.*\n" in capsys.readouterr().err
    gated, plain = spanbert_jax.load(tmp_path), spanbert_jax.load(PUBLISHED)
    assert_trees_close(gated.encode(TEXT).vectors, plain.encode(TEXT).vectors, 1e-5)

    assert run_here("export", f"--model={tmp_path}", "--format=onnx", f"--output={tmp_path}/x") == 0
    served = spanbert_jax.load(tmp_path / "x")
    assert_trees_close(served.encode(TEXT).vectors, plain.encode(TEXT).vectors, 1e-4)


@pytest.mark.slow
def test_an_encoder_goes_from_pretraining_to_serving(tmp_path, capsys, nothing_registered):
    pretrained, tuned, exported = (tmp_path / name for name in ("pretrained", "tuned", "exported"))
    settings = {"model.architecture": "plain_encoder", "plain_encoder.blocks": 2, "mesh.fsdp": -1}
    settings |= {"train.steps": 6, "train.optimizer": "muon", "train.learning_rate": 0.02}
    assert run_here(*train(OWN, pretrained, MICRO | settings)) == 0
    assert losses(pretrained)[-1][1] < losses(pretrained)[0][1]

    nothing_registered()
    with pytest.raises(UserError, match=r"never run.*own_architectures\.py.*config=FILE"):
        spanbert_jax.load(pretrained)
    texts = tmp_path / "texts.jsonl"
    records = [{"text": f"{word} {n}", "label": word} for word in ("if", "for") for n in range(20)]
    texts.write_text("\n".join(map(json.dumps, records)))
    settings = {"init_from": pretrained, "data.train": texts, "train.steps": 4}
    assert "load_config(FILE)" in refusal(
        capsys, *train("finetune/classification", tuned, settings)
    )
    assert run_here(*train(f"{OWN}:finetune/classification", tuned, settings)) == 0

    nothing_registered()
    export = ["export", f"--model={tuned}", f"--config={OWN}", f"--output={exported}"]
    assert "--format=onnx" in refusal(capsys, *export)
    assert not exported.exists()
    assert run_here(*export, "--format=onnx") == 0
    program = f"""
import spanbert_jax, sys
model = spanbert_jax.load({str(exported)!r})
print(model.encode([{TEXT!r}, "if"])[0].vectors.tolist())
model.classify("if 3")
assert "jax" not in sys.modules"""
    served = json.loads(run_apart([], program=("-c", program)).splitlines()[-1])
    model = spanbert_jax.load(tuned, config=OWN)
    assert_trees_close(np.array(served), model.encode(TEXT).vectors, 1e-4)

    stored = read_pretrained(tuned)
    other = micro_config({"model.architecture": "plain_encoder", "plain_encoder.blocks": 3})
    with pytest.raises(UserError, match=r"has changed since.*layers\.2.* is absent in the model"):
        check_weights_match_code(dataclasses.replace(stored, config=other))
