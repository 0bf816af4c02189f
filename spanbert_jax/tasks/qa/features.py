"""Turns a question and a passage of any length into `[CLS] question [SEP] window [SEP]` inputs."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int32

from spanbert_jax.document import Document, Documents, Edges
from spanbert_jax.formats.answers import list_ids
from spanbert_jax.runtime.console import format_count
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tokenizers.base import Ids, Tokenized, Tokenizer
from spanbert_jax.tokenizers.template import Input

_PASSAGES_PER_CALL = 256
# An answer that occurs just once within this many characters of its offset is taken to be meant.
_NEARBY_CHARACTERS = 10
# The limit on an answer's length covers this fraction of the training answers.
_COVERED_ANSWERS = 0.995
_MAX_IDS_SHOWN = 50


@dataclasses.dataclass(frozen=True)
class QaState:
    """The metadata of a question answering model.

    Attributes:
      null_threshold: The model gives no answer if [CLS] outscores the best span by more than this.
        It is None for a model that always answers.
      max_answer_length: The longest answer in tokens, unless `qa.max_answer_length` is set.
    """

    null_threshold: float | None = None
    max_answer_length: int = 30


class PassageWindow(NamedTuple):
    """One input for a question, which holds the question and a stretch of its passage.

    Attributes:
      input: The input. Its targets are the answer's first and last token, or the position of [CLS]
        if the window does not hold the whole answer.
      offsets: The characters in the passage of each of the window's passage tokens.
    """

    input: Input
    offsets: Int32[np.ndarray, "tokens 2"]

    @property
    def tokens(self) -> slice:
        """The positions of the passage's tokens within the input."""
        return slice(self.input.second_text, -1)


def learn_state(questions: Documents, context: Context[QaState]) -> QaState:
    """Return the metadata that follows from the training questions."""
    answers = [question.answers[0] for question in questions if question.answers]
    # Within a passage, an answer usually follows a space, which byte-level tokenizers encode.
    lengths = [len(ids) for ids in context.tokenizer.encode([f" {text}" for text in answers])]
    usual_length = int(np.quantile(lengths or [0], _COVERED_ANSWERS, method="higher"))
    return QaState(
        null_threshold=None if len(answers) == len(questions) else 0.0,
        max_answer_length=max(usual_length, QaState.max_answer_length),
    )


def max_answer_length(context: Context[QaState]) -> int:
    """Return the length, in tokens, of the longest answer that the model can give."""
    return context.config.qa.max_answer_length or context.state.max_answer_length


def encode_questions(
    questions: Documents, context: Context[QaState], with_targets: bool
) -> list[Features]:
    """Return each question's inputs, and the passage windows that `decode` needs.

    An empty question or passage has no windows. With `with_targets`, this also warns of the
    questions that cannot be learnt from or answered correctly.
    """
    passages = _tokenize_passages(questions, context.tokenizer)
    all_features = []
    for question, question_ids in zip(
        questions, _tokenize_questions(questions, context), strict=True
    ):
        span = answer_span(question)
        windows = list(_windows(question_ids, passages[question.text], span, context))
        is_answer_lost = bool(question.answers) and span is None
        inputs = [window.input for window in windows]
        all_features.append(Features(inputs, windows, is_trainable=not is_answer_lost))
    if with_targets:
        _warn_of_unusable_answers(questions, all_features, passages, context)
    return all_features


def answer_span(question: Document) -> Edges | None:
    """Return the characters of the gold answer to train on, or None if it cannot be located.

    An answer that is not at its stated offset is accepted if it occurs exactly once near that
    offset, or else exactly once in the whole passage.
    """
    passage = question.text
    answers = [(start, text) for start, text in question.located_answers if text.strip()]
    for start, text in answers:
        if start >= 0 and passage.startswith(text, start):
            return start, start + len(text)
    for start, text in answers:
        text = text.strip()
        nearby = max(start - _NEARBY_CHARACTERS, 0), start + len(text) + _NEARBY_CHARACTERS
        for low, high in (nearby, (0, len(passage))):
            found = passage.find(text, low, high)
            if found >= 0 and found == passage.rfind(text, low, high):
                return found, found + len(text)
    return None


