"""What every task declares. Commands, the hub and `load` reach tasks only through this.

An ONNX export is served without JAX, so a task imports JAX only in the methods that need it.
"""

from __future__ import annotations

import abc
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import ARCHITECTURES, TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.inference.runner import Runner
from spanbert_jax.models.tensor_names import TensorNames
from spanbert_jax.models.weights import Metadata, Pretrained, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Template
from spanbert_jax.training.job import Batch, Job, Metrics, Objective

if TYPE_CHECKING:
    from flax import nnx
    from jax.sharding import Mesh

    from spanbert_jax.models.architecture import Architecture
    from spanbert_jax.models.execution import Execution
    from spanbert_jax.training.programs import Program

Text = str | Sequence[str]

EXAMPLE = "Marie Curie left Warsaw, and she founded an institute in Paris."
_CHARACTERS_TO_COMPARE = 100_000


class BaseTask(abc.ABC):
    """`metadata` is the stored state of its head, and empty unless a run or a model supplies it."""

    is_finetuning: ClassVar[bool] = True
    methods: ClassVar[tuple[str, ...]] = ()  # That a loaded model gains.
    writes_folders: ClassVar[bool] = False  # Whether `predict` gives each input a file of its own.
    # What a trial trains on, if it needs none of the user's data.
    trial_data: ClassVar[Settings] = {}
    # What `evaluate` sets unless a flag does, so that all models are measured alike.
    evaluation_settings: ClassVar[Settings] = {}

    # The export mapping. Modules that it does not name are exported under our names.
    transformers_head: ClassVar[str | None] = None  # As in the name of transformers' class.
    output_module: ClassVar[str | None] = None  # Ours for that head's last layer.
    tensors: ClassVar[TensorNames] = {}  # Of further modules, whatever the architecture.
    tied_tensors: ClassVar[dict[str, str]] = {}
    # Modules with a row for each item of a list in the metadata. They suit only the same list.
    rows_named_by: ClassVar[dict[str, str]] = {}
    # Keys that a trained model's user may change, unless they are fixed in an ONNX graph.
    keys_in_programs: ClassVar[tuple[str, ...]] = ()

    model: Pretrained  # Set by `task_of`, for the methods that use a trained model.

    def __init__(self, config: Config, metadata: Metadata) -> None:
        # A task may still choose the keys in `unset`, once it has seen the data.
        self.config, self.unset = keys.settled(config), config.unset
        self.chosen: Settings = {}
        self.longest_input = min(config.data.max_length, config.model.max_positions)
        self._graphs: Any = None

    @functools.cached_property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.config.model.architecture](self.config.model)

    def template(self, tokenizer: Tokenizer) -> Template:
        return (self._graphs or self.architecture).template(tokenizer)

    # Training.

    @classmethod
    def choices_for(cls, config: Config, source: Pretrained) -> Settings:
        """Values for automatic keys that follow from the starting model, and only serve the run.

        The trained model gets the starting model's length and dropout back.
        """
        return {}

    def check_start(self, mesh: Mesh) -> None:
        """Refuses a config that cannot work, before any data is read."""

    def check_files(self) -> None:
        """Refuses files that cannot be read, if that is quick to find out."""

    @abc.abstractmethod
    def job(self, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
        """Reads the data. The tokenizer is that of `init_from` or of the run that is resumed."""

    @abc.abstractmethod
    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module: ...

    @property
    def has_task_head(self) -> bool:
        """Such a head may need a pooler or a second token type, which pre-training leaves out."""
        return self.is_finetuning

    def main_metric(self) -> str | None:
        """The one that chooses the best checkpoint. None keeps the last."""

    # The commands that look at a config.

    def prepare(self, tokenizer: Tokenizer | None) -> dict[str, Any]:
        raise self._lacks("prepare")

    def inspect(self, tokenizer: Tokenizer | None, count: int, as_json: bool) -> Iterator[str]:
        raise self._lacks("inspect")

    def for_planning(self, vocab_size: int) -> tuple[Objective, Batch]:
        """An objective that needs no data, and the shapes of one of its rows."""
        raise self._lacks("plan")

    # The commands that use a trained model.

    @abc.abstractmethod
    def programs(self) -> dict[str, Program]:
        """All the arithmetic of the task's methods, by name."""

    def runner(self, program: str) -> Runner:
        if self._graphs:
            return self._graphs.runner(program)
        from spanbert_jax.training.hardware import keep_compilations
        from spanbert_jax.training.programs import Compiled

        keep_compilations(storage.local_cache())
        compiled = Compiled(self.programs()[program], precision=self.model.precision)
        return compiled.with_weights(self.model.weights)

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Compiles now what the first texts of each length would wait for."""

    @functools.cached_property
    def shared_task(self) -> BaseTask | None:
        """Another task whose head the model has, as this task trains it too."""
        return None

    def for_input(self, source: str) -> BaseTask:
        """Itself, or the shared task if the files are that task's."""
        return self

    @abc.abstractmethod
    def evaluate(self, data: str) -> Metrics: ...

    @abc.abstractmethod
    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        """`flags` has those that the task declared and the user gave."""

    @abc.abstractmethod
    def agreement(self, other: Any, source: str) -> tuple[list[bool], str]:
        """Whether each result on some data is like another model's, and what such a result is."""

    def compare_files(self, source: str, output: storage.Path) -> None:
        """Writes the inputs, the gold answers and the predictions side by side."""
        raise UserError("--side-by-side is for a fine-tuned model. Leave it out.")

    def score(self, gold: str, predictions: storage.Path) -> Metrics:
        raise self._lacks("score")

    @classmethod
    def variants(cls) -> dict[str, Settings]:
        """Further names that `score --task` takes, and the keys that each stands for."""
        return {}

    # Models from transformers.

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata | None:
        """The metadata for a `transformers_head` with this config.json, or None to leave it."""

    @classmethod
    def imported_keys(cls, weights: Weights) -> Settings:
        """Those that the shapes of `tensors` decide."""
        return {}

    def lasting_metadata(self) -> Metadata:
        """The part that still holds after the head was trained further elsewhere."""
        return {}

    def exported_config(self) -> dict[str, Any]:
        """The task's part of a config.json."""
        return {}

    def example_call(self) -> str:
        """For a model card: a call of a loaded model's method."""
        return f"{self.methods[0]}({', '.join(map(json.dumps, self.example_texts()))})"

    def example_texts(self) -> tuple[str, ...]:
        """For a model card: what transformers' tokenizer is given."""
        return (EXAMPLE,)

    def _choose(self, settings: Settings) -> None:
        self.config = keys.changed(self.config, settings)
        self.chosen |= settings

    def _lacks(self, command: str) -> UserError:
        return UserError(
            f"`spanbert {command}` does not take the task {self.config.task}. To check a config, "
            "run `spanbert train` with --trial."
        )


def new_task(config: Config, metadata: Metadata | None = None) -> BaseTask:
    return TASKS[config.task](config, metadata or {})


def task_of(model: Pretrained, name: str | None = None) -> Any:
    """The model's own task, or the one that is named, ready to use the model."""
    if (name := name or model.config.task) not in TASKS.entries:
        raise UserError(
            f"{model.name} is a model of the task {name}, whose code is never run unless you name "
            "it. Add --config=FILE, or in Python load(..., config=FILE)."
        )
    task = TASKS[name](model.config, model.metadata)
    task.model, task._graphs = model, model.graphs
    return task


def first_of(items: Iterable[Any], text_of: Callable[[Any], str]) -> list[Any]:
    """As many as it takes to compare two models."""
    taken, characters = [], 0
    for item in items:
        taken.append(item)
        if (characters := characters + len(text_of(item))) >= _CHARACTERS_TO_COMPARE:
            break
    return taken


def listed(texts: Text) -> list[str]:
    """A model's methods take a string or a list of them."""
    refuse_table(texts)
    is_list = isinstance(texts, Iterable) and not isinstance(texts, str | bytes | Mapping)
    items: list[Any] = list(texts) if is_list else [texts]
    for index, text in enumerate(items):
        if not isinstance(text, str):
            raise UserError(f"Text {index} is {type(text).__name__}. Give strings.")
        check_unicode(text, f"Text {index}")
    return items


def refuse_table(given: Any) -> None:
    """Iterating over a DataFrame would give the names of its columns."""
    if hasattr(given, "columns") or hasattr(given, "column_names"):
        raise UserError(
            f"A {type(given).__name__} is a whole table. Give one column, as in table['text']."
        )


def paired(first: Text, second: Text | None) -> list[tuple[str, ...]]:
    """A string on either side goes with each text of a list on the other."""
    left = listed(first)
    if second is None:
        return [(text,) for text in left]
    right = listed(second) * (len(left) if isinstance(second, str) else 1)
    left *= len(right) if isinstance(first, str) else 1
    if len(left) != len(right):
        raise UserError(f"The two lists have {len(left)} and {len(right)} texts. Make them equal.")
    return list(zip(left, right, strict=True))


def shaped_like(texts: Text, results: Any, partners: Text | None = None) -> Any:
    return results[0] if isinstance(texts, str) and isinstance(partners, str | None) else results
