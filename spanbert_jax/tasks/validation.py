"""Validates a fine-tuning run on its current weights."""

import functools
import math
from collections.abc import Callable
from typing import Any

from jax.sharding import Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.reading import all_documents
from spanbert_jax.inference.runner import Runner
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.advice import warn_if_stalled
from spanbert_jax.tasks.creation import compute_metrics, metric_of, without_warnings
from spanbert_jax.tasks.custom import MAIN_PROGRAM, CustomBatches
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.findings import examine
from spanbert_jax.tasks.frozen import FrozenLayers
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.model import programs_of
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.report import LearningCurve, report
from spanbert_jax.tasks.scoring import resample_scores, score_files
from spanbert_jax.tasks.task import Task
from spanbert_jax.tasks.thresholds import tune_threshold
from spanbert_jax.training.job import without_tables
from spanbert_jax.training.programs import JaxRunner
from spanbert_jax.training.sharded_step import Trainer
from spanbert_jax.training.workdir import Workdir, logged_lines

# The early check of a run's progress reads about this many characters of the validation data.
_EARLY_CHECK_CHARACTERS = 60_000


def score_baselines(task: Task[Any], gold: Documents) -> dict[str, Metrics]:
    """Return the metrics of each of a task's trivial baselines, by the baseline's description."""
    baselines = task.user_interface.baselines(gold) if task.user_interface.baselines else {}
    return {way: compute_metrics(task, gold, predicted) for way, predicted in baselines.items()}


