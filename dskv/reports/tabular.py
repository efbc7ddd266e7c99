"""What the results that are one table have in common."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import polars as pl

from dskv.io.locations import PathLike
from dskv.reports.table import pandas_frame

if TYPE_CHECKING:
    import pandas


class Tabular(ABC):
    """A result whose `to_polars` gives a table, which can then be had in pandas or as a file."""

    @abstractmethod
    def to_polars(self) -> pl.DataFrame:
        """Give the result as a table."""

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the table of `to_polars` as a pandas frame."""
        return pandas_frame(self.to_polars())

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table of `to_polars`.

        Parameters
        ----------
        path
            A .parquet or .csv file. Any other name gives a table with tabs.
        overwrite
            Replace an existing output.
        """
        from dskv.io.tables.writing import write_table

        write_table(self.to_polars(), path, overwrite)
