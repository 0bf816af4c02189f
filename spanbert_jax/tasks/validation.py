"""Validates a fine-tuning run on its current weights."""

import functools
import math
from typing import Any

from jax.sharding import Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents
from spanbert_jax.inference.runner import Runner
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.advice import warn_if_stalled
from spanbert_jax.tasks.creation import compute_metrics
from spanbert_jax.tasks.custom import CustomBatches
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.model import programs_of
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.reading import all_documents
from spanbert_jax.tasks.scoring import score_files, score_replicates
from spanbert_jax.tasks.task import Task
from spanbert_jax.tasks.thresholds import tune_threshold
from spanbert_jax.training.intervals import REPLICATES
from spanbert_jax.training.job import without_tables
from spanbert_jax.training.programs import Compiled
from spanbert_jax.training.step import Trainer
from spanbert_jax.training.workdir import Workdir, logged_lines

# The early check of a run's progress reads about this many characters of the validation data.
_EARLY_CHECK_CHARACTERS = 60_000


class Validator:
    """Scores a run on its validation data. Its methods are the callbacks of the run's `Job`."""

    def __init__(
        self,
        task: Task[Any],
        gold_by_file: dict[str, list[Document]],
        cache: storage.Path,
        training_input_count: int,
    ) -> None:
        self._task, self._cache = task, cache
        self._gold_by_file, self._gold = gold_by_file, all_documents(gold_by_file)
        self._training_input_count = training_input_count
        self._compiled: dict[tuple[str, Mesh], Compiled] = {}
        self._caching_runners: dict[str, Runner] = {}

    def begin(self, trainer: Trainer, params: Params) -> None:
        """Set up any caches of frozen weights' outputs, when the run starts or resumes."""
        if isinstance(self._task, CustomBatches):
            runners = functools.partial(self._runner, trainer.mesh, params)
            self._caching_runners = self._task.cache_programs(runners, self._cache, trainer, params)

    def validate(self, trainer: Trainer, params: Params) -> Metrics:
        """Return the validation metrics, any tuned threshold, and the replicates for intervals."""
        task, gold = self._task, self._gold
        predictions = list(self._predictor(trainer, params)(gold, with_loss=True))
        predictions, tuned = tune_threshold(task, gold, predictions)
        metrics = without_tables(score_files(task, self._gold_by_file, predictions))
        predicted = [prediction.document for prediction in predictions]
        return metrics | tuned | {REPLICATES: score_replicates(task, gold, predicted)}

    def check_progress(self, trainer: Trainer, params: Params, step: int, workdir: str) -> None:
        """Score a sample of the validation data early in the run, and warn if it is stalled."""
        characters = 1 + sum(len(document.text) for document in self._gold)
        sample = self._gold[:: math.ceil(characters / _EARLY_CHECK_CHARACTERS)]
        if self._task.user_interface.baselines:
            predictions = list(self._predictor(trainer, params)(sample))
            predictions, _ = tune_threshold(self._task, sample, predictions)
            score = self._score(sample, [prediction.document for prediction in predictions])
            self._warn_if_stalled(score, sample, trainer.config, step, workdir)

    def review(self, results: Metrics, config: Config, workdir: str) -> None:
        """Warn if the finished run is hardly better than a trivial baseline."""
        score = results[self._task.best_metric]
        self._warn_if_stalled(score, self._gold, config, config.train.steps, workdir)

    def _warn_if_stalled(
        self, score: float, gold: Documents, config: Config, step: int, workdir: str
    ) -> None:
        """Compare a score with those of the task's baselines on the same documents."""
        task = self._task
        if task.user_interface.baselines is None:
            return
        baselines = task.user_interface.baselines(gold)
        records = (record for _, record in logged_lines(Workdir(workdir).metrics))
        warn_if_stalled(
            metric=task.best_metric,
            score=score,
            baselines={way: self._score(gold, predicted) for way, predicted in baselines.items()},
            training_losses=[record["loss"] for record in records if record["split"] == "train"],
            default_learning_rate=task.default_rules.learning_rate(
                config.model, self._training_input_count
            ),
            config=config,
            step=step,
        )

    def _score(self, gold: Documents, predicted: Documents) -> float:
        """Return the value of the task's main metric."""
        return compute_metrics(self._task, gold, predicted)[self._task.best_metric]

    def _predictor(self, trainer: Trainer, params: Params) -> Predictor[Any]:
        return Predictor(self._task, functools.partial(self._runner, trainer.mesh, params))

    def _runner(self, mesh: Mesh, params: Params, program: str) -> Runner:
        """Return one of the task's programs with the run's weights. It is compiled only once."""
        if program in self._caching_runners:
            return self._caching_runners[program]
        if (program, mesh) not in self._compiled:
            self._compiled[program, mesh] = Compiled(programs_of(self._task)[program], mesh)
        return self._compiled[program, mesh].with_params(params)
