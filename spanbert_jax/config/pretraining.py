"""The config sections of pre-training: `masking` and `objective`."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import key
from spanbert_jax.runtime.errors import UserError

MAX_ANSWER_TOKENS = 10  # The most tokens that an answer has in span selection.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingConfig:
    """Which tokens pre-training hides, and what it puts in their place.

    The defaults are those of the paper's section 3.1.
    """

    scheme: str = key("spans", may_change_after_training=True)
    """How the tokens to mask are chosen.

    `spans` masks random runs of whole words, as SpanBERT does. `subword` masks single tokens, as
    BERT does, and `whole_word` single words. `named_entity` and `noun_phrase` mix whole words with
    phrases that spaCy finds. You can register another scheme with `spanbert_jax.masking_scheme`.
    """

    rate: float = key(0.15, minimum=0.001, maximum=0.8, may_change_after_training=True)
    """The fraction of a sequence's tokens that are masked and predicted."""

    final_rate: float | None = key(None, minimum=0.001, maximum=0.8, may_change_after_training=True)
    """If set, the masking rate moves linearly from `masking.rate` to this value at the last step.

    Every step costs as much as one at the higher of the two rates, because its arrays keep their
    shapes.
    """

    geometric_p: float = key(0.2, minimum=0.001, maximum=1, may_change_after_training=True)
    """The parameter of the geometric distribution from which a span's length in words is drawn.

    A lower value gives longer spans.
    """

    max_span_words: int = key(10, minimum=1, maximum=512, may_change_after_training=True)
    """The longest span that is drawn, in words. The geometric distribution is truncated there.

    Spans that touch are merged, so a masked span can be longer. This key and `masking.geometric_p`
    affect a scheme of your own only if that scheme reads them.
    """

    mask_probability: float = key(0.8, minimum=0, maximum=1, may_change_after_training=True)
    """The probability that all the tokens of a span are replaced by `[MASK]`."""

    random_probability: float = key(0.1, minimum=0, maximum=1, may_change_after_training=True)
    """The probability that all the tokens of a span are replaced by random tokens.

    A span that gets neither `[MASK]` nor random tokens stays as it is, and is still predicted.
    """

    def __post_init__(self) -> None:
        """Refuse probabilities of [MASK] and of random replacement that add up to more than 1."""
        if self.mask_probability + self.random_probability > 1 + 1e-9:
            raise UserError(
                "masking.mask_probability and masking.random_probability add up to more than 1. "
                "Lower one of them."
            )

    @property
    def highest_rate(self) -> float:
        """The highest masking rate of the run, which decides the shapes of the arrays."""
        return max(self.rate, self.final_rate or 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig:
    """The losses of pre-training.

    Masked language modelling (MLM) predicts each masked token from the encoder's vector at that
    token. The other losses are added to it. Each loss has a weight, and is logged without it. A
    loss whose weight is 0 is not computed, and the model has no head for it.
    """

    mlm_weight: float = key(1.0, minimum=0)
    """The weight of masked language modelling in the total loss. 0 turns it off."""

    sbo: bool = key(True)
    """Whether to train with the span boundary objective (SBO).

    It predicts each token of a masked span from the two tokens just outside the span.
    """

    sbo_weight: float = key(1.0, minimum=0)
    """The weight of the span boundary objective in the total loss. 0 turns it off."""

    selection_weight: float = key(0.0, minimum=0)
    """The weight of span selection in the total loss. 0 turns it off.

    Span selection teaches question answering without labels. The model gets a passage and a query,
    which is made from the words around one span of the passage, and it must point at that span.
    """

    question_words: bool = key(True)
    """Whether span selection makes its queries about English text look like questions.

    It adds an English question word, such as "what", and a question mark. Turn this off for other
    languages.
    """

    anchor_weight: float = key(0.0, minimum=0)
    """The weight of a loss that keeps the encoder's outputs near those of `init_from`.

    It limits how much an encoder forgets while it is adapted. The starting model then also runs on
    every batch, which adds about a third to the encoder's work. 0 turns it off.
    """

    negatives: int | None = key(None, minimum=1, maximum=2**16)
    """If set, each masked token is scored against this many sampled tokens.

    This is a sampled softmax, which is faster than scoring the whole vocabulary.
    """

    nsp: bool = key(False)
    """Whether to train with BERT's next-sentence prediction (NSP).

    Each sequence then holds two texts, and the model predicts whether the second follows the first.
    It cannot be combined with span selection.
    """

    unigram_start: bool = key(False)
    """Whether a new model's output biases start at the log of each token's frequency in the corpus.

    The model then does not spend its first steps on learning which tokens are common.
    """

    validation: Literal["as_trained", "paper"] = key("paper")
    """How the validation data is masked.

    `paper` always masks 15% of the tokens in spans, so that runs with different masking can be
    compared. `as_trained` uses the run's own masking.
    """

    losses: tuple[str, ...] = key(())
    """The names of further losses, which you registered with `spanbert_jax.pretraining_loss`.

    Each has a config section of the same name, in which `weight` is its weight.
    """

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
