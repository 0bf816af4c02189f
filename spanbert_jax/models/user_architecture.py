"""Registers an architecture in which a user's Flax module replaces a part of one of ours."""

import functools
import inspect
from typing import Any, ClassVar, get_args

from flax import nnx

from spanbert_jax.config.registry import ARCHITECTURES, name_of
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import Architecture
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.user_modules import UserEncoder, layer_with_replacement
from spanbert_jax.models.user_part import Replaceable, UserPart
from spanbert_jax.runtime.errors import UserError


def architecture(
    module: type[nnx.Module] | None = None,
    /,
    *,
    replaces: Replaceable = "encoder",
    base: str | None = None,
) -> Any:
    """Register a Flax module as an encoder, or as a replacement for a part of a built-in encoder.

    The class's name in snake case becomes a value of `model.architecture`. The module is built as
    `Module(config, rngs=rngs)`, where `config` is a `ModelConfig`. Its keyword-only arguments that
    have defaults become config keys.

    It is called with token vectors of shape `[batch, length, hidden]`, and returns the same shape.
    A whole encoder is called with the token embeddings. After that first argument, `__call__` may
    ask by name for `segment_ids`, `positions`, `attend` and `dropout`. An encoder may also ask for
    `tokens` and `token_types`, and a part of a layer for `layer_index` and `original`.

    Example:
      ```python
      @spanbert_jax.architecture(replaces="mlp")
      class ScaledMlp(nnx.Module):
          def __init__(self, config, *, rngs, start: float = 1.0):
              self.scale = nnx.Param(jnp.full(config.hidden_size, start))

          def __call__(self, x, original):
              return self.scale * original(x)
      ```

    Args:
      module: The class, if the decorator is used without arguments.
      replaces: What the module takes the place of: the whole "encoder", each "layer", or the
        "attention" or the "mlp" in each layer.
      base: The built-in architecture that supplies everything else, including the heads. The
        default is BERT.

    Returns:
      The class, unchanged.
    """
    if module is None:
        return functools.partial(architecture, replaces=replaces, base=base)
    if not (inspect.isclass(module) and issubclass(module, nnx.Module)):
        raise UserError(
            f"spanbert_jax.architecture takes a subclass of flax.nnx.Module, not {module!r}. Give "
            "its options by name, as in @spanbert_jax.architecture(replaces='mlp')."
        )
    base = base or ARCHITECTURES.default
    bases = [name for name, entry in ARCHITECTURES.entries.items() if not entry.is_users]
    for option, value, choices in [
        ("replaces", replaces, get_args(Replaceable)),
        ("base", base, bases),
    ]:
        if value not in choices:
            raise UserError(
                f"{module.__name__}: {option} must be one of {', '.join(choices)}, not {value!r}."
            )
    part = UserPart(module, name_of(module), replaces, base)
    part.check_signature()

    base_class = ARCHITECTURES[base]
    members: dict[str, Any] = {"user_part": part, "base_class": base_class}
    if replaces == "encoder":
        members["encoder_class"] = UserEncoder
    else:
        members["layer_class"] = layer_with_replacement(base_class.layer_class, replaces)
    combined = type(module.__name__, (_UserArchitecture, base_class), members)
    ARCHITECTURES.add_decorated(module)
    entry = ARCHITECTURES.entries[part.name]
    ARCHITECTURES.entries[part.name] = entry._replace(
        sections=(*entry.sections, *ARCHITECTURES.entry(base).sections), adapter=combined
    )
    return module


class _UserArchitecture(Architecture):
    """What a user's architecture does differently from the built-in one that it is combined with.

    Attributes:
        base_class: That built-in architecture.
    """

    base_class: ClassVar[type[Architecture]]

    def flops(self, length: int) -> int:
        """Estimate the FLOPs of the encoder's forward and backward pass over one sequence.

        This takes the built-in encoder's count, and adds one multiply-add per token for each weight
        that the user's encoder has beyond it. The backward pass counts as two forward passes.
        """
        assert self.user_part
        base = self.base_class(self.user_part.base_config(self.config))
        return base.flops(length) + 6 * length * (_count_weights(self) - _count_weights(base))


def _count_weights(architecture: Architecture) -> int:
    """Count the weights of an architecture's encoder, leaving out its tables of embeddings."""
    shapes = AbstractModel(functools.partial(architecture.encoder, 1, Execution())).shapes
    return sum(shape.size for name, shape in shapes.items() if not name.endswith(".embedding"))
