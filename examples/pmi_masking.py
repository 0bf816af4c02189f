"""PMI masking (Levine et al., 2021): words that belong together are masked together.

    spanbert inspect --config=examples/pmi_masking.py

As in the paper, an n-gram of two to five words that occurs more than ten times is scored by its
lowest pointwise mutual information (PMI) over all ways to split it. The paper keeps 800,000 of
them. This keeps a fraction of each length, counts in a sample, and compares n-grams by a hash.
"""

import jax
import jax.numpy as jnp
import numpy as np

import spanbert_jax


def scramble(bits):
    """Mix the bits of some unsigned integers."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    return (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)


def ngrams(sequence):
    """Return the hash (0 for none) and the end of the 1 to 5 words that start at each position."""
    offsets = jnp.arange(len(sequence.tokens)) - sequence.word_starts
    pieces = scramble((sequence.tokens + 2**20 * (offsets + 1)).astype("uint32"))
    words = jax.ops.segment_sum(pieces * sequence.is_text, sequence.word_starts, len(pieces))
    hashes, ends = {1: words}, {1: sequence.word_ends}
    for n in range(2, 6):
        following = words.at[ends[n - 1]].get(mode="fill", fill_value=0)
        is_ngram = (hashes[n - 1] > 0) & (following > 0)
        hashes[n] = jnp.where(is_ngram, scramble(hashes[n - 1]) + following, 0)
        ends[n] = sequence.word_ends.at[ends[n - 1]].get(mode="clip")
    return hashes, ends


@spanbert_jax.masking_scheme
class Pmi:
    """Masks random units, each of which is a collocation or else a whole word."""

    def __init__(self, *, keep: float = 0.25, min_count: int = 11, sample: int = 50_000):
        self.keep, self.min_count, self.sample = keep, min_count, sample

    def compute_statistics(self, corpus):
        """Return the sorted hashes of the n-grams of each length that have the highest PMI."""
        sample = corpus[:: -(-len(corpus) // self.sample)]
        hashes, ends = jax.device_get(jax.jit(jax.vmap(ngrams))(sample))
        # best[n] is the log probability of n words under their likeliest split, or with no split.
        best, log_p, kept = {}, {}, [np.uint32([2**32 - 1])]
        for n, ids in hashes.items():
            unique, first, inverse, counts = np.unique(ids, True, True, True)
            log_p[n] = np.log(counts / np.count_nonzero(ids))[inverse].reshape(ids.shape)
            split = np.full(ids.shape, -np.inf)
            for k in range(1, n):
                rest = np.take_along_axis(best[n - k], ends[k] % ids.shape[1], axis=1)
                split = np.maximum(split, log_p[k] + rest)
            best[n] = np.maximum(log_p[n], split)
            is_candidate = (unique > 0) & (counts >= self.min_count) & (n > 1)
            ranks = np.argsort((split - log_p[n]).flat[first[is_candidate]], kind="stable")
            kept.append(unique[is_candidate][ranks[: round(self.keep * len(ranks))]])
        return {"collocations": np.unique(np.concatenate(kept))}

    def __call__(self, key, sequence, config):
        """Draw units uniformly. One that lies within a longer collocation is not a unit."""
        table, (hashes, ngram_ends) = sequence.statistics["collocations"], ngrams(sequence)
        ends = sequence.word_ends
        for n in range(2, 6):
            is_known = table[jnp.searchsorted(table, hashes[n])] == hashes[n]
            ends = jnp.where(is_known, ngram_ends[n], ends)
        is_unit = sequence.fits_budget & (ends > jnp.roll(jax.lax.cummax(ends), 1))
        starts = sequence.draw(key, is_unit, sequence.draws)
        return starts, ends[starts]


def get_config(base="tiny"):
    """Return a base config with PMI masking in place of its scheme."""
    config = spanbert_jax.load_config(base)
    config.masking.scheme = "pmi"
    return config
