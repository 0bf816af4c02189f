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
EVALUATION_SETTINGS: Settings = {
    "masking.scheme": "spans",
    "masking.rate": MaskingConfig.rate,
    "masking.final_rate": None,
}


class PretrainedEncoder:
    """Encodes, embeds and fills in text with a loaded model, whatever task it was trained for.

    Modules that need JAX are imported only when they are used, as an ONNX export runs without it.
    """

    def __init__(self, model: Pretrained) -> None:
        """Wrap a loaded model so that it can encode texts, embed them and fill in their [MASK]s."""
        self.model, self.config = model, keys.with_defaults(model.config)
        self.runner = runners_of(model, self.programs)

    @functools.cached_property
    def question_answerer(self) -> Predictor[Any] | None:
        """A predictor for extractive question answering, or None if the model has no head for it.

        A model gets that head without fine-tuning if it was pre-trained on generated questions.
        """
        if not self.model.has_module("qa"):
            return None
        config = keys.with_changes(self.model.config, {"task": "qa"})
        # The head has seen no longer answer, and would make one from the ends of two short ones.
        metadata = {"max_answer_length": MAX_ANSWER_TOKENS}
        return load_predictor(dataclasses.replace(self.model, config=config, metadata=metadata))

    def question_answerer_for(self, source: str) -> Predictor[Any] | None:
        """Return a question-answering predictor for the files at `source`, or None if none applies.

        One applies if the files hold questions and the model has a question-answering head.
        """
        answerer = self.question_answerer
        return answerer if answerer and has_questions(source, self.config) else None

    def programs(self) -> dict[str, Program]:
        """Return the model's JAX computations by name, to be compiled or exported to ONNX.

        "encoder" gives token vectors, and "fill" predicts masked tokens if the model has a head for
        that.
        """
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
        """Return the loss and accuracy with which the model predicts masked tokens in a corpus.

        `data` is the corpus's path. The masked language modelling head and the span boundary head
        are reported separately.
        """
        self.model.check_has_weights("its loss on a corpus")
        from spanbert_jax.pretraining.inference.evaluation import evaluate_on_corpus

        return evaluate_on_corpus(self.model, data)

    def fill(self, texts: Text, *, top_k: int = 5) -> Any:
        """Return the `top_k` likeliest fillings of each run of [MASK] in one text or several."""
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
        """Predict what each [MASK] hides in the files at `source`, and write that to `output`."""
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
            """Yield a record of the predicted [MASK] fillings for each `(location, text)`."""
            for location, text in texts:
                try:
                    yield {"text": text, "blanks": list(map(dataclasses.asdict, self.fill(text)))}
                except UserError as error:
                    raise UserError(f"{location}: {error}") from error

        write_predictions(output, in_parts(fill_texts, read_texts(), count), count)

    def measure_agreement(self, other: PretrainedEncoder, source: str) -> Agreement:
        """Compare this model's word vectors with `other`'s, on a sample of the texts at `source`.

        The result says, for each word, whether the cosine between its two centred vectors is above
        0.9.
        """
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
        """The callable that predicts what [MASK] hides. It needs a head that predicts tokens."""
        pretraining_heads(self.model)
        template = template_of(self.model)
        return Filler(self.model, template, self.encode_inputs, self.runner("fill"))
