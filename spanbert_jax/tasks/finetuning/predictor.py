"""Runs a task's parts in order, from documents to predictions and their metrics."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.plain_text import in_groups, in_parts
from spanbert_jax.inference.runner import Forward
from spanbert_jax.tasks.finetuning.parts import Context, Parts, Prediction
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tokenizers.base import Tokenizer


@dataclasses.dataclass(frozen=True)
class Predictor:
    parts: Parts[Any]
    context: Context[Any]
    tokenizer: Tokenizer
    forward: Forward

    def __call__(self, documents: Documents, with_loss: bool = False) -> Iterator[Prediction]:
        """Encodes all the documents first, so that a bad one is refused before the model runs."""
        features = self.parts.encode(documents, self.context, self.tokenizer, with_loss)
        inputs = (x for each in features for x in each.inputs)
        groups = in_groups(inputs, self.forward.inputs_at_a_time)
        outputs = itertools.chain.from_iterable(map(self.forward, groups))
        for document, each in zip(documents, features, strict=True):
            its_outputs = itertools.islice(outputs, len(each.inputs))
            yield self.parts.decode(document, each, its_outputs, self.context)

    def stream(self, documents: Iterable[Document], total: int) -> Iterator[Prediction]:
        """Takes some thousand documents at a time, and shows the progress."""
        return in_parts(self, documents, total)

    def metrics(self, files: dict[str, list[Document]], predicted: Documents) -> Metrics:
        """Over all the files. With several, such as MNLI's two, also for each one."""
        metrics = self.parts.metrics(joined(files), predicted, self.context)
        if len(files) > 1:
            stems = [os.path.basename(x).rpartition("@")[2].partition(".")[0] for x in files]
            names, left = stems if len(set(stems)) == len(stems) else list(files), iter(predicted)
            for name, gold in zip(names, files.values(), strict=True):
                of_file = self.parts.metrics(
                    gold, list(itertools.islice(left, len(gold))), self.context
                )
                metrics |= {f"{name}/{key}": x for key, x in of_file.items()}
        return metrics


def joined(files: dict[str, list[Document]]) -> list[Document]:
    return [document for documents in files.values() for document in documents]
