"""Cuts a document into the segments that the encoder reads, and flags its words."""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Bool, Integer

from spanbert_jax.config.schema import Config
from spanbert_jax.documents.document import Document
from spanbert_jax.tasks.coref.linking.dialogue import find_quotations
from spanbert_jax.tasks.coref.pieces import cuts, sentence_edges, word_pieces
from spanbert_jax.tokenizers.base import Ids, Tokenizer
from spanbert_jax.tokenizers.template import Template

FLAGS = 2


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Text:
    """A document as the model reads it. The edges are in words, and end with their number."""

    document: Document
    ids: Ids  # The pieces, without special tokens.
    word_starts: Integer[np.ndarray, " words"]  # In pieces.
    sentence_edges: Integer[np.ndarray, " sentences"]
    segment_edges: Integer[np.ndarray, " segments"]
    flags: Bool[np.ndarray, "words flags"]  # It is quoted; it begins a sentence.
    tokenizer: Tokenizer

    def __len__(self) -> int:
        return len(self.flags)

    def unreachable(self, longest: int) -> int:
        """Counts the gold mentions that are too long, or that cross a sentence's edge."""
        spans = [span for cluster in self.document.clusters or [] for span in cluster]
        starts, stops = np.array(spans, int).reshape(-1, 2).T
        limits = self.sentence_edges[np.searchsorted(self.sentence_edges, starts, "right")]
        return int((stops > np.minimum(starts + longest, limits)).sum())


def text_of(document: Document, tokenizer: Tokenizer, config: Config) -> Text:
    """A word that would not fit into a segment is known by its beginning."""
    room = min(Template(tokenizer.special).room(config.data.max_length), config.linking.words)
    pieces = [own[:room] for own in word_pieces(document, tokenizer, running_text=True)]
    word_starts = np.cumsum([0, *map(len, pieces)])
    sentences = np.array(sentence_edges(document))
    segments = np.searchsorted(word_starts, list(cuts(word_starts[sentences], word_starts, room)))
    flags = np.zeros((len(pieces), FLAGS), bool)
    for quotation in find_quotations(document):
        flags[quotation.start : quotation.stop, 0] = True
    flags[sentences[sentences < len(pieces)], 1] = True
    return Text(
        document=document,
        ids=np.array(list(itertools.chain(*pieces)), np.int32),
        word_starts=word_starts,
        sentence_edges=np.union1d(sentences, segments),
        segment_edges=segments,
        flags=flags,
        tokenizer=tokenizer,
    )
