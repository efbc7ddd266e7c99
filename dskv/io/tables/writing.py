"""The one writer of tables: frames to text or Parquet, a batch at a time."""

from collections.abc import Iterable

import polars as pl

from dskv.data.streaming import map_ahead
from dskv.errors import InputError
from dskv.io.files import open_output, require_uncompressed, shown, suffix
from dskv.io.locations import PathLike
from dskv.io.output.atomic import atomic_output
from dskv.io.text import SPACES, frame_bytes

_NOT_A_WORD = r'^$|[\s\x00\ufeff]|^#+$|^".+"$|^[,;|]|[,;|]$'
_NOT_A_CELL = r"^$|^[ \xa0]|[ \xa0]$|[\r\x00\ufeff]|(?m:^ *#+( |$))"
# What a spreadsheet would run. An id that merely starts with a dash, as YouTube's do, is harmless.
_FORMULA = r"^=|^[-+@].*[(|!]"


def require_writable(values: pl.Series, separator: str | None, path: PathLike) -> None:
    """Refuse text that would not read back as itself. Parquet, whose separator is None, holds anything."""
    if separator is None:
        return
    pattern = _NOT_A_WORD if separator == SPACES else f"{_NOT_A_CELL}|{_FORMULA}"
    unwritable = values.filter(values.str.contains(pattern))
    if len(unwritable):
        cause = "two fields" if separator == SPACES else "a formula"
        raise InputError(
            f"{path}: this format cannot hold {shown(unwritable[0])}, which would be read as {cause}, "
            "a comment or other text; rename it, or write .parquet"
        )


def require_unused_names(names: Iterable[str], metadata: pl.DataFrame, path: PathLike) -> None:
    """Refuse metadata that has a column with one of the `names` that the format needs for itself."""
    taken = sorted(set(names).intersection(metadata.columns))
    if taken:
        raise InputError(
            f"{path}: this format needs the name {taken[0]!r} itself; rename that metadata column"
        )


def write_frames(
    frames: Iterable[pl.DataFrame], path: PathLike, separator: str | None, header: bool, overwrite: bool
) -> None:
    """Write the batches of one table as text or, if `separator` is None, as Parquet."""
    if separator is None:
        _write_parquet(frames, path, overwrite)
        return
    batches = ((frame, separator, header and place == 0) for place, frame in enumerate(frames))
    with open_output(path, overwrite) as stream:
        for text in map_ahead(lambda batch: frame_bytes(*batch), batches):
            stream.write(text)


def _write_parquet(frames: Iterable[pl.DataFrame], path: PathLike, overwrite: bool) -> None:
    require_uncompressed(path)
    with atomic_output(path, overwrite) as staging:
        # polars cannot append, and pulling batches from its own threads would hide errors and Ctrl-C.
        parts = []
        rows = 1
        for place, frame in enumerate(frames):
            parts.append(staging.with_name(f"{staging.name}.{place}"))
            frame.write_parquet(parts[-1], compression="lz4", statistics=False)
            rows = max(rows, min(1 << 18, int((8 << 20) * len(frame) / max(frame.estimated_size(), 1))))
        pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(staging, row_group_size=rows)


def separator_for(path: PathLike) -> str | None:
    """Return the separator that a table's name asks for: None for Parquet, a comma for CSV, or else a tab."""
    return {".parquet": None, ".csv": ","}.get(suffix(path), "\t")


def write_table(table: pl.DataFrame, path: PathLike, overwrite: bool) -> None:
    """Write a table as `.parquet` or `.csv`, or else with tabs."""
    separator = separator_for(path)
    for column in table.select(pl.col(pl.String)):
        require_writable(column, separator, path)
    write_frames([table], path, separator, header=True, overwrite=overwrite)
