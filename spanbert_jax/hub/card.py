"""The model card of an export. Its examples run as they stand, once FOLDER is set."""

import json

from spanbert_jax.config.registry import TASKS
from spanbert_jax.hub.mapping import mapping_of, state_of
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.tasks.hub_mapping import EXAMPLE_TEXT, HubMapping

_CARD = """---
library_name: {library}{base_field}
tags:
- spanbert
---

# {title}
{unfinished}
An encoder with {model.num_layers} layers, {model.hidden_size} wide,
for {pieces:,} pieces and up to {model.max_positions} tokens{based_on}.
Exported by spanbert-jax, an implementation of [SpanBERT](https://arxiv.org/abs/1907.10529).

{note}

```python
import spanbert_jax

model = spanbert_jax.load(FOLDER{config})
print(model.{call})
```
{transformers}
The licences of the training data, and of any weights that it started from, apply to this model.
"""
_UNFINISHED_RUN = """
**This model's training is not finished.** It is from step {:,} of a run of {:,} steps.
"""
_TRANSFORMERS = """
{introduction}

```python
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER)
model = {auto_class}.from_pretrained(FOLDER)
print(model(**tokenizer({texts}, return_tensors="pt"))[0])
```
"""


def card(model: Pretrained, title: str, note: str, auto_class: str | None) -> str:
    """`auto_class` is the one that opens the folder in transformers, if any does."""
    base, is_ours = model.origin.get("base_model"), model.config.task in TASKS.our_names()
    mapping = mapping_of(model.config.task) if is_ours else HubMapping()
    state, transformers = state_of(model) if is_ours else None, ""
    is_bare = auto_class == "AutoModel"
    if auto_class:
        texts = (EXAMPLE_TEXT,) if is_bare else mapping.example_texts(state)
        transformers = _TRANSFORMERS.format(
            introduction="transformers runs the encoder alone:"
            if is_bare
            else "transformers gives the logits. Write the input as here, with any markers:",
            auto_class=auto_class,
            texts=", ".join(map(json.dumps, texts)),
        )
    has_lost_head = is_bare and model.config.task != TASKS.default
    return _CARD.format(
        library="transformers" if auto_class and not has_lost_head else "spanbert-jax",
        base_field=f"\nbase_model: {base}" if base else "",
        title=title,
        unfinished=_UNFINISHED_RUN.format(*model.unfinished) if model.unfinished else "",
        model=model.config.model,
        pieces=len(model.tokenizer.pieces),
        based_on=f", based on `{base}`" if base else "",
        note=note,
        config="" if is_ours else ", config=THE_FILE_OF_ITS_TASK",
        call=mapping.example_call(state),
        transformers=transformers,
    )
