"""Runs a model on spaCy's documents, in this process or in a new one that it starts.

A forked process cannot run a model. So it starts this module as a program, and exchanges one line
of JSON with it for each batch. That program ends when its input closes.
"""

import json
import subprocess
import sys
from typing import Any

from spacy.tokens import Doc
from spacy.vocab import Vocab

from spanbert_jax.api import Model, load
from spanbert_jax.runtime.errors import RunError, UserError

# The method of a loaded model that is called, for each task that a `Doc` has a place for.
_METHODS = {
    "classification": "classify",
    "coref": "resolve",
    "entities": "tag",
    "extraction": "extract",
    "glue": "classify",
}


def predict_docs(model: Model, docs: list[Doc]) -> list[dict[str, Any]]:
    """Return the model's result for each document, as plain data."""
    if (method := _METHODS.get(model.task)) is None:
        raise UserError(
            f"{model} finds no entities, clusters or classes, so it has nothing to put into a Doc. "
            "Give the spanbert component a model that finds one of these."
        )
    # Coreference takes the words and sentences that the pipeline has found.
    texts = docs if method == "resolve" else [doc.text for doc in docs]
    return [result.to_dict() for result in getattr(model, method)(texts)]


class Worker:
    """A process that loads the model with a given path or hub name, and predicts on request."""

    def __init__(self, location: str) -> None:
        """Start the process."""
        command = [sys.executable, "-m", __name__, location]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __call__(self, docs: list[Doc]) -> list[dict[str, Any]]:
        """Return what `predict_docs` gives for some documents."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        print(json.dumps([doc.to_json() for doc in docs]), file=requests, flush=True)
        if not (reply := replies.readline()):
            raise RunError("The process that runs the model has ended. Its error is shown above.")
        return json.loads(reply)


def _serve(location: str) -> None:
    """Answer each line of standard input, which holds a list of documents, with their results."""
    model = load(location)
    for line in sys.stdin:
        docs = [Doc(Vocab()).from_json(fields) for fields in json.loads(line)]
        print(json.dumps(predict_docs(model, docs)), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
