"""What a task knows about the run or the trained model that it belongs to."""

import dataclasses
from collections.abc import Callable
from typing import Generic, TypeVar

from spanbert_jax.config.schema import Config
from spanbert_jax.runtime.console import log
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Template

# It is covariant because one task's state may extend that of a task that it builds on.
State = TypeVar("State", covariant=True)


@dataclasses.dataclass(frozen=True)
class Context(Generic[State]):
    """The config, metadata and tokenizer that a task works with.

    Attributes:
      config: The config of the run or of the trained model.
      state: The task's metadata, as an instance of its `state_type`.
      make_template: Returns the architecture's layout of special tokens for a tokenizer.
      known_tokenizer: The tokenizer, or None for commands that need none, such as `score`.
      warn: Shows a warning. During training it shows each text once, since every validation would
        otherwise repeat it.
    """

    config: Config
    state: State
    make_template: Callable[[Tokenizer], Template]
    known_tokenizer: Tokenizer | None = None
    warn: Callable[[str], None] = log.warning

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the encoder."""
        assert self.known_tokenizer is not None, "This task was created without a tokenizer."
        return self.known_tokenizer

    @property
    def template(self) -> Template:
        """The template that adds the special tokens around one text or two."""
        return self.make_template(self.tokenizer)
