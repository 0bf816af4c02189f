"""Fills the blanks in a text, with the MLM head and with the SBO head."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from spanbert_jax.inference.runner import Forward, Runner
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input, Template

_BLANK = re.compile(r"\[MASK\](?:\s*\[MASK\])*")
_PIECES_PER_CALL = 8
_MOST_CANDIDATES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Candidate:
    text: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Blank:
    """A run of [MASK] at `text[start:end]`. A head that cannot answer has None."""

    start: int
    end: int
    mlm: list[Candidate] | None
    sbo: list[Candidate] | None


def pretraining_heads(model: Pretrained) -> list[str]:
    heads = [head for head in ("mlm", "sbo") if model.has(head)]
    if not heads:
        raise UserError(
            f"{model.name} has neither an MLM nor an SBO head. Give it both by continuing its "
            f"pre-training: spanbert train --config=adapt --config.init_from={model.name} ..."
        )
    return heads


class Filler:
    def __init__(
        self, model: Pretrained, template: Template, encode: Forward, score: Runner
    ) -> None:
        self._model, self._template, self._encode, self._score = model, template, encode, score

    def __call__(self, texts: Sequence[str], top_k: int) -> list[list[Blank]]:
        if not 1 <= top_k <= _MOST_CANDIDATES:
            raise UserError(f"top_k must be from 1 to {_MOST_CANDIDATES:,}, not {top_k}.")
        tokenizer, limit = self._model.tokenizer, self._model.config.model.max_positions
        for index, text in enumerate(texts):
            if (masks := text.count("[MASK]")) > limit:
                raise UserError(
                    f"Text {index} has {masks:,} masks, and the model's limit is {limit} tokens. "
                    "Split it into shorter texts."
                )
        parsed = [_parse(text, tokenizer, self._template) for text in texts]
        encoded = self._encode([each for each, _ in parsed])
        return [
            [
                Blank(match.start(), match.end(), **self._candidates(vectors, span, top_k))
                for match, span in zip(_BLANK.finditer(text), spans, strict=True)
            ]
            for text, (_, spans), vectors in zip(texts, parsed, encoded, strict=True)
        ]

    def _candidates(
        self, vectors: np.ndarray, span: range, top_k: int
    ) -> dict[str, list[Candidate] | None]:
        # The heads see just the two boundaries and a fixed number of pieces, so they compile once.
        parts = []
        for first in range(0, len(span), _PIECES_PER_CALL):
            offsets = np.minimum(first + np.arange(_PIECES_PER_CALL), len(span) - 1)
            boundaries = vectors[[span.start - 1, span.stop]]
            inputs = {"inside": vectors[span.start + offsets], "boundaries": boundaries}
            parts.append(self._score(inputs | {"offsets": offsets}))
        scores = {head: np.concatenate([x[head] for x in parts])[: len(span)] for head in parts[0]}
        if len(span) > self._model.config.model.sbo_positions:
            scores.pop("sbo", None)
        found = {head: _most_likely(x, self._model.tokenizer, top_k) for head, x in scores.items()}
        return {"mlm": None, "sbo": None, **found}


def _parse(text: str, tokenizer: Tokenizer, template: Template) -> tuple[Input, list[range]]:
    """The input with its masks, and the tokens of each blank."""
    sizes = [blank.count("[MASK]") for blank in _BLANK.findall(text)]
    if not sizes:
        raise UserError(f"There is no [MASK] in {text[:60]!r}. Put one for each missing piece.")
    *before, last = _BLANK.split(text)
    first, *others = [*(part.rstrip(" ") for part in before), last]  # A mask takes its space.
    parts, spans = tokenizer.encode([first]), []
    end = 1 + len(parts[0])
    for size, following in zip(sizes, tokenizer.encode_continuations(others), strict=True):
        spans.append(range(end, end + size))
        parts += [np.full(size, tokenizer.special.mask, np.int32), following]
        end += size + len(following)
    return template.frame(np.concatenate(parts)), spans


def _most_likely(
    log_probabilities: Float[np.ndarray, "pieces vocab"], tokenizer: Tokenizer, top_k: int
) -> list[Candidate]:
    """The heads score each piece on its own, so a beam of `top_k` finds the exact best."""
    beam: list[tuple[float, list[int]]] = [(0.0, [])]
    for scores in log_probabilities:
        ranked = np.argsort(-scores, kind="stable")[: top_k + len(tokenizer.special)].tolist()
        pieces = [piece for piece in ranked if piece not in tokenizer.special]
        # The nth candidate with the mth piece is beaten by n * m - 1 other pairs.
        longer = [
            (total + float(scores[piece]), [*ids, piece])
            for rank, (total, ids) in enumerate(beam, 1)
            for piece in pieces[: top_k // rank]
        ]
        beam = sorted(longer, reverse=True)[:top_k]
    return [Candidate(tokenizer.decode(ids), float(np.exp(total))) for total, ids in beam]
