"""The named arrays that make up an object, from which both its store and its xarray form are made."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import polars as pl

from dskv.data.arrays import Rows


@dataclass
class Contents:
    """What an object holds. Each variable is the names of its dimensions and its values.

    `least_format` is the earliest store format that can hold them, if that is later than their kind's.
    """

    kind: str
    variables: dict[str, tuple[tuple[str, ...], Rows]]
    attrs: dict[str, Any] = field(default_factory=dict)
    least_format: int = 0


class StoredContents(Protocol):
    """`Contents` that were saved, and can be read back by name. An open store is one."""

    @property
    def origin(self) -> str:
        """What messages call them."""

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that were saved beside the arrays."""

    @property
    def names(self) -> list[str]:
        """The names of the arrays."""

    def array(self, name: str) -> Rows:
        """Return an array that is read on demand."""

    def load(self, name: str) -> np.ndarray:
        """Read an array whole."""

    def column(self, name: str) -> pl.Series:
        """Read an array whole, as the column of a table."""

    def ids(self, name: str) -> pl.Series:
        """Read an array of ids, none of which is missing."""


def column_values(column: pl.Series) -> np.ndarray:
    """Return a table's column as an array. A missing value becomes NaN, or empty text."""
    if column.dtype.is_numeric() or (column.dtype == pl.Boolean and not column.has_nulls()):
        return column.to_numpy()
    return column.cast(pl.String).fill_null("").to_numpy()


def as_column(name: str, values: np.ndarray) -> pl.Series:
    """Return an array as a table's column. NaN and empty text become missing values."""
    if values.dtype.kind in "OTUS":
        texts = values.tolist()
        if values.dtype == object and set(map(type, texts)) != {str}:
            texts = [text if text == text else None for text in texts]  # Only NaN differs from itself.
        return pl.Series(name, texts, strict=False).cast(pl.String).replace("", None)
    return pl.Series(name, values, nan_to_null=True)


def metadata_column(name: str, values: np.ndarray) -> pl.Series:
    """Return an array as a column of metadata. Speakers are text, even if they are numbered."""
    column = as_column(name, values)
    return column.cast(pl.String) if name == "speaker" else column
