"""Makes a whole task of its parts: its training, `evaluate`, `predict` and `score`."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic

import numpy as np

from spanbert_jax.config import keys
from spanbert_jax.config.schema import LAST_STEP, Config
from spanbert_jax.data.listing import list_files
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.datasets import digest_of, split_off, warn_of_overlap
from spanbert_jax.formats.files import Files
from spanbert_jax.formats.plain_text import write_predictions
from spanbert_jax.models.weights import Metadata, Params
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import BaseTask, first_of
from spanbert_jax.tasks.finetuning.inspection import described
from spanbert_jax.tasks.finetuning.parts import Context, Parts, Prediction, State
from spanbert_jax.tasks.finetuning.predictor import Predictor, joined
from spanbert_jax.tasks.finetuning.reading import read_files, read_one
from spanbert_jax.tasks.finetuning.recipe import ENOUGH_FOR_A_THRESHOLD, Recipe, chosen_settings
from spanbert_jax.tasks.finetuning.scoring import Scorer
from spanbert_jax.tasks.finetuning.stalling import warn_if_stalled
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training.intervals import REPLICATES
from spanbert_jax.training.job import Job, without_tables

if TYPE_CHECKING:
    from flax import nnx

    from spanbert_jax.models.execution import Execution
    from spanbert_jax.training.programs import Program
    from spanbert_jax.training.step import Trainer

_HELD_OUT_SHARE = 0.1
_CLOSE_SCORES = 0.05  # Of their range.
_CHARACTERS_TO_JUDGE_BY = 60_000
_SURVEYED_DOCUMENTS, _SHARE_THAT_FITS, _LENGTH_STEP = 10_000, 0.99, 128


class Finetuning(BaseTask, Generic[State]):
    """A subclass names its `parts`, and adds its export mapping and a loaded model's method."""

    parts: Parts[State]
    recipe: ClassVar[Recipe] = Recipe()

    def __init__(self, config: Config, metadata: Metadata) -> None:
        super().__init__(config, metadata)
        self.state, self._warn = self.read_state(metadata), functools.cache(log.warning)

    def read_state(self, metadata: Metadata) -> State:
        names = inspect.signature(self.parts.state).parameters
        return self.parts.state(**{key: x for key, x in metadata.items() if key in names})

    def stored_state(self) -> Metadata:
        return vars(self.state)

    @property
    def context(self) -> Context[State]:
        return Context(self.config, self.state, self.template, self._warn)

    @property
    def files(self) -> Files:
        return self.parts.files(self.config, self.state)

    def main_metric(self) -> str:
        return "f1"

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return self.parts.method(self.context).build_model(vocab_size, execution, rngs)

    # Training.

    def check_files(self) -> None:
        read_files(self.files, self.config.data.train, "data.train")
        if self.config.data.valid:
            read_files(self.files, self.config.data.valid, "data.valid")

    def learn(self, documents: Documents, tokenizer: Tokenizer) -> Tokenizer:
        self.state, tokenizer = self.parts.learn(documents, self.context, tokenizer)
        if self.recipe.longest_row and "data.max_length" in self.unset:
            self._choose({"data.max_length": self._fitting_length(documents, tokenizer)})
        return tokenizer

    def job(self, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
        train, files, tokenizer = self.read_data(tokenizer or self._tokenizer_without_a_model())
        valid, encoded = joined(files), self.training_inputs(train, tokenizer)
        self.parts.encode(valid, self.context, tokenizer, True)  # It refuses unknown labels early.
        if self.config.train.auto:
            sizes = len(encoded), len(valid)
            self._choose(chosen_settings(self.recipe, self.config, self.unset, *sizes))
        context, method = self.context, self.parts.method(self.context)
        inputs = method.training_set(encoded)
        warn_of_overlap(train, valid)
        if not inputs.size:
            raise UserError(
                "data.train leaves nothing to train on. Add examples, or set data.valid."
            )
        log.info(
            f"data.train: {counted(len(train), 'example')} in {counted(inputs.size, 'input')}; "
            f"validation: {counted(len(valid), 'example')}."
        )
        if self.chosen:
            shown = ", ".join(f"{key}={value}" for key, value in self.chosen.items())
            log.info(f"Chosen for this encoder and data: {shown}.")
        vocab_size = len(tokenizer.pieces)
        described = "".join([inputs.digest, *(document.group for document in valid)])

        def predictor_of(trainer: Trainer, params: Params) -> Predictor:
            runners = functools.partial(method.runner, vocab_size, trainer.mesh, params)
            return Predictor(self.parts, context, tokenizer, self.parts.forward(context, runners))

        def validate(trainer: Trainer, params: Params) -> Metrics:
            predictor = predictor_of(trainer, params)
            predictions, tuned = self.tune(valid, list(predictor(valid, with_loss=True)))
            metrics = self._metrics_with_loss(predictor, files, predictions)
            replicates = self._scorer(valid).replicates([x.document for x in predictions])
            return without_tables(metrics) | tuned | {REPLICATES: replicates}

        judge = functools.partial(warn_if_stalled, self.recipe, len(encoded))

        def check_progress(trainer: Trainer, params: Params, step: int) -> None:
            characters = 1 + sum(len(document.text) for document in valid)
            sample = valid[:: math.ceil(characters / _CHARACTERS_TO_JUDGE_BY)]
            scorer = self._scorer(sample)
            if baselines := scorer.baselines():
                predictions, _ = self.tune(sample, list(predictor_of(trainer, params)(sample)))
                score = scorer.score([x.document for x in predictions])
                judge(scorer.metric, score, baselines, trainer.config, step)

        def review(results: Metrics, config: Config, workdir: str) -> None:
            metric, baselines = self.main_metric(), self._scorer(valid).baselines()
            judge(metric, results[metric], baselines, config, config.train.steps)

        best_metric = self.config.train.best_metric or self.main_metric()
        return Job(
            objective=method.objective(vocab_size),
            tokenizer=tokenizer,
            metadata=self.stored_state(),
            data_digest=hashlib.sha256(described.encode()).hexdigest(),
            valid_digest=digest_of(valid),
            epoch_size=inputs.size,
            batches=inputs.batches,
            validate=validate,
            check_progress=check_progress,
            review=review,
            begin=functools.partial(method.begin, cache, vocab_size),
            best_metric=None if best_metric == LAST_STEP else best_metric,
        )

    def training_inputs(self, documents: Documents, tokenizer: Tokenizer) -> list[Any]:
        features = self.parts.encode(documents, self.context, tokenizer, True)
        return [x for each in features for x in each.inputs]

    def tune(
        self, gold: Documents, predictions: list[Prediction]
    ) -> tuple[list[Prediction], Metadata]:
        """Chooses a part of the state on the validation data, and decides anew by it."""
        if (
            self.config.train.auto
            and len(gold) >= ENOUGH_FOR_A_THRESHOLD
            and self.lacks_threshold()
        ):
            predictions, threshold = self._scorer(gold).at_best_threshold(predictions)
            return predictions, {"threshold": threshold}
        return predictions, {}

    def lacks_threshold(self) -> bool:
        """Whether `parts.decide` has a choice to make, which the config leaves open."""
        return False

    def validation_loss(self, predictions: list[Prediction]) -> float:
        return sum(x.loss for x in predictions) / max(sum(x.items for x in predictions), 1)

    def inspect(self, tokenizer: Tokenizer | None, count: int, as_json: bool) -> Iterator[str]:
        """Reading and encoding warn of whatever they leave out."""
        for key, names in [
            ("data.train", self.config.data.train),
            ("data.valid", self.config.data.valid),
        ]:
            if names or key == "data.train":
                documents = joined(read_files(self.files, names, key))
                formats = {x.format for x in documents} - {""} or set(
                    map(self.files.title_of, self.files.find(names, key))
                )
                yield from described(key, sorted(formats), documents, count, as_json)
                if tokenizer:
                    tokenizer = (
                        self.learn(documents, tokenizer) if key == "data.train" else tokenizer
                    )
                    self.training_inputs(documents, tokenizer)

    # The commands that use a trained model.

    @functools.cached_property
    def predictor(self) -> Predictor:
        """The trained model, on this host's devices."""
        context = dataclasses.replace(self.context, warn=log.warning)  # Each call is warned anew.
        forward = self.parts.forward(context, self.runner)
        return Predictor(self.parts, context, self.model.tokenizer, forward)

    def programs(self) -> dict[str, Program]:
        return self.parts.method(self.context).programs(len(self.model.tokenizer.pieces))

    def warm_up(self) -> None:
        self.predictor.forward.warm_up()

    def evaluate(self, data: str) -> Metrics:
        gold = joined(files := read_files(self.files, [data], "--data"))
        predictions = list(self.predictor(gold, with_loss=True))
        metrics = self._metrics_with_loss(self.predictor, files, predictions)
        return self._scorer(gold).with_intervals(metrics, [x.document for x in predictions])

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        self.write_predicted(source, output)

    def write_predicted(self, source: str, output: storage.Path) -> list[Document]:
        documents = read_one(self.files, source, "--input", labelled=False)
        return self.write_documents(documents, output)

    def write_documents(self, documents: Documents, output: storage.Path) -> list[Document]:
        self.files.check_output(output, documents)
        predicted = [x.document for x in self.predictor.stream(documents, len(documents))]
        self.files.write(output, predicted)
        log.info(f"Wrote {counted(len(predicted), 'prediction')} to {output}")
        return predicted

    def compare_files(self, source: str, output: storage.Path) -> None:
        plain = self.files.plain_documents(source)
        documents = list(plain or read_one(self.files, source, "--input", labelled=False))
        predictions = self.predictor.stream(documents, len(documents))
        rows = (
            {"id": gold.id, **row.texts, **dict(zip(row._fields[1:], row[1:], strict=True))}
            for gold, given in zip(documents, predictions, strict=True)
            for row in self.parts.compare(gold, given.document, self.context)
        )
        write_predictions(output, rows, len(documents))

    def agreement(self, other: Any, source: str) -> tuple[list[bool], str]:
        plain = self.files.plain_documents(source)
        documents = plain or joined(read_files(self.files, [source], "--data", labelled=False))
        documents = first_of(documents, lambda x: x.text or " ".join(x.words))
        own, others = ([x.document for x in task.predictor(documents)] for task in (self, other))
        rows = [
            x
            for pair in zip(own, others, strict=True)
            for x in self.parts.compare(*pair, self.context)
        ]
        if any(row.correct is None for row in rows):  # They are the numbers of a regression.
            first, second = np.array([row[1:3] for row in rows], float).T
            return list(abs(first - second) <= _CLOSE_SCORES * np.ptp(first)), "score"
        return [bool(row.correct) for row in rows], "decision"

    def score(self, gold: str, predictions: storage.Path) -> Metrics:
        """Predictions may cover the unlabelled examples too, as those of `predict` do."""
        documents = read_one(self.files, gold, "--gold", labelled=True)
        for file in list_files(str(predictions), "--predictions"):
            text_files.check_size(file.path)
        predicted = self.files.read_predictions(predictions, documents)
        is_labelled = [document.annotation is not None for document in documents]
        wanted, given = (list(itertools.compress(x, is_labelled)) for x in (documents, predicted))
        return self._scorer(wanted).with_intervals(
            self.parts.metrics(wanted, given, self.context), given
        )

    def _metrics_with_loss(
        self, predictor: Predictor, files: dict[str, list[Document]], predictions: list[Prediction]
    ) -> Metrics:
        metrics = predictor.metrics(files, [prediction.document for prediction in predictions])
        return {"loss": self.validation_loss(predictions), **metrics}

    def read_data(
        self, tokenizer: Tokenizer
    ) -> tuple[Documents, dict[str, list[Document]], Tokenizer]:
        """Gives the training documents, those of each validation file, and the final tokenizer."""
        data = self.config.data
        train = joined(read_files(self.files, data.train, "data.train"))
        tokenizer = self.learn(train, tokenizer.with_special_tokens(data.special_tokens))
        if data.valid:
            return train, read_files(self.files, data.valid, "data.valid"), tokenizer
        held_out, train = split_off(train, _HELD_OUT_SHARE, lambda document: document.group)
        log.info(f"Holding out {counted(len(held_out), 'example')}, as data.valid is not set.")
        return train, {"held out": held_out}, tokenizer

    def _scorer(self, gold: Documents) -> Scorer:
        return Scorer(self.parts, self.context, self.main_metric(), gold)

    def _fitting_length(self, documents: Documents, tokenizer: Tokenizer) -> int:
        """Leaves room for nearly all the inputs, as far as the model and the recipe allow."""
        longest = int(min(self.longest_input, self.recipe.longest_row or math.inf))
        config = keys.changed(self.config, {"data.max_length": longest})
        context = dataclasses.replace(self.context, config=config, warn=lambda message: None)
        sample = documents[:: math.ceil(len(documents) / _SURVEYED_DOCUMENTS)]
        features = self.parts.encode(sample, context, tokenizer, False)
        sizes = [len(x.ids) for each in features for x in each.inputs] or [1]
        steps = math.ceil(np.quantile(sizes, _SHARE_THAT_FITS, method="higher") / _LENGTH_STEP)
        return min(steps * _LENGTH_STEP, longest)

    def _tokenizer_without_a_model(self) -> Tokenizer:
        if self.config.data.tokenizer is None:
            raise UserError(
                "Fine-tuning needs a model to start from. Set --config.init_from to a work "
                "directory, a Hugging Face folder or a hub name."
            )
        log.warning("init_from is not set, so the encoder starts from random weights.")
        return load_tokenizer(self.config.data.tokenizer)
