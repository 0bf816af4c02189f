"""Pre-training as a task: its commands, its methods, and the names of its heads' tensors."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.schema import Config
from spanbert_jax.config.tasks import QaConfig
from spanbert_jax.data.sources import BUILTIN_CORPUS
from spanbert_jax.formats.plain_text import (
    in_parts,
    note_whole_files,
    short_texts,
    write_predictions,
)
from spanbert_jax.inference.packed import EncoderForward
from spanbert_jax.models.tensor_names import linear, norm, table
from spanbert_jax.models.weights import EMBEDDINGS, Pretrained, Weights
from spanbert_jax.pretraining import LONGEST_ANSWER
from spanbert_jax.pretraining.embedding import Embedder
from spanbert_jax.pretraining.fill import Filler, pretraining_heads
from spanbert_jax.pretraining.labelled import has_questions
from spanbert_jax.pretraining.pooling import normalized
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import EXAMPLE, BaseTask, Text, first_of, listed, shaped_like, task_of
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.job import Batch, Job, Metrics, Objective

if TYPE_CHECKING:
    from flax import nnx
    from jax.sharding import Mesh

    from spanbert_jax.models.execution import Execution
    from spanbert_jax.training.programs import Program

_LEAST_COSINE = 0.9
# As in the authors' checkpoint, so that one table reads theirs and our exports.
_SBO = "cls.pair_target_predictions"


class Pretraining(BaseTask):
    is_finetuning, methods = False, ("fill", "embed")
    trial_data: ClassVar = {"data.train": BUILTIN_CORPUS, "data.valid": ()}
    evaluation_settings: ClassVar = {"masking.scheme": "spans", "masking.rate": MaskingConfig.rate}
    transformers_head, output_module = "MaskedLM", "mlm"
    tensors: ClassVar = {
        **table("sbo.positions", f"{_SBO}.position_embeddings"),
        **linear("sbo.first_dense", f"{_SBO}.mlp_layer_norm.linear1"),
        **norm("sbo.first_norm", f"{_SBO}.mlp_layer_norm.layer_norm1"),
        **linear("sbo.second_dense", f"{_SBO}.mlp_layer_norm.linear2"),
        **norm("sbo.second_norm", f"{_SBO}.mlp_layer_norm.layer_norm2"),
        "sbo.bias": (f"{_SBO}.bias",),
        **linear("nsp", "cls.seq_relationship"),
    }
    tied_tensors: ClassVar = {f"{_SBO}.decoder.weight": EMBEDDINGS}

    @classmethod
    def choices_for(cls, config: Config, source: Pretrained) -> Settings:
        from spanbert_jax.pretraining import recipe

        return recipe.choices_for(source) if config.train.auto else {}

    @property
    def has_task_head(self) -> bool:
        return bool(self.config.objective.selection_weight)

    def check_start(self, mesh: Mesh) -> None:
        from spanbert_jax.pretraining.job import check_batches

        check_batches(self.config, self.unset, mesh)
        self.check_files()

    def check_files(self) -> None:
        from spanbert_jax.pretraining.job import check_settings

        check_settings(self.config)

    def job(self, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
        from spanbert_jax.pretraining.job import job_for

        job, chosen = job_for(self.config, self.unset, tokenizer, cache)
        self._choose(chosen)
        return job

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        from spanbert_jax.pretraining.model import PretrainingModel

        return PretrainingModel(self.config, vocab_size, execution, rngs)

    def prepare(self, tokenizer: Tokenizer | None) -> dict[str, Any]:
        from spanbert_jax.pretraining.job import prepare

        return prepare(self.config, tokenizer)

    def inspect(self, tokenizer: Tokenizer | None, count: int, as_json: bool) -> Iterator[str]:
        from spanbert_jax.pretraining.inspection import shown_rows

        return itertools.islice(shown_rows(self.config, tokenizer, as_json), count)

    def for_planning(self, vocab_size: int) -> tuple[Objective, Batch]:
        from spanbert_jax.pretraining.objective import SpanObjective

        objective = SpanObjective.without_data(self.config, vocab_size)
        return objective, objective.row_shapes()

    @functools.cached_property
    def shared_task(self) -> BaseTask | None:
        """Span selection has seen no long answer, so one would join the ends of two short ones."""
        if not self.model.has("qa"):
            return None
        settings: Settings = {"task": "qa"}
        if self.config.qa.max_answer_length == QaConfig.max_answer_length:
            settings["qa.max_answer_length"] = LONGEST_ANSWER
        config = keys.changed(self.model.config, settings)
        return task_of(dataclasses.replace(self.model, config=config))

    def for_input(self, source: str) -> BaseTask:
        shared = self.shared_task
        return shared if shared and has_questions(source, self.config) else self

    def programs(self) -> dict[str, Program]:
        from spanbert_jax.pretraining.programs import programs_of

        return programs_of(self.model)

    def warm_up(self) -> None:
        self.encode_inputs.warm_up()
        if self.shared_task:
            self.shared_task.warm_up()

    @functools.cached_property
    def encode_inputs(self) -> EncoderForward:
        lengths = self.config.model.max_positions, self.config.data.max_length
        return EncoderForward(self.runner("encoder"), *lengths)

    def evaluate(self, data: str) -> Metrics:
        self.model.check_has_weights("its loss on a corpus")
        from spanbert_jax.pretraining.evaluation import evaluate_on_corpus

        return evaluate_on_corpus(self.model, data)

    def fill(self, texts: Text, *, top_k: int = 5) -> Any:
        return shaped_like(texts, self._filler(listed(texts), top_k))

    def embed(self, texts: Text, spans: Any = None, *, pooling: str | None = None) -> Any:
        embedder = Embedder(self.model, self.template(self.model.tokenizer), self.encode_inputs)
        if spans is None:
            return shaped_like(texts, embedder.of_texts(listed(texts), pooling))
        each = [spans] if isinstance(texts, str) else spans
        return shaped_like(texts, embedder.of_spans(listed(texts), each, pooling))

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        pretraining_heads(self.model)
        note_whole_files(source, self.config.data)
        texts = functools.partial(short_texts, source, self.config.data)
        count = 0
        for count, (location, text) in enumerate(texts(), 1):  # noqa: B007
            if "[MASK]" not in text:
                raise UserError(f"{location}: no [MASK]. For a task, fine-tune this model first.")
        if not count:
            raise UserError(f"{source} is empty. Put a text with [MASK] on each line.")

        def filled(part: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
            for location, text in part:
                try:
                    yield {"text": text, "blanks": list(map(dataclasses.asdict, self.fill(text)))}
                except UserError as error:
                    raise UserError(f"{location}: {error}") from error

        write_predictions(output, in_parts(filled, texts(), count), count)

    def agreement(self, other: Any, source: str) -> tuple[list[bool], str]:
        texts = first_of((text for _, text in short_texts(source, self.config.data)), str)
        spans = [[word.span() for word in re.finditer(r"\w+", text)] for text in texts]
        own, others = (np.concatenate(task.embed(texts, spans)) for task in (self, other))
        # Much of a vector is the same for every word, and would hide a collapse.
        first, second = (normalized(x - own.mean(axis=0)) for x in (own, others))
        return list((first * second).sum(axis=1) > _LEAST_COSINE), "word vector"

    def example_call(self) -> str:
        return f'embed("{EXAMPLE}")'

    @classmethod
    def imported_keys(cls, weights: Weights) -> Settings:
        names = "model.sbo_positions", "model.sbo_position_size"
        return dict(zip(names, np.shape(weights.get("sbo.positions.embedding", 0)), strict=False))

    @functools.cached_property
    def _filler(self) -> Filler:
        pretraining_heads(self.model)
        template = self.template(self.model.tokenizer)
        return Filler(self.model, template, self.encode_inputs, self.runner("fill"))
