"""Extractive question answering."""

import dataclasses

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key


@dataclasses.dataclass(frozen=True, kw_only=True)
class QaConfig:
    stride: int = key(128, least=1, adjustable=True)
    max_question_length: int = key(64, least=1, adjustable=True)
    max_answer_length: int = key(30, least=1, adjustable=True)


TASKS.add(
    "qa",
    f"{__name__}.task:QuestionAnswering",
    sections={"qa": QaConfig},
    flags={"top-k": {"type": int, "metavar": "N", "help": "write the N best answers"}},
)
