"""Text that repeats, kept as one code an entry however many batches it comes in."""

import numpy as np
import polars as pl


def coded_text() -> pl.Categorical:
    """A type with codes of its own, so that they stay small and go when its columns do."""
    return pl.Categorical(pl.Categories.random())


def numbered(parts: list[pl.Series]) -> tuple[pl.Series, np.ndarray]:
    """The distinct ids of categorical batches, in order of first appearance, and each entry's place."""
    whole = pl.concat(parts)
    distinct = whole.unique(maintain_order=True)
    codes = distinct.to_physical().to_numpy()
    places = np.empty(codes.max() + 1, np.int32)
    places[codes] = np.arange(len(codes))
    numbers, start = np.empty(len(whole), np.int32), 0
    for part in parts:
        places.take(part.to_physical().to_numpy(), out=numbers[start : start + len(part)], mode="clip")
        start += len(part)
    return distinct.cast(pl.String).rename("id"), numbers
