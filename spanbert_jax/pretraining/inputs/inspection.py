"""`spanbert inspect` for pre-training: the sequences of a run's first steps, with their masks."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax

from spanbert_jax.config.schema import Config, MeshConfig
from spanbert_jax.data.sources import BUILTIN_CORPUS
from spanbert_jax.pretraining.inputs.corpus import Corpus, open_corpus
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.console import log
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.words import Style, join_tokens
from spanbert_jax.training.mesh import build_mesh
from spanbert_jax.training.sharded_step import Trainer

# For each kind of span: its ANSI background colour, and its brackets.
_HIGHLIGHTS = {
    "masked": (41, "[[", "]]"),
    "random": (45, "{{", "}}"),
    "unchanged": (42, "((", "))"),
    "answer": (44, "<<", ">>"),
}
_LEGENDS = {
    "masked": "hidden by the mask token",
    "random": "replaced by random tokens",
    "unchanged": "left unchanged",
    "answer": "the answer to the query",
}


def format_masked_sequences(
    config: Config, tokenizer: Tokenizer | None, as_json: bool
) -> Iterator[str]:
    """Yield a pre-training run's masked sequences endlessly, as highlighted text or as JSON."""
    if not config.data.train:
        log.info(f"No corpus is named, so this shows {BUILTIN_CORPUS}.")
        data = dataclasses.replace(config.data, train=(BUILTIN_CORPUS,))
        config = dataclasses.replace(config, data=data)
    corpus = open_corpus(config, hosts.cache_folder(config.cache_dir), tokenizer)
    examples = _masked_examples(config, corpus)
    if as_json:
        yield from map(json.dumps, examples)
        return
    colour = (sys.stdout.isatty() or "FORCE_COLOR" in os.environ) and "NO_COLOR" not in os.environ
    kinds = [kind for kind in _HIGHLIGHTS if kind != "answer" or config.objective.selection_weight]
    legend = ", ".join(_highlight(_LEGENDS[kind], kind, colour) for kind in kinds)
    log.info(f"The spans to predict are marked: {legend}.")
    for example in examples:
        yield _render(example, corpus.tokenizer, colour) + "\n"


def _masked_examples(config: Config, corpus: Corpus) -> Iterator[dict[str, Any]]:
    """Yield a dict for each training sequence, with its tokens before and after masking.

    The dict also has the masked spans and, if a question was generated for the sequence, the span
    of its answer.
    """
    mesh = build_mesh(MeshConfig(), jax.local_devices()[:1])
    # The added losses play no part in masking, and might have to load a model.
    objective = dataclasses.replace(config.objective, losses=(), anchor_weight=0)
    config = dataclasses.replace(config, objective=objective)
    trainer = Trainer(corpus.objective(config), config, mesh)
    vocabulary = corpus.tokenizer.vocabulary
    for step, batch in enumerate(corpus.batches(config, range(2**31), mesh)):
        masked, _ = jax.device_get(trainer.augment(config.seed, step, batch))
        spans, question = masked.spans, masked.question
        tokens = jax.device_get(batch["tokens"]) if question is None else question.tokens
        for index in range(config.train.batch_size):
            is_real, valid = masked.segment_ids[index] > 0, spans.valid[index]
            starts, ends = spans.span_starts[index][valid], spans.span_ends[index][valid]
            example: dict[str, Any] = {
                "tokens": [vocabulary[token] for token in tokens[index][is_real]],
                "inputs": [vocabulary[token] for token in spans.inputs[index][is_real]],
                "spans": sorted(set(zip(starts.tolist(), ends.tolist(), strict=True))),
            }
            if question is not None and question.is_asked[index]:
                first, last = question.answer[index].tolist()
                example["answer"] = first, last + 1
            yield example


def _render(example: dict[str, Any], tokenizer: Tokenizer, colour: bool) -> str:
    """Return a masked example's original text, with each span highlighted by what replaced it."""
    tokens, inputs, style = example["tokens"], example["inputs"], tokenizer.style
    answers = [example["answer"]] if "answer" in example else []
    parts, position = [], 0
    for start, end in sorted([*example["spans"], *answers]):
        text = _printable_text(tokens[start:end], style)
        if (start, end) in answers:
            kind = "answer"
        elif inputs[start] == tokenizer.vocabulary[tokenizer.special.mask]:
            kind = "masked"
        elif inputs[start:end] == tokens[start:end]:
            kind = "unchanged"
        else:
            kind = "random"
            text += " -> " + _printable_text(inputs[start:end], style).strip()
        parts.append(_printable_text(tokens[position:start], style))
        parts.append(" " if text.startswith(" ") else "")
        parts.append(_highlight(text.strip(), kind, colour))
        position = end
    return "".join([*parts, _printable_text(tokens[position:], style)]).strip()


def _printable_text(tokens: list[str], style: Style) -> str:
    """Join tokens into text, and escape its control characters so that a terminal ignores them."""
    text = join_tokens(tokens, style)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _highlight(text: str, kind: str, colour: bool) -> str:
    """Put a span's text in brackets, and give it an ANSI colour too if `colour` is true.

    `kind` selects the colour and the brackets. It is "masked", "random", "unchanged" or "answer".
    """
    code, opening, closing = _HIGHLIGHTS[kind]
    marked = f"{opening}{text}{closing}"
    return f"\x1b[97;{code}m{marked}\x1b[0m" if colour else marked
