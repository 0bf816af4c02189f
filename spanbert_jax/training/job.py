"""A task together with its data: everything that the loop needs for one run."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.model.blueprint import Params, Weights
from spanbert_jax.training.step import Programs
from spanbert_jax.training.task import Batch, Task

Figures = dict[str, float]
# What a head needs beside its weights, such as its labels. It is saved with the model, as JSON.
Head = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    task: Task
    tokenizer: Tokenizer
    head: Head
    data_digest: str
    valid_digest: str = ""  # Of the validation labels, where there are any.
    epoch_size: int  # In the unit of `train.batch_size`.
    batches: Callable[[Programs, range], Iterator[Batch]]  # For a range of updates, counted from 0.
    validate: Callable[[Programs, Params], Figures]
    # How to start weights that a pre-trained model lacks, where random values are not the best.
    new_weights: Weights
    # The validation figure whose highest value marks the checkpoint to keep. None keeps the last.
    best_by: str | None = None
