"""Computes the statistics that a user's masking scheme needs from the corpus, and caches them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import Bool, Int

from spanbert_jax import __version__
from spanbert_jax.config.registry import SCHEMES
from spanbert_jax.config.schema import Config
from spanbert_jax.data.mixture import Mixture
from spanbert_jax.data.store import StoredSequences
from spanbert_jax.masking.masker import find_word_bounds
from spanbert_jax.masking.schemes import CODE_DIGESTS, Statistics, configured_scheme
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.cache import folder_for, read_checked, write_checked
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_find_word_bounds = jax.jit(jax.vmap(find_word_bounds, (0, 0, None)))


class Sequences(NamedTuple):
    """Some sequences of the corpus, with the fields that a scheme sees in each of them."""

    tokens: Int[np.ndarray, "sequences length"]
    is_text: Bool[np.ndarray, "sequences length"]
    word_starts: Int[np.ndarray, "sequences length"]
    word_ends: Int[np.ndarray, "sequences length"]


class TrainingSequences:
    """The training corpus as `compute_statistics` sees it. A slice of it reads those sequences.

    Attributes:
      vocabulary: The tokens as strings, in the order of their ids.
    """

    def __init__(self, parts: Sequence[StoredSequences]) -> None:
        """Join the corpus's sources, each once, whatever their weights."""
        self._sequences, self._special = Mixture(parts), parts[0].tokenizer.special
        self.vocabulary = list(parts[0].tokenizer.vocabulary)

    def __len__(self) -> int:
        """Return the number of training sequences."""
        return len(self._sequences)

    def __getitem__(self, which: slice) -> Sequences:
        """Read the sequences of a slice, such as `corpus[:1000]` or `corpus[::10]`."""
        if not isinstance(which, slice) or not range(len(self))[which]:
            raise UserError(
                f"compute_statistics must read the corpus in slices of its {len(self):,} sequences "
                f"that are not empty, such as corpus[:1000], but it asked for {which}."
            )
        indices = np.arange(*which.indices(len(self)))
        columns = self._sequences.take(indices, [""] * len(indices))
        markers = np.array([self._special.pad, self._special.cls, self._special.sep])
        bounds = _find_word_bounds(columns["tokens"], columns["word_starts"], markers)
        return Sequences(columns["tokens"], *map(np.array, bounds))


def scheme_statistics(
    config: Config, parts: Sequence[StoredSequences], cache: storage.Path
) -> Statistics:
    """Return the statistics of the config's masking scheme, from the cache if they are there.

    Args:
      config: Names the scheme and gives its keys.
      parts: The training sequences of each source of the corpus.
      cache: The cache's folder, which all hosts share.
    """
    name, scheme = config.masking.scheme, configured_scheme(config)
    if not hasattr(scheme, "compute_statistics"):
        return {}

    def compute() -> Statistics:
        """Run the user's code on the corpus."""
        log.info(f"Computing the statistics of the masking scheme {name}.")
        return _checked_arrays(name, scheme.compute_statistics(TrainingSequences(parts)))

    if CODE_DIGESTS[name] is None:  # A change to this code could not be noticed.
        return compute()
    path = folder_for("statistics", cache) / hosts.on_leader(lambda: _cache_key(config, parts))

    def fill_cache() -> None:
        """Compute and store the statistics, unless an intact copy is stored."""
        if read_checked(path) is None:
            write_checked(path, safetensors.numpy.save(dict(compute())))

    hosts.on_leader(fill_cache)
    content = read_checked(path)
    return compute() if content is None else safetensors.numpy.load(content)


def _cache_key(config: Config, parts: Sequence[StoredSequences]) -> str:
    """Return a file name that changes with the corpus, the scheme's code and the scheme's keys."""
    name = config.masking.scheme
    keys = repr(config.section(name)) if SCHEMES.entry(name).sections else None
    corpus = [(part.store.digest, part.store.layout.length, len(part)) for part in parts]
    inputs = [__version__, name, CODE_DIGESTS[name], keys, corpus, parts[0].tokenizer.digest]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def _checked_arrays(scheme: str, result: Any) -> Statistics:
    """Return a scheme's statistics as arrays of the types that JAX computes with."""
    subject = f"compute_statistics of the masking scheme {scheme}"
    if not isinstance(result, Mapping):
        raise UserError(f"{subject} must return a dict of arrays, not a {type(result).__name__}.")
    arrays = {}
    for name, value in result.items():
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise UserError(f"{subject} must return arrays of numbers, and {name!r} is not one.")
        arrays[name] = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), order="C")
        if array.dtype.kind in "iu" and (arrays[name] != array).any():
            raise UserError(
                f"{subject} returned integers in {name!r} that do not fit into the 32 bits that "
                "JAX computes with. Return them as floats, or make them smaller."
            )
    return arrays
