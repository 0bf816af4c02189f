"""Sets up fine-tuning on any task."""

import dataclasses
import functools
import hashlib
import json
from typing import Any

from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from spanbert_jax.console import counted, log
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.errors import UserError
from spanbert_jax.model.blueprint import Params
from spanbert_jax.model.dropout import DropoutKeys
from spanbert_jax.model.execution import Execution
from spanbert_jax.model.token_model import encoder_flops
from spanbert_jax.tasks.finetuning.evaluation import evaluate
from spanbert_jax.tasks.finetuning.task import Example, Finetuning, split_off
from spanbert_jax.training.job import Figures, Job
from spanbert_jax.training.step import Programs
from spanbert_jax.training.task import Batch, Mean

_HELD_OUT_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Objective:
    """A fine-tuning task as the loop sees it."""

    task: Finetuning[Any]
    vocab_size: int

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return self.task.build_model(self.vocab_size, execution, rngs)

    def augment(self, key: PRNGKeyArray, row: dict[str, Array]) -> dict[str, Array]:
        return row

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> dict[str, Mean]:
        return self.task.measure(model, batch, dropout_keys)

    def flops_per_row(self) -> int:
        return encoder_flops(self.task.config.model, self.task.config.data.max_length)


def finetuning_job(task: Finetuning[Any], tokenizer: Tokenizer) -> Job:
    data = task.config.data
    train = [x for examples in task.read(data.train, "data.train").values() for x in examples]
    tokenizer = task.learn(train, tokenizer)
    if data.valid:
        valid = task.read(data.valid, "data.valid")
    else:
        held_out, train = split_off(train, _HELD_OUT_SHARE, lambda example: example.group)
        log.info(f"Holding out {counted(len(held_out), 'example')}, as data.valid is not set.")
        valid = {"held out": held_out}
    valid_examples = [x for examples in valid.values() for x in examples]
    task.check(train + valid_examples)
    _warn_of_overlap(train, valid_examples)
    inputs = task.training_set(train, tokenizer)
    if not inputs.size:
        raise UserError("data.train leaves nothing to train on. Add examples, or set data.valid.")
    log.info(
        f"data.train: {counted(len(train), 'example')} in {counted(inputs.size, 'input')}; "
        f"validation: {counted(len(valid_examples), 'example')}."
    )
    objective = Objective(task, len(tokenizer.pieces))
    inference = functools.cache(functools.partial(task.inference, objective.vocab_size))
    described = [inputs.digest, *(example.group for example in valid_examples)]

    def validate(programs: Programs, params: Params) -> Figures:
        forward = functools.partial(inference(programs.mesh), params)
        metrics = evaluate(task, forward, tokenizer, valid, tune=True)
        return {name: value for name, value in metrics.items() if not isinstance(value, dict)}

    return Job(
        task=objective,
        tokenizer=tokenizer,
        head=task.head,
        data_digest=hashlib.sha256("".join(described).encode()).hexdigest(),
        valid_digest=_digest(valid_examples),
        epoch_size=inputs.size,
        batches=inputs.batches,
        validate=validate,
        new_weights=task.new_weights(),
        best_by=task.main_metric(),
    )


def _warn_of_overlap(train: list[Example], valid: list[Example]) -> None:
    seen = {example.content: example for example in train}
    if both := [example for example in valid if example.content in seen]:
        log.warning(
            f"{len(both):,} of {counted(len(valid), 'validation example')} also stand in "
            f"data.train, which flatters the scores. The first is {both[0].place}, at "
            f"{seen[both[0].content].place}."
        )


def _digest(examples: list[Example]) -> str:
    described = json.dumps([[example.content, example.gold] for example in examples])
    return hashlib.sha256(described.encode()).hexdigest()
