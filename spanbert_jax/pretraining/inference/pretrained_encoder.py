"""What a loaded model's encoder and pre-training heads can do without fine-tuning."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.pretraining import MAX_ANSWER_TOKENS, MaskingConfig
from spanbert_jax.formats.plain_text import (
    in_parts,
    note_whole_files,
    short_texts,
    write_predictions,
)
from spanbert_jax.inference.packed import EncoderForward
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.pretraining.inference.embedding import Embedder
from spanbert_jax.pretraining.inference.fill import Filler, pretraining_heads
from spanbert_jax.pretraining.inference.pooling import normalize
from spanbert_jax.pretraining.inputs.labelled import has_questions
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import Text, as_text_list, unwrap_if_single
from spanbert_jax.tasks.commands import Agreement, take_sample
from spanbert_jax.tasks.loading import load_predictor, runners_of, template_of
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.predict import Predictor

if TYPE_CHECKING:
    from spanbert_jax.training.programs import Program

_MIN_COSINE = 0.9  # Two models agree on a word if its two vectors are more similar than this.
# `spanbert evaluate` uses these unless a flag overrides them, so all models are measured alike.
EVALUATION_SETTINGS: Settings = {"masking.scheme": "spans", "masking.rate": MaskingConfig.rate}


class PretrainedEncoder:
    """Encodes, embeds and fills in text with a loaded model, whatever task it was trained for.

    Modules that need JAX are imported only when they are used, as an ONNX export runs without it.
    """

    def __init__(self, model: Pretrained) -> None:
        self.model, self.config = model, keys.with_defaults(model.config)
        self.runner = runners_of(model, self.programs)

    @functools.cached_property
    def question_answerer(self) -> Predictor[Any] | None:
        """The predictor that uses the head which span selection trained, if the model has one."""
        if not self.model.has_module("qa"):
            return None
        config = keys.with_changes(self.model.config, {"task": "qa"})
        # The head has seen no longer answer, and would make one from the ends of two short ones.
        metadata = {"max_answer_length": MAX_ANSWER_TOKENS}
        return load_predictor(dataclasses.replace(self.model, config=config, metadata=metadata))

    def question_answerer_for(self, source: str) -> Predictor[Any] | None:
        """Return the model's question answerer if it has one and `source` holds questions."""
        answerer = self.question_answerer
        return answerer if answerer and has_questions(source, self.config) else None

    def programs(self) -> dict[str, Program]:
        """Return the computations behind `encode_inputs`, `embed` and `fill`, by name."""
        from spanbert_jax.pretraining.inference.programs import programs_of

        return programs_of(self.model)

    def warm_up(self) -> None:
        """Compile the encoder, and any question answerer, for every length of input."""
        self.encode_inputs.warm_up()
        if self.question_answerer:
            self.question_answerer.forward.warm_up()

    @functools.cached_property
    def encode_inputs(self) -> EncoderForward:
        """The function that runs the encoder on tokenised inputs, and returns their vectors."""
        lengths = self.config.model.max_positions, self.config.data.max_length
        return EncoderForward(self.runner("encoder"), *lengths)

    def evaluate(self, data: str) -> Metrics:
        """Return the loss and accuracy of the MLM and SBO heads on the corpus at `data`."""
        self.model.check_has_weights("its loss on a corpus")
        from spanbert_jax.pretraining.inference.evaluation import evaluate_on_corpus

        return evaluate_on_corpus(self.model, data)

    def fill(self, texts: Text, *, top_k: int = 5) -> Any:
        """Return the candidates for each run of [MASK] in a string, or in each string of a list."""
        return unwrap_if_single(self._filler(as_text_list(texts), top_k), texts)

    def embed(self, texts: Text, spans: Any = None, *, pooling: str | None = None) -> Any:
        """Return a vector for each text, or for each of its character spans if those are given."""
        embedder = Embedder(self.model, template_of(self.model), self.encode_inputs)
        text_list = as_text_list(texts)
        if spans is None:
            return unwrap_if_single(embedder.embed_texts(text_list, pooling), texts)
        spans_by_text = [spans] if isinstance(texts, str) else spans
        return unwrap_if_single(embedder.embed_spans(text_list, spans_by_text, pooling), texts)

    def fill_files(self, source: str, output: storage.Path) -> None:
        """Fill in the blanks of every text in the files at `source`, and write them to `output`."""
        pretraining_heads(self.model)
        note_whole_files(source, self.config.data)
        read_texts = functools.partial(short_texts, source, self.config.data)
        count = 0
        for location, text in read_texts():
            if "[MASK]" not in text:
                raise UserError(
                    f"{location}: the text has no [MASK], and this model can only fill in blanks. "
                    "Put a [MASK] in each text, or fine-tune the model for a task first."
                )
            count += 1
        if not count:
            raise UserError(f"{source} is empty. Put a text with [MASK] on each line.")

        def fill_texts(texts: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
            for location, text in texts:
                try:
                    yield {"text": text, "blanks": list(map(dataclasses.asdict, self.fill(text)))}
                except UserError as error:
                    raise UserError(f"{location}: {error}") from error

        write_predictions(output, in_parts(fill_texts, read_texts(), count), count)

    def measure_agreement(self, other: PretrainedEncoder, source: str) -> Agreement:
        """Return which words in a sample of `source` get about the same vector from both models."""
        texts = take_sample((text for _, text in short_texts(source, self.config.data)), str)
        words = [[word.span() for word in re.finditer(r"\w+", text)] for text in texts]
        expected = np.concatenate(self.embed(texts, words))
        actual = np.concatenate(other.embed(texts, words))
        # Much of a vector is the same for every word, and would hide a collapse. So remove that.
        mean = expected.mean(axis=0)
        cosines = (normalize(expected - mean) * normalize(actual - mean)).sum(axis=1)
        return Agreement(list(cosines > _MIN_COSINE), "word vector")

    @functools.cached_property
    def _filler(self) -> Filler:
        """The object behind `fill`. Creating it refuses a model without an MLM or SBO head."""
        pretraining_heads(self.model)
        template = template_of(self.model)
        return Filler(self.model, template, self.encode_inputs, self.runner("fill"))
