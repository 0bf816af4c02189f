"""Turns what the losses return into weighted, named sums and counts."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from spanbert_jax.pretraining.loss import LogOnly, LossValues
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.job import Mean, Measures


def weigh_terms(
    results: Mapping[str, Any], weights: Mapping[str, float], token_counts: Int[Array, " batch"]
) -> Measures:
    """Return the weighted terms that training minimises, and the metrics that are only logged.

    A term is logged without its weight, under a name such as `mlm_loss`. If its weight is not 1,
    it is also logged with it, as `weighted_mlm_loss`.

    Args:
      results: What each loss returned, by the loss's name.
      weights: The weight of each loss.
      token_counts: The number of tokens in each sequence.
    """
    losses, logged = {}, {}
    for loss, weight in weights.items():
        for part, term in _named_terms(loss, results[loss]).items():
            name = f"{loss}_{part}"
            mean = _sum_by_sequence(name, term, len(token_counts))
            if isinstance(term, LogOnly):
                logged[name] = mean
            elif weight == 1:
                losses[name] = mean
            else:
                losses[f"weighted_{name}"] = Mean(weight * mean.total, mean.count)
                logged[name] = mean
    return Measures(token_counts, losses, logged)


def _named_terms(loss: str, result: Any) -> dict[str, LossValues | LogOnly]:
    """Return the result of a loss as a dict of its terms and metrics, whichever form it has."""
    terms: dict[str, LossValues | LogOnly] = {}
    for part, term in (result if isinstance(result, Mapping) else {"loss": result}).items():
        if not isinstance(term, tuple | list) or len(term) not in (2, 3):
            raise UserError(
                f"The loss {loss} must return a pair (losses, is_counted), or a dict of such pairs "
                f"and of spanbert_jax.LogOnly, but its {part!r} is neither."
            )
        terms[part] = term = term if isinstance(term, LogOnly) else LossValues(*term)
        if isinstance(term, LossValues) and term.is_correct is not None:
            accuracy = f"{part.removesuffix('loss')}accuracy"
            terms[accuracy] = LogOnly(100 * term.is_correct, term.is_counted)
    return terms


def _sum_by_sequence(name: str, term: LossValues | LogOnly, batch_size: int) -> Mean:
    """Return the sum and the number of the values that count, for each sequence of a batch."""
    try:
        values, is_counted = jnp.broadcast_arrays(term[0], term[1])
    except ValueError:
        values = is_counted = jnp.zeros(())
    if values.shape[:1] != (batch_size,):
        raise UserError(
            f"{name} has values of shape {jnp.shape(term[0])} and is_counted of shape "
            f"{jnp.shape(term[1])}. Give both the same shape, with the {batch_size} sequences on "
            "the first axis, and leave it to training to take the mean."
        )
    values = values.reshape(batch_size, -1)
    is_counted = is_counted.reshape(batch_size, -1).astype(bool)
    return Mean(values.sum(axis=1, where=is_counted), is_counted.sum(axis=1))
