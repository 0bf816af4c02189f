"""What a model's encoder and pre-training heads can do without fine-tuning."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.pretraining import LONGEST_ANSWER, MaskingConfig
from spanbert_jax.formats.plain_text import (
    in_parts,
    note_whole_files,
    short_texts,
    write_predictions,
)
from spanbert_jax.inference.packed import EncoderForward
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.pretraining.embedding import Embedder
from spanbert_jax.pretraining.fill import Filler, pretraining_heads
from spanbert_jax.pretraining.labelled import has_questions
from spanbert_jax.pretraining.pooling import normalized
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import Text, as_text_list, unwrap_if_single
from spanbert_jax.tasks.commands import Agreement, take_sample
from spanbert_jax.tasks.loading import load_predictor, runners_of, template_of
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.predict import Predictor

if TYPE_CHECKING:
    from spanbert_jax.training.programs import Program

_LEAST_COSINE = 0.9
# What `evaluate` sets unless a flag does, so that all models are measured alike.
EVALUATION_SETTINGS: Settings = {"masking.scheme": "spans", "masking.rate": MaskingConfig.rate}


class PretrainedEncoder:
    def __init__(self, model: Pretrained) -> None:
        self.model, self.config = model, keys.settled(model.config)
        self.runner = runners_of(model, self.programs)

    @functools.cached_property
    def question_answerer(self) -> Predictor[Any] | None:
        """Span selection has seen no long answer, so one would join the ends of two short ones."""
        if not self.model.has("qa"):
            return None
        config = keys.changed(self.model.config, {"task": "qa"})
        metadata = {"max_answer_length": LONGEST_ANSWER}
        return load_predictor(dataclasses.replace(self.model, config=config, metadata=metadata))

    def question_answerer_for(self, source: str) -> Predictor[Any] | None:
        answerer = self.question_answerer
        return answerer if answerer and has_questions(source, self.config) else None

    def programs(self) -> dict[str, Program]:
        from spanbert_jax.pretraining.programs import programs_of

        return programs_of(self.model)

    def warm_up(self) -> None:
        self.encode_inputs.warm_up()
        if self.question_answerer:
            self.question_answerer.forward.warm_up()

    @functools.cached_property
    def encode_inputs(self) -> EncoderForward:
        lengths = self.config.model.max_positions, self.config.data.max_length
        return EncoderForward(self.runner("encoder"), *lengths)

    def evaluate(self, data: str) -> Metrics:
        self.model.check_has_weights("its loss on a corpus")
        from spanbert_jax.pretraining.evaluation import evaluate_on_corpus

        return evaluate_on_corpus(self.model, data)

    def fill(self, texts: Text, *, top_k: int = 5) -> Any:
        return unwrap_if_single(self._filler(as_text_list(texts), top_k), texts)

    def embed(self, texts: Text, spans: Any = None, *, pooling: str | None = None) -> Any:
        embedder = Embedder(self.model, template_of(self.model), self.encode_inputs)
        if spans is None:
            return unwrap_if_single(embedder.of_texts(as_text_list(texts), pooling), texts)
        each = [spans] if isinstance(texts, str) else spans
        return unwrap_if_single(embedder.of_spans(as_text_list(texts), each, pooling), texts)

    def fill_files(self, source: str, output: storage.Path) -> None:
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

    def measure_agreement(self, other: PretrainedEncoder, source: str) -> Agreement:
        texts = take_sample((text for _, text in short_texts(source, self.config.data)), str)
        spans = [[word.span() for word in re.finditer(r"\w+", text)] for text in texts]
        own, others = (np.concatenate(task.embed(texts, spans)) for task in (self, other))
        # Much of a vector is the same for every word, and would hide a collapse.
        first, second = (normalized(x - own.mean(axis=0)) for x in (own, others))
        return Agreement(list((first * second).sum(axis=1) > _LEAST_COSINE), "word vector")

    @functools.cached_property
    def _filler(self) -> Filler:
        pretraining_heads(self.model)
        template = template_of(self.model)
        return Filler(self.model, template, self.encode_inputs, self.runner("fill"))
