"""Fine-tunes for a new task: putting the punctuation back into a text, as after speech recognition.

    spanbert train --config=examples/own_task.py --config.data.train=YOUR_TEXTS

Any plain text will do as data, since it is its own label. The default is this project's licence.
"""

import re
from pathlib import Path

import numpy as np
import optax
from flax import nnx

import spanbert_jax


@spanbert_jax.task
class Punctuation(spanbert_jax.Task):
    """An example's label lists the mark after each of its words, or "" for none."""

    best_metric = "f1"
    higher_is_better = True

    def __init__(self, *, words_per_example: int = 30):
        self.size = words_per_example

    def read(self, file):
        pairs = re.findall(r"([\w'’-]+)([,.?;:]?)", file.read_text().lower())
        for first in range(0, len(pairs), self.size):
            words, marks = zip(*pairs[first : first + self.size], strict=True)
            yield {"text": " ".join(words), "label": list(marks)}

    def learn(self, examples):
        self.metadata["marks"] = sorted({mark for x in examples for mark in x["label"]})

    def head(self, config, rngs):
        return nnx.Linear(config.hidden_size, len(self.metadata["marks"]), rngs=rngs)

    def targets(self, example, offsets):
        known, marks = self.metadata["marks"], np.full(len(offsets), -1)
        numbers = [known.index(mark) if mark in known else -1 for mark in example["label"]]
        marks[last_tokens(example["text"], offsets)] = numbers
        return {"mark": marks}

    def loss(self, outputs, targets):
        marks = targets["mark"]
        return optax.softmax_cross_entropy_with_integer_labels(outputs, marks.clip(0)), marks >= 0

    def decode(self, example, offsets, outputs):
        best = outputs[last_tokens(example["text"], offsets)].argmax(axis=1)
        return [self.metadata["marks"][number] for number in best]

    def metrics(self, labels, predictions):
        gold, given = np.concatenate(labels), np.concatenate(predictions)
        right = np.sum((gold == given) & (gold != ""))
        return {"f1": 200 * right / max(np.sum(gold != "") + np.sum(given != ""), 1)}


def last_tokens(text, offsets):
    """Return the index of each word's last token. [CLS] comes before the first word."""
    ends = [word.end() for word in re.finditer(r"\S+", text)]
    return np.searchsorted(offsets[1:-1, 0], ends)


def get_config():
    config = spanbert_jax.load_config("finetune/common")
    config.task = "punctuation"
    config.init_from = "google/bert_uncased_L-2_H-128_A-2"
    config.data.train = Path(__file__).parent.parent / "LICENSE"
    config.data.max_length = 128
    config.train.epochs = 10
    return config
