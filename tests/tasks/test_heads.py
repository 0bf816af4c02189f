"""Heads share an encoder, and may hold ordinary NNX layers."""

import json
import re

import jax
import numpy as np
import optax
from flax import nnx

import spanbert_jax
from spanbert_jax.data.sequences import fill_rows
from spanbert_jax.models.dropout import call_with_dropout
from spanbert_jax.tasks.base import new_task
from spanbert_jax.tasks.classification.head import label_head
from spanbert_jax.tasks.finetuning.heads import Head
from spanbert_jax.tasks.finetuning.method import MethodObjective
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.mesh import one_device
from spanbert_jax.training.step import Trainer
from tests import toy_tasks
from tests.harness import finetune_command, micro_config, run_here

OWN_TASK = """
import optax, spanbert_jax
from flax import nnx

@spanbert_jax.task
class WholeText(spanbert_jax.Task):
    best_metric, unit = "accuracy", "text"
    def learn(self, examples):
        self.metadata["labels"] = sorted({x["label"] for x in examples})
    def head(self, config, rngs):
        return nnx.Sequential(nnx.Dropout(0.1, rngs=rngs), nnx.Linear(32, 3, rngs=rngs))
    def targets(self, example, offsets):
        return {"class": self.metadata["labels"].index(example["label"])}
    def loss(self, outputs, targets):
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets["class"]), True
    def decode(self, example, offsets, outputs):
        return self.metadata["labels"][outputs.argmax()]
    def metrics(self, labels, predictions):
        return {"accuracy": sum(a == b for a, b in zip(labels, predictions)) / len(labels)}

def get_config():
    config = spanbert_jax.load_config("finetune/qa")
    config.task = "whole_text"
    return config
"""


def test_two_heads_learn_from_one_encoder_pass():
    def parity_losses(logits, rows):
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, rows["tokens"] % 2)
        return losses, rows["segment_ids"] > 0

    parity = Head("heads", lambda _, rngs: nnx.Linear(32, 3, rngs=rngs), parity_losses)
    config = micro_config({"task": "classification", "train.steps": 150})
    method = Packed(new_task(config).context, label_head(32, ["low", "high"]), parity)
    trainer = Trainer(MethodObjective(method, 16), config, one_device())
    inputs = [Input(np.array([0, n, n, 1]), targets=(n > 5,)) for n in range(2, 10)]
    rows = fill_rows(inputs, [[n] for n in range(8)], 8, 8)

    state = trainer.initial_state(0)
    for step in range(150):
        state, report = trainer.update(state, *trainer.augment(0, step, rows))
    losses = report.measures.metrics()
    assert max(losses["classifier_loss"], losses["heads_loss"]) < 0.2
    program = jax.make_jaxpr(trainer._measure)(state.params, rows, None)
    assert [x.primitive.name for x in program.eqns].count("scan") == 1  # Over the layers.


def test_nnx_dropout_follows_each_rows_key_and_is_off_without_one():
    rngs, ones = nnx.Rngs(0), np.ones((4, 10_000), np.float32)
    layers = nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    keys = jax.random.bits(jax.random.key(0), (4, 2))
    dropped = np.asarray(call_with_dropout(layers, keys, ones))
    np.testing.assert_allclose((dropped == 4).mean(axis=1), 0.25, atol=0.02)
    assert len(np.unique(dropped, axis=0)) == 4
    np.testing.assert_array_equal(call_with_dropout(layers, keys[2:], ones[2:]), dropped[2:])
    np.testing.assert_array_equal(call_with_dropout(layers, None, ones), ones)


def test_a_users_task_on_whole_texts_with_dropout(pretrained, tmp_path):
    (config := tmp_path / "mine.py").write_text(OWN_TASK)
    data = toy_tasks.write_labelled_csv(tmp_path / "a.csv", 400, 0)
    data.write_text(re.sub("(?i)review", "text", data.read_text(), count=1))
    _, _, *flags = finetune_command("", pretrained, data, tmp_path / "run")
    assert run_here("train", f"--config={config}", *flags) == 0
    assert json.loads((tmp_path / "run/results.json").read_text())["accuracy"] > 0.9
    model = spanbert_jax.load(tmp_path / "run", config=config)
    assert len(set(model.predict(['the name, "not" of the', "the name of the"]))) == 2
