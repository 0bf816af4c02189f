"""Writes the model card of an export, whose examples run once `FOLDER` has been defined."""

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
This is an encoder with {model.num_layers} layers of size {model.hidden_size}{based_on}.
Its vocabulary has {vocab_size:,} tokens, and it reads up to {model.max_positions} tokens at a time.
It was exported by spanbert-jax, an implementation of [SpanBERT](https://arxiv.org/abs/1907.10529).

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


def model_card(model: Pretrained, title: str, note: str, auto_class: str | None) -> str:
    """Return the text of an export's README.md.

    Args:
        model: The model that is being exported.
        title: The card's heading.
        note: The paragraph that introduces the example for this package.
        auto_class: The class that opens the export in transformers, or None if none does.
    """
    base = model.origin.get("base_model")
    is_built_in = model.config.task in TASKS.built_in_names()
    mapping = mapping_of(model.config.task) if is_built_in else HubMapping()
    state = state_of(model) if is_built_in else None
    is_encoder_only = auto_class == "AutoModel"
    transformers = ""
    if auto_class:
        if is_encoder_only:
            introduction = "transformers runs the encoder alone:"
        else:
            introduction = (
                "transformers gives the logits. Write the input as here, with any markers:"
            )
        texts = (EXAMPLE_TEXT,) if is_encoder_only else mapping.example_texts(state)
        transformers = _TRANSFORMERS.format(
            introduction=introduction,
            auto_class=auto_class,
            texts=", ".join(map(json.dumps, texts)),
        )
    has_lost_head = is_encoder_only and not model.config.is_pretraining
    return _CARD.format(
        library="transformers" if auto_class and not has_lost_head else "spanbert-jax",
        base_field=f"\nbase_model: {base}" if base else "",
        title=title,
        unfinished=_UNFINISHED_RUN.format(*model.unfinished) if model.unfinished else "",
        model=model.config.model,
        vocab_size=len(model.tokenizer.vocabulary),
        based_on=f", based on `{base}`" if base else "",
        note=note,
        config="" if is_built_in else ", config=THE_FILE_OF_ITS_TASK",
        call=mapping.example_call(state),
        transformers=transformers,
    )
