"""Finds the mentions of a document, and which of them refer to the same thing."""

import functools
import hashlib
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
from flax import nnx
from jax.sharding import Mesh

from spanbert_jax import storage
from spanbert_jax.console import counted, log
from spanbert_jax.data.batches import own_rows, serve, shuffled_order
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.errors import UserError
from spanbert_jax.model.dropout import DropoutKeys
from spanbert_jax.model.execution import Execution
from spanbert_jax.tasks.coref import files
from spanbert_jax.tasks.coref.documents import Clusters, Document
from spanbert_jax.tasks.coref.inference import DocumentInference, Prediction
from spanbert_jax.tasks.coref.losses import antecedent_losses, mention_losses
from spanbert_jax.tasks.coref.metrics import coreference_metrics
from spanbert_jax.tasks.coref.model import CoreferenceModel
from spanbert_jax.tasks.coref.segments import (
    Row,
    Segmented,
    Window,
    segmented,
    shape_for,
    stack_rows,
)
from spanbert_jax.tasks.finetuning.files import DataFile
from spanbert_jax.tasks.finetuning.task import Finetuning, Metrics, TrainingSet
from spanbert_jax.training.inference import Forward
from spanbert_jax.training.job import Head
from spanbert_jax.training.mesh import row_sharding
from spanbert_jax.training.step import Programs, padded_rows
from spanbert_jax.training.task import Batch, Mean

# A corpus that does not mark singletons may still have a few, by mistake.
_LEAST_SINGLETON_SHARE = 0.05
_ONTONOTES_LANGUAGE = r"/data/(arabic|chinese|english)/"


class Coreference(Finetuning[Document]):
    """The head holds the training data's `genres`, and whether it has `singletons`."""

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        """All the files are one corpus, as most hold a single document."""
        found = super().find(names, key)
        if odd := next((x for x in found if x.is_tfds or (x.half and found[1:])), None):
            raise UserError(f"{odd.name}: coreference is read from whole files. Name some.")
        paths = [file.path for file in found]
        languages = {x for path in paths for x in re.findall(_ONTONOTES_LANGUAGE, str(path))}
        if len(languages) > 1:
            log.warning(
                f"{key} mixes OntoNotes' {' and '.join(sorted(languages))} documents. For English "
                "alone, name data/english/**/*gold_conll."
            )
        return [DataFile(", ".join(map(str, paths)), paths, found[0].half)]

    def parse(self, file: DataFile) -> Iterable[Document]:
        return files.read_documents(file.paths)

    def learn(self, examples: Sequence[Document], tokenizer: Tokenizer) -> Tokenizer:
        sizes = [len(cluster) for example in examples for cluster in example.clusters or []]
        if not sizes:
            raise UserError("data.train has no mention at all. Name a labelled corpus.")
        self.head["genres"] = sorted({example.genre for example in examples if example.genre})
        self.head["singletons"] = sizes.count(1) >= _LEAST_SINGLETON_SHARE * len(sizes)
        log.info(
            f"data.train: {counted(sum(sizes), 'mention')} in {counted(len(sizes), 'cluster')}, "
            f"with {counted(sizes.count(1), 'singleton')}."
        )
        return tokenizer

    def training_set(self, examples: Sequence[Document], tokenizer: Tokenizer) -> TrainingSet:
        documents = [x for x in self._segmented(examples, tokenizer) if x.segments]
        digest = hashlib.sha256()
        for each in documents:
            for values in (each.ids, each.sentence_starts, each.speakers, each.mentions):
                digest.update(values.astype("<i4").tobytes())
        return TrainingSet(
            len(documents), digest.hexdigest(), functools.partial(_batches, documents)
        )

    def build_model(
        self, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> CoreferenceModel:
        return CoreferenceModel(self.config, vocab_size, len(self.head["genres"]), execution, rngs)

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> dict[str, Mean]:
        scores, is_real = model(batch, dropout_keys), batch["spans_to_keep"] > 0
        losses = {"antecedent_loss": jax.vmap(antecedent_losses)(scores, batch).sum(axis=1)}
        if self.config.coref.mention_loss or self._has_singletons:
            losses["mention_loss"] = jax.vmap(mention_losses)(scores, batch).sum(axis=(1, 2))
        losses["tokens"] = batch["segment_ids"].sum(axis=(1, 2))
        return {name: Mean(total, is_real) for name, total in losses.items()}

    def inference(self, vocab_size: int, mesh: Mesh) -> DocumentInference:
        return DocumentInference(functools.partial(self.build_model, vocab_size), self.config, mesh)

    def predict(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[Document]
    ) -> list[Prediction]:
        return forward(self._segmented(examples, tokenizer))

    def validation_loss(self, examples: Sequence[Document], predictions: list[Prediction]) -> float:
        return sum(prediction.loss for prediction in predictions) / len(predictions)

    def decide(self, example: Document, prediction: Prediction, head: Head) -> Clusters:
        return [cluster for cluster in prediction.clusters if self._has_singletons or cluster[1:]]

    def main_metric(self) -> str:
        return "conll_f1"

    def metrics(self, examples: Sequence[Document], answers: list[Clusters]) -> Metrics:
        return coreference_metrics([example.clusters or [] for example in examples], answers)

    def check_writable(self, examples: Sequence[Document]) -> None:
        files.check_one_format(examples)

    def write_answers(
        self, path: storage.Path, examples: Sequence[Document], answers: list[Clusters]
    ) -> None:
        files.write_documents(path, examples, answers)

    def read_answers(self, path: storage.Path, examples: Sequence[Document]) -> list[Clusters]:
        (file,) = self.find([str(path)], "--predictions")
        return files.matching_clusters(files.read_documents(file.paths), examples)

    @property
    def _has_singletons(self) -> bool:
        chosen = self.config.coref.singletons
        return self.head["singletons"] if chosen is None else chosen

    def _segmented(self, examples: Sequence[Document], tokenizer: Tokenizer) -> list[Segmented]:
        documents = [segmented(x, tokenizer, self.config, self.head["genres"]) for x in examples]
        if unreachable := sum(document.unreachable for document in documents):
            total = unreachable + sum(len(document.mentions) for document in documents)
            self._warn_once(
                f"{unreachable:,} of {counted(total, 'gold mention')} cannot be candidates: they "
                f"are longer than coref.max_span_length ({self.config.coref.max_span_length} "
                "pieces), or cross a sentence or segment. They count against recall."
            )
        return documents

    @functools.cached_property
    def _warn_once(self) -> Any:
        return functools.cache(log.warning)


def _batches(documents: Sequence[Segmented], programs: Programs, updates: range) -> Iterator[Batch]:
    """Each document of a step gives a random run of its segments."""
    config, sharding = programs.config, row_sharding(programs.mesh)
    size, most = config.train.batch_size, config.coref.training_segments
    order = shuffled_order(len(documents), config.seed)
    places = own_rows(sharding, padded_rows(size, config, programs.mesh))

    def window(place: int) -> Window:
        document = documents[order[place]]
        count = min(most, document.segments)
        first = int(
            random.Random(f"{config.seed}/{place}").random() * (document.segments - count + 1)
        )
        return Window(document, range(first, first + count))

    def read(number: int) -> Row:
        windows = [window(place) for place in range(number * size, (number + 1) * size)]
        shape = shape_for(windows, most, config.data.max_length)
        return stack_rows(windows, places, shape, config.coref)

    return serve(read, updates, sharding)
