"""Fills in the blanks of a text, with the MLM head and with the SBO head."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from spanbert_jax.inference.runner import Forward, Runner
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input, Template

_BLANK = re.compile(r"\[MASK\](?:\s*\[MASK\])*")
_TOKENS_PER_CALL = 8
_MAX_CANDIDATES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A text that may fill a blank, and the probability that a head gives it."""

    text: str
    probability: float

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain JSON data."""
        return dataclasses.asdict(self)


@dataclasses.dataclass(frozen=True)
class Blank:
    """A run of [MASK] at `text[start:end]`, and the candidates for it, most probable first.

    Attributes:
      start: The offset of its first character.
      end: The offset just after its last character.
      mlm: The MLM head's candidates, or None if the model has no such head.
      sbo: The SBO head's candidates, or None if there is no such head or the blank is too long.
    """

    start: int
    end: int
    mlm: list[Candidate] | None
    sbo: list[Candidate] | None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain JSON data, like one of the `blanks` of `predict`."""
        return dataclasses.asdict(self)


def pretraining_heads(model: Pretrained) -> list[str]:
    """Return which of the heads "mlm" and "sbo" a model has. Raise a `UserError` if it has neither.

    Both predict masked tokens: "mlm" by masked language modelling, and "sbo" from the boundaries of
    the masked span.
    """
    heads = [head for head in ("mlm", "sbo") if model.has_module(head)]
    if not heads:
        raise UserError(
            f"{model.name} has neither an MLM nor an SBO head (masked language modelling or span "
            "boundary objective), so it cannot predict masked tokens. "
            "Give it both by continuing its pre-training: "
            f"spanbert train --config=adapt --config.init_from={model.name} ..."
        )
    return heads


class Filler:
    """Finds the most probable candidates for each run of [MASK] in some texts.

    Args:
      model: A model with an MLM head, an SBO head or both.
      template: Puts the special tokens around a text.
      encode: Runs the encoder on a list of inputs.
      score: Runs the heads on the vectors of one blank, and returns log probabilities.
    """

    def __init__(
        self, model: Pretrained, template: Template, encode: Forward, score: Runner
    ) -> None:
        """Prepare to predict the text that each run of [MASK] hides.

        `template` adds the special tokens, such as [CLS] and [SEP], to a text. `encode` runs the
        encoder, and `score` turns its vectors into each prediction head's log probabilities.
        """
        self._model, self._template, self._encode, self._score = model, template, encode, score

    def __call__(self, texts: Sequence[str], top_k: int) -> list[list[Blank]]:
        """Predict what each run of [MASK] hides, and return a list of these blanks for each text.

        A blank has its character offsets, and the `top_k` most probable fillings from each of the
        model's prediction heads.
        """
        if not 1 <= top_k <= _MAX_CANDIDATES:
            raise UserError(f"top_k must be from 1 to {_MAX_CANDIDATES:,}, not {top_k}.")
        tokenizer, limit = self._model.tokenizer, self._model.config.model.max_positions
        for index, text in enumerate(texts):
            if (masks := text.count("[MASK]")) > limit:
                raise UserError(
                    f"Text {index} has {masks:,} masks, and the model's limit is {limit} tokens. "
                    "Split it into shorter texts."
                )
        tokenized = [_tokenize_with_blanks(text, tokenizer, self._template) for text in texts]
        encoded = self._encode([model_input for model_input, _ in tokenized])
        return [
            [
                Blank(match.start(), match.end(), **self._candidates_by_head(vectors, span, top_k))
                for match, span in zip(_BLANK.finditer(text), spans, strict=True)
            ]
            for text, (_, spans), vectors in zip(texts, tokenized, encoded, strict=True)
        ]

    def _candidates_by_head(
        self, vectors: np.ndarray, span: range, top_k: int
    ) -> dict[str, list[Candidate] | None]:
        """Return the `top_k` most probable texts for the masked positions `span`, from each head.

        `vectors` is the encoder's output for the whole text. The keys are "mlm" and "sbo" (span
        boundary objective). A value is None if the model lacks that head, or if the span is too
        long for it.
        """
        # The heads get the two boundaries and a fixed number of tokens, so they compile only once.
        boundaries = vectors[[span.start - 1, span.stop]]
        outputs = []
        for first in range(0, len(span), _TOKENS_PER_CALL):
            offsets = np.minimum(first + np.arange(_TOKENS_PER_CALL), len(span) - 1)
            inside = vectors[span.start + offsets]
            inputs = {"inside": inside, "boundaries": boundaries, "offsets": offsets}
            outputs.append(self._score(inputs))

        candidates: dict[str, list[Candidate] | None] = {"mlm": None, "sbo": None}
        for head in outputs[0]:
            if head == "mlm" or len(span) <= self._model.config.model.sbo_positions:
                scores = np.concatenate([output[head] for output in outputs])[: len(span)]
                candidates[head] = best_candidates(scores, self._model.tokenizer, top_k)
        return candidates


def _tokenize_with_blanks(
    text: str, tokenizer: Tokenizer, template: Template
) -> tuple[Input, list[range]]:
    """Tokenise a text with [MASK] in it, and also return the token positions of each run of masks.

    The first result is the encoder's input, in which each [MASK] is the model's own mask token.
    """
    sizes = [blank.count("[MASK]") for blank in _BLANK.findall(text)]
    if not sizes:
        raise UserError(f"There is no [MASK] in {text[:60]!r}. Put one for each missing token.")
    # A mask stands for a token together with the space before it.
    *before_blanks, tail = _BLANK.split(text)
    head, *continuations = [*(part.rstrip(" ") for part in before_blanks), tail]
    parts, spans = tokenizer.encode([head]), []
    position = 1 + len(parts[0])
    for size, following in zip(sizes, tokenizer.encode_continuations(continuations), strict=True):
        spans.append(range(position, position + size))
        parts += [np.full(size, tokenizer.special.mask, np.int32), following]
        position += size + len(following)
    return template.frame(np.concatenate(parts)), spans


def best_candidates(
    log_probabilities: Float[np.ndarray, "tokens vocab"], tokenizer: Tokenizer, top_k: int
) -> list[Candidate]:
    """Return the `top_k` most probable texts for a masked span, each with its probability.

    `log_probabilities` has a distribution over the vocabulary for each token of the span.

    The heads score the tokens independently, so a beam search of that width is exact.
    """
    beam: list[tuple[float, list[int]]] = [(0.0, [])]
    for scores in log_probabilities:
        ranked = np.argsort(-scores, kind="stable")[: top_k + len(tokenizer.special)].tolist()
        tokens = [token for token in ranked if token not in tokenizer.special]
        # The nth candidate followed by the mth token is beaten by at least n * m - 1 other pairs.
        extended = [
            (total + float(scores[token]), [*ids, token])
            for rank, (total, ids) in enumerate(beam, 1)
            for token in tokens[: top_k // rank]
        ]
        beam = sorted(extended, reverse=True)[:top_k]
    return [Candidate(tokenizer.decode(ids), float(np.exp(total))) for total, ids in beam]
