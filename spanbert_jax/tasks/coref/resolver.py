"""Finds the mentions of a document, and which of them refer to the same thing."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from flax import nnx
from jax.sharding import Mesh

from spanbert_jax.data import records, tables
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Metadata, Params
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.coref import files
from spanbert_jax.tasks.coref.documents import Clusters, Document, as_document
from spanbert_jax.tasks.coref.linking.method import Linking
from spanbert_jax.tasks.coref.method import Method, Prediction
from spanbert_jax.tasks.coref.metrics import coreference_metrics
from spanbert_jax.tasks.coref.passages import Passage, from_document, passages_of
from spanbert_jax.tasks.coref.ranking.method import Ranking
from spanbert_jax.tasks.coref.resolution import Resolution, write_resolutions
from spanbert_jax.tasks.finetuning.base import Finetuning, TrainingSet
from spanbert_jax.tasks.finetuning.files import DataFile, has_distinctive_format
from spanbert_jax.tasks.finetuning.side_by_side import Comparison, in_context
from spanbert_jax.tasks.page import checked_page, write_page
from spanbert_jax.tasks.plain_text import files_of, read_plain_texts
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.inference import Forward, Inference
from spanbert_jax.training.job import Batch, Measures, Metrics
from spanbert_jax.training.step import Trainer

# A corpus that does not mark singletons may still have a few, by mistake.
_LEAST_SINGLETON_SHARE = 0.05
_ONTONOTES_LANGUAGE = r"/data/(arabic|chinese|english)/"


class Coreference(Finetuning[Document]):
    """The metadata has the training data's `genres`, and whether it has `singletons`.

    With `running_text`, words get the pieces that they have in a sentence.
    """

    formats, methods = files.FORMATS, ("resolve",)
    rows_named_by: ClassVar = {"coref.genres": "genres"}

    @functools.cached_property
    def method(self) -> Method:
        return {"ranking": Ranking, "linking": Linking}[self.config.coref.method](self)

    def check_start(self, mesh: Mesh) -> None:
        self.method.check_start()

    def resolve(self, texts: Any, speakers: Any = None) -> Any:
        passages, is_single = passages_of(texts, speakers)
        resolutions = self._resolutions(passages)
        return resolutions[0] if is_single else resolutions

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        page = checked_page(flags, source, output)
        if "replace" in flags and tables.is_table(output):
            raise UserError("--replace does not fit a table of mentions. Name a .jsonl file.")
        if self._is_plain(source):
            texts = dict(read_plain_texts(source, self.config.data, by_line=False))
            resolved = dict(zip(texts, self.resolve(list(texts.values())), strict=True))
            write_resolutions(resolved, output, "replace" in flags)
        elif "replace" in flags:
            raise UserError("--replace is for plain text. Leave it out.")
        else:
            documents = self.read_one(source, "--input", labelled=False)
            self.check_writable(documents)
            found = self._resolutions(list(map(from_document, documents)))
            resolved = {document.id: x for document, x in zip(documents, found, strict=True)}
            if tables.is_table(output):
                write_resolutions(resolved, output, replace=False)
            else:
                self.write_answers(output, documents, [x.word_clusters() for x in found])
                log.info(f"Wrote {counted(len(documents), 'prediction')} to {output}")
        if page:
            write_page(page, "Coreference", {at: x._repr_html_() for at, x in resolved.items()})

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
        self.metadata.setdefault("running_text", True)
        self.metadata["genres"] = sorted({example.genre for example in examples if example.genre})
        self.metadata["singletons"] = sizes.count(1) >= _LEAST_SINGLETON_SHARE * len(sizes)
        log.info(
            f"data.train: {counted(sum(sizes), 'mention')} in {counted(len(sizes), 'cluster')}, "
            f"with {counted(sizes.count(1), 'singleton')}."
        )
        return tokenizer

    def training_set(self, examples: Sequence[Document], tokenizer: Tokenizer) -> TrainingSet:
        return self.method.training_set(examples, tokenizer)

    def begin(self, cache: storage.Path, trainer: Trainer, params: Params) -> None:
        self.method.begin(cache, trainer, params)

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return self.method.build_model(self.architecture.encoder(vocab_size, execution, rngs), rngs)

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        return self.method.measure(model, batch, dropout_keys)

    def inference(self, vocab_size: int, mesh: Mesh) -> Inference:
        return self.method.inference(vocab_size, mesh)

    def predictions(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[Document]
    ) -> list[Prediction]:
        return forward(self.method.inputs(examples, tokenizer))

    def validation_loss(self, examples: Sequence[Document], predictions: list[Prediction]) -> float:
        return sum(prediction.loss for prediction in predictions) / len(predictions)

    def decide(self, example: Document, prediction: Prediction, metadata: Metadata) -> Clusters:
        return [cluster for cluster in prediction.clusters if self.has_singletons or cluster[1:]]

    def main_metric(self) -> str:
        return "conll_f1"

    def metrics(self, examples: Sequence[Document], answers: list[Clusters]) -> Metrics:
        return coreference_metrics([example.clusters or [] for example in examples], answers)

    def trivial_answers(self, examples: Sequence[Document]) -> dict[str, list[Clusters]]:
        return {"finding nothing": [[] for _ in examples]}

    def compare(self, example: Document, prediction: Prediction) -> Iterator[Comparison]:
        """A row for each mention. Its answer is the first mention of its cluster."""
        words, answer = example.words, self.decide(example, prediction, self.metadata)
        gold, predicted = (
            {span: cluster[0] for cluster in clusters for span in cluster}
            for clusters in (example.clusters or [], answer)
        )
        text = " ".join(words)
        starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
        for span in sorted(gold | predicted):
            firsts = gold.get(span), predicted.get(span)
            wanted, given = (x and " ".join(words[slice(*x)]) for x in firsts)
            shown = {"text": in_context(text, starts[span[0]], starts[span[1]] - 1)}
            correct = None if example.clusters is None else firsts[0] == firsts[1]
            yield Comparison(shown, wanted, given, prediction.chances.get(span), correct)

    def plain_examples(self, source: str) -> list[Document] | None:
        if not self._is_plain(source):
            return None
        texts = read_plain_texts(source, self.config.data, by_line=False)
        return [as_document(text, location)[0] for location, text in texts]

    def check_writable(self, examples: Sequence[Document]) -> None:
        files.check_one_format(examples)

    def write_answers(
        self, path: storage.Path, examples: Sequence[Document], answers: list[Clusters]
    ) -> None:
        files.write_documents(path, examples, answers)

    def read_answers(self, path: storage.Path, examples: Sequence[Document]) -> list[Clusters]:
        (file,) = self.find([str(path)], "--predictions")
        # What the user says of the gold need not hold for predictions, which we write as UTF-8.
        predicted = files.read_documents(InputFile(each.path) for each in file.paths)
        return files.matching_clusters(predicted, examples)

    def _resolutions(self, passages: list[Passage]) -> list[Resolution]:
        predictions = self.predictions_for([passage.document for passage in passages])
        return [
            Resolution.of(x, self.decide(x.document, own, self.metadata), own.chances)
            for x, own in zip(passages, predictions, strict=True)
        ]

    def _is_plain(self, source: str) -> bool:
        paths = files_of(source, self.config.data)
        return bool(paths) and not any(map(self._is_corpus, paths))

    def _is_corpus(self, path: InputFile) -> bool:
        if container := records.container_of(path):
            if container in records.TABLES:
                return False
            return "sentences" in next(records.read_records(path, container), ("", {}))[1]
        if path.format:
            return path.format != "text"
        is_named_so = "conll" in text_files.plain_suffix(path)
        return is_named_so or bool(has_distinctive_format(path, self.formats))

    @property
    def has_singletons(self) -> bool:
        chosen = self.config.coref.singletons
        return self.metadata["singletons"] if chosen is None else chosen
