"""`load`, and the model that it returns: plain strings in, character offsets out."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np
from jaxtyping import Float

from spanbert_jax import caches, storage
from spanbert_jax.console import log
from spanbert_jax.data.sequences import Input, framed
from spanbert_jax.data.text_files import check_unicode
from spanbert_jax.errors import UserError
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.interop.reading import read_pretrained, report
from spanbert_jax.model.token_model import TokenModel
from spanbert_jax.tasks.coref.resolution import Resolution, resolve
from spanbert_jax.tasks.finetuning.classification import Classification, Labelled
from spanbert_jax.tasks.glue.formats import Texts
from spanbert_jax.tasks.pretrain.fill import Blank, Filler
from spanbert_jax.tasks.qa.decoding import Answer
from spanbert_jax.tasks.qa.formats import Question
from spanbert_jax.tasks.registry import bound_task
from spanbert_jax.tasks.relation.formats import from_marked
from spanbert_jax.training.inference import Forward, PackedInference
from spanbert_jax.training.mesh import local_mesh

Text = str | Sequence[str]


@dataclasses.dataclass(frozen=True)
class Encoded:
    """One entry for each token. [CLS] and [SEP] have the offsets (0, 0)."""

    tokens: list[str]
    ids: list[int]
    offsets: list[tuple[int, int]]
    vectors: Float[np.ndarray, "tokens hidden"]


def load(model: storage.PathLike, *, tokenizer: str | None = None) -> "Model":
    """Opens a work directory, one of its checkpoints, a Hugging Face BERT or a hub name.

    `tokenizer` is for weights that come without one.
    """
    return Model(open_model(model, tokenizer))


def open_model(name: storage.PathLike, tokenizer: str | None = None) -> Pretrained:
    pretrained = read_pretrained(name, tokenizer)
    if pretrained.unused:
        report(pretrained, pretrained.weights)
    else:
        log.info(f"Weights from {pretrained.name}: all loaded.")
    caches.keep_compilations(storage.local_cache())
    return pretrained


class Model:
    """Each method takes a string and returns one result, or takes a list and returns a list."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._model = pretrained

    def __repr__(self) -> str:
        return f"Model({self._model.name!r})"

    @overload
    def encode(self, texts: str) -> Encoded: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, texts: Sequence[str]) -> list[Encoded]: ...
    def encode(self, texts: Text) -> Encoded | list[Encoded]:
        """The last layer's vector for each token."""
        tokenizer = self._model.tokenizer
        tokenized = tokenizer.encode_with_offsets(_listed(texts))
        inputs = [framed(tokenizer.special, ids) for ids, _ in tokenized]
        results = [
            Encoded(
                tokens=[tokenizer.pieces[index] for index in each.ids],
                ids=each.ids.tolist(),
                offsets=[(0, 0), *map(tuple, offsets.tolist()), (0, 0)],
                vectors=vectors,
            )
            for each, (_, offsets), vectors in zip(
                inputs, tokenized, self._encode(inputs), strict=True
            )
        ]
        return _like(texts, results)

    @overload
    def fill(self, texts: str, *, top_k: int = 5) -> list[Blank]: ...  # type: ignore[overload-overlap]
    @overload
    def fill(self, texts: Sequence[str], *, top_k: int = 5) -> list[list[Blank]]: ...
    def fill(self, texts: Text, *, top_k: int = 5) -> list[Blank] | list[list[Blank]]:
        """Candidates for each run of [MASK], which stands for that many pieces."""
        return _like(texts, self._filler(_listed(texts), top_k))

    @overload
    def answer(self, questions: str, contexts: str) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, questions: Sequence[str], contexts: Text) -> list[Answer]: ...
    def answer(self, questions: Text, contexts: Text) -> Answer | list[Answer]:
        """The span of a passage of any length. One passage may serve all the questions."""
        self._require("answer", "qa")
        examples = [
            Question(id=str(index), place=f"Question {index}", question=question, context=context)
            for index, (question, context) in enumerate(_paired(questions, contexts))
        ]
        threshold = self._model.head["null_threshold"]
        return _like(questions, [guess.answer(threshold) for guess in self._predict(examples)])

    @overload
    def resolve(self, texts: str) -> Resolution: ...  # type: ignore[overload-overlap]
    @overload
    def resolve(self, texts: Sequence[str]) -> list[Resolution]: ...
    def resolve(self, texts: Text) -> Resolution | list[Resolution]:
        """The clusters of mentions that refer to the same thing, in a text of any length."""
        self._require("resolve", "coref")
        return _like(texts, resolve(*self._task, self._model.tokenizer, _listed(texts)))

    @overload
    def classify(self, texts: str, pairs: str | None = None) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, texts: Sequence[str], pairs: Text | None = None) -> list[Classification]: ...
    def classify(
        self, texts: Text, pairs: Text | None = None
    ) -> Classification | list[Classification]:
        """The label or score of a text or a pair. For a relation, mark <e1>...</e1> and <e2>."""
        self._require("classify", "glue", "relation")
        rows = [(text,) for text in _listed(texts)] if pairs is None else _paired(texts, pairs)
        task = self._model.config.task
        examples = [example_to_classify(task, row, f"Text {n}") for n, row in enumerate(rows)]
        return _like(texts, self._predict(examples))

    def _require(self, method: str, *tasks: str) -> None:
        if self._model.config.task not in tasks:
            raise UserError(
                f"{self._model.name} has no head for {method}(). Fine-tune it first: spanbert "
                f"train --config=finetune/{tasks[0]} --config.init_from={self._model.name} ..."
            )

    def _encode(self, inputs: Sequence[Input]) -> list[np.ndarray]:
        limit = self._model.config.model.max_positions
        for index, each in enumerate(inputs):
            if len(each.ids) > limit:
                raise UserError(
                    f"Text {index} has {len(each.ids):,} tokens, and the model's limit is {limit}. "
                    "Split it into shorter texts."
                )
        trained = self._model.config.data.max_length
        if any(len(each.ids) > trained for each in inputs):
            log.warning(f"The model was last trained on {trained} tokens, and a text has more.")
        return self._encoder(inputs)

    def _predict(self, examples: list[Any]) -> list[Any]:
        task, forward = self._task
        return task.predict(forward, self._model.tokenizer, examples)

    @functools.cached_property
    def _encoder(self) -> Forward:
        config, vocab_size = self._model.config.model, len(self._model.tokenizer.pieces)
        build = functools.partial(TokenModel, config, vocab_size)
        inference = PackedInference(build, config.max_positions, local_mesh())
        return inference.with_weights(self._model.weights)

    @functools.cached_property
    def _filler(self) -> Filler:
        return Filler(self._model, self._encode)

    @functools.cached_property
    def _task(self) -> tuple[Any, Forward]:
        return bound_task(self._model)


def example_to_classify(task: str, texts: tuple[str, ...], place: str) -> Labelled:
    if task == "glue":
        return Texts(id=place, place=place, label=None, texts=texts, benchmark="custom")
    if len(texts) > 1:
        raise UserError("A relation model takes single texts. Leave out `pairs`.")
    return from_marked(texts[0], place, place)


def _listed(texts: Text) -> list[str]:
    listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise UserError(f"Text {index} is {type(text).__name__}. Give strings.")
        check_unicode(text, f"Text {index}")
    return listed


def _paired(first: Text, second: Text) -> list[tuple[str, ...]]:
    left = _listed(first)
    right = _listed(second) * (len(left) if isinstance(second, str) else 1)
    if len(left) != len(right):
        raise UserError(f"The two lists have {len(left)} and {len(right)} texts. Make them equal.")
    return list(zip(left, right, strict=True))


def _like(texts: Text, results: list[Any]) -> Any:
    return results[0] if isinstance(texts, str) else results
