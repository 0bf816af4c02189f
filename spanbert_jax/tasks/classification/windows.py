"""Fits a text, or a pair of texts, into inputs that have room for so many pieces."""

import numpy as np

from spanbert_jax.tokenizers.base import Ids


def in_windows(texts: list[Ids], room: int) -> list[list[Ids]]:
    """Windows of equal size that hold every piece. Each has the whole of a short partner."""
    sizes = list(map(len, texts))
    if sum(sizes) <= room:
        return [texts]
    whole = [len(texts) > 1 and size <= room // 2 for size in sizes]
    kept = sum(size for size, is_whole in zip(sizes, whole, strict=True) if is_whole)
    # Where both texts are divided, the share of each may be rounded up.
    left = max(room - kept - (whole.count(False) - 1), 1)
    count = -(-(sum(sizes) - kept) // left)
    parts = (
        [text] * count if is_whole else np.array_split(text, count)
        for text, is_whole in zip(texts, whole, strict=True)
    )
    return list(map(list, zip(*parts, strict=True)))


def cut_longer_first(texts: list[Ids], room: int) -> list[Ids]:
    if len(texts) == 1:
        return [texts[0][:room]]
    first, second = texts
    first = first[: max(room - len(second), (room + 1) // 2)]
    return [first, second[: room - len(first)]]
