"""The config sections of coreference: `coref` and `linking`."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefConfig:
    """The options of coreference resolution, which groups mentions of the same thing.

    There are two models. The *ranker* is the paper's. For each span, it ranks the earlier spans
    that it might refer back to, which are called its *antecedents*. The *linker* first finds the
    mentions, and then adds each to a cluster of earlier mentions. A *singleton* is a mention that
    is alone in its cluster.
    """

    method: Literal["ranking", "linking"] = key("ranking")
    """The model: `ranking` for the ranker, or `linking` for the linker.

    The config `finetune/coref` sets `linking`.
    """

    max_span_length: int = key(30, minimum=1, maximum=510)
    """The longest mention, in tokens for the ranker and in words for the linker."""

    spans_per_piece: float = key(0.4, minimum=0.001, maximum=2, may_change_after_training=True)
    """How many spans the ranker keeps as possible mentions, for each token of the text."""

    max_antecedents: int = key(50, minimum=1, may_change_after_training=True)
    """How many antecedents the ranker scores in full for each span that it keeps."""

    rounds: int = key(2, minimum=1, maximum=10)
    """How many times the ranker scores the antecedents.

    Between rounds, each span's vector is mixed with those of its likely antecedents. 1 leaves this
    out, which gives a first-order model.
    """

    ffnn_size: int = key(3000, minimum=1, maximum=LARGEST_SIZE)
    """The hidden size of the ranker's feed-forward networks."""

    feature_size: int = key(20, minimum=1, maximum=LARGEST_SIZE)
    """The size of the ranker's embeddings of span widths, distances, speakers and genres."""

    dropout: float = key(0.3, minimum=0, maximum=0.99)
    """The dropout rate in the head of either model."""

    training_segments: int = key(3, minimum=1, maximum=64)
    """How many consecutive segments of a document the ranker sees together in training.

    A segment is a part of the document with at most `data.max_length` tokens.
    """

    prediction_segments: int = key(8, minimum=2, maximum=64, may_change_after_training=True)
    """How many segments the ranker sees together when it predicts.

    A longer document is read in overlapping windows of this many segments.
    """

    singletons: bool | None = key(None, may_change_after_training=True)
    """Whether to learn and predict singletons. If it is unset, this follows the training data."""

    mention_loss: bool = key(False)
    """Whether to add a loss that teaches the ranker directly which spans are mentions.

    That loss is always added when the model predicts singletons.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinkingConfig:
    """The options of the linker, which is the coreference model of `coref.method=linking`.

    The linker reads a frozen encoder's vectors, and also features from hand-written rules, such as
    whether two mentions have the same name. The keys from `linking.word_flags` on describe those
    inputs. You should not need to set them: they exist so that a linker from an earlier release
    gets the inputs that it was trained on.
    """

    english: bool = key(True)
    """Whether the rules use English word lists, such as pronouns.

    Turn it off for other languages.
    """

    layers: tuple[int, ...] = key(())
    """The encoder layers whose outputs the linker reads, counted from 1.

    If it is unset, they are the layers a quarter, a half and three quarters of the way up.
    """

    size: int = key(192, minimum=2, maximum=LARGEST_SIZE)
    """The size of the linker's vectors for words and for mentions."""

    depth: int = key(2, minimum=0, maximum=64)
    """The number of the linker's own layers that mix context into each word's vector."""

    pair_size: int = key(64, minimum=1, maximum=LARGEST_SIZE)
    """The size of the linker's vector for a pair of mentions."""

    words: int = key(1536, minimum=8, maximum=LARGEST_SIZE)
    """The most words in one training example."""

    mentions: int = key(256, minimum=8, maximum=4096)
    """The most mentions in one training example.

    When it predicts, the linker also remembers this many recent mentions.
    """

    threshold: float = key(0.5, minimum=0.001, maximum=0.999, may_change_after_training=True)
    """The probability that a span must exceed to be a mention, when singletons are predicted."""

    candidate_threshold: float = key(
        0.05, minimum=0.001, maximum=0.999, may_change_after_training=True
    )
    """The probability that a span must exceed to be a mention, when singletons are not predicted.

    It can be low, because such a span is kept only if it is also linked to another.
    """

    margin: float = key(0.0, minimum=0, may_change_after_training=True)
    """By how much, in log odds, joining a cluster must beat starting a new one.

    A higher value makes fewer wrong links, and misses more right ones.
    """

    name_weight: float = key(3.0, minimum=0, may_change_after_training=True)
    """How strongly names decide a link, in log odds.

    A cluster's score rises by this much if it already has the mention's name, and falls if it has a
    conflicting name.
    """

    word_flags: int = key(8, minimum=1, maximum=8, fixed_by="linker")
    """How many of the rules' yes-or-no features of a word the linker reads."""

    pair_features: int = key(55, minimum=1, maximum=55, fixed_by="linker")
    """How many of the rules' yes-or-no features of a pair of mentions the linker reads."""

    dot_products: int = key(2, minimum=0, maximum=64, fixed_by="linker")
    """How many learnt similarities compare the main words of two mentions in each encoder layer."""

    link_order: Literal["head", "start"] = key("head", fixed_by="linker")
    """Whether mentions are linked in the order of their main (`head`) or first (`start`) word.

    With `head`, the linker already knows who "his" is when it comes to "his father".
    """

    min_initials: int = key(2, minimum=2, fixed_by="linker")
    """The fewest letters that count as an acronym or as initials."""

    name_strength: float | None = key(None, minimum=0, fixed_by="linker")
    """A factor on the bonus that `linking.name_weight` gives to a repeated name.

    If it is unset, the factor grows with how often the text uses that name.
    """

    title_strength: int = key(1, minimum=0, maximum=1, fixed_by="linker")
    """1 if titles such as "Mr." add to the agreement or the conflict of two names, and 0 if not."""
