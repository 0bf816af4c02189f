"""`load`, and the model that it returns: plain strings in, character offsets out."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from spanbert_jax.config.files import read_settings
from spanbert_jax.config.registry import TASKS
from spanbert_jax.hub.reading import read_pretrained, report
from spanbert_jax.models.architecture import EncoderModel, architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import AbstractModel, Pretrained
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import Text, listed, shaped_like, task_of
from spanbert_jax.tasks.finetuning.own import OwnTask
from spanbert_jax.training import hardware


@dataclasses.dataclass(frozen=True)
class Encoded:
    """One entry for each token. [CLS] and [SEP] have the offsets (0, 0)."""

    tokens: list[str]
    ids: list[int]
    offsets: list[tuple[int, int]]
    vectors: Float[np.ndarray, "tokens hidden"]


def load(
    model: storage.PathLike, *, tokenizer: str | None = None, config: storage.PathLike | None = None
) -> "Model":
    """Opens a trained model.

    Args:
      model: A work directory, one of its checkpoints, a Hugging Face folder or a hub name.
      tokenizer: For weights that come without one.
      config: The config file that defines the model's task, if that is your own. No other code is
        ever run, and without it the model still has its encoder.

    Returns:
      The model, with `encode`, `encoder` and the methods of its task.
    """
    return Model(open_model(model, tokenizer, config))


def open_model(
    name: storage.PathLike, tokenizer: str | None = None, config: storage.PathLike | None = None
) -> Pretrained:
    if config:
        read_settings(os.fspath(config))
    model = read_pretrained(name, tokenizer)
    report(model, model.weights)
    hardware.keep_compilations(storage.local_cache())
    return model


class Model:
    """A trained model. docs/python.md lists the methods that its task gives it.

    Each takes a string and returns one result, or takes a list and returns a list.
    """

    def __init__(self, pretrained: Pretrained) -> None:
        self._model = pretrained
        self._task = functools.cache(functools.partial(task_of, pretrained))

    def __repr__(self) -> str:
        return f"Model({self._model.name!r})"

    def encode(self, texts: Text) -> Any:
        """Gives the last layer's vector for each token.

        Args:
          texts: A string or a list.

        Returns:
          An `Encoded` for a string, and a list of them for a list.
        """
        task, tokenizer = self._task(TASKS.default), self._model.tokenizer
        tokenized = tokenizer.encode_with_offsets(listed(texts))
        inputs = [task.architecture.template(tokenizer).frame(ids) for ids, _ in tokenized]
        results = [
            Encoded(
                tokens=[tokenizer.pieces[index] for index in each.ids],
                ids=each.ids.tolist(),
                offsets=[(0, 0), *map(tuple, offsets.tolist()), (0, 0)],
                vectors=vectors,
            )
            for each, (_, offsets), vectors in zip(
                inputs, tokenized, task.encode_inputs(inputs), strict=True
            )
        ]
        return shaped_like(texts, results)

    @functools.cached_property
    def encoder(self) -> nnx.Module:
        """The Flax module with the model's weights. Changing it leaves this model as it is."""
        architecture, pieces = (
            architecture_of(self._model.config.model),
            self._model.tokenizer.pieces,
        )
        model = AbstractModel(
            functools.partial(EncoderModel, architecture, len(pieces), Execution())
        )
        return model.bind(jax.tree.map(jnp.array, model.pick(self._model.weights))).encoder

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        offering = [name for name in TASKS.entries if method in TASKS[name].methods]
        own = self._model.config.task
        if not offering and method not in OwnTask.methods:
            raise AttributeError(f"A model has no method {method!r}.")
        for name in (own, TASKS.default):
            if name in offering:
                return getattr(self._task(name), method)

        def refuse(*_: Any, **__: Any) -> NoReturn:
            self._task(own)  # A task whose code is not loaded has a remedy of its own.
            how = f"--config=finetune/{offering[0]}" if set(offering) & TASKS.our_names() else "..."
            raise UserError(
                f"{self._model.name} has no head for {method}(). Fine-tune it first: spanbert "
                f"train {how} --config.init_from={self._model.name} ..."
            )

        return refuse

    def __dir__(self) -> list[str]:
        names = {self._model.config.task, TASKS.default} & TASKS.entries.keys()
        return [*super().__dir__(), *{method for name in names for method in TASKS[name].methods}]
