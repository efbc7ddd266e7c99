"""Tables of results: matches, curves, choices."""

import polars as pl

from dskv.data.locations import PathLike
from dskv.formats.files import suffix
from dskv.formats.table_output import require_writable, write_frames


def write_table(table: pl.DataFrame, path: PathLike, overwrite: bool) -> None:
    """As `.parquet` or `.csv`, or else with tabs."""
    separator = {".parquet": None, ".csv": ","}.get(suffix(path), "\t")
    for column in table.select(pl.col(pl.String)):
        require_writable(column, separator, path)
    write_frames([table], path, separator, header=True, overwrite=overwrite)
