"""Each document is decoded from its own outputs."""

import numpy as np
import pytest

import spanbert_jax
from spanbert_jax.config.keys import to_config
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.features import Features
from spanbert_jax.tasks.predict import Predictor, mean_loss
from spanbert_jax.tasks.records import document_of
from spanbert_jax.tokenizers.template import Input


class Echo:
    """Stands in for the model. Each token's output is its id."""

    inputs_at_a_time = 3

    def __call__(self, inputs):
        return [{"head": model_input.ids[:, None].astype(float)} for model_input in inputs]


class FirstWindow(spanbert_jax.Task):
    """The text "n" has the two windows [n] and [n + 1], and only the first is decoded."""

    best_metric = "accuracy"
    head = metrics = None

    def encode_documents(self, documents, with_targets):
        return [Features([Input(np.array([int(x.text) + n])) for n in (0, 1)]) for x in documents]

    def loss(self, outputs, targets):
        return outputs[..., 0], True

    def decode(self, example, offsets, outputs):
        return next(outputs)[0, 0]


def test_unread_windows_count_in_the_loss_and_never_reach_the_next_document():
    task = FirstWindow()
    task.context = Context(to_config({}), None, None)
    predictor = Predictor(task, runners=None)
    predictor.forward = Echo()
    predictions = list(predictor([document_of({"text": x}, 0, "") for x in ("10", "20", "30")]))
    assert [prediction.document.label for prediction in predictions] == [10, 20, 30]
    assert mean_loss(task, predictions) == 20.5


def test_a_tasks_own_attribute_is_never_replaced_silently():
    @spanbert_jax.task
    class WithContext(FirstWindow):
        def __init__(self):
            self.context = 2

    with pytest.raises(spanbert_jax.UserError, match="Rename your attribute"):
        create_task(to_config({"task": "with_context"}))
