"""The one writer of tables: frames to text or Parquet, a batch at a time."""

import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from dskv.data.output import PathLike
from dskv.errors import InputError
from dskv.formats.files import open_output, require_uncompressed, shown, staged
from dskv.formats.text import SPACES

_NOT_A_WORD = r'^$|[\s\x00\ufeff]|^#+$|^".+"$|^[,;|]|[,;|]$'
_NOT_A_CELL = r"^$|^ | $|[\r\x00\ufeff]|(?m:^ *#+( |$))"
# What a spreadsheet would run. An id that merely starts with a dash, as YouTube's do, is harmless.
_FORMULA = r"^=|^[-+@].*[(|!]"


def require_writable(values: pl.Series, separator: str | None, path: PathLike) -> None:
    """Refuse text that would not read back as itself. Parquet, whose separator is None, holds anything."""
    if separator is None:
        return
    pattern = _NOT_A_WORD if separator == SPACES else f"{_NOT_A_CELL}|{_FORMULA}"
    for value in values.filter(values.str.contains(pattern)).head(1):
        cause = "two fields" if separator == SPACES else "a formula"
        raise InputError(
            f"{path}: this format cannot hold {shown(value)}, which would be read as {cause}, a comment "
            "or other text; rename it, or write .parquet"
        )


def write_frames(
    frames: Iterable[pl.DataFrame], path: PathLike, separator: str | None, header: bool, overwrite: bool
) -> None:
    if separator is None:
        return _write_parquet(frames, path, overwrite)
    # One batch is compressed and written while the next is made.
    with open_output(path, overwrite) as stream, ThreadPoolExecutor(1) as writer:
        pending = writer.submit(stream.write, b"")
        for place, frame in enumerate(frames):
            # Given a compressing stream, polars would write to the file beneath it.
            buffer = io.BytesIO()
            frame.write_csv(
                buffer,
                separator=separator,
                include_header=header and place == 0,
                quote_style="never" if separator == SPACES else "necessary",
            )
            pending.result()
            pending = writer.submit(stream.write, buffer.getbuffer())
        pending.result()


def _write_parquet(frames: Iterable[pl.DataFrame], path: PathLike, overwrite: bool) -> None:
    require_uncompressed(path)
    with staged(path, overwrite) as staging:
        # polars cannot append, and pulling batches from its own threads would hide errors and Ctrl-C.
        parts, rows = [], 1
        for place, frame in enumerate(frames):
            parts.append(staging.with_name(f"{staging.name}.{place}"))
            frame.write_parquet(parts[-1], compression="lz4", statistics=False)
            row_bytes = frame.estimated_size() / len(frame)
            rows = max(rows, min(1 << 18, int((8 << 20) / row_bytes)))
        pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(staging, row_group_size=rows)
