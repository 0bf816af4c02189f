"""Proposes distractor mentions for a training corpus that does not mark singletons.

When it predicts, the linker is offered many spans that nothing refers to. It can learn to leave
them unlinked only if training offers it such spans too. They come from a temporary detector, and
not from the one that the run trains, so that a batch still depends only on its step number.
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
from spanbert_jax.tasks.coref.linking.detection import choose_mentions, likely_spans
from spanbert_jax.tasks.coref.linking.model import Example, Linker
from spanbert_jax.tasks.coref.linking.texts import EncodedText
from spanbert_jax.tasks.coref.linking.vectors import WordVectors
from spanbert_jax.training.hardware import jit_for
from spanbert_jax.training.mesh import single_device_mesh

# Training is short, because a detector that overfits would propose only the gold mentions.
_EPOCHS = 3
_MAX_STEPS = 1000
_LEARNING_RATE = 1.5e-3


def propose_distractors(
    texts: Sequence[EncodedText], vectors: WordVectors, config: Config, execution: Execution
) -> list[list[Edges]]:
    """Return, for each text, word spans that look like mentions but are not in the gold clusters.

    They serve as negative examples for coreference linking. A mention detector is trained briefly
    on the texts to find them, and then discarded.
    """
    linker = Linker(config, 1, execution, nnx.Rngs(config.seed))
    structure, params = nnx.split(linker)
    params = _train_detector(structure, params, texts, vectors, config)

    @functools.partial(jit_for, single_device_mesh())
    def detect(params: nnx.State, example: Example) -> Array:
        """Return the logit that each span of an example is a mention."""
        model = nnx.merge(structure, params)
        return model.detector(model.encode_words(example), 0)

    max_words, threshold = config.linking.words, config.linking.candidate_threshold
    distractors = []
    for text in texts:
        candidates: dict[Edges, float] = {}
        for start, stop in text.chunks(max_words):
            inputs = rows.word_inputs(text, start, stop, vectors, max_words)
            logits = jax.device_get(detect(params, inputs))
            candidates |= likely_spans(text, start, logits[None, :, : stop - start], threshold)
        chosen = choose_mentions(text, dict.fromkeys(text.gold_mentions, 1.0), candidates)
        distractors.append([span for span, detection in chosen.items() if detection.is_candidate])
    return distractors


def _train_detector(
    structure: nnx.GraphDef[Linker],
    params: nnx.State,
    texts: Sequence[EncodedText],
    vectors: WordVectors,
    config: Config,
) -> nnx.State:
    """Train a coreference head briefly on mention detection alone, and return its parameters."""
    max_words, max_width = config.linking.words, config.coref.max_span_length
    chunks = [(text, *chunk) for text in texts for chunk in text.chunks(max_words)]
    order = [
        chunk
        for epoch in range(_EPOCHS)
        for chunk in random.Random(epoch).sample(chunks, len(chunks))
    ][:_MAX_STEPS]
    schedule = optax.cosine_onecycle_schedule(max(len(order), 10), _LEARNING_RATE, pct_start=0.1)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(schedule, b2=0.98))

    def loss(params: nnx.State, example: Example, keys: DropoutKeys) -> Array:
        """Return the mention detection loss of an example, averaged over its words."""
        model = nnx.merge(structure, params)
        total = model.detection_loss(model.encode_words(example, keys), example)
        return total / example["is_word"].sum()

    @functools.partial(jit_for, single_device_mesh(), donate_argnums=(0, 1))
    def update(
        params: nnx.State, state: optax.OptState, example: Example, step: Array
    ) -> tuple[nnx.State, optax.OptState]:
        """Take one optimiser step, and return the new parameters and optimiser state."""
        keys = jax.random.bits(jax.random.fold_in(jax.random.key(config.seed), step), (1, 2))
        updates, state = optimizer.update(jax.grad(loss)(params, example, keys), state)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    with progress_bar(total=len(order), desc="Proposing mentions", leave=False, delay=2) as bar:
        for step, (text, start, stop) in enumerate(order):
            example = rows.word_inputs(text, start, stop, vectors, max_words)
            example |= rows.detection_targets(text, start, stop, max_width, max_words)
            params, state = jax.block_until_ready(update(params, state, example, np.int32(step)))
            bar.update()
    return params
