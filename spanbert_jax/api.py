"""`load`, and the `Model` that it returns, whose methods take strings and give plain results."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from jaxtyping import Float

from spanbert_jax.config import keys
from spanbert_jax.config.files import read_settings
from spanbert_jax.config.registry import TASKS, task_names
from spanbert_jax.hub.reading import check_can_run, read_pretrained, report
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.prediction import rows
from spanbert_jax.pretraining.inference.fill import Blank
from spanbert_jax.pretraining.inference.pretrained_encoder import PretrainedEncoder
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import Text, as_text_list, refuse_table, unwrap_if_single
from spanbert_jax.tasks.classification.decoding import Classification
from spanbert_jax.tasks.coref.resolution import Resolution
from spanbert_jax.tasks.loading import load_predictor, template_of
from spanbert_jax.tasks.predict import Predictor, predict_texts
from spanbert_jax.tasks.qa.decoding import Answer
from spanbert_jax.tasks.spans.entities.results import Entities
from spanbert_jax.tasks.spans.extraction.results import Extraction

if TYPE_CHECKING:
    from flax import nnx

Strings = list[str] | tuple[str, ...]  # Unlike `Sequence[str]`, this excludes a single string.

_id_of_first_process = functools.cache(os.getpid)


@dataclasses.dataclass(frozen=True)
class Encoded:
    """An encoded text. Each attribute has one entry per token, including [CLS] and [SEP].

    Attributes:
      tokens: The tokens, as they are spelt in the vocabulary.
      ids: Their ids.
      offsets: The `[start, end)` of each token in the text. Special tokens have (0, 0).
      vectors: The output of the encoder's last layer.
    """

    tokens: list[str]
    ids: list[int]
    offsets: list[tuple[int, int]]
    vectors: Float[np.ndarray, "tokens hidden"]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain JSON data, with lists in place of the array."""
        lists = {"offsets": list(map(list, self.offsets)), "vectors": self.vectors.tolist()}
        return {"tokens": list(self.tokens), "ids": list(self.ids)} | lists


def load(
    model: storage.PathLike,
    *,
    tokenizer: str | None = None,
    config: storage.PathLike | None = None,
    precision: Literal["float32", "bfloat16"] = "float32",
) -> "Model":
    """Open a trained model.

    Args:
      model: A work directory, one of its checkpoints, a Hugging Face folder or a hub name.
        An ONNX export runs in ONNX Runtime, and JAX is then never imported.
      tokenizer: The tokenizer to use, for weights that come without one.
      config: The config file that defines the model's task, if that task is your own.
        Loading runs no other code. Without the file, only the model's encoder can be used.
      precision: "bfloat16" is faster where the hardware has it, but changes a few predictions.

    Returns:
      The model, with `encode`, `encoder` and the methods of its task.
    """
    _check_not_forked()
    opened = open_model(model, tokenizer, config, precision)
    return Model(opened, os.path.abspath(config) if config else None)


def open_model(
    name: storage.PathLike,
    tokenizer: str | None = None,
    config: storage.PathLike | None = None,
    precision: Any = "float32",
) -> Pretrained:
    """Read a model's weights, config and tokenizer. The arguments are the same as for `load`."""
    if precision not in ("float32", "bfloat16"):
        raise UserError(f"precision must be float32 or bfloat16, not {precision!r}.")
    if config:
        read_settings(os.fspath(config))
    model = read_pretrained(name, tokenizer)
    check_can_run(model)
    if precision != "float32":
        model.check_has_weights(f"predicting in {precision}")
    report(model, model.weights)
    return dataclasses.replace(model, precision=precision)


