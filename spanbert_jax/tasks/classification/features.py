"""Turns a text or a pair of texts of any length into inputs for the encoder."""

import math

import numpy as np

from spanbert_jax.document import Document, Documents
from spanbert_jax.runtime.console import format_count
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification.labels import ClassifierState, soft_targets_of, targets_of
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tokenizers.base import Ids


def encode_texts(
    documents: Documents, context: Context[ClassifierState], with_targets: bool, *, truncate: bool
) -> list[Features]:
    """Tokenise each text or pair of texts into one or more inputs for the encoder.

    The gold label's targets are also kept beside the inputs, so that `decode` can compute the loss.

    Args:
      documents: The texts or pairs of texts.
      context: The config, the tokenizer and the model's labels.
      with_targets: Whether the documents are labelled and their inputs need targets.
      truncate: Whether to cut a text that is too long for one input. Otherwise it is divided into
        windows.
    """
    max_length, template = context.config.data.max_length, context.template
    all_texts = [text for document in documents for text in document.texts]
    all_ids = iter(context.tokenizer.encode(all_texts))
    all_features, cut_count = [], 0
    for document in documents:
        _check_number_of_texts(document, context.state)
        texts = [next(all_ids) for _ in document.texts]
        capacity = template.max_text_tokens(max_length, len(texts))
        if truncate and sum(map(len, texts)) > capacity:
            cut_count += 1
            texts = _truncate_longest_first(texts, capacity)
        targets = targets_of(document, context.state) if with_targets else ()
        is_soft = with_targets and context.config.train.soft_labels and context.state.labels
        learnt = soft_targets_of(document, context.state) if is_soft else targets
        inputs = [
            template.frame(*window)._replace(targets=learnt)
            for window in split_into_windows(texts, capacity)
        ]
        all_features.append(Features(inputs, targets))
    if cut_count:
        context.warn(
            f"Cut {cut_count:,} of {format_count(len(documents), 'example')} to {max_length} "
            "tokens. "
            "Raise data.max_length to keep more of them."
        )
    return all_features


def split_into_windows(texts: list[Ids], capacity: int) -> list[list[Ids]]:
    """Divide one text or two into windows of equal size, each with at most `capacity` tokens.

    Every token is in some window. If one text of a pair is short, each window has all of it.
    """
    sizes = list(map(len, texts))
    if sum(sizes) <= capacity:
        return [texts]
    stays_whole = [len(texts) > 1 and size <= capacity // 2 for size in sizes]
    repeated_size = sum(size for size, whole in zip(sizes, stays_whole, strict=True) if whole)
    # If both texts are divided, each one's part may be rounded up, which takes one more token.
    free_size = max(capacity - repeated_size - (stays_whole.count(False) - 1), 1)
    window_count = math.ceil((sum(sizes) - repeated_size) / free_size)
    parts = (
        [text] * window_count if whole else np.array_split(text, window_count)
        for text, whole in zip(texts, stays_whole, strict=True)
    )
    return [list(window) for window in zip(*parts, strict=True)]


def _check_number_of_texts(document: Document, state: ClassifierState) -> None:
    """Refuse a single text for a model of pairs, and a pair for a model of single texts."""
    if state.texts == 1 and len(document.texts) == 2:
        raise UserError(
            f"{document.location}: this model takes single texts. Leave out the second text."
        )
    if state.texts == 2 and len(document.texts) == 1:
        raise UserError(
            f"{document.location}: this model takes pairs of texts. Name the second "
            "column of your table with classification.pair_column or, in Python, pass the argument "
            "`pairs`."
        )


def _truncate_longest_first(texts: list[Ids], capacity: int) -> list[Ids]:
    """Shorten one text or two to `capacity` tokens in all, taking from the longer one first."""
    if len(texts) == 1:
        return [texts[0][:capacity]]
    first, second = texts
    first = first[: max(capacity - len(second), (capacity + 1) // 2)]
    return [first, second[: capacity - len(first)]]
