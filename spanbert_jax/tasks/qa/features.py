"""Turns a question and a passage of any length into `[CLS] question [SEP] window [SEP]` inputs."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int32

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.answers import some_of
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.tasks.finetuning.parts import Context, Features
from spanbert_jax.tokenizers.base import Tokenized, Tokenizer
from spanbert_jax.tokenizers.template import Input, Template

_PASSAGES_PER_CALL = 256
# An answer that occurs just once this close to its offset has only slipped.
_NEARBY_CHARACTERS = 10


class PassageWindow(NamedTuple):
    """The targets are the answer's first and last token, or else [CLS]."""

    input: Input
    offsets: Int32[np.ndarray, "pieces 2"]  # Of the passage's pieces in this window.

    @property
    def tokens(self) -> slice:
        return slice(self.input.second_text, -1)


@dataclasses.dataclass(frozen=True)
class QaState:
    null_threshold: float | None = None  # None for a model that always answers.


def learn(
    questions: Documents, context: Context[QaState], tokenizer: Tokenizer
) -> tuple[QaState, Tokenizer]:
    return QaState(None if all(x.answers for x in questions) else 0.0), tokenizer


def encode(
    questions: Documents, context: Context[QaState], tokenizer: Tokenizer, with_targets: bool
) -> list[Features]:
    """The layout is the windows. An empty question or passage has none."""
    config, template = context.config, context.template(tokenizer)
    contexts = list(dict.fromkeys(question.text for question in questions))
    passages: dict[str, Tokenized] = {}
    for first in range(0, len(contexts), _PASSAGES_PER_CALL):
        some = contexts[first : first + _PASSAGES_PER_CALL]
        passages.update(zip(some, tokenizer.encode_with_offsets(some), strict=True))

    half = template.room(config.data.max_length, texts=2) // 2
    longest = max(1, min(config.qa.max_question_length, half))
    asked = tokenizer.encode([question.question for question in questions])
    if cut := sum(len(ids) > longest for ids in asked):
        context.warn(
            f"Cut {counted(cut, 'question')} to {longest} pieces (qa.max_question_length)."
        )
    windows = (
        list(_windows(ids[:longest], passages[x.text], answer_span(x), template, config))
        for x, ids in zip(questions, asked, strict=True)
    )
    return [Features([window.input for window in each], each) for each in windows]


def training_inputs(questions: Documents, features: list[Features]) -> list[Input]:
    """Leaves out the questions that cannot be learnt from, and says which."""
    inputs, moved, lost, empty = [], [], [], []
    for question, each in zip(questions, features, strict=True):
        span = answer_span(question)
        if not each.inputs:
            empty.append(question.id)
        elif question.answers and span is None:
            lost.append(question.id)
        else:
            inputs += each.inputs
            if span and span[0] not in [start for start, _ in question.located]:
                moved.append(question.id)
    for ids, what in [
        (moved, "Realigned the answers of {}, which were not at their offsets"),
        (lost, "Left out {} whose answer is not at its offset, nor just once in the passage"),
        (empty, "Left out {} with an empty question or passage"),
    ]:
        if ids:
            log.warning(f"{what.format(counted(len(ids), 'question'))}: {some_of(ids, 50)}.")
    return inputs


def answer_span(question: Document) -> tuple[int, int] | None:
    """The characters to train on. An answer that is not at its offset is sought in the passage."""
    context = question.text
    located = [(start, text) for start, text in question.located if text.strip()]
    for start, text in located:
        if start >= 0 and context.startswith(text, start):
            return start, start + len(text)
    for start, text in located:
        text = text.strip()
        nearby = max(start - _NEARBY_CHARACTERS, 0), start + len(text) + _NEARBY_CHARACTERS
        for low, high in (nearby, (0, len(context))):
            if (found := context.find(text, low, high)) == context.rfind(text, low, high) >= 0:
                return found, found + len(text)
    return None


def _windows(
    asked: np.ndarray,
    passage: Tokenized,
    span: tuple[int, int] | None,
    template: Template,
    config: Config,
) -> Iterator[PassageWindow]:
    if not len(asked) or not len(passage.ids):
        return
    starts, ends = passage.offsets.T
    answer = np.flatnonzero((ends > span[0]) & (starts < span[1])) if span else starts[:0]
    room = template.room(config.data.max_length, texts=2) - len(asked)
    # Windows that were as far apart as they are long would cut answers in two.
    stride = config.qa.stride if config.qa.stride < room else max(room // 2, 1)
    for first in range(0, max(len(passage.ids) - room, 0) + stride, stride):
        each = template.frame(asked, passage.ids[first : first + room])
        shift = template.second_start(asked) - first
        is_inside = len(answer) and first <= answer[0] and answer[-1] < first + room
        targets = (int(answer[0]) + shift, int(answer[-1]) + shift) if is_inside else (0, 0)
        yield PassageWindow(each._replace(targets=targets), passage.offsets[first : first + room])
