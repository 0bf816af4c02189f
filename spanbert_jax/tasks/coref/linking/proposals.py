"""Adds to a corpus without singletons the spans that a detector would take for mentions.

In use, the linker is offered many spans that nothing refers to. It can learn to leave them alone
only if training offers it some too. They come from a short-lived detector, and not from the run's
own, so that a batch still follows from its step alone.
"""

import functools
import random
from collections.abc import Sequence

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Edges
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.runtime.console import progress_bar
from spanbert_jax.tasks.coref.linking import rows
from spanbert_jax.tasks.coref.linking.detection import chosen_mentions, likely_spans
from spanbert_jax.tasks.coref.linking.model import Linker, Row
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors

# A detector that had learnt the corpus by heart would propose nothing but the gold.
_EPOCHS, _MOST_STEPS, _RATE = 3, 1000, 1.5e-3


def proposals(
    texts: Sequence[Text], vectors: WordVectors, config: Config, execution: Execution
) -> list[list[Edges]]:
    """For each text, the spans that are not among its gold mentions."""
    linker, words = Linker(config, 1, execution, nnx.Rngs(config.seed)), config.linking.words
    structure, params = nnx.split(linker)
    parts = [(text, *part) for text in texts for part in text.parts(words)]
    order = [x for n in range(_EPOCHS) for x in random.Random(n).sample(parts, len(parts))]
    del order[_MOST_STEPS:]
    schedule = optax.cosine_onecycle_schedule(max(len(order), 10), _RATE, pct_start=0.1)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(schedule, b2=0.98))

    def loss(params: nnx.State, row: Row, keys: DropoutKeys) -> Array:
        model = nnx.merge(structure, params)
        return model.detection_loss(model.read(row, keys), row) / row["is_word"].sum()

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def update(
        params: nnx.State, state: optax.OptState, row: Row, step: Array
    ) -> tuple[nnx.State, optax.OptState]:
        keys = jax.random.bits(jax.random.fold_in(jax.random.key(config.seed), step), (1, 2))
        changes, state = optimizer.update(jax.grad(loss)(params, row, keys), state)
        return optax.apply_updates(params, changes), state

    @jax.jit
    def detect(params: nnx.State, row: Row) -> Array:
        model = nnx.merge(structure, params)
        return model.detector(model.read(row), 0)

    state, found = optimizer.init(params), []
    with progress_bar(total=len(order), desc="Proposing mentions", leave=False, delay=2) as bar:
        for step, (text, start, stop) in enumerate(order):
            row = rows.word_row(text, start, stop, vectors, words)
            row |= rows.detection_targets(text, start, stop, config.coref.max_span_length, words)
            params, state = jax.block_until_ready(update(params, state, row, np.int32(step)))
            bar.update()
    for text in texts:
        candidates: dict[Edges, float] = {}
        for start, stop in text.parts(words):
            logits = jax.device_get(
                detect(params, rows.word_row(text, start, stop, vectors, words))
            )
            least = config.linking.candidate_threshold
            candidates |= likely_spans(text, start, logits[None, :, : stop - start], least)
        chosen = chosen_mentions(text, dict.fromkeys(text.gold, 1.0), candidates)
        found.append([span for span, mention in chosen.items() if mention.is_candidate])
    return found
