"""What a fine-tuning task provides, and its training, `evaluate`, `predict` and `score`."""

import abc
import contextlib
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple

from jax.sharding import Mesh

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import TrainConfig
from spanbert_jax.data import records
from spanbert_jax.data.listing import list_files
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.weights import Metadata, Params
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.base import BaseTask
from spanbert_jax.tasks.finetuning.baseline import warn_if_stalled
from spanbert_jax.tasks.finetuning.examples import (
    E,
    check_unique_ids,
    digest_of,
    split_off,
    warn_of_overlap,
)
from spanbert_jax.tasks.finetuning.files import DataFile, Format, find_files, has_distinctive_format
from spanbert_jax.tasks.finetuning.objective import FinetuningObjective
from spanbert_jax.tasks.finetuning.side_by_side import Comparison, write_comparisons
from spanbert_jax.tasks.plain_text import in_parts
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training.inference import Forward, Inference
from spanbert_jax.training.job import Batch, Job, Measures, Metrics
from spanbert_jax.training.mesh import local_mesh
from spanbert_jax.training.step import Trainer

_HELD_OUT_SHARE = 0.1


class TrainingSet(NamedTuple):
    size: int  # In the unit of `train.batch_size`.
    digest: str
    batches: Callable[[Trainer, range], Iterator[Batch]]


