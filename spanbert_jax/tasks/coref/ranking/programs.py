"""Runs the encoder and the ranker together on a batch of windows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from spanbert_jax.models.dropout import DropoutKeys, fork
from spanbert_jax.tasks.coref.ranking.model import Example, Scores, antecedent_losses, prepend_dummy
from spanbert_jax.tasks.model import EncoderWithHeads
from spanbert_jax.tasks.task import Task
from spanbert_jax.training.job import Batch
from spanbert_jax.training.programs import Program


def score_windows(model: Any, batch: Batch, dropout_keys: DropoutKeys = None) -> Scores:
    """Run the encoder and the coreference head on a batch, and return mention and link scores.

    Each example is a window of consecutive segments of a document. The encoder reads every segment
    separately, and the head sees the whole window. Without `dropout_keys` there is no dropout.
    """
    batch_size, segments, length = batch["tokens"].shape
    segment_keys = head_keys = None
    if dropout_keys is not None:
        fork_each = jax.vmap(functools.partial(fork, fork(dropout_keys, 0)), out_axes=1)
        segment_keys = fork_each(jnp.arange(segments)).reshape(-1, 2)  # type: ignore[union-attr]
        head_keys = fork(dropout_keys, 1)[:, None]  # type: ignore[index]
    tokens, segment_ids = (batch[name].reshape(-1, length) for name in ("tokens", "segment_ids"))
    vectors = model.encoder(tokens, segment_ids, dropout_keys=segment_keys).astype(jnp.float32)
    windows = vectors.reshape(batch_size, segments * length, -1)
    return jax.vmap(model.coref)(windows, batch, head_keys)


def ranker_program(task: Task[Any]) -> Program:
    """Return the specification of the span-ranking coreference model's prediction function.

    The names of its inputs and outputs are stored in ONNX exports, so they must not change.

    JAX compiles the function, and ONNX exports it. For each window of text in a batch, it outputs
    the likely mentions and the probabilities of their antecedents (the fields of `Choices`).
    """
    spans = f"[batch, segments, length, {task.context.config.coref.max_span_length}]"
    inputs = {
        **dict.fromkeys(["tokens", "segment_ids", "speakers"], "int32[batch, segments, length]"),
        "is_candidate": f"bool{spans}",
        "clusters": f"int32{spans}",
        "spans_to_keep": "int32[batch]",
        "slots": "bool[batch, slots]",
        "genre": "int32[batch]",
    }

    def predict(model: Any, batch: Batch) -> Example:
        """Return the likely mentions of each window, with their antecedents' probabilities."""
        return jax.vmap(_choices)(score_windows(model, batch), batch)

    return Program(functools.partial(EncoderWithHeads, task), inputs, predict)


def _choices(scores: Scores, example: Example) -> Example:
    """Turn the coreference scores of one window of text into the arrays that decoding needs.

    They are the spans that survived pruning, their candidate antecedents, the probabilities of
    those, the spans' mention scores and their losses.
    """
    return scores.kept._asdict() | {
        "antecedents": scores.antecedents,
        "probabilities": jax.nn.softmax(prepend_dummy(scores.links)),
        "mention_scores": scores.candidates[scores.kept.widths, scores.kept.starts],
        "losses": antecedent_losses(scores, example),
    }
