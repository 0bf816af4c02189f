"""The config sections of coreference: `coref` and `linking`."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefConfig:
    """The settings of both coreference models, and those of the paper's ranker.

    Attributes:
        method: The model. "ranking" is the paper's ranker, which ranks each span's antecedents.
            "linking" is the linker, which detects mentions and links each to a whole cluster.
        max_span_length: The longest mention, in tokens for the ranker and in words for the linker.
        spans_per_piece: How many spans the ranker keeps for each token.
        max_antecedents: How many antecedents the ranker scores for each span.
        rounds: How often the ranker scores the antecedents. 1 gives a first-order model.
        ffnn_size: The hidden size of the ranker's feed-forward networks.
        feature_size: The size of the ranker's embeddings of widths, distances, speakers and genres.
        dropout: The dropout rate of either head.
        training_segments: How many segments the ranker sees together in training.
        prediction_segments: How many segments the ranker sees together when it predicts.
        singletons: Whether to predict singletons. None follows the training data.
        mention_loss: Whether the ranker trains its mention scores directly even without singletons.
    """

    method: Literal["ranking", "linking"] = key("ranking")
    max_span_length: int = key(30, minimum=1, maximum=510)
    spans_per_piece: float = key(0.4, minimum=0.001, maximum=2, may_change_after_training=True)
    max_antecedents: int = key(50, minimum=1, may_change_after_training=True)
    rounds: int = key(2, minimum=1, maximum=10)
    ffnn_size: int = key(3000, minimum=1, maximum=LARGEST_SIZE)
    feature_size: int = key(20, minimum=1, maximum=LARGEST_SIZE)
    dropout: float = key(0.3, minimum=0, maximum=0.99)
    training_segments: int = key(3, minimum=1, maximum=64)
    prediction_segments: int = key(8, minimum=2, maximum=64, may_change_after_training=True)
    singletons: bool | None = key(None, may_change_after_training=True)
    mention_loss: bool = key(False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinkingConfig:
    """The settings of the linker, the coreference model that links each mention to a cluster.

    The keys from `word_flags` on describe the features that the linker reads. A linker must be
    given the features that it was trained on, so one that is loaded with `init_from` sets them.

    Attributes:
        english: Whether the rules use English word lists.
        layers: The encoder layers to read, counted from 1. If empty, three are chosen.
        size: The size of the vectors of words and mentions.
        depth: The number of layers that mix context into the words.
        pair_size: The size of the vector of a pair of mentions.
        words: The maximum number of words in a training example.
        mentions: The maximum number of mentions in a training example. Prediction remembers as
            many recent mentions.
        threshold: The probability that a span must exceed to be a mention, for corpora that mark
            singletons, which are clusters of a single mention.
        candidate_threshold: The same for corpora without singletons. There, a span is kept only if
            it also gets linked.
        margin: The log odds by which joining a cluster must beat beginning a new one.
        name_weight: The log odds for a repeated name, and against a clashing one.
        word_flags: How many of the rule-based flags of a word to read, from the first.
        pair_features: How many of the rule-based features of a pair to read, from the first.
        dot_products: How many weighted dot products compare two head words in each encoder layer.
        link_order: Which of its words decides when a mention is linked. In the order of heads, it
            is known who "his" is by the time that "his father" is linked.
        min_initials: The smallest number of letters that counts as an acronym or as initials.
        name_strength: The factor of `name_weight` for every name. If None, a name's factor grows
            with how often the text uses it.
        title_strength: How much titles such as "Mr." add to the agreement or clash of two names.
    """

    english: bool = key(True)
    layers: tuple[int, ...] = key(())
    size: int = key(192, minimum=2, maximum=LARGEST_SIZE)
    depth: int = key(2, minimum=0, maximum=64)
    pair_size: int = key(64, minimum=1, maximum=LARGEST_SIZE)
    words: int = key(1536, minimum=8, maximum=LARGEST_SIZE)
    mentions: int = key(256, minimum=8, maximum=4096)
    threshold: float = key(0.5, minimum=0.001, maximum=0.999, may_change_after_training=True)
    candidate_threshold: float = key(
        0.05, minimum=0.001, maximum=0.999, may_change_after_training=True
    )
    margin: float = key(0.0, minimum=0, may_change_after_training=True)
    name_weight: float = key(3.0, minimum=0, may_change_after_training=True)
    word_flags: int = key(8, minimum=1, maximum=8, fixed_by="linker")
    pair_features: int = key(55, minimum=1, maximum=55, fixed_by="linker")
    dot_products: int = key(2, minimum=0, maximum=64, fixed_by="linker")
    link_order: Literal["head", "start"] = key("head", fixed_by="linker")
    min_initials: int = key(2, minimum=2, fixed_by="linker")
    name_strength: float | None = key(None, minimum=0, fixed_by="linker")
    title_strength: int = key(1, minimum=0, maximum=1, fixed_by="linker")