class Finetuning(BaseTask, Generic[E]):
    formats: ClassVar[dict[str, Format]] = {}
    # Whether an example without a label is left out, as opposed to being a mistake.
    skips_unlabelled: ClassVar[bool] = False

    # The data.

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        return find_files(names, key, self.config.data)

    @abc.abstractmethod
    def parse(self, file: DataFile) -> Iterable[E]: ...

    @abc.abstractmethod
    def learn(self, examples: Sequence[E], tokenizer: Tokenizer) -> Tokenizer:
        """Fills `metadata` from the training data. Returns the tokenizer with any added tokens."""

    @abc.abstractmethod
    def training_set(self, examples: Sequence[E], tokenizer: Tokenizer) -> TrainingSet: ...

    def check(self, examples: Sequence[E]) -> None:
        """Refuses examples that the head could not handle, before any costly work."""

    # The model.

    def begin(self, cache: storage.Path, trainer: Trainer, params: Params) -> None:
        """As `Job.begin`."""

    @abc.abstractmethod
    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        """As `Objective.measure`."""

    @abc.abstractmethod
    def inference(self, vocab_size: int, mesh: Mesh) -> Inference: ...

    # The predictions.

    @abc.abstractmethod
    def predictions(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[E]
    ) -> list[Any]: ...

    @abc.abstractmethod
    def validation_loss(self, examples: Sequence[E], predictions: list[Any]) -> float: ...

    @abc.abstractmethod
    def decide(self, example: E, prediction: Any, metadata: Metadata) -> Any:
        """The plain answer, as a predictions file holds it."""

    def tune(self, examples: Sequence[E], predictions: list[Any]) -> Metadata:
        """The part of the metadata that is chosen on the validation data."""
        return {}

    @abc.abstractmethod
    def metrics(self, examples: Sequence[E], answers: list[Any]) -> Metrics:
        """The official metrics."""

    @abc.abstractmethod
    def main_metric(self) -> str: ...

    def trivial_answers(self, examples: Sequence[E]) -> dict[str, list[Any]]:
        """Answers that need no model, by description. A run that does no better gets a warning."""
        return {}

    def breakdown(self, examples: Sequence[E], answers: list[Any]) -> Metrics:
        """Tables that `evaluate` adds to them."""
        return {}

    @abc.abstractmethod
    def compare(self, example: E, prediction: Any) -> Iterable[Comparison]:
        """The example's rows in `predict --side-by-side`."""

    def plain_examples(self, source: str) -> list[E] | None:
        """Those of a source that is plain text, for a task that takes it."""

    def check_writable(self, examples: Sequence[E]) -> None:
        """Refuses examples whose answers could not share a file, before any costly work."""

    def check_answers(self, path: storage.Path, examples: Sequence[E], answers: list[Any]) -> None:
        """Refuses a file of predictions whose score would mislead."""

    @abc.abstractmethod
    def write_answers(
        self, path: storage.Path, examples: Sequence[E], answers: list[Any]
    ) -> None: ...

    @abc.abstractmethod
    def read_answers(self, path: storage.Path, examples: Sequence[E]) -> list[Any]: ...

    # What all tasks do alike.

    def read(
        self, names: Iterable[str], key: str, labelled: bool = True, keep_all: bool = False
    ) -> dict[str, list[E]]:
        """The examples of each file."""
        found = {}
        for file in self.find(names, key):
            with self._hinting(file.path):
                for path in [] if file.is_tfds else file.paths:
                    if self.formats and not records.columnar_format(path):
                        text_files.check_size(path)
                examples = list(self.parse(file._replace(needs_labels=labelled)))
                if labelled and self._has_unlabelled(examples) and not keep_all:
                    examples = [example for example in examples if example.gold is not None]
            check_unique_ids(examples)
            if file.half:
                dev, test = split_off(examples, 0.5, lambda example: example.id)
                examples = dev if file.half == "dev" else test
            if not examples:
                raise UserError(f"{file.name} is empty. Name a file with examples.")
            found[file.name + (f"@{file.half}" if file.half else "")] = examples
        return found

    def check_files(self) -> None:
        self.read(self.config.data.train, "data.train")
        if self.config.data.valid:
            self.read(self.config.data.valid, "data.valid")

    def job(self, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
        data, tokenizer = self.config.data, tokenizer or self._tokenizer_without_a_model()
        tokenizer = tokenizer.with_special_tokens(data.special_tokens)
        train = [x for examples in self.read(data.train, "data.train").values() for x in examples]
        tokenizer = self.learn(train, tokenizer)
        if data.valid:
            files = self.read(data.valid, "data.valid")
        else:
            held_out, train = split_off(train, _HELD_OUT_SHARE, lambda example: example.group)
            log.info(f"Holding out {counted(len(held_out), 'example')}, as data.valid is not set.")
            files = {"held out": held_out}
        valid = [x for examples in files.values() for x in examples]
        self.check(train + valid)
        warn_of_overlap(train, valid)
        inputs = self.training_set(train, tokenizer)
        if not inputs.size:
            raise UserError(
                "data.train leaves nothing to train on. Add examples, or set data.valid."
            )
        log.info(
            f"data.train: {counted(len(train), 'example')} in {counted(inputs.size, 'input')}; "
            f"validation: {counted(len(valid), 'example')}."
        )
        inference = functools.cache(functools.partial(self.inference, len(tokenizer.pieces)))
        described = "".join([inputs.digest, *(example.group for example in valid)])

        def validate(trainer: Trainer, params: Params) -> Metrics:
            forward = functools.partial(inference(trainer.mesh), params)
            metrics = self._evaluate(forward, tokenizer, files, tune=True)
            return {name: value for name, value in metrics.items() if not isinstance(value, dict)}

        def review(results: Metrics, config: TrainConfig) -> None:
            metric, trivial = self.main_metric(), self.trivial_answers(valid)
            baselines = {way: self.metrics(valid, x)[metric] for way, x in trivial.items()}
            warn_if_stalled(metric, results[metric], baselines, config)

        return Job(
            objective=FinetuningObjective(self, len(tokenizer.pieces)),
            tokenizer=tokenizer,
            metadata=self.metadata,
            data_digest=hashlib.sha256(described.encode()).hexdigest(),
            valid_digest=digest_of(valid),
            epoch_size=inputs.size,
            batches=inputs.batches,
            validate=validate,
            review=review,
            begin=functools.partial(self.begin, cache),
            best_metric=self.config.train.best_metric or self.main_metric(),
        )

    def evaluate(self, data: str) -> Metrics:
        return self._evaluate(self.forward, self.model.tokenizer, self.read([data], "--data"))

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        examples = self.read_one(source, "--input", labelled=False)
        self.check_writable(examples)
        answers = list(in_parts(self.answers_for, examples, len(examples)))
        self.write_answers(output, examples, answers)
        log.info(f"Wrote {counted(len(examples), 'prediction')} to {output}")

    def compare_files(self, source: str, output: storage.Path) -> None:
        def compared(part: list[E]) -> Iterator[tuple[str, Comparison]]:
            for example, prediction in zip(part, self.predictions_for(part), strict=True):
                yield from ((example.id, row) for row in self.compare(example, prediction))

        examples = self.plain_examples(source) or self.read_one(source, "--input", labelled=False)
        write_comparisons(output, in_parts(compared, examples, len(examples)))
        log.info(f"Wrote the predictions for {counted(len(examples), 'example')} to {output}")

    def score(self, gold: str, predictions: storage.Path) -> Metrics:
        """Predictions may cover the unlabelled examples too, as those of `predict` do."""
        examples = self.read_one(gold, "--gold", labelled=True, keep_all=True)
        for file in list_files(str(predictions), "--predictions"):
            text_files.check_size(file.path)
        answers = self.read_answers(predictions, examples)
        kept = [index for index, example in enumerate(examples) if example.gold is not None]
        examples, answers = [examples[n] for n in kept], [answers[n] for n in kept]
        self.check_answers(predictions, examples, answers)
        return self.metrics(examples, answers)

    def predictions_for(self, examples: Sequence[E]) -> list[Any]:
        """Of the trained model."""
        return self.predictions(self.forward, self.model.tokenizer, examples)

    def answers_for(self, examples: Sequence[E]) -> list[Any]:
        pairs = zip(examples, self.predictions_for(examples), strict=True)
        return [self.decide(*pair, self.metadata) for pair in pairs]

    @functools.cached_property
    def forward(self) -> Forward:
        """The trained model, on this host's devices."""
        inference = self.inference(len(self.model.tokenizer.pieces), local_mesh())
        return inference.with_weights(self.model.weights)

    @functools.cached_property
    def warn_once(self) -> Callable[[str], None]:
        """For what every validation would otherwise repeat."""
        return functools.cache(log.warning)

    def _evaluate(
        self, forward: Forward, tokenizer: Tokenizer, files: dict[str, list[E]], tune: bool = False
    ) -> Metrics:
        """Over all the files; with several, such as MNLI's two, also for each one."""
        examples = [example for part in files.values() for example in part]
        self.check(examples)
        predictions = self.predictions(forward, tokenizer, examples)
        loss = self.validation_loss(examples, predictions)
        tuned = self.tune(examples, predictions) if tune else {}
        pairs = zip(examples, predictions, strict=True)
        answers = [self.decide(*pair, self.metadata | tuned) for pair in pairs]
        metrics = {"loss": loss, **self.metrics(examples, answers), **tuned}
        if len(files) > 1:
            left = iter(answers)
            for name, part in zip(_short_names(list(files)), files.values(), strict=True):
                own = self.metrics(part, list(itertools.islice(left, len(part))))
                metrics |= {f"{name}/{metric}": value for metric, value in own.items()}
        return metrics if tune else metrics | self.breakdown(examples, answers)

    def read_one(self, name: str, key: str, labelled: bool, keep_all: bool = False) -> list[E]:
        files = self.read([name], key, labelled, keep_all)
        if len(files) > 1:
            raise UserError(
                f"{key} names {len(files)} files, but predictions are for one. Name it."
            )
        return next(iter(files.values()))

    def _has_unlabelled(self, examples: list[E]) -> bool:
        bare = [example for example in examples if example.gold is None]
        if bare and (not self.skips_unlabelled or len(bare) == len(examples)):
            raise UserError(
                f"{bare[0].location}: no label or answer. Add it; a file that has none is for "
                "`spanbert predict`."
            )
        if bare:
            log.warning(
                f"Left out {len(bare):,} of {counted(len(examples), 'row')}, which are unlabelled "
                f"or without consensus. The first is {bare[0].location}."
            )
        return bool(bare)

    def _tokenizer_without_a_model(self) -> Tokenizer:
        if self.config.data.tokenizer is None:
            raise UserError(
                "Fine-tuning needs a model to start from. Set --config.init_from to a work "
                "directory, a Hugging Face folder or a hub name."
            )
        log.warning("init_from is not set, so the encoder starts from random weights.")
        return load_tokenizer(self.config.data.tokenizer)

    @contextlib.contextmanager
    def _hinting(self, path: InputFile) -> Iterator[None]:
        """What a file seems to be for only words an error. It never keeps a task from trying."""
        try:
            yield
        except UserError as error:
            with contextlib.suppress(UserError):
                for name in [] if has_distinctive_format(path, self.formats) else TASKS.entries:
                    if found := has_distinctive_format(path, getattr(TASKS[name], "formats", {})):
                        error.args = (f"{error} It looks like {found.title}, of the task {name}.",)
                        break
            raise


def _short_names(names: list[str]) -> list[str]:
    stems = [os.path.basename(name).rpartition("@")[2].partition(".")[0] for name in names]
    return stems if len(set(stems)) == len(stems) else names