def _tokenize_passages(questions: Documents, tokenizer: Tokenizer) -> dict[str, Tokenized]:
    """Return the tokens of each distinct passage, by its text."""
    texts = list(dict.fromkeys(question.text for question in questions))
    passages: dict[str, Tokenized] = {}
    for first in range(0, len(texts), _PASSAGES_PER_CALL):
        batch = texts[first : first + _PASSAGES_PER_CALL]
        passages.update(zip(batch, tokenizer.encode_with_offsets(batch), strict=True))
    return passages


def _tokenize_questions(questions: Documents, context: Context[QaState]) -> list[Ids]:
    """Return each question's token ids. A question is cut if it fills over half an input."""
    config = context.config
    half = max(context.template.max_text_tokens(config.data.max_length, texts=2) // 2, 1)
    limit = min(config.qa.max_question_length or half, half)
    all_ids = context.tokenizer.encode([question.question for question in questions])
    if cut_count := sum(len(ids) > limit for ids in all_ids):
        key = "data.max_length" if limit == half else "qa.max_question_length"
        context.warn(
            f"Cut {format_count(cut_count, 'question')} to {limit} tokens. Raise {key} to keep "
            "more."
        )
    return [ids[:limit] for ids in all_ids]


def _answer_tokens(passage: Tokenized, span: Edges | None) -> Int32[np.ndarray, " tokens"]:
    """Return the indices of the passage's tokens that overlap the answer's characters."""
    starts, ends = passage.offsets.T
    return np.flatnonzero((ends > span[0]) & (starts < span[1])) if span else starts[:0]


def _windows(
    question_ids: Ids, passage: Tokenized, span: Edges | None, context: Context[QaState]
) -> Iterator[PassageWindow]:
    """Yield overlapping windows that together cover the passage."""
    if not len(question_ids) or not len(passage.ids):
        return
    config, template = context.config, context.template
    answer = _answer_tokens(passage, span)
    size = template.max_text_tokens(config.data.max_length, texts=2) - len(question_ids)
    # Windows that did not overlap would cut some answers in two.
    stride = config.qa.stride if config.qa.stride < size else max(size // 2, 1)
    for first in range(0, max(len(passage.ids) - size, 0) + stride, stride):
        targets = (0, 0)
        if len(answer) and first <= answer[0] and answer[-1] < first + size:
            shift = template.second_start(question_ids) - first
            targets = (int(answer[0]) + shift, int(answer[-1]) + shift)
        model_input = template.frame(question_ids, passage.ids[first : first + size])
        yield PassageWindow(
            model_input._replace(targets=targets), passage.offsets[first : first + size]
        )


def _warn_of_unusable_answers(
    questions: Documents,
    all_features: list[Features],
    passages: dict[str, Tokenized],
    context: Context[QaState],
) -> None:
    """Count and name the questions whose gold answer was moved, is lost or is too long to give."""
    limit = max_answer_length(context)
    moved, lost, empty, too_long = [], [], [], []
    for question, features in zip(questions, all_features, strict=True):
        span = answer_span(question)
        if not features.inputs:
            empty.append(question.id)
        elif not features.is_trainable:
            lost.append(question.id)
        elif span:
            if span[0] not in [start for start, _ in question.located_answers]:
                moved.append(question.id)
            if len(_answer_tokens(passages[question.text], span)) > limit:
                too_long.append(question.id)
    messages = {
        "Realigned the answers of {}, which were not at their stated offsets": moved,
        "Cannot learn from {} whose answer is neither at its offset nor in the passage exactly "
        "once": lost,
        "Cannot learn from {} with an empty question or passage": empty,
        f"The answers of {{}} are longer than the {limit} tokens that the model can give. Raise "
        "qa.max_answer_length to allow them": too_long,
    }
    for message, ids in messages.items():
        if ids:
            count = format_count(len(ids), "question")
            context.warn(f"{message.format(count)}: {list_ids(ids, _MAX_IDS_SHOWN)}.")
