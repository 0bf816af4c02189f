"""Cuts a document into the segments that the encoder reads, and flags its words."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Integer

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Edges
from spanbert_jax.tasks.coref.linking.dialogue import find_quotations
from spanbert_jax.tasks.coref.linking.lexicon import Lexicon, plain
from spanbert_jax.tasks.coref.pieces import cuts, sentence_edges, word_pieces
from spanbert_jax.tokenizers.base import Ids, Tokenizer
from spanbert_jax.tokenizers.template import Template

_NEAR, _FAR = 60, 600  # In words.


def flag_count(config: Config) -> int:
    return 2 if config.linking.cue_set == 1 else 8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Text:
    """A document as the model reads it. The edges are in words, and end with their number."""

    document: Document
    ids: Ids  # The pieces, without special tokens.
    word_starts: Integer[np.ndarray, " words"]  # In pieces.
    sentence_edges: Integer[np.ndarray, " sentences"]
    segment_edges: Integer[np.ndarray, " segments"]
    flags: Bool[np.ndarray, "words flags"]  # It is quoted; it begins a sentence; how it recurs.
    tokenizer: Tokenizer
    lexicon: Lexicon

    def __len__(self) -> int:
        return len(self.flags)

    @property
    def gold(self) -> dict[Edges, int]:
        """Each labelled mention, with the number of its cluster."""
        return {span: n for n, own in enumerate(self.document.clusters or []) for span in own}

    def head_of(self, span: Edges) -> int:
        return span[0] + self.lexicon.head_of(list(map(plain, self.document.words[slice(*span)])))

    def parts(self, words: int) -> Iterator[Edges]:
        """They are whole segments, so that the encoder reads each just once."""
        edges, start = self.segment_edges, 0
        while start < len(self):
            stop = int(edges[np.searchsorted(edges, start + words, "right") - 1])
            yield start, stop
            start = stop

    def unreachable(self, longest: int) -> int:
        """Counts the gold mentions that are too long, or that cross a sentence's edge."""
        starts, stops = np.array(list(self.gold), int).reshape(-1, 2).T
        limits = self.sentence_edges[np.searchsorted(self.sentence_edges, starts, "right")]
        return int((stops > np.minimum(starts + longest, limits)).sum())


def text_of(document: Document, tokenizer: Tokenizer, lexicon: Lexicon, config: Config) -> Text:
    """A word that would not fit into a segment is known by its beginning."""
    room = min(Template(tokenizer.special).room(config.data.max_length), config.linking.words)
    pieces = [own[:room] for own in word_pieces(document, tokenizer, running_text=True)]
    word_starts = np.cumsum([0, *map(len, pieces)])
    sentences = np.array(sentence_edges(document))
    segments = np.searchsorted(word_starts, list(cuts(word_starts[sentences], word_starts, room)))
    flags = np.zeros((len(pieces), flag_count(config)), bool)
    for quotation in find_quotations(document):
        flags[quotation.start : quotation.stop, 0] = True
    flags[sentences[sentences < len(pieces)], 1] = True
    if config.linking.cue_set > 1:
        words = list(map(plain, document.words))
        back, ahead = _distances_back(words), _distances_back(words[::-1])[::-1]
        bigrams = list(itertools.pairwise(["", *words]))
        again = [_distances_back(bigrams), _distances_back(bigrams[::-1])[::-1]]
        recurs = [back < _NEAR, ahead < _NEAR, *(x < _FAR for x in (back, ahead, *again))]
        flags[:, 2:] = np.transpose(recurs)
    return Text(
        document=document,
        ids=np.array(list(itertools.chain(*pieces)), np.int32),
        word_starts=word_starts,
        sentence_edges=np.union1d(sentences, segments),
        segment_edges=segments,
        flags=flags,
        tokenizer=tokenizer,
        lexicon=lexicon,
    )


def _distances_back(items: Sequence[Hashable]) -> Float[np.ndarray, " items"]:
    """To each item's last occurrence. A word that recurs is likelier to be referred to."""
    distances, places = np.full(len(items), np.inf), dict[Hashable, int]()
    for place, item in enumerate(items):
        distances[place], places[item] = place - places.get(item, -np.inf), place
    return distances
