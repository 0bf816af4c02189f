"""Classifies the relation of two entities: typed ones become placeholders, others get markers."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from spanbert_jax.data import tables
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.finetuning.classifier import Classifying
from spanbert_jax.tasks.finetuning.examples import (
    match_answers,
    read_answer_table,
    write_answer_table,
)
from spanbert_jax.tasks.finetuning.files import DataFile
from spanbert_jax.tasks.finetuning.labels import known_label, marks_of_no_label
from spanbert_jax.tasks.relation.benchmarks import (
    LABELS,
    TACRED_PLACEHOLDERS,
    negative_labels,
    relation_metrics,
)
from spanbert_jax.tasks.relation.formats import (
    FORMATS,
    Entity,
    Statement,
    from_marked,
    read_statements,
)
from spanbert_jax.tokenizers.base import Ids, Tokenizer
from spanbert_jax.tokenizers.spacing import spaces_before
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.job import Metrics

_PARTS = 5  # Of a sentence with two entities.


class RelationExtraction(Classifying[Statement]):
    """The metadata has `labels`, and the id of each placeholder or marker in `placeholders`.

    With `running_text`, words get the pieces that they have in a sentence.
    """

    formats = FORMATS

    def from_text(self, texts: tuple[str, ...], location: str) -> Statement:
        if len(texts) > 1:
            raise UserError("A relation model takes single texts. Leave out `pairs`.")
        return from_marked(texts[0], location, location)

    def lasting_metadata(self) -> Metadata:
        return self.metadata

    def parse(self, file: DataFile) -> Iterable[Statement]:
        statements = list(read_statements(file, self.config.relation))
        marks = marks_of_no_label({x.label for x in statements if x.label})
        marks -= {*self.metadata.get("labels", ()), self.config.relation.negative_label}
        return [dataclasses.replace(x, label=None) if x.label in marks else x for x in statements]

    def learn(self, examples: Sequence[Statement], tokenizer: Tokenizer) -> Tokenizer:
        official = LABELS[examples[0].benchmark]
        labels = sorted({example.label or "" for example in examples})
        if all(known_label(label, official) for label in labels):
            labels = official
        if len(labels) < 2:
            raise UserError(f"data.train has only the label {labels[0]}. Add examples of another.")
        if negatives := self._negatives(labels):
            log.info(f"The label that means no relation, and earns no F1: {', '.join(negatives)}.")
        else:
            log.info("No label means no relation. If one does, set relation.negative_label.")
        names = {
            name
            for x in examples
            for role, entity in _entities(x)
            for name in _tokens_for(role, entity)
        }
        if names <= set(TACRED_PLACEHOLDERS):
            names = set(TACRED_PLACEHOLDERS)
        tokenizer = tokenizer.with_controls(sorted(names))
        self.metadata.setdefault("running_text", True)
        self.metadata.update(
            labels=labels, placeholders={x: tokenizer.pieces.index(x) for x in sorted(names)}
        )
        return tokenizer

    def check(self, examples: Sequence[Statement]) -> None:
        super().check(examples)
        for example in examples:
            for role, entity in _entities(example):
                self._ids_for(role, entity, example.location)

    def windows(self, examples: Sequence[Statement], tokenizer: Tokenizer) -> list[list[Input]]:
        texts = [text for example in examples for text in self._parts(example)]
        encoded = iter(tokenizer.encode(texts))
        if self.metadata["running_text"]:
            # Only what begins a sentence is encoded as the beginning of a text.
            rest = tokenizer.encode_continuations(texts)
            is_first = [not "".join(texts[n - n % _PARTS : n]) for n in range(len(texts))]
            encoded = (
                a if first else b for a, b, first in zip(encoded, rest, is_first, strict=True)
            )

        template, inputs, cut = self.architecture.template(tokenizer), [], 0
        for example in examples:
            parts = [next(encoded)]
            for role, entity in _entities(example):
                words, ids = next(encoded), self._ids_for(role, entity, example.location)
                parts += [
                    ids if entity.type else np.concatenate([ids[:1], words, ids[1:]]),
                    next(encoded),
                ]
            room = template.room(self.config.data.max_length)
            cut += sum(map(len, parts)) > room
            inputs.append([template.frame(_around_entities(parts, room, example.location))])
        if cut:
            log.warning(
                f"Cut {cut:,} of {counted(len(examples), 'sentence')} to data.max_length "
                f"({self.config.data.max_length} pieces), keeping the words nearest the entities."
            )
        return inputs

    def shown(self, example: Statement) -> dict[str, str]:
        text, roles = example.text, {"subject": example.subject, "object": example.object}
        return {"text": text, **{role: text[x.start : x.end] for role, x in roles.items()}}

    def main_metric(self) -> str:
        return "f1"

    def metrics(self, examples: Sequence[Statement], answers: list[str]) -> Metrics:
        benchmark = examples[0].benchmark
        own = sorted({example.label or "" for example in examples})
        known = self.metadata.get("labels") or [*LABELS[benchmark], *own]
        gold, predicted = (
            [known_label(label, known) or label for label in labels]
            for labels in ([example.label or "" for example in examples], answers)
        )
        negatives = self._negatives({*self.metadata.get("labels", ()), *gold}, predicted)
        return relation_metrics(gold, predicted, benchmark, negatives)

    def write_answers(
        self, path: storage.Path, examples: Sequence[Statement], answers: list[str]
    ) -> None:
        """SemEval's scorer reads an id and a label on each line, and TACRED's just a label."""
        if tables.is_table(path):
            write_answer_table(path, examples, answers)
            return
        lines = (
            f"{example.id}\t{answer}\n" if example.benchmark == "semeval" else f"{answer}\n"
            for example, answer in zip(examples, answers, strict=True)
        )
        storage.write_bytes(path, "".join(lines).encode())

    def read_answers(self, path: storage.Path, examples: Sequence[Statement]) -> list[str]:
        if re.match(r"index[,\t]prediction\s", text_files.read_beginning(path)):
            return match_answers(path, (row[1:] for row in read_answer_table(path)), examples)
        lines = [
            (number, line.strip()) for number, line in text_files.read_lines(path) if line.strip()
        ]
        official, gold = (
            LABELS[examples[0].benchmark],
            {example.label for example in examples if example.label},
        )
        is_official = all(known_label(label, official) for label in gold)
        pairs = []
        for number, line in lines:
            numbered = "\t" in line or examples[0].benchmark == "semeval"
            *key, label = line.split("\t" if "\t" in line else None, 1) if numbered else [line]
            if is_official and not known_label(label, official):
                raise UserError(f"{path}, line {number}: {label!r} is not a label. Correct it.")
            pairs.append(("".join(key), label))
        if any(key for key, _ in pairs):
            return match_answers(path, pairs, examples)
        if len(pairs) != len(examples):
            raise UserError(
                f"{path} has {counted(len(pairs), 'label')} for "
                f"{counted(len(examples), 'example')}. Predict on the gold file itself."
            )
        return [label for _, label in pairs]

    def _negatives(self, labels: Collection[str], predicted: Collection[str] = ()) -> list[str]:
        chosen, both = self.config.relation.negative_label, {*labels, *predicted}
        if chosen != "auto":
            return negative_labels(both, chosen)
        return negative_labels(labels, chosen) or negative_labels(both, chosen)

    def _parts(self, example: Statement) -> list[str]:
        """What comes before, in, between, in and after the entities."""
        text, edges = example.text, [edge for _, x in _entities(example) for edge in x[:2]]
        if not self.metadata["running_text"]:
            return [text[start:end] for start, end in itertools.pairwise([0, *edges, None])]
        letters = list(text)
        if example.is_tokenised:
            words = text.split(" ")
            starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
            for start, has_space in zip(starts, spaces_before(words), strict=False):
                letters[start - 1] *= has_space or not start
        # A space belongs to the word after it.
        edges = [len(text[:edge].rstrip(" ")) for edge in edges]
        return ["".join(letters[start:end]) for start, end in itertools.pairwise([0, *edges, None])]

    def _ids_for(self, role: str, entity: Entity, location: str) -> Ids:
        known, names = self.metadata["placeholders"], _tokens_for(role, entity)
        if names[0] not in known:
            raise UserError(
                f"{location}: the model has no token {names[0]}. It was trained with "
                f"{' '.join(known)}; give the entity one of those types (<e1 type=PERSON> in a "
                "string), or none for markers."
            )
        return np.array([known[name] for name in names], np.int32)


def _entities(example: Statement) -> list[tuple[str, Entity]]:
    """From left to right."""
    return sorted(
        [("SUBJ", example.subject), ("OBJ", example.object)], key=lambda pair: pair[1].start
    )


def _tokens_for(role: str, entity: Entity) -> list[str]:
    return [f"[{role}-{entity.type.upper()}]"] if entity.type else [f"[{role}]", f"[/{role}]"]


def _around_entities(parts: list[Ids], room: int, location: str) -> Ids:
    """`parts` alternate between context and entity. The context farthest from both goes first."""
    ids = np.concatenate(parts)
    if len(ids) <= room:
        return ids
    if len(parts[1]) + len(parts[3]) > room:
        raise UserError(
            f"{location}: the entities alone are longer than data.max_length. Raise it."
        )
    before, first, between, second, after = (np.arange(1, len(part) + 1) for part in parts)
    distances = np.concatenate(
        [before[::-1], 0 * first, np.minimum(between, between[::-1]), 0 * second, after]
    )
    return ids[np.sort(np.argsort(distances, kind="stable")[:room])]
