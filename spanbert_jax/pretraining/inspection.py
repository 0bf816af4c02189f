"""`spanbert inspect`: the rows of a run's first steps, with that run's masks."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax

from spanbert_jax.config.schema import Config, MeshConfig
from spanbert_jax.data.sources import BUILTIN_CORPUS
from spanbert_jax.pretraining.corpus import Corpus, open_corpus
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.console import log
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.words import Style, join_pieces
from spanbert_jax.training.mesh import build_mesh
from spanbert_jax.training.step import Trainer

# For each fate of a span: its ANSI colour, and its brackets where there is no colour.
_MARKS = {
    "masked": (41, "[[", "]]"),
    "random": (45, "{{", "}}"),
    "unchanged": (42, "((", "))"),
    "answer": (44, "<<", ">>"),
}


def shown_rows(config: Config, tokenizer: Tokenizer | None, as_json: bool) -> Iterator[str]:
    if not config.data.train:
        log.info(f"No corpus is named, so this shows {BUILTIN_CORPUS}.")
        data = dataclasses.replace(config.data, train=(BUILTIN_CORPUS,))
        config = dataclasses.replace(config, data=data)
    corpus = open_corpus(config, hosts.cache_folder(config.cache_dir), tokenizer)
    tokenizer = corpus.tokenizer
    colour = (sys.stdout.isatty() or "FORCE_COLOR" in os.environ) and "NO_COLOR" not in os.environ
    if not as_json:
        fates = [x for x in _MARKS if x != "answer" or config.objective.selection_weight]
        log.info("Spans: " + " ".join(_marked(fate, fate, colour) for fate in fates))
    mask = tokenizer.pieces[tokenizer.special.mask]
    for row in _examples(config, corpus):
        yield json.dumps(row) if as_json else _render(row, tokenizer.style, mask, colour) + "\n"


def _examples(config: Config, corpus: Corpus) -> Iterator[dict[str, Any]]:
    mesh = build_mesh(MeshConfig(), jax.local_devices()[:1])
    trainer = Trainer(corpus.objective(config), config, mesh)
    pieces, size = corpus.tokenizer.pieces, config.train.batch_size
    for done, batch in enumerate(corpus.batches(config, range(2**31), mesh)):
        tokens, (masked, _) = jax.device_get(
            (batch["tokens"], trainer.augment(config.seed, done, batch))
        )
        question = masked.question
        tokens = tokens if question is None else question.tokens
        for row in range(size):
            real, valid = masked.segment_ids[row] > 0, masked.spans.valid[row]
            starts, ends = masked.spans.span_starts[row][valid], masked.spans.span_ends[row][valid]
            example: dict[str, Any] = {
                "tokens": [pieces[token] for token in tokens[row][real]],
                "inputs": [pieces[token] for token in masked.spans.inputs[row][real]],
                "spans": sorted(set(zip(starts.tolist(), ends.tolist(), strict=True))),
            }
            if question is not None and question.is_asked[row]:
                first, last = question.answer[row].tolist()
                example["answer"] = first, last + 1
            yield example


def _render(example: dict[str, Any], style: Style, mask: str, colour: bool) -> str:
    tokens, inputs = example["tokens"], example["inputs"]
    parts, shown = [], 0
    answers = [example["answer"]] if "answer" in example else []
    for start, end in sorted([*example["spans"], *answers]):
        fate = "unchanged" if inputs[start:end] == tokens[start:end] else "random"
        fate = "masked" if inputs[start] == mask else fate
        fate = "answer" if (start, end) in answers else fate
        text = _join(tokens[start:end], style)
        space = " " * text.startswith(" ")
        if fate == "random":
            text += " -> " + _join(inputs[start:end], style).strip()
        parts += [_join(tokens[shown:start], style), space, _marked(text.strip(), fate, colour)]
        shown = end
    return "".join([*parts, _join(tokens[shown:], style)]).strip()


def _join(pieces: list[str], style: Style) -> str:
    # The corpus must not be able to send escape codes to the terminal.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in join_pieces(pieces, style))


def _marked(text: str, fate: str, colour: bool) -> str:
    code, opening, closing = _MARKS[fate]
    return f"\x1b[97;{code}m{text}\x1b[0m" if colour else f"{opening}{text}{closing}"
