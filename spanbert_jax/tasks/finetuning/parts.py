"""A task is these few parts, composed. Only its method needs JAX.

documents -> `encode` -> features -> the method's encoder and heads -> `decode` -> `metrics`
"""

import dataclasses
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.files import Files
from spanbert_jax.inference.packed import PackedForward
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.tasks.metrics import Comparison, Metrics
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Template

State = TypeVar("State")
Known = TypeVar("Known", covariant=True)  # A task may extend the state of one that it builds on.

HEADS = "heads"  # The program that runs the encoder and the heads on it.
LEAST_THRESHOLD = 0.03  # Validation tries none below it.


@dataclasses.dataclass(frozen=True)
class Context(Generic[Known]):
    """What every part is told. The state is what a trained head must remember."""

    config: Config
    state: Known
    template: Callable[[Tokenizer], Template]
    warn: Callable[[str], None]  # In a run, it shows once what every validation would repeat.


class Features(NamedTuple):
    """One document as the model reads it."""

    inputs: list[Any]  # A long document has one for each window.
    layout: Any = None  # What decoding needs to get from tokens back to the text.


class Prediction(NamedTuple):
    document: Document  # It has the predicted annotation in place of the gold.
    loss: float = 0.0  # It is summed over `items`, such as words.
    items: int = 1
    details: Any = None  # What the task's own methods return beyond the document.


def deferred(name: str) -> Callable[[Context[Any]], Any]:
    """A method, given as "module:name", whose module and with it JAX is imported on first use."""
    return lambda context: pkgutil.resolve_name(name)(context)


def packed_forward(context: Context[Any], runners: Runners) -> PackedForward:
    return PackedForward(runners(HEADS), context.config.data.max_length)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parts(Generic[State]):
    state: Callable[..., State]  # A frozen dataclass of JSON values, all with defaults.
    files: Callable[[Config, State], Files]
    # This sees the training data. It returns the state, and the tokenizer with any added tokens.
    learn: Callable[[Documents, Context[State], Tokenizer], tuple[State, Tokenizer]]
    # The boolean says whether the inputs need their targets.
    encode: Callable[[Documents, Context[State], Tokenizer, bool], list[Features]]
    method: Callable[[Context[State]], Any]  # A `Method`, such as `Packed` with the task's heads.
    # This lays the inputs out for the method's programs, and gives an output for each input.
    forward: Callable[[Context[State], Runners], Forward] = packed_forward
    # This is given the model's output for each of the document's inputs.
    decode: Callable[[Document, Features, Iterator[Any], Context[State]], Prediction]
    # `metrics` and `compare` take the gold first, and then the predicted.
    metrics: Callable[[Documents, Documents, Context[State]], Metrics]
    compare: Callable[[Document, Document, Context[State]], Iterable[Comparison]]
    # Predictions that need no model, by description. A run that does no better gets a warning.
    baselines: Callable[[Documents], dict[str, list[Document]]] = lambda gold: {}
    # This decides anew at another threshold, from a prediction's details.
    decide: Callable[[Prediction, float, Context[State]], Prediction] | None = None
