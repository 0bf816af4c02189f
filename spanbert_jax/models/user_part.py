"""Builds and calls the Flax module that a user has registered with `spanbert_jax.architecture`."""

import dataclasses
import inspect
import itertools
from typing import Any, Literal

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.attention import attend
from spanbert_jax.models.dropout import DropoutKeys, call_with_dropout, dropout, fork
from spanbert_jax.models.encoder import Hidden, Ids, positions_in_segments
from spanbert_jax.models.execution import Execution
from spanbert_jax.runtime.errors import UserError

Replaceable = Literal["encoder", "layer", "attention", "mlp"]

# The arguments that a module's `__call__` may ask for, after the token vectors.
_ENCODER_ARGUMENTS = ("segment_ids", "positions", "attend", "dropout", "tokens", "token_types")
_LAYER_ARGUMENTS = ("segment_ids", "positions", "attend", "dropout", "layer_index", "original")


@dataclasses.dataclass(frozen=True)
class UserPart:
    """A user's module, and its place in a built-in architecture.

    Attributes:
        module: The user's class.
        name: The name of the architecture, which is also that of the module among the weights.
        replaces: The part of the encoder whose place it takes.
        base: The name of the built-in architecture.
    """

    module: Any
    name: str
    replaces: Replaceable
    base: str

    @property
    def arguments(self) -> list[str]:
        """The names of the arguments that the module's `__call__` has after the token vectors."""
        return list(inspect.signature(self.module.__call__).parameters)[2:]

    def check_signature(self) -> None:
        """Raise a `UserError` if the module needs an argument that it would not be given."""
        title = self.module.__name__
        constructor = inspect.signature(self.module.__init__)
        try:
            constructor.bind("self", "config", rngs=None, **self._dtype_argument(Execution()))
        except TypeError as error:
            raise UserError(
                f"{title} cannot be built as {title}(config, rngs=rngs): {error}. Define "
                "__init__(self, config, *, rngs), and give any further argument a default. The "
                "token embeddings are built for you."
            ) from None
        if not any("__call__" in vars(base) for base in self.module.__mro__):
            raise UserError(f"{title} cannot be called. Define __call__(self, x).")
        offered = _ENCODER_ARGUMENTS if self.replaces == "encoder" else _LAYER_ARGUMENTS
        if unknown := [name for name in self.arguments if name not in offered]:
            raise UserError(
                f"{title}.__call__ asks for {unknown[0]}. After the token vectors, a module that "
                f"replaces the {self.replaces} can ask for {', '.join(offered)}."
            )

    def base_config(self, config: ModelConfig) -> ModelConfig:
        """Return the config of the unchanged built-in encoder with the same sizes."""
        return dataclasses.replace(config, architecture=self.base, user_options=())

    def add_to(
        self, parent: nnx.Module, config: ModelConfig, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        """Build the user's module, and store it in the attribute of `parent` that has its name."""
        if hasattr(parent, self.name):
            raise UserError(
                f"The name {self.name} is already used inside the encoder. Rename your class "
                f"{self.module.__name__}."
            )
        options = self._dtype_argument(execution) | dict(config.user_options)
        setattr(parent, self.name, self.module(self.base_config(config), rngs=rngs, **options))

    def call(
        self, parent: Any, x: Hidden, segment_ids: Ids, keys: DropoutKeys, **offered: Any
    ) -> Hidden:
        """Call the user's module with those arguments that it asks for, and check its result.

        Args:
            parent: The layer or encoder that holds the module.
            x: The token vectors.
            segment_ids: The packed text that each token belongs to.
            keys: The dropout keys, or None for no dropout.
            **offered: The further arguments that this part of the encoder offers.
        """
        module, title = getattr(parent, self.name), self.module.__name__
        streams = itertools.count(1)  # Each use of dropout gets its own keys.

        def attend_within_texts(query: Array, key: Array, value: Array) -> Array:
            """Apply attention within each text, to arrays of `[batch, length, heads, size]`."""
            query, key, value = (
                array.swapaxes(1, 2).astype(parent.execution.dtype) for array in (query, key, value)
            )
            rate, own_keys = parent.config.attention_dropout, fork(keys, next(streams))
            attended = attend(query, key, value, segment_ids, rate, own_keys, parent.execution)
            return attended.swapaxes(1, 2)

        offered |= {
            "segment_ids": segment_ids,
            "attend": attend_within_texts,
            "dropout": lambda x, rate: dropout(x, rate, fork(keys, next(streams))),
        }
        if "positions" in self.arguments:
            offered["positions"] = positions_in_segments(segment_ids)
        arguments = {name: offered[name] for name in self.arguments}

        if nnx.state(module, nnx.RngKey):
            # Such a module sees one sequence at a time, but the functions work on whole batches.
            if functions := [name for name, value in arguments.items() if callable(value)]:
                raise UserError(
                    f"{title} holds random state, as nnx.Dropout does, and so cannot also ask for "
                    f"{functions[0]}. Ask for dropout instead, and call dropout(x, rate)."
                )
            if "layer_index" in arguments:
                module = _WithLayerIndex(module, arguments.pop("layer_index"))
        result = call_with_dropout(module, fork(keys, 0), x, **arguments)
        if (shape := getattr(result, "shape", type(result).__name__)) != x.shape:
            raise UserError(
                f"{title} must return one array with the shape of its input, {x.shape}, which is "
                f"[batch, length, hidden]. It returned {shape}."
            )
        return jnp.asarray(result, x.dtype)

    def _dtype_argument(self, execution: Execution) -> dict[str, Any]:
        """Return the activations' type as a keyword argument, if the constructor asks for it."""
        asks = "dtype" in inspect.signature(self.module.__init__).parameters
        return {"dtype": execution.dtype} if asks else {}


class _WithLayerIndex(nnx.Module):
    """Binds a module to the layer's index, its one input that has no batch axis."""

    def __init__(self, module: Any, index: Array) -> None:
        """Bind `module` to the index of the layer that it is in."""
        self.module, self.index = module, index

    def __call__(self, x: Hidden, **arguments: Any) -> Hidden:
        """Call the module with the layer's index and the other arguments."""
        return self.module(x, layer_index=self.index, **arguments)
