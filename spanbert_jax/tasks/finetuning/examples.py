"""Examples, and what is done with any task's: holding out, matching answers, finding overlaps."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from spanbert_jax.data import tables
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Example:
    id: str
    location: str  # Its file and line, for messages.

    @property
    def content(self) -> Hashable:
        """All that the model is given."""
        return self.id

    @property
    def gold(self) -> Any:
        """The right answer, or None if the example is unlabelled."""

    @property
    def group(self) -> str:
        """Examples of one group are held out together."""
        return self.id


E = TypeVar("E", bound=Example)


def check_unique_ids(examples: Iterable[Example]) -> None:
    seen: dict[str, Example] = {}
    for example in examples:
        if (first := seen.setdefault(example.id, example)) is not example:
            raise UserError(
                f"{example.location}: duplicate id {example.id!r}, first used at {first.location}. "
                "Give each example its own."
            )


def split_off(
    examples: Sequence[E], share: float, group_of: Callable[[E], str]
) -> tuple[list[E], list[E]]:
    """A share of the groups and the rest, chosen by hash: the same for any seed and any order."""
    groups = sorted(
        {group_of(x) for x in examples}, key=lambda g: hashlib.sha256(g.encode()).digest()
    )
    chosen = set(groups[: max(1, round(share * len(groups)))])
    return [x for x in examples if group_of(x) in chosen], [
        x for x in examples if group_of(x) not in chosen
    ]


def match_answers(
    path: storage.Path, answers: Iterable[tuple[str, Any]], examples: Sequence[Example]
) -> list[Any]:
    """Orders (id, answer) pairs as the examples are. Each labelled example needs one."""
    by_id: dict[str, Any] = {}
    for key, answer in answers:
        if key in by_id:
            raise UserError(f"{path}: duplicate id {key!r}. Keep one prediction for it.")
        by_id[key] = answer
    ids = {example.id for example in examples}
    needed = {example.id for example in examples if example.gold is not None}
    for problem, odd in [
        ("no prediction for", needed - by_id.keys()),
        ("no gold example for", by_id.keys() - ids),
    ]:
        if odd:
            raise UserError(f"{path}: {problem} {some_of(odd)}. Predict on the gold file itself.")
    return [by_id.get(example.id) for example in examples]


def some_of(ids: Iterable[str], most: int = 10) -> str:
    listed = sorted(ids)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return f"id{'s' * (len(listed) > 1)} {', '.join(listed[:most])}{more}"


def warn_of_overlap(train: Sequence[Example], valid: Sequence[Example]) -> None:
    seen = {example.content: example for example in train}
    if both := [example for example in valid if example.content in seen]:
        log.warning(
            f"{len(both):,} of {counted(len(valid), 'validation example')} also stand in "
            f"data.train, which flatters the scores. The first is {both[0].location}, at "
            f"{seen[both[0].content].location}."
        )


def digest_of(examples: Sequence[Example]) -> str:
    described = json.dumps([[example.content, example.gold] for example in examples])
    return hashlib.sha256(described.encode()).hexdigest()


def write_answer_table(path: storage.Path, examples: Sequence[Example], answers: list[str]) -> None:
    rows = zip((example.id for example in examples), answers, strict=True)
    tables.write_rows(path, [("index", "prediction"), *rows])  # As GLUE's server wants it.


def read_answer_table(path: storage.Path) -> list[tuple[int, str, str]]:
    """Each row's line, id and answer."""
    rows = list(tables.read_rows(path))
    if len(rows[0][1]) != 2:
        raise UserError(f"{path} must have two columns, index and prediction.")
    if rows[0][1][0].strip().lower() in ("index", "id", "idx"):
        del rows[0]
    return [
        (line, tables.unguarded(key.strip()), tables.unguarded(answer.strip()))
        for line, (key, answer) in rows
    ]
