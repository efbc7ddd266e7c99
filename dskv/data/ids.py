"""Ids are text at the edge and row numbers everywhere else."""

import os
from collections.abc import Iterator, KeysView, ValuesView
from typing import Any

import numpy as np
import polars as pl

from dskv.data.arrays import as_array
from dskv.errors import InputError

AUDIO_SUFFIX = r"\.(sph|flac|wav)$"


def as_text(values: Any, what: str) -> pl.Series:
    """Ids or labels from any sequence, as a text column with no gaps."""
    if isinstance(values, KeysView | ValuesView | Iterator):
        values = list(values)
    if not isinstance(values, pl.Series | list):
        values = as_array(values, what)
        if values.ndim != 1:
            raise InputError(f"{what} must be a flat sequence, not of shape {values.shape}")
        values = values.tolist() if values.dtype.kind in "OT" else values
    if isinstance(values, list) and not set(map(type, values)) <= {str, int}:
        values = list(map(_plain, values))
    series = pl.Series(values, strict=False)
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise InputError(f"{what} must be a flat sequence of text, numbers or paths")
    if series.dtype.is_float():
        series = series.fill_nan(None)
    series = series.cast(pl.String).rename("id")
    if series.has_nulls():
        raise InputError(f"{what}: entry {series.is_null().arg_max()} is missing")
    return series


def _plain(value: Any) -> Any:
    """A path is its text. Among text, pandas and xarray mark a gap by NaN, which is no id."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if isinstance(value, float) and value != value else value


def row_numbers(count: int) -> pl.Series:
    """The ids of vectors that have none."""
    return pl.int_range(count, eager=True).cast(pl.String).rename("id")


def are_row_numbers(ids: pl.Series) -> bool:
    return ids[0] == "0" and ids.equals(row_numbers(len(ids)))


def require_unique(ids: pl.Series, origin: str) -> None:
    if ids.n_unique() != len(ids):
        repeated = ids.filter(~ids.is_first_distinct())[0]
        first, second = (ids == repeated).arg_true()[:2]
        raise InputError(
            f"{origin}: the id {repeated!r} appears twice (entries {first + 1} and {second + 1}); "
            "ids must be unique"
        )


def factorize(values: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct values in order of first appearance, and each entry's place among them."""
    return numbered([values.cast(pl.String).cast(coded_text())])


def positions(wanted: pl.Series, known: pl.Series) -> np.ndarray:
    """The row of each wanted id among the unique `known` ones, or -1."""
    if wanted.equals(known):
        return np.arange(len(known), dtype=np.int32)
    table = known.rename("id").to_frame().with_row_index("row")
    found = wanted.rename("id").to_frame().join(table, on="id", how="left", maintain_order="left")
    return found["row"].cast(pl.Int32).fill_null(-1).to_numpy(writable=True)


def locate(wanted: pl.Series, known: pl.Series) -> np.ndarray:
    """Like `positions`, but `a.sph` finds `a` and the reverse, as NIST's lists need."""
    rows = positions(wanted, known)
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        absent, stems = wanted.gather(missing), known.str.replace(AUDIO_SUFFIX, "")
        rows[missing] = positions(absent.str.replace(AUDIO_SUFFIX, ""), known)
        if stems.n_unique() == len(stems):
            rows[missing] = np.maximum(rows[missing], positions(absent, stems))
    return rows


def resolve(wanted: pl.Series, known: pl.Series, origin: str, what: str, source: str) -> np.ndarray:
    """The row of each wanted id. An unknown one is an error."""
    rows = locate(wanted, known)
    unknown = wanted.filter(rows < 0).unique(maintain_order=True)
    if len(unknown):
        others = f" (nor are {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
        raise InputError(
            f"{origin}: the {what} {unknown[0]!r} is not in {source}{others}, "
            f"whose ids look like {known[0]!r}"
        )
    return rows


def renumbered(indices: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`numbers[indices]`, without a copy of a long list when the numbers are already 0, 1, 2 and so on."""
    return indices if np.array_equal(numbers, np.arange(len(numbers))) else numbers[indices]


def coded_text() -> pl.Categorical:
    """A type with codes of its own, so that they stay small and go when its columns do."""
    return pl.Categorical(pl.Categories.random())


def numbered(parts: list[pl.Series]) -> tuple[pl.Series, np.ndarray]:
    """The distinct ids of categorical batches, in order of first appearance, and each entry's place."""
    whole = pl.concat(parts)
    distinct = whole.unique(maintain_order=True)
    codes = distinct.to_physical().to_numpy()
    places = np.empty(codes.max(initial=0) + 1, np.int32)
    places[codes] = np.arange(len(codes))
    numbers, start = np.empty(len(whole), np.int32), 0
    for part in parts:
        places.take(part.to_physical().to_numpy(), out=numbers[start : start + len(part)], mode="clip")
        start += len(part)
    return distinct.cast(pl.String).rename("id"), numbers
