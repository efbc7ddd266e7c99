"""The one reader of tables: text with any separator, with or without a header, Parquet, and frames."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import polars as pl

from dskv.caching import cached_property
from dskv.data.arrays import spans
from dskv.data.streaming import map_ahead
from dskv.errors import InputError, table_option
from dskv.io.files import container, reading, suffix
from dskv.io.locations import PathLike, local_copy
from dskv.io.table_sources import TableFile, TableFrame, TableSource, described
from dskv.io.tables.cells import is_number, not_a_number, plain_name, to_numbers, unwrapped
from dskv.io.tables.row_files import is_row_file, read_rows
from dskv.io.text import (
    LINE,
    SPACES,
    WORD,
    RaggedLineError,
    blocks,
    split_cells,
    split_columns,
    split_ragged,
)

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
MAX_COLUMNS = 20_000
SAMPLE_ROWS = 40
HEAD_BYTES = 1 << 20
HEAD_ROWS = 2_000
PARQUET_RUN_BYTES = 64 << 20
Batch = TypeVar("Batch")


@dataclass(frozen=True, eq=False)
class Table:
    """A table's layout, from its first lines. `batches` reads the rest.

    Attributes
    ----------
    path
        The file, or what messages call a frame.
    separator
        What parts the cells of a line. It is None where columns have types: in Parquet, and in a frame.
    sample
        The line number and the cells of each of the first lines of text.
    header, header_line
        The cells of the header and its line number. Without a header, columns are named by position.
    frame
        The table itself, if it is in memory.
    last_column
        The position, counted from 1, of a column that takes the rest of each line.
    """

    path: PathLike
    separator: str | None
    sample: list[tuple[int, list[str]]]
    header: list[str] | None = None
    header_line: int = 0
    frame: pl.DataFrame | None = None
    last_column: int | None = None

    def ending_at(self, last: int) -> "Table":
        """The same text table, in which column `last` runs to the end of each line."""

        def joined(cells: list[str]) -> list[str]:
            rest = (self.separator or SPACES).join(cells[last - 1 :])
            return [*cells[: last - 1], rest] if len(cells) > last else cells

        sample = [(line, joined(cells)) for line, cells in self.sample]
        header = None if self.header is None else (self.header + [""] * last)[:last]
        return replace(self, sample=sample, header=header, last_column=last)

    @cached_property
    def width(self) -> int:
        """The number of columns. Without a header, it is the commonest number of cells in a line."""
        if self.last_column is not None:
            return self.last_column
        if self.header is not None:
            return len(self.header)
        return Counter(len(cells) for _, cells in self.sample).most_common(1)[0][0]

    @cached_property
    def names(self) -> list[str]:
        """The header in lower case. A column with no name, or with an earlier one's, is named by position."""
        if self.width > MAX_COLUMNS and self.header is not None:
            raise self._too_wide()
        names: dict[str, None] = {}
        for position, cell in enumerate(self.header or [""] * self.width, 1):
            name = cell.lower() if cell and cell.lower() not in names else f"column {position}"
            while name in names:
                name += "_"
            names[name] = None
        return list(names)

    @cached_property
    def first_rows(self) -> pl.DataFrame:
        """The first rows as text, with null for a list. Lines with too many or too few words are left out."""
        if not self.separator:
            rows = self.head.drop(LINE).head(SAMPLE_ROWS)
            return rows.with_columns(
                pl.lit(None).alias(column.name) for column in rows if column.dtype.is_nested()
            ).cast(pl.String)
        if self.width > MAX_COLUMNS:
            raise self._too_wide()
        may_be_short = self.last_column or (self.separator != SPACES and self.header is not None)
        shortest = 1 if may_be_short else self.width
        lines = [
            [cell or None for cell in cells] + [None] * (self.width - len(cells))
            for line, cells in self.sample
            if line > self.header_line and shortest <= len(cells) <= self.width and cells != self.header
        ]
        return pl.DataFrame(lines, schema=dict.fromkeys(self.names, pl.String), orient="row")

    @cached_property
    def head(self) -> pl.DataFrame:
        """A first batch, long enough to show which columns repeat their values."""
        if self.separator:
            runs = (read() for read in self._text_runs(self.separator, set(), HEAD_BYTES))
        else:
            runs = (read()[:HEAD_ROWS] for read in self._typed_runs[:1])
        with self._explaining_ragged_lines():
            frame = next(filter(len, runs), None)
        if frame is None:
            raise self._without_rows()
        frame.columns = [LINE, *self.names]
        return frame

    def expected_rows(self) -> int:
        """Guess the number of rows, generously, from the size of a text file. Other tables give 0."""
        letters = sum(len(cell) + 1 for _, cells in self.sample for cell in cells)
        if not letters:
            return 0
        return min(3 * local_copy(self.path).stat().st_size * len(self.sample) // (2 * letters), 1 << 28)

    def find(self, spellings: Iterable[str]) -> list[str]:
        """The columns whose header has any of these plain names, in the names' order."""
        return [name for spelling in spellings for name in self._by_plain_name.get(spelling, ())]

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, cell in zip(self.names, self.header or [], strict=False):
            found.setdefault(plain_name(cell), []).append(name)
        return found

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yield the table a run of rows at a time: the column `LINE`, and then its own."""
        return self.map_batches(lambda frame: frame)

    def map_batches(
        self, convert: Callable[[pl.DataFrame], Batch], numeric: Iterable[str] = ()
    ) -> Iterator[Batch]:
        """Yield what `convert` makes, on other threads, of each of the `batches`.

        A `numeric` column of text comes as floats where it plainly is, which is quicker.
        """
        if self.width > MAX_COLUMNS:
            raise self._too_wide()
        names = [LINE, *self.names]
        found = False

        def converted(read: Callable[[], pl.DataFrame]) -> Batch | None:
            frame = read()
            frame.columns = names
            return convert(frame) if len(frame) else None

        runs = self._text_runs(self.separator, set(numeric)) if self.separator else self._typed_runs
        with self._explaining_ragged_lines():
            for batch in map_ahead(converted, runs):
                if batch is not None:
                    found = True
                    yield batch
        if not found:
            raise self._without_rows()

    def read(self) -> pl.DataFrame:
        """Read the whole table: the column `LINE`, and then its own."""
        return pl.concat(self.batches())

    @contextmanager
    def _explaining_ragged_lines(self) -> Iterator[None]:
        """Add the option that reads such a line, where there may be one."""
        try:
            yield
        except RaggedLineError as error:
            ends = [cells[-1] for line, cells in self.sample if line > self.header_line]
            is_text = 2 * sum(map(is_number, ends)) < len(ends)
            # If the lines end in a few values, such as genders, an earlier cell is the one that is too long.
            is_free = 2 * len(set(ends)) > len(ends)
            if is_text and is_free and (error.is_long or self.header is not None):
                raise InputError(
                    f"{error}. If column {self.width} is text that runs to the end of each line, and no "
                    f"earlier one holds the separator, pass {spell_columns(self, f'last={self.width}')}"
                ) from None
            if error.is_long and self.separator != SPACES:
                raise InputError(f"{error}; a cell that holds the separator needs quotes") from None
            raise InputError(f"{error}; check the step that wrote it") from None

    def _too_wide(self) -> InputError:
        return InputError(f"{self.path} is over the limit of {MAX_COLUMNS:,} columns: check its line ends")

    def _without_rows(self) -> InputError:
        return InputError(f"{self.path} has a header but no rows: check the step that wrote it")

    def _text_runs(
        self, separator: str, numeric: set[str], size: int | None = None
    ) -> Iterator[Callable[[], pl.DataFrame]]:
        places = [place for place, name in enumerate(self.names) if name in numeric]
        for first, block in blocks(self.path, size, quoted=separator != SPACES):
            if first <= self.header_line:
                skipped = self.header_line - first + 1
                block = b"".join(block.split(b"\n", skipped)[skipped:])
                first += skipped
            yield partial(self._text_run, block, first, separator, places)

    def _text_run(self, block: bytes, first: int, separator: str, numeric: list[int]) -> pl.DataFrame:
        if self.last_column is None:
            frame = split_columns(block, first, self.width, separator, numeric, self.path)
        else:
            frame = split_ragged(block, first, self.width, separator)
        return frame if self.header is None else _without_repeats_of(self.header, frame)

    @contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        if self.frame is not None:
            yield self.frame.lazy()
        else:
            with scan_parquet(self.path) as scan:
                yield scan

    def _typed_run(self, run: slice) -> pl.DataFrame:
        with self._scan() as scan:
            frame = scan[run].collect()
        frame.columns = self.names
        return frame.with_row_index(LINE, run.start + 1)

    @cached_property
    def _typed_runs(self) -> list[Callable[[], pl.DataFrame]]:
        with self._scan() as scan:
            count = scan.select(pl.len()).collect().item()
            if self.frame is None and count > max(1 << 24, 64 * local_copy(self.path).stat().st_size):
                raise ValueError(f"it claims {count:,} rows, far more than it has bytes")
            # Any run costs a whole group of rows, and pandas puts a million in one, so runs are long.
            row_bytes = int(scan.head(1).collect().estimated_size())
        runs = spans(count, max(1, PARQUET_RUN_BYTES // max(64, row_bytes)))
        readers: list[Callable[[], pl.DataFrame]] = [partial(self._typed_run, run) for run in runs]
        # The first run is also the head, and is decoded only once.
        return [*map(cache, readers[:1]), *readers[1:]]

    def fault(self, frame: pl.DataFrame, row: int, cause: str) -> InputError:
        """Return an error that names the line of one row of a batch."""
        return InputError(f"{self.path}, {'line' if self.separator else 'row'} {frame[LINE][row]:,}: {cause}")

    def text(self, frame: pl.DataFrame, name: str, what: str) -> pl.Series:
        """Return a batch's column as text, and refuse a missing value. `what` names the column in errors."""
        column = frame[name]
        if column.dtype.is_nested():
            raise InputError(
                f"{self.path}: the {what} column {name!r} holds {column.dtype}; store it as text"
            )
        if column.has_nulls():
            raise self.fault(frame, first_true(column.is_null()), f"the {what} is missing")
        return column.cast(pl.String)

    def numbers(self, frame: pl.DataFrame, name: str, what: str) -> pl.Series:
        """Return a batch's column as floats, and refuse a missing value. `what` names it in errors."""
        column = frame[name]
        if column.dtype.is_float() and not column.has_nulls():
            return column
        texts = self.text(frame, name, what)
        values = to_numbers(texts)
        if values.has_nulls():
            values = to_numbers(unwrapped(texts))
        if values.has_nulls():
            row = first_true(values.is_null())
            raise self.fault(frame, row, f"the {what} {not_a_number(column[row])}")
        return values


def _without_repeats_of(header: list[str], frame: pl.DataFrame) -> pl.DataFrame:
    """Files that were joined by `cat` each bring their header."""
    last = frame.to_series(len(header))
    if last.dtype != pl.String or not (last == header[-1]).any():
        return frame
    columns = zip(frame.columns[1:], header, strict=True)
    is_same = [pl.col(name).cast(pl.String).fill_null("") == cell for name, cell in columns]
    return frame.filter(~pl.all_horizontal(is_same))


def spell_columns(table: Table, pairs: str) -> str:
    """`ROLE=COLUMN` pairs for this table, as its user would type them: in a command, or in Python."""
    if table.frame is not None and not isinstance(table.path, TableFile):
        return f"dskv.table(frame, columns={json.dumps(pairs)})"
    return table_option(table.path, pairs)


def first_true(flags: pl.Series) -> int:
    """Return the index of the first true value."""
    return flags.arg_true()[0]


@contextmanager
def scan_parquet(path: PathLike) -> Iterator[pl.LazyFrame]:
    """Open a Parquet file lazily. Damage that shows inside the block is reported as bad input."""
    with reading(path, "Parquet", pl.exceptions.PanicException):
        yield _with_plain_types(pl.scan_parquet(local_copy(path), glob=False, hive_partitioning=False))


def _with_plain_types(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Every flat column becomes a number, a flag or text, as in the other formats."""
    kinds = pl.selectors
    return scan.with_columns(
        kinds.duration().dt.total_seconds(fractional=True),
        kinds.decimal().cast(pl.Float64),
        (~(kinds.numeric() | kinds.boolean() | kinds.nested() | kinds.duration())).cast(pl.String),
    )


def _in_memory(frame: pl.DataFrame, name: PathLike) -> Table:
    if not frame.width:
        raise InputError(f"{name} has no columns")
    with reading(name, "a table"):
        return Table(name, None, [], frame.columns, frame=_with_plain_types(frame.lazy()).collect())


def open_table(source: TableSource, separator: str | None = None) -> Table:
    """Find a table's separator and read its first lines. `roles.resolve` says what the columns mean."""
    if isinstance(source, pl.DataFrame):
        source = TableFrame(source)
    if isinstance(source, TableFrame):
        return _in_memory(source.frame, source.name)
    path = source
    if is_row_file(path):
        return _in_memory(read_rows(path), described(path))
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
        # In `a.wav|7|Some words`, spaces give lines of any length, and only after the first cell.
        has_sentences = len({len(line.split()) for line in holders}) > 1 and not any(
            " " in line.partition(mark)[0].strip() for line in holders
        )
        if 2 * len(holders) > len(lines) and (is_table or mark == "\t" or has_sentences or any(unspaced)):
            return mark
    return SPACES


def _cells(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [word.strip('"') for word in re.findall(WORD, line)]
    cells = [cell.strip() for cell in split_cells(line, separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells
