"""The data that passes between a task and the model: its inputs and its predictions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int32

from spanbert_jax.document import Document
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context

Offsets = Int32[np.ndarray, "tokens 2"]


class Features(NamedTuple):
    """One document in the form that the model reads.

    Attributes:
      inputs: One `Input`, or a list of them, such as one for each window of a long text.
      layout: What `decode` needs in order to get from tokens back to the text.
      is_trainable: False leaves the document out of training, although it can be predicted.
    """

    inputs: Any
    layout: Any = None
    is_trainable: bool = True

    @property
    def input_list(self) -> list[Any]:
        """The inputs as a list, even if there is just one."""
        return self.inputs if isinstance(self.inputs, list) else [self.inputs]


class HeadInput(NamedTuple):
    """What is applied to the encoder's vectors before a task's heads receive them.

    Attributes:
      pooler: The name of a head in transformers, such as "SequenceClassification". The layer that
        the architecture puts in front of that head, if any, is applied first.
      dropout: Whether to apply dropout, at the encoder's rate.
    """

    pooler: str | None = None
    dropout: bool = False


class Prediction(NamedTuple):
    """The model's result for one document.

    Attributes:
      document: The document, with the predicted annotations in place of the gold ones.
      loss: The validation loss, summed over the document's items.
      items: The number of items, such as words or windows, that the loss is summed over.
      details: Anything else that the task needs later, such as the logits.
    """

    document: Document
    loss: float = 0.0
    items: int = 1
    details: Any = None


def encode_whole_text(
    document: Document,
    context: Context[Any],
    targets_for: Callable[[Offsets], Mapping[str, Any]],
    has_token_targets: bool,
) -> Features:
    """Encode a document as a single input, and keep its tokens' character offsets for decoding.

    Args:
      document: The document. It must fit into `data.max_length` tokens.
      context: The task's context.
      targets_for: Returns the document's targets, given the offsets of its tokens.
      has_token_targets: Whether each target has an entry per token. Otherwise it belongs to the
        whole text, and is repeated for every token.
    """
    template, max_length = context.template, context.config.data.max_length
    ids, text_offsets = zip(*context.tokenizer.encode_with_offsets(document.texts), strict=True)
    model_input = template.frame(*ids)
    offsets = template.frame_values((0, 0), (0, 0), *text_offsets)
    if len(offsets) > max_length:
        raise UserError(
            f"{document.location} has {len(offsets):,} tokens, but data.max_length is "
            f"{max_length}. Raise data.max_length, or split the text."
        )

    targets = {}
    for name, target in targets_for(offsets).items():
        values = np.asarray(target)
        if not has_token_targets:
            values = np.repeat(values[None], len(offsets), axis=0)
        elif values.shape[:1] != offsets.shape[:1]:
            raise UserError(
                f"{document.location}: the target {name} has the shape {values.shape}. Make the "
                f"task's targets() return an entry for each of the {len(offsets)} tokens."
            )
        targets[name] = values
    return Features(model_input._replace(token_targets=targets), offsets)
