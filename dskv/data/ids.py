"""Ids are text at the edge and row numbers everywhere else."""

import os
import re
from collections.abc import Iterator, KeysView, ValuesView
from typing import Any

import numpy as np
import polars as pl

from dskv.data.arrays import as_array
from dskv.errors import InputError

AUDIO_SUFFIXES = (".wav", ".flac", ".sph")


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


def has_repeats(ids: pl.Series) -> bool:
    # Sorting hashes is several times quicker than a table of the ids, and nearly always settles it.
    hashes = np.sort(ids.hash().to_numpy())
    return bool((hashes[1:] == hashes[:-1]).any()) and ids.n_unique() != len(ids)


def require_unique(ids: pl.Series, origin: str) -> None:
    if has_repeats(ids):
        repeated = ids.filter(~ids.is_first_distinct())[0]
        first, second = (ids == repeated).arg_true()[:2]
        raise InputError(
            f"{origin}: the id {repeated!r} appears twice (entries {first + 1} and {second + 1}); "
            "ids must be unique"
        )


def factorize(values: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct values in order of first appearance, and each entry's place among them."""
    numbering = Numbering()
    places = numbering.places(numbering.coded(values.cast(pl.String)))
    return numbering.distinct(), places


class Numbering:
    """`factorize`, a batch at a time. Any thread may call `coded`; `places` takes its results in order."""

    def __init__(self) -> None:
        # Codes of its own stay small, and go when it does.
        self._type = pl.Categorical(pl.Categories.random())
        self._places = np.empty(0, np.int32)
        self._distinct = pl.Series("id", [], self._type)

    def coded(self, texts: pl.Series) -> pl.Series:
        return texts.cast(self._type)

    def places(self, coded: pl.Series) -> np.ndarray:
        codes = coded.to_physical().to_numpy()
        if (needed := int(codes.max(initial=0)) + 1) > len(self._places):
            self._places = np.pad(self._places, (0, 2 * needed - len(self._places)), constant_values=-1)
        places = self._places.take(codes)
        if (is_new := places < 0).any():
            new = coded.filter(is_new).unique(maintain_order=True)
            self._places[new.to_physical().to_numpy()] = len(self._distinct) + np.arange(len(new))
            self._distinct.append(new)
            places = self._places.take(codes)
        return places

    def distinct(self) -> pl.Series:
        return self._distinct.rechunk().cast(pl.String)


def positions(wanted: pl.Series, known: pl.Series) -> np.ndarray:
    """The row of each wanted id among the unique `known` ones, or -1."""
    if wanted.equals(known):
        return np.arange(len(known), dtype=np.int32)
    asked, held = (ids.rename("id").to_frame().with_row_index("row") for ids in (wanted, known))
    # An inner join hashes whichever side is smaller.
    found = asked.join(held, on="id")
    rows = np.full(len(wanted), -1, np.int32)
    rows[found["row"].to_numpy()] = found["row_right"].to_numpy()
    return rows


def locate(wanted: pl.Series, known: pl.Series) -> np.ndarray:
    """Like `positions`, but an id that is absent may be there in another spelling.

    `a.sph` finds `a` and the reverse, as NIST's lists need, and an accent finds its other encoding.
    """
    rows = positions(wanted, known)
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        absent, found = wanted.gather(missing), []
        if _has_suffix(absent):
            found.append(positions(_stems(absent), known))
        if _has_suffix(known) and not has_repeats(stems := _stems(known)):
            found.append(positions(absent, stems))
        rows[missing] = np.max(found, axis=0, initial=-1)
        if not _is_ascii(absent) and not has_repeats(spellings := composed(known)):
            rows[missing] = np.where(rows[missing] < 0, positions(composed(absent), spellings), rows[missing])
    return rows


def composed(texts: pl.Series) -> pl.Series:
    """Text with accents in one form, so that labels that look the same are the same."""
    return texts if _is_ascii(texts) else texts.str.normalize("NFC")


def _is_ascii(texts: pl.Series) -> bool:
    return texts.str.len_bytes().equals(texts.str.len_chars())


def _has_suffix(ids: pl.Series) -> bool:
    return any(ids.str.ends_with(suffix).any() for suffix in AUDIO_SUFFIXES)


def _stems(ids: pl.Series) -> pl.Series:
    return ids.str.replace(f"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})$", "")


def resolve(
    wanted: pl.Series, known: pl.Series, origin: str, what: str, source: str, if_none: str = ""
) -> np.ndarray:
    """The row of each wanted id. An unknown one is an error, which ends with `if_none` if all are."""
    rows = locate(wanted, known)
    unknown = wanted.filter(rows < 0).unique(maintain_order=True)
    if len(unknown):
        others = f" (nor are {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
        raise InputError(
            f"{origin}: the {what} {unknown[0]!r} is not in {source}{others}, "
            f"whose ids look like {known[0]!r}{if_none * bool((rows < 0).all())}"
        )
    return rows


def renumbered(indices: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`numbers[indices]`, without a copy of a long list when the numbers are already 0, 1, 2 and so on."""
    return indices if np.array_equal(numbers, np.arange(len(numbers))) else numbers[indices]