class Validator:
    """Scores a run on its validation data. Its methods are the callbacks of the run's `Job`."""

    def __init__(
        self,
        task: Task[Any],
        gold_by_file: dict[str, list[Document]],
        cache: storage.Path,
        training_input_count: int,
        frozen: FrozenLayers,
    ) -> None:
        """Set up the validation of a run.

        Args:
          task: The task.
          gold_by_file: The validation documents, by the name of their file.
          cache: The folder in which a task may cache the outputs of a frozen encoder.
          training_input_count: The size of the training set, on which the advice depends.
          frozen: The cached outputs of the frozen layers, to which validation adds its own.
        """
        self._task, self._cache, self._frozen = task, cache, frozen
        self._gold_by_file, self._gold = gold_by_file, all_documents(gold_by_file)
        self._training_input_count = training_input_count
        self._compiled: dict[tuple[str, Mesh], JaxRunner] = {}
        self._caching_runners: dict[str, Runner] = {}
        # The metrics and the predicted documents of the best validation and of the latest.
        self._kept: list[tuple[Metrics, list[Document]]] = []

    def begin(self, trainer: Trainer, params: Params) -> None:
        """Let the task set up a cache of its frozen encoder's outputs, when a run starts."""
        if isinstance(self._task, CustomBatches):
            runners = functools.partial(self._runner, trainer.mesh, params)
            self._caching_runners = self._task.cache_programs(runners, self._cache, trainer, params)

    def validate(self, trainer: Trainer, params: Params) -> Metrics:
        """Return the validation metrics, any tuned threshold, and the data for intervals."""
        task, gold = self._task, self._gold
        predictions, tuned = tune_threshold(task, gold, self._predict(trainer, params))
        metrics = without_tables(score_files(task, self._gold_by_file, predictions))
        predicted = [prediction.document for prediction in predictions]
        metrics |= tuned | resample_scores(task, gold, predicted)
        self._keep(metrics, predicted)
        return metrics

    def write_report(
        self, trainer: Trainer, metrics: Metrics, params: Callable[[], Params], folder: storage.Path
    ) -> None:
        """Say what the run's model, whose validation gave `metrics`, still gets wrong.

        `params` returns that model's parameters. It is called only if they are needed.
        """
        if self._task.user_interface.mistakes is None:
            return
        predicted = next((docs for kept, docs in self._kept if kept == metrics), None)
        if predicted is None:  # The run has been resumed since that validation.
            self.validate(trainer, params())
            predicted = self._kept[-1][1]
        findings = examine(self._task, self._gold, predicted)
        curve = self._learning_curve(trainer, params, metrics)
        hosts.on_leader(lambda: report(findings, curve, folder))

    def _learning_curve(
        self, trainer: Trainer, params: Callable[[], Params], metrics: Metrics
    ) -> LearningCurve | None:
        """Return the scores from fewer labels, or None if they would be costly to measure."""
        return None

    def _keep(self, metrics: Metrics, predicted: list[Document]) -> None:
        """Keep a validation's predictions for the report, and those of the best one before it."""
        metric = metric_of(self._task)
        choose = max if metric.higher_is_better else min
        earlier = [choose(self._kept, key=lambda kept: kept[0][metric.name])] if self._kept else []
        self._kept = [*earlier, (metrics, predicted)]

    def check_progress(self, trainer: Trainer, params: Params, step: int, workdir: str) -> None:
        """Score a sample of the validation data early in the run, and warn if it is stalled."""
        if trainer.config.train.trains_head_on_cache:
            return  # The rest of such a run takes hardly longer than this check would.
        task = without_warnings(self._task)
        characters = 1 + sum(len(document.text) for document in self._gold)
        sample = self._gold[:: math.ceil(characters / _EARLY_CHECK_CHARACTERS)]
        if baselines := self._baseline_scores(sample):
            # The cache is bypassed, since a resumed run may skip this check and must not differ.
            predictor = Predictor(task, functools.partial(self._runner, trainer.mesh, params))
            predictions = list(predictor(sample))
            predictions, _ = tune_threshold(task, sample, predictions)
            predicted = [prediction.document for prediction in predictions]
            score = compute_metrics(task, sample, predicted)[task.best_metric]
            self._warn_if_stalled(score, baselines, trainer.config, step, workdir)

    def review(self, results: Metrics, config: Config, workdir: str) -> None:
        """Warn if the finished run is hardly better than a trivial baseline."""
        score, baselines = results[self._task.best_metric], self._baseline_scores(self._gold)
        self._warn_if_stalled(score, baselines, config, config.train.steps, workdir)

    def _baseline_scores(self, gold: Documents) -> dict[str, float]:
        """Return each baseline's main metric, or nothing if these documents cannot give it."""
        name = self._task.best_metric
        try:
            baselines = score_baselines(self._task, gold)
        except UserError:  # A sample may lack annotations that the whole validation set has.
            return {}
        return {way: metrics[name] for way, metrics in baselines.items() if name in metrics}

    def _warn_if_stalled(
        self, score: float, baselines: dict[str, float], config: Config, step: int, workdir: str
    ) -> None:
        """Compare a score with the baselines' scores, and advise from the logged losses."""
        records = (record for _, record in logged_lines(Workdir(workdir).metrics))
        rules = self._task.default_rules
        warn_if_stalled(
            metric=self._task.best_metric,
            score=score,
            baselines=baselines,
            training_losses=[record["loss"] for record in records if record["split"] == "train"],
            default_learning_rate=rules.learning_rate(config.model, self._training_input_count),
            minimum_steps=rules.minimum_steps(config.model, self._training_input_count),
            config=config,
            step=step,
        )

    def _predict(self, trainer: Trainer, params: Params) -> list[Prediction]:
        """Return the prediction for each validation document, with its loss."""
        return list(self._predictor(trainer, params)(self._gold, with_loss=True))

    def _predictor(self, trainer: Trainer, params: Params) -> Predictor[Any]:
        """Return a predictor with these parameters, which caches any frozen layers' outputs."""

        def runner(program: str) -> Runner:
            """Return the named computation of the task."""
            whole = self._runner(trainer.mesh, params, program)
            is_main = program == MAIN_PROGRAM
            return self._frozen.on_cache(whole, trainer, params) if is_main else whole

        return Predictor(self._task, runner)

    def _runner(self, mesh: Mesh, params: Params, program: str) -> Runner:
        """Return the named computation of the task with the run's weights, compiled only once."""
        if program in self._caching_runners:
            return self._caching_runners[program]
        if (program, mesh) not in self._compiled:
            self._compiled[program, mesh] = JaxRunner(programs_of(self._task)[program], mesh)
        return self._compiled[program, mesh].with_params(params)
