"""Tasks whose inputs are short. Each step takes `train.batch_size` and packs them into rows."""

import abc
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from spanbert_jax.data.batches import own_rows, serve, shuffled_order
from spanbert_jax.data.sequences import arrange, fill_rows
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.tasks.finetuning.base import Finetuning, TrainingSet
from spanbert_jax.tasks.finetuning.examples import E
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.inference import PackedInference
from spanbert_jax.training.job import Batch, Mean, Measures
from spanbert_jax.training.mesh import row_sharding
from spanbert_jax.training.step import Trainer, padded_rows

# The rows that these first steps need at most become the shape of every step.
_SURVEYED_STEPS, _SURVEYED_INPUTS = 1000, 2**17


class Packed(Finetuning[E]):
    @abc.abstractmethod
    def training_inputs(self, examples: Sequence[E], tokenizer: Tokenizer) -> list[Input]: ...

    @abc.abstractmethod
    def losses(
        self, outputs: Float[Array, "batch length outputs"], rows: dict[str, Any]
    ) -> tuple[Float[Array, "batch length"], Bool[Array, "batch length"]]:
        """A loss at each token, and which of them count. An input's own is at its first token."""

    def training_set(self, examples: Sequence[E], tokenizer: Tokenizer) -> TrainingSet:
        inputs, digest = self.training_inputs(examples, tokenizer), hashlib.sha256()
        for each in inputs:
            arrays = each.ids, np.array(each.targets, np.float32), *each.token_targets.values()
            digest.update(b"".join(x.tobytes() for x in arrays))
        return TrainingSet(len(inputs), digest.hexdigest(), functools.partial(_batches, inputs))

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        losses, counted = self.losses(model(batch, dropout_keys), batch)
        loss = Mean(losses.sum(axis=1, where=counted), counted.sum(axis=1))
        return Measures((batch["segment_ids"] > 0).sum(axis=1), {"loss": loss})

    def inference(self, vocab_size: int, mesh: Mesh) -> PackedInference:
        build = functools.partial(self.build_model, vocab_size)
        return PackedInference(build, self.config.data.max_length, mesh)


def _batches(inputs: Sequence[Input], trainer: Trainer, updates: range) -> Iterator[Batch]:
    """Devices only add empty rows at the end, so the packing, and with it dropout, is the same."""
    config, sharding = trainer.config, row_sharding(trainer.mesh)
    size, length = config.train.batch_size, config.data.max_length
    order = shuffled_order(len(inputs), config.seed)

    def arranged(number: int) -> tuple[list[Input], list[list[int]]]:
        chosen = [inputs[order[n]] for n in range(number * size, (number + 1) * size)]
        return chosen, arrange(chosen, length)

    surveyed = range(min(config.train.steps, _SURVEYED_STEPS, -(-_SURVEYED_INPUTS // size)))
    usual = max(len(arranged(number)[1]) for number in surveyed)

    def read(number: int) -> dict[str, np.ndarray]:
        chosen, arrangement = arranged(number)
        # A later batch that needs more costs one more compilation, at a size with room to spare.
        needed = usual if len(arrangement) <= usual else max(len(arrangement), usual + usual // 4)
        rows = padded_rows(needed, config, trainer.mesh)
        batch = fill_rows(chosen, arrangement, rows, length)
        return jax.tree.map(lambda x: x[own_rows(sharding, rows)], batch)

    return serve(read, updates, sharding)
