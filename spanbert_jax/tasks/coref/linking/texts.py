"""Prepares a document for the linker: its tokens, its segments and the flags of its words."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Integer

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Edges
from spanbert_jax.tasks.coref.linking.dialogue import find_quotations
from spanbert_jax.tasks.coref.linking.lexicon import Lexicon, normalize
from spanbert_jax.tasks.coref.tokens import segment_boundaries, tokens_by_word
from spanbert_jax.tasks.coref.words import SplitText, split_text
from spanbert_jax.tokenizers.base import Ids, SpecialIds, Tokenizer
from spanbert_jax.tokenizers.template import Template

# The two distances, in words, within which a recurring word is flagged.
_NEAR = 60
_FAR = 600


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class EncodedText:
    """A document as the linker reads it. Its length is its number of words.

    Attributes:
        source: The document's words, speakers and gold clusters.
        ids: The token ids, without special tokens.
        special: The ids of the tokenizer's special tokens.
        word_starts: The first token of each word, followed by the number of tokens.
        sentence_edges: The first word of each sentence, followed by the number of words. The
            start of a segment also counts as the start of a sentence.
        segment_edges: The first word of each encoder segment, followed by the number of words.
        flags: The binary features of each word, from `word_flags`.
        lexicon: The linker's word lists.
    """

    source: SplitText
    ids: Ids
    special: SpecialIds
    word_starts: Integer[np.ndarray, " words"]
    sentence_edges: Integer[np.ndarray, " sentences"]
    segment_edges: Integer[np.ndarray, " segments"]
    flags: Bool[np.ndarray, "words flags"]
    lexicon: Lexicon

    def __len__(self) -> int:
        """Return the number of words in the text."""
        return len(self.flags)

    @property
    def gold_mentions(self) -> dict[Edges, int]:
        """A dict from each gold mention's word span to the index of its coreference cluster."""
        clusters = self.source.clusters or []
        return {span: number for number, cluster in enumerate(clusters) for span in cluster}

    def find_head(self, span: Edges) -> int:
        """Return the position in the text of the head word of a span."""
        start, stop = span
        words = [normalize(word) for word in self.source.raw_words[start:stop]]
        return start + self.lexicon.find_head(words)

    def chunks(self, max_words: int) -> Iterator[Edges]:
        """Yield consecutive spans of at most `max_words` words that cover the text.

        Each consists of whole segments, so that the encoder reads every segment only once.
        """
        edges, start = self.segment_edges, 0
        while start < len(self):
            stop = int(edges[np.searchsorted(edges, start + max_words, "right") - 1])
            yield start, stop
            start = stop

    def count_unreachable(self, max_width: int) -> int:
        """Count the gold mentions that exceed `max_width` words or cross a sentence boundary."""
        starts, stops = np.array(list(self.gold_mentions), int).reshape(-1, 2).T
        limits = self.sentence_edges[np.searchsorted(self.sentence_edges, starts, "right")]
        return int((stops > np.minimum(starts + max_width, limits)).sum())


def encode_text(
    document: Document, tokenizer: Tokenizer, lexicon: Lexicon, config: Config
) -> EncodedText:
    """Tokenise a document for coreference, and cut it into segments that fit the encoder.

    A word that is longer than a whole segment is represented by its first tokens.

    Each word also gets binary features, such as whether it is quoted.
    """
    source = split_text(document)
    max_tokens = min(
        Template(tokenizer.special).max_text_tokens(config.data.max_length), config.linking.words
    )
    tokens = [ids[:max_tokens] for ids in tokens_by_word(source, tokenizer, running_text=True)]
    word_starts = np.cumsum([0, *map(len, tokens)])
    boundaries = segment_boundaries(word_starts[source.sentence_edges], word_starts, max_tokens)
    segment_edges = np.searchsorted(word_starts, list(boundaries))
    return EncodedText(
        source=source,
        ids=np.array(list(itertools.chain(*tokens)), np.int32),
        special=tokenizer.special,
        word_starts=word_starts,
        sentence_edges=np.union1d(source.sentence_edges, segment_edges),
        segment_edges=segment_edges,
        flags=word_flags(source)[:, : config.linking.word_flags],
        lexicon=lexicon,
    )


def word_flags(text: SplitText) -> Bool[np.ndarray, "words flags"]:
    """Return each word's binary features: whether it is quoted, begins a sentence and recurs.

    A word that recurs is likelier to be referred to. The flags tell whether the word, or the
    bigram that it ends, occurs again before or after it.
    """
    words = [normalize(word) for word in text.raw_words]
    is_quoted = np.zeros(len(words), bool)
    for start, stop in find_quotations(text):
        is_quoted[start:stop] = True
    word_distances = _distances_to_repeats(words)
    bigram_distances = _distances_to_repeats(list(itertools.pairwise(["", *words])))
    # A trained linker depends on the order of the columns, so add new ones at the end.
    columns = [
        is_quoted,
        np.isin(np.arange(len(words)), text.sentence_edges),
        *(word_distances < _NEAR),
        *(word_distances < _FAR),
        *(bigram_distances < _FAR),
    ]
    return np.stack(columns, axis=1)


def _distances_to_repeats(items: Sequence[Hashable]) -> Float[np.ndarray, "2 items"]:
    """Return the distances from each item to its previous and its next occurrence, or infinity."""
    distances = np.full((2, len(items)), np.inf)
    last_seen: dict[Hashable, int] = {}
    for position, item in enumerate(items):
        if (previous := last_seen.get(item)) is not None:
            distances[0, position] = distances[1, previous] = position - previous
        last_seen[item] = position
    return distances