class Model:
    """A trained model. Calling a method of a task that it was not trained for raises `UserError`.

    Each method takes a string and returns one result, or takes a list and returns a list.
    """

    def __init__(self, pretrained: Pretrained, config_file: str | None = None) -> None:
        """Wrap weights that were read, and the path of the file that defines a user's task."""
        self._model, self._config_file = pretrained, config_file

    def __repr__(self) -> str:
        return f"Model({self._model.name!r})"

    @property
    def task(self) -> str:
        """The name of the task that the model was trained for, as in the config key `task`."""
        return self._model.config.task

    @overload
    def encode(self, texts: str) -> Encoded: ...
    @overload
    def encode(self, texts: Strings) -> list[Encoded]: ...
    def encode(self, texts: Text) -> Any:
        """Return the last layer's vector for each token.

        Args:
          texts: A string or a list of strings.

        Returns:
          An `Encoded` for a string, and a list of them for a list.
        """
        _check_not_forked()
        template, tokenizer = template_of(self._model), self._model.tokenizer
        tokenized = tokenizer.encode_with_offsets(as_text_list(texts))
        inputs = [template.frame(ids) for ids, _ in tokenized]
        all_vectors = self._encoder.encode_inputs(inputs)
        results = [
            Encoded(
                tokens=[tokenizer.vocabulary[token_id] for token_id in model_input.ids],
                ids=model_input.ids.tolist(),
                offsets=[(0, 0), *map(tuple, offsets.tolist()), (0, 0)],
                vectors=vectors,
            )
            for model_input, (_, offsets), vectors in zip(
                inputs, tokenized, all_vectors, strict=True
            )
        ]
        return unwrap_if_single(results, texts)

    @functools.cached_property
    def encoder(self) -> "nnx.Module":
        """The encoder as a Flax module, with its own copy of the model's weights."""
        self._model.check_has_weights("its Flax module")
        from spanbert_jax.pretraining.inference.programs import encoder_of

        return encoder_of(self._model)

    def warm_up(self) -> None:
        """Compile the model for all usual input lengths, so that later calls do not wait."""
        _check_not_forked()
        if self._model.config.is_pretraining:
            self._encoder.warm_up()
        elif self._predictor:
            self._predictor.forward.warm_up()

    @overload
    def fill(self, texts: str, *, top_k: int = 5) -> list[Blank]: ...
    @overload
    def fill(self, texts: Strings, *, top_k: int = 5) -> list[list[Blank]]: ...
    def fill(self, texts: Text, *, top_k: int = 5) -> Any:
        """Predict the text that each run of [MASK] tokens hides.

        Both pre-training heads give candidates: that of masked language modelling (MLM), and that
        of the span boundary objective (SBO). A run of three [MASK]s stands for three tokens.

        Args:
          texts: A string or a list of strings.
          top_k: The number of candidates to return from each head.

        Returns:
          A list of `Blank` for a string, and a list of those for a list.
        """
        _check_not_forked()
        return self._encoder.fill(texts, top_k=top_k)

    def embed(self, texts: Text, spans: Any = None, *, pooling: str | None = None) -> Any:
        """Return a vector for a text of any length, or for each of some spans in that text.

        Args:
          texts: A string or a list of strings.
          spans: The spans to embed, as `(start, end)` character offsets, or as the entities or
            mentions that `tag` and `resolve` return. For a list of texts, give a list for each.
          pooling: How the tokens' vectors are combined: "mean" or "max". A whole text also allows
            "cls", its first token's vector. A span also allows "boundaries", which concatenates
            the vectors of its first and last token. The default is "mean", except that a
            sentence-transformers model pools a whole text as it was trained to.

        Returns:
          Without `spans`, a vector for a string, and an array with a row for each text for a list.
          With `spans`, an array with a row for each span, or for a list of texts, a list of arrays.
        """
        _check_not_forked()
        return self._encoder.embed(texts, spans, pooling=pooling)

    @overload
    def tag(self, texts: str, *, threshold: float | None = None) -> Entities: ...
    @overload
    def tag(self, texts: Strings, *, threshold: float | None = None) -> list[Entities]: ...
    def tag(self, texts: Text, *, threshold: float | None = None) -> Any:
        """Find the entities in a text of any length.

        Args:
          texts: A string or a list of strings.
          threshold: The probability that an entity must exceed, in place of the model's own.

        Returns:
          A list of `Entity` for a string, and a list of those for a list.
        """
        return self._method("tag")(texts, _checked(threshold))

    @overload
    def extract(self, texts: str, *, threshold: float | None = None) -> Extraction: ...
    @overload
    def extract(self, texts: Strings, *, threshold: float | None = None) -> list[Extraction]: ...
    def extract(self, texts: Text, *, threshold: float | None = None) -> Any:
        """Find the entities, relations and clusters in a text of any length.

        Args:
          texts: A string or a list of strings.
          threshold: The probability that an entity, a relation or a link within a cluster must
            exceed, in place of the model's own thresholds.

        Returns:
          An `Extraction` for a string, and a list of them for a list.
        """
        return self._method("extract")(texts, _checked(threshold))

    @overload
    def classify(
        self, texts: str, pairs: str | None = None, *, threshold: float | None = None
    ) -> Classification: ...
    @overload
    def classify(
        self, texts: Strings, pairs: Text | None = None, *, threshold: float | None = None
    ) -> list[Classification]: ...
    @overload
    def classify(
        self, texts: str, pairs: Strings, *, threshold: float | None = None
    ) -> list[Classification]: ...
    def classify(
        self, texts: Text, pairs: Text | None = None, *, threshold: float | None = None
    ) -> Any:
        """Predict the label or the score of a text, or of a pair of texts.

        Args:
          texts: A string or a list of strings. For a relation model, mark the two entities as in
            `<e1>Ann</e1> runs <e2>Acme</e2>`.
          pairs: For a model that reads pairs of texts, the second text of each pair. A single
            string is paired with every text.
          threshold: The probability that a relation, or each of a text's several labels, must
            exceed, in place of the model's own. Any other classifier has no threshold.

        Returns:
          A `Classification` for a string, and a list of them for a list.
        """
        return self._method("classify")(texts, pairs, _checked(threshold))

    @overload
    def answer(
        self, questions: str, contexts: str, *, threshold: float | None = None
    ) -> Answer: ...
    @overload
    def answer(
        self, questions: Strings, contexts: Text, *, threshold: float | None = None
    ) -> list[Answer]: ...
    @overload
    def answer(
        self, questions: str, contexts: Strings, *, threshold: float | None = None
    ) -> list[Answer]: ...
    @overload
    def answer(
        self, questions: Text, contexts: Text, *, top_k: int | None, threshold: float | None = None
    ) -> list[Any]: ...
    def answer(
        self,
        questions: Text,
        contexts: Text,
        *,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> Any:
        """Find the answer to each question in a passage of any length.

        Args:
          questions: A string or a list of strings. A single question is asked of every passage.
          contexts: The passage for each question. A single string is used for every question.
          top_k: If given, return a list of up to this many answers, best first, for each question.
          threshold: If given, an answer with a lower probability is left out. If none remains, the
            answer is empty.

        Returns:
          An `Answer` for two strings, and otherwise a list of them.
        """
        return self._method("answer")(
            questions, contexts, top_k=top_k, threshold=_checked(threshold)
        )

    @overload
    def resolve(self, texts: str, *, threshold: float | None = None) -> Resolution: ...
    @overload
    def resolve(self, texts: Strings, *, threshold: float | None = None) -> list[Resolution]: ...
    @overload
    def resolve(
        self, texts: Any, speakers: Any = None, *, threshold: float | None = None
    ) -> Any: ...
    def resolve(self, texts: Any, speakers: Any = None, *, threshold: float | None = None) -> Any:
        """Find the mentions that refer to the same thing, in a text of any length.

        Args:
          texts: A text or a list of texts. A text is a string, a list of sentences that are lists
            of words, or a spaCy `Doc`.
          speakers: Who says each sentence of a dialogue. Give a list with one entry per sentence:
            a name, or a list with a name for each word. For a list of texts, give a list for each.
          threshold: If given, mentions with a lower confidence are left out.

        Returns:
          A `Resolution` for a text, and a list of them for a list.
        """
        return self._method("resolve")(texts, speakers, _checked(threshold))

    def predict(self, texts: Text, pairs: Text | None = None) -> Any:
        """Run a model of your own task, and return what the task's `decode` gives.

        Args:
          texts: A string or a list of strings.
          pairs: For a model that reads pairs of texts, the second text of each pair. A single
            string is paired with every text.

        Returns:
          One prediction for a string, and a list of them for a list.
        """
        return self._method("predict")(texts, pairs)

    def predict_records(self, records: Iterable[Mapping[str, Any] | str]) -> list[dict[str, Any]]:
        """Return the row that `spanbert predict` would write for each record, whatever the task.

        A bad record does not raise an error. Its row has the field `error` in place of a result.

        Args:
          records: Strings, or dicts with a `text` and any other fields, such as an `id`. For
            question answering, each dict has a `question` and a `context` instead.

        Returns:
          A dict for each record, with its id, its fields and those of its result's `to_dict()`.
        """
        _check_not_forked()
        refuse_table(records)
        if isinstance(records, str | Mapping):
            raise UserError("predict_records takes a list of records. Put a single one in a list.")
        if self._predictor is None:
            raise UserError(
                f"{self._model.name} is only pre-trained. Fine-tune it for a task first."
            )
        return rows.predict_records(self._predictor, records)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make the model picklable, so that it can be sent to another process."""
        # A section's class may be defined in the user's file, so the config travels as settings.
        fields = vars(self._model) | {"config": keys.to_settings(self._model.config)}
        return _restore_model, (fields, self._config_file)

    @functools.cached_property
    def _encoder(self) -> PretrainedEncoder:
        """The object behind `encode`, `embed` and `fill`, which need no fine-tuned head."""
        return PretrainedEncoder(self._model)

    @functools.cached_property
    def _predictor(self) -> Predictor[Any] | None:
        """Runs the model's fine-tuned head, or an adapted model's question answering head."""
        if self._model.config.is_pretraining:
            return self._encoder.question_answerer
        return load_predictor(self._model)

    def _method(self, name: str) -> Callable[..., Any]:
        """Return the function behind one of the methods that need a task's head."""
        _check_not_forked()
        if self._predictor and name in (methods := _methods_of(type(self._predictor.task))):
            return functools.partial(methods[name], self._predictor)
        tasks = [task for task in task_names() if name in _methods_of(TASKS[task])]
        is_shipped = bool(tasks) and tasks[0] in TASKS.built_in_names()
        config = f"finetune/{tasks[0]}" if is_shipped else "FILE_OF_YOUR_TASK"
        raise UserError(
            f"{self._model.name} has no head for {name}(). Fine-tune it first: spanbert train "
            f"--config={config} --config.init_from={self._model.name} ..."
        )


def _checked(threshold: Any) -> float | None:
    """Return a threshold as a float, or None, after checking that it is a probability."""
    if threshold is None:
        return None
    if not isinstance(threshold, int | float | np.floating) or not 0.001 <= threshold <= 1:
        raise UserError(f"threshold must be a number from 0.001 to 1, not {threshold!r}.")
    return float(threshold)


def _methods_of(task_class: Any) -> Mapping[str, Callable[..., Any]]:
    """Return the functions behind the methods that a task gives a loaded model, by name."""
    return task_class.user_interface.methods or {"predict": predict_texts}


def _restore_model(fields: dict[str, Any], config_file: str | None) -> Model:
    """Rebuild a model in another process from the values that `Model.__reduce__` gave."""
    if config_file:
        read_settings(config_file)
    fields["config"] = keys.to_config(fields["config"], stored=True)
    return Model(Pretrained(**fields), config_file)


def _check_not_forked() -> None:
    """Raise an error in a forked process, where JAX's threads are gone and a call would hang."""
    if _id_of_first_process() != os.getpid():
        raise UserError(
            "A model cannot run in a process that was forked after one was loaded. Start the "
            "workers with multiprocessing.get_context('spawn'), or give the model a list of texts."
        )
