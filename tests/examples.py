"""Small random sequences and models for tests."""

import jax
import numpy as np
from flax import nnx

from spanbert_jax.masking.masker import MaskingVocabulary
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining.objective import SpanObjective

PAD, UNKNOWN, CLS, SEP, MASK = range(5)
VOCAB_SIZE = 600


def vocabulary(counts=None):
    counts = np.ones(VOCAB_SIZE) if counts is None else counts
    return MaskingVocabulary.from_counts(counts, pad_id=PAD, cls_id=CLS, sep_id=SEP, mask_id=MASK)


def make_row(blocks, length, rng):
    """Return a sequence's tokens and word starts, given each block's word sizes in tokens."""
    tokens, starts = [], []
    for words in blocks:
        tokens += [CLS, *rng.integers(5, VOCAB_SIZE, sum(words)), SEP]
        starts += [True, *(index == 0 for size in words for index in range(size)), True]
    padding = length - len(tokens)
    return np.array(tokens + [PAD] * padding, np.int32), np.array(starts + [True] * padding)


def random_rows(count, length, seed=0):
    """Return packed sequences whose amounts of text, and so of targets, differ widely."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        blocks, room = [], rng.integers(length // 8, length + 1)
        while room > 4:
            sizes = rng.choice([1, 1, 1, 2, 3], rng.integers(1, length))
            blocks.append(list(sizes[np.cumsum(sizes) <= room - 2]))
            room -= sum(blocks[-1]) + 2
        rows.append(make_row(blocks, length, rng))
    tokens, word_starts = map(np.stack, zip(*rows, strict=True))
    return {"tokens": tokens, "word_starts": word_starts}


def masked_batch(objective, rows):
    keys = jax.random.split(jax.random.key(1), len(rows["tokens"]))
    return jax.jit(jax.vmap(objective.augment))(keys, rows)


def lively_model(config, execution=Execution()):
    objective = SpanObjective(config, vocabulary())
    return objective, enlivened(lambda rngs: objective.build_model(execution, rngs))


def enlivened(build):
    """Build a model with weights far from their initial values, so that every one matters."""
    structure, shapes = nnx.split(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
    rng = np.random.default_rng(0)

    def draw(path, x):
        return np.float32(rng.normal("scale" in str(path), 0.15, x.shape))

    return nnx.merge(structure, jax.device_put(jax.tree.map_with_path(draw, shapes)))


def weights_of(model):
    return jax.device_get(nnx.to_pure_dict(nnx.state(model)))


def summed_measures(objective, model, batch):
    """Return an objective's measures without dropout, summed over the batch."""

    @nnx.jit
    def measure(model, batch):
        return jax.tree.map(lambda array: array.sum(), objective.measure(model, batch, None))

    return jax.device_get(measure(model, batch))
