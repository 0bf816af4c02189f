"""The config sections of pre-training: `masking` and `objective`."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import key
from spanbert_jax.runtime.errors import UserError

MAX_ANSWER_TOKENS = 10  # The most tokens that an answer has in span selection.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingConfig:
    """What is masked, and what replaces it. The defaults are those of the paper's section 3.1.

    Attributes:
      scheme: The name of the scheme that draws the spans: "spans", "subword", "whole_word",
        "named_entity", "noun_phrase", or one that `masking_scheme` has registered.
      rate: The fraction of a sequence's tokens that is masked.
      geometric_p: The parameter of the geometric distribution of span lengths, in words.
      max_span_words: The length at which that distribution is truncated.
      mask_probability: The probability that all of a span's tokens become [MASK].
      random_probability: The probability that they become random tokens. A span that gets neither
        stays as it is, and is predicted all the same.
    """

    scheme: str = key("spans", may_change_after_training=True)
    rate: float = key(0.15, minimum=0.001, maximum=0.8, may_change_after_training=True)
    geometric_p: float = key(0.2, minimum=0.001, maximum=1, may_change_after_training=True)
    max_span_words: int = key(10, minimum=1, maximum=512, may_change_after_training=True)
    mask_probability: float = key(0.8, minimum=0, maximum=1, may_change_after_training=True)
    random_probability: float = key(0.1, minimum=0, maximum=1, may_change_after_training=True)

    def __post_init__(self) -> None:
        """Refuse probabilities of [MASK] and of random replacement that add up to more than 1."""
        if self.mask_probability + self.random_probability > 1 + 1e-9:
            raise UserError(
                "masking.mask_probability and masking.random_probability add up to more than 1. "
                "Lower one of them."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig:
    """Which losses pre-training adds to masked language modelling, and how they are computed.

    Attributes:
      sbo: Whether to train with the span boundary objective.
      sbo_weight: The weight of that loss.
      selection_weight: The weight of span selection. 0 switches it off.
      question_words: Whether span selection's queries about English text get a question word and a
        question mark.
      negatives: If set, the softmax over the vocabulary is estimated from this many sampled tokens.
      nsp: Whether a sequence holds two texts, for BERT's next-sentence prediction.
      unigram_start: Whether a new model's output biases start at the tokens' log frequencies.
      validation: "paper" validates with the paper's masking, so that runs can be compared, and
        "as_trained" with the run's masking.
      losses: The names of further losses, which `pretraining_loss` has registered.
    """

    sbo: bool = key(True)
    sbo_weight: float = key(1.0, minimum=0)
    selection_weight: float = key(0.0, minimum=0)
    question_words: bool = key(True)
    negatives: int | None = key(None, minimum=1, maximum=2**16)
    nsp: bool = key(False)
    unigram_start: bool = key(False)
    validation: Literal["as_trained", "paper"] = key("paper")
    losses: tuple[str, ...] = key(())

    def __post_init__(self) -> None:
        """Refuse to combine next-sentence prediction with span selection.

        Span selection is the pre-training task of finding the span of a passage that a generated
        question, the query, asks about.
        """
        if self.nsp and self.selection_weight:
            raise UserError(
                "objective.nsp and span selection cannot be combined, because next-sentence "
                "prediction needs a pair of texts in each sequence, and span selection a generated "
                "question and a passage. Set objective.nsp=false or objective.selection_weight=0."
            )

    @property
    def loss_weights(self) -> dict[str, float]:
        """The weight of every loss that is switched on, by its name.

        A user's losses come first, so that their dropout does not depend on which others are on.
        """
        weights = dict.fromkeys([*self.losses, "mlm"], 1.0)
        if self.sbo:
            weights["sbo"] = self.sbo_weight
        if self.nsp:
            weights["nsp"] = 1.0
        if self.selection_weight:
            weights["selection"] = self.selection_weight
        return weights
