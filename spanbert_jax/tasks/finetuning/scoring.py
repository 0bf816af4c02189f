"""What follows from a task's metrics: intervals, the best threshold, and the trivial scores."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from spanbert_jax.document import Documents
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.finetuning.parts import LEAST_THRESHOLD, Context, Parts, Prediction
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.training.intervals import Replicates, intervals_of, replicates_of

_THRESHOLDS = (0.5, 0.35, 0.65, 0.2, 0.8, 0.1, LEAST_THRESHOLD)  # In a tie, the first wins.


@dataclasses.dataclass(frozen=True)
class Scorer:
    parts: Parts[Any]
    context: Context[Any]
    metric: str  # The main one.
    gold: Documents

    def score(self, predicted: Documents) -> float:
        return self.parts.metrics(self.gold, predicted, self.context)[self.metric]

    def baselines(self) -> dict[str, float]:
        return {way: self.score(x) for way, x in self.parts.baselines(self.gold).items()}

    def at_best_threshold(self, predictions: list[Prediction]) -> tuple[list[Prediction], float]:
        def decided(threshold: float) -> list[Prediction]:
            assert self.parts.decide, "Only a task that can decide anew asks for a threshold."
            return [self.parts.decide(x, threshold, self.context) for x in predictions]

        best = max(_THRESHOLDS, key=lambda x: self.score([y.document for y in decided(x)]))
        return decided(best), best

    def replicates(self, predicted: Documents) -> Replicates:
        def measure(indices: Sequence[int]) -> Metrics:
            wanted, given = (
                [documents[n] for n in indices] for documents in (self.gold, predicted)
            )
            # A part may lack what the metrics need, such as a label that the config names.
            with contextlib.suppress(UserError, ArithmeticError, ValueError):
                return self.parts.metrics(wanted, given, self.context)
            return {}

        return replicates_of([document.group for document in self.gold], measure)

    def with_intervals(self, metrics: Metrics, predicted: Documents) -> Metrics:
        return metrics | {"intervals": intervals_of(metrics, self.replicates(predicted))}
