"""Heads share an encoder, and may hold ordinary NNX layers."""

import json
import re

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import spanbert_jax
from spanbert_jax.config.registry import TASKS, task_names
from spanbert_jax.data.sequences import packed_arrays
from spanbert_jax.models.dropout import call_with_dropout
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.objective import TaskObjective
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.mesh import single_device_mesh
from spanbert_jax.training.sharded_step import Trainer
from tests import toy_tasks
from tests.harness import finetune_command, logged, micro_config, refusal, run_here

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


class TwoHeads(spanbert_jax.Task):
    """One head says whether a token's id is odd, and the other whether it is high."""

    best_metric = "accuracy"

    def head(self, config, rngs):
        return {name: nnx.Linear(config.hidden_size, 2, rngs=rngs) for name in ("odd", "high")}

    def loss(self, outputs, targets, tokens):
        classes = {"odd": tokens % 2, "high": (tokens > 5).astype(int)}
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels
        return {name: (cross_entropy(outputs[name], classes[name]), True) for name in outputs}

    decode = metrics = None


def test_two_heads_learn_from_one_encoder_pass(tokenizer):
    config, task = micro_config({"train.steps": 100}), TwoHeads()
    task.context = Context(config, None, None, tokenizer)
    objective = TaskObjective(task)
    trainer = Trainer(objective, config, single_device_mesh())
    inputs = [Input(np.array([0, n, n, 1])) for n in range(2, 10)]
    batch = packed_arrays(inputs, [[n] for n in range(8)], 8, 8)

    state = trainer.initial_state(0)
    for step in range(100):
        state, report = trainer.update(state, *trainer.augment(0, step, batch))
    losses = report.measures.metrics()
    assert max(losses["odd_loss"], losses["high_loss"]) < 0.2
    model = objective.build_model(Execution(), nnx.Rngs(0))
    program = jax.make_jaxpr(lambda batch: objective.measure(model, batch, None))(batch)
    assert [x.primitive.name for x in program.eqns].count("scan") == 1  # Over the layers.


def test_every_shipped_task_is_a_public_task():
    for name in task_names():
        assert issubclass(TASKS[name], spanbert_jax.Task)


def test_nnx_dropout_follows_each_rows_key_and_is_off_without_one():
    rngs, ones = nnx.Rngs(0), np.ones((4, 10_000), np.float32)
    layers = nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    keys = jax.random.bits(jax.random.key(0), (4, 2))
    dropped = np.asarray(call_with_dropout(layers, keys, ones))
    np.testing.assert_allclose((dropped == 4).mean(axis=1), 0.25, atol=0.02)
    assert len(np.unique(dropped, axis=0)) == 4
    np.testing.assert_array_equal(call_with_dropout(layers, keys[2:], ones[2:]), dropped[2:])
    np.testing.assert_array_equal(call_with_dropout(layers, None, ones), ones)


def test_a_users_task_learns_from_whole_texts_with_dropout(pretrained, tmp_path):
    (config := tmp_path / "mine.py").write_text(OWN_TASK)
    data = toy_tasks.write_labelled_csv(tmp_path / "a.csv", 400, 0)
    data.write_text(re.sub("(?i)review", "text", data.read_text(), count=1))
    _, _, *flags = finetune_command("", pretrained, data, tmp_path / "run")
    assert run_here("train", f"--config={config}", *flags) == 0
    assert json.loads((tmp_path / "run/results.json").read_text())["accuracy"] > 0.9
    model = spanbert_jax.load(tmp_path / "run", config=config)
    assert len(set(model.predict(['the name, "not" of the', "the name of the"]))) == 2


SCORED_BY_ERROR = """
import numpy as np, spanbert_jax
from flax import nnx

@spanbert_jax.task
class Stars(spanbert_jax.Task):
    best_metric, unit = "{metric}", "text"
    higher_is_better = {direction}
    def head(self, config, rngs):
        return nnx.Linear(config.hidden_size, 1, rngs=rngs)
    def targets(self, example, offsets):
        return {{"stars": np.float32(example["label"])}}
    def loss(self, outputs, targets):
        return (outputs[..., 0] - targets["stars"]) ** 2, True
    def decode(self, example, offsets, outputs):
        return outputs[0]
    def metrics(self, labels, predictions):
        return {{"{metric}": np.abs(np.subtract(labels, predictions)).mean()}}

def get_config():
    config = spanbert_jax.load_config("finetune/common:paper")
    config.task = "stars"
    return config
"""


def stars_command(folder, pretrained, metric, direction):
    (config := folder / "stars.py").write_text(
        SCORED_BY_ERROR.format(metric=metric, direction=direction)
    )
    records = ({"text": f"{'not' if n % 2 else 'with'} {n}", "label": n % 2 + 3} for n in range(60))
    (data := folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    changes = {"train.steps": 12, "train.valid_every": 4}
    _, _, *flags = finetune_command("", pretrained, data, folder / "run", changes)
    return ["train", f"--config={config}", *flags]


@pytest.mark.parametrize(("metric", "direction"), [("mae", None), ("distance", False)])
def test_a_task_that_is_scored_by_an_error_keeps_its_lowest(
    metric, direction, pretrained, tmp_path
):
    assert run_here(*stars_command(tmp_path, pretrained, metric, direction)) == 0
    errors = [record[metric] for record in logged(tmp_path / "run", "valid")]
    assert (
        json.loads((tmp_path / "run/results.json").read_text())[metric] == min(errors) < errors[0]
    )


def test_a_metric_of_unknown_direction_is_refused_before_training(pretrained, tmp_path, capsys):
    message = refusal(capsys, *stars_command(tmp_path, pretrained, "distance", None))
    assert 'higher_is_better = {"distance": True}' in message
    assert not (tmp_path / "run").exists()
