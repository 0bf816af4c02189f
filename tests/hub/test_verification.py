"""A user's architecture is exported only if transformers would compute the same function."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from spanbert_jax import Encoder, UserError, load
from spanbert_jax.api import Model
from spanbert_jax.config import keys
from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.hub.export import export
from spanbert_jax.hub.onnx.export import export_onnx
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.models.bert.model import Bert
from spanbert_jax.models.distilbert.model import ReluPooler
from spanbert_jax.models.roberta.model import Roberta
from spanbert_jax.runtime import storage
from tests.harness import assert_trees_close
from tests.stored.samples import STORED


class GatedEncoder(Encoder):
    def __init__(self, config, vocab_size, **options):
        super().__init__(config, vocab_size, **options)
        self.gate = nnx.Param(jnp.zeros(config.hidden_size))

    def finish(self, x):
        return x * jax.nn.sigmoid(self.gate[...])


class LengthScaledEncoder(Encoder):
    """It has no further weights, and differs from BERT only beyond the 32nd token."""

    def finish(self, x):
        return x * jnp.where(jnp.arange(x.shape[1]) < 32, 1, 1.01)[:, None]


class Gated(Bert):
    encoder_class = GatedEncoder


class LengthScaled(Bert):
    encoder_class = LengthScaledEncoder


class OtherPooler(Roberta):
    pooler_class = ReluPooler


class OtherEpsilon(Bert):
    """It computes with one epsilon, and declares another."""

    default_epsilon = 0.1

    def write_config(self, tokenizer):
        return super().write_config(tokenizer) | {"layer_norm_eps": 1e-12}


class Unknown(Bert):
    model_types = ("electra",)


class SameAsBert(Bert):
    pass


class SameAsRoberta(Roberta):
    pass


@functools.cache
def stored(sample):
    return read_pretrained(STORED / "v2" / sample / "export")


@pytest.fixture
def with_architecture(monkeypatch):
    """Return a function that gives a stored model's weights to a user's architecture."""

    def convert(architecture, sample="bert"):
        model = stored(sample)
        entry = ARCHITECTURES.entry("bert")
        monkeypatch.setitem(
            ARCHITECTURES.entries, "changed", entry._replace(implementation=architecture)
        )
        weights = dict(model.weights)
        if architecture is Gated:
            weights["encoder.gate"] = np.ones(model.config.model.hidden_size, np.float32)
        config = keys.with_changes(model.config, {"model.architecture": "changed"})
        return dataclasses.replace(model, config=config, weights=weights)

    return convert


@pytest.mark.parametrize(
    ("architecture", "sample", "message"),
    [
        (Gated, "bert", "BertForMaskedLM.* has the weight encoder.gate"),
        (LengthScaled, "bert", "computes something else"),
        (OtherEpsilon, "bert", "computes something else"),
        (OtherPooler, "classification", "ForSequenceClassification.* computes something else"),
        (Unknown, "bert", "can be checked"),
    ],
)
def test_a_changed_architecture_is_refused(
    architecture, sample, message, with_architecture, tmp_path
):
    with pytest.raises(UserError, match=f"{message}.*--format=onnx"):
        export(with_architecture(architecture, sample), storage.as_path(tmp_path))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("architecture", "sample"), [(SameAsBert, "bert"), (SameAsRoberta, "roberta")]
)
def test_a_subclass_that_computes_the_same_is_exported(
    architecture, sample, with_architecture, tmp_path
):
    export(with_architecture(architecture, sample), storage.as_path(tmp_path))
    assert_trees_close(read_pretrained(tmp_path).weights, stored(sample).weights)


def test_a_changed_architecture_can_be_exported_to_onnx(with_architecture, tmp_path):
    model, text = with_architecture(Gated), "Names refer to objects."
    export_onnx(model, storage.as_path(tmp_path), in_int8=False, data=None)
    expected = Model(model).encode(text).vectors
    assert_trees_close(load(tmp_path).encode(text).vectors, expected, 1e-4)
