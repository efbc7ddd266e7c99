"""The one reader of tables: text with any separator, with or without a header, and Parquet."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from dskv.data.arrays import spans
from dskv.data.locations import PathLike, local_copy
from dskv.data.streaming import map_ahead
from dskv.errors import InputError
from dskv.formats.cells import not_a_number, plain, to_numbers
from dskv.formats.files import container, reading, shown, suffix
from dskv.formats.text import LINE, SPACES, WORD, blocks, split_columns

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
MAX_COLUMNS = 20_000
SAMPLE_ROWS = 40
PARQUET_RUN_BYTES = 64 << 20


@dataclass(frozen=True)
class Table:
    """A table's layout, from its first lines. `batches` reads the rest.

    `separator` is None for Parquet. Until a header is chosen, a text table's columns are named by position.
    """

    path: PathLike
    separator: str | None
    sample: list[tuple[int, list[str]]]
    header: list[str] | None = None
    header_line: int = 0

    @cached_property
    def width(self) -> int:
        if self.header is not None:
            return len(self.header)
        return Counter(len(cells) for _, cells in self.sample).most_common(1)[0][0]

    @cached_property
    def names(self) -> list[str]:
        header = self.header or [""] * self.width
        names = [name.lower() or f"column {place + 1}" for place, name in enumerate(header)]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise InputError(f"{self.path}: {count} columns are named {shown(name)}; rename them")
        return names

    def expected_rows(self) -> int:
        """A generous guess from the size of a text file, or 0."""
        letters = sum(len(cell) + 1 for _, cells in self.sample for cell in cells)
        size = local_copy(self.path).stat().st_size
        return min(3 * size * len(self.sample) // (2 * letters), 1 << 28) if letters else 0

    def find(self, spellings: Iterable[str]) -> list[str]:
        """The columns that go by any of these plain names, in the names' order."""
        return [name for spelling in spellings for name in self.names if plain(name) == spelling]

    def with_header(self, is_header: Callable[[list[str]], bool]) -> "Table":
        """Take the first line that passes as the header, and skip the titles above it.

        A full line of the header's width may be data, so none is ever skipped.
        """
        above = set()
        for line, cells in self.sample:
            if len(cells) not in above and is_header(cells):
                return replace(self, header=cells, header_line=line)
            if all(cells):
                above.add(len(cells))
        if self.separator == "\t" and suffix(self.path) not in TABLE_SUFFIXES:
            # Kaldi's lists may mix tabs and spaces.
            return open_table(self.path, SPACES)
        return self

    def batches(
        self, convert: Callable[[pl.DataFrame], Any] = lambda frame: frame, numeric: Iterable[str] = ()
    ) -> Iterator[Any]:
        """What `convert` makes, on other threads, of each run of rows: LINE, then the columns.

        A `numeric` column of text comes as floats where it plainly is, which is quicker.
        """
        if self.width > MAX_COLUMNS:
            raise InputError(f"{self.path} is over the limit of {MAX_COLUMNS:,} columns: check its line ends")
        names, found = [LINE, *self.names], False

        def converted(read: Callable[[], pl.DataFrame]) -> Any:
            frame = read()
            frame.columns = names
            return convert(frame) if len(frame) else None

        runs = self._text_runs(self.separator, set(numeric)) if self.separator else self._parquet_runs()
        for batch in map_ahead(converted, runs):
            if batch is not None:
                found = True
                yield batch
        if not found:
            raise InputError(f"{self.path} has a header but no rows: check the step that wrote it")

    def read(self) -> pl.DataFrame:
        return pl.concat(self.batches())

    def _text_runs(self, separator: str, numeric: set[str]) -> Iterator[Callable[[], pl.DataFrame]]:
        places = [place for place, name in enumerate(self.names) if name in numeric]
        for first, block in blocks(self.path, quoted=separator != SPACES):
            if first <= self.header_line:
                skipped = self.header_line - first + 1
                block = b"".join(block.split(b"\n", skipped)[skipped:])
                first += skipped
            yield partial(split_columns, block, first, self.width, separator, places, self.path)

    def _parquet_runs(self) -> list[Callable[[], pl.DataFrame]]:
        def read(run: slice) -> pl.DataFrame:
            with scan_parquet(self.path) as scan:
                return scan[run].collect().with_row_index(LINE, run.start + 1)

        with scan_parquet(self.path) as scan:
            count = scan.select(pl.len()).collect().item()
            if count > max(1 << 24, 64 * local_copy(self.path).stat().st_size):
                raise ValueError(f"it claims {count:,} rows, far more than it has bytes")
            # Any run costs a whole group of rows, and pandas puts a million in one, so runs are long.
            row_bytes = int(scan.head(1).collect().estimated_size())
        return [partial(read, run) for run in spans(count, max(1, PARQUET_RUN_BYTES // max(64, row_bytes)))]

    def fault(self, frame: pl.DataFrame, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, {'line' if self.separator else 'row'} {frame[LINE][row]:,}: {cause}")

    def text(self, frame: pl.DataFrame, name: str, what: str) -> pl.Series:
        """A column as text with no gaps."""
        column = frame[name]
        if column.dtype.is_nested():
            raise InputError(
                f"{self.path}: the {what} column {name!r} holds {column.dtype}; store it as text"
            )
        if column.has_nulls():
            cause = f"the {what} is missing; fill it in, or remove the line"
            raise self.fault(frame, first_true(column.is_null()), cause)
        return column.cast(pl.String)

    def numbers(self, frame: pl.DataFrame, name: str, what: str) -> pl.Series:
        """A column as floats with no gaps."""
        column = frame[name]
        if column.dtype.is_float() and not column.has_nulls():
            return column
        values = to_numbers(self.text(frame, name, what))
        if values.has_nulls():
            row = first_true(values.is_null())
            raise self.fault(frame, row, f"the {what} {not_a_number(column[row])}")
        return values


def first_true(flags: pl.Series) -> int:
    return flags.arg_true()[0]


@contextmanager
def scan_parquet(path: PathLike) -> Iterator[pl.LazyFrame]:
    with reading(path, "Parquet", pl.exceptions.PanicException):
        scan = pl.scan_parquet(local_copy(path), glob=False, hive_partitioning=False)
        kinds = pl.selectors
        # Every flat column becomes a number, a flag or text, as in the other formats.
        yield scan.with_columns(
            kinds.duration().dt.total_seconds(fractional=True),
            kinds.decimal().cast(pl.Float64),
            (~(kinds.numeric() | kinds.boolean() | kinds.nested() | kinds.duration())).cast(pl.String),
        )


def open_table(path: PathLike, separator: str | None = None) -> Table:
    if container(path) == "parquet":
        with scan_parquet(path) as scan:
            return Table(path, None, [], scan.collect_schema().names())
    lines: list[tuple[int, str]] = []
    for first, block in blocks(path, 1 << 13):
        lines += [(at, line) for at, line in enumerate(block.decode().split("\n"), first) if line.strip()]
        if len(lines) >= SAMPLE_ROWS:
            break
    lines = lines[:SAMPLE_ROWS]
    if not lines:
        raise InputError(f"{path} is empty apart from blank lines and comments: check the step that wrote it")
    separator = separator or _separator([line for _, line in lines], suffix(path) in TABLE_SUFFIXES)
    with reading(path, "a table", csv.Error):
        sample = [(at, cells) for at, line in lines if (cells := _cells(line, separator))]
    if not sample:
        raise InputError(f"{path} starts with empty rows only: check the step that wrote it")
    return Table(path, separator, sample)


def _separator(lines: list[str], is_table: bool) -> str:
    """The mark that most lines hold outside quotes, or else spaces."""
    lines = re.sub(r'"[^"]*"?', "_", "\n".join(lines)).split("\n")
    found = {mark: [line for line in lines if mark in line] for mark in "\t;,|"}
    for mark, holders in sorted(found.items(), key=lambda item: -len(item[1])):
        # In `a b 0,5` the comma is no separator: spaces divide every line that has one.
        unspaced = (all(len(cell.split()) <= 1 for cell in line.split(mark)) for line in holders)
        if 2 * len(holders) > len(lines) and (is_table or any(unspaced)):
            return mark
    return SPACES


def _cells(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [word.strip('"') for word in re.findall(WORD, line)]
    # The csv module limits a field's length, which a vector in one field can pass.
    fields = next(csv.reader([line], delimiter=separator)) if '"' in line else line.split(separator)
    cells = [field.strip() for field in fields]
    while cells and not cells[-1]:
        cells.pop()
    return cells
