"""Vectors in CSV, TSV and Parquet tables: a list in one column, or a numbered column a dimension."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from dskv.data.arrays import Rows
from dskv.data.embeddings import Embeddings
from dskv.data.ids import row_numbers
from dskv.data.locations import PathLike
from dskv.data.streaming import map_ahead
from dskv.errors import InputError
from dskv.formats.cells import is_in_thousands, is_number, not_a_number, plain, to_numbers, typed
from dskv.formats.files import shown, suffix
from dskv.formats.labels import ID_NAMES, SPEAKER_NAMES, metadata_columns, unique_ids
from dskv.formats.layouts import separator_of
from dskv.formats.spool import spool
from dskv.formats.table_output import batch_runs, require_free, require_writable, write_frames
from dskv.formats.tables import Table, first_true, open_table, scan_parquet
from dskv.formats.text import LINE

_LIST_NAMES = [stem + s for stem in ("vector", "embedding", "value", "xvector", "emb") for s in ("", "s")]
_TOTALS = ("Total", "Total:", "Totals", "TOTAL", "Grand Total", "Grand total")
_LIST_ITEM = r"[^\s,\[\]]+"
logger = logging.getLogger("dskv")


def read_vector_table(path: PathLike) -> Embeddings:
    table = open_table(path)
    if table.separator:
        table = table.with_header(lambda cells: len(cells) >= table.width and _is_header(cells))
    rest, vectors = _read_text(table) if table.separator else _read_parquet(table)
    names = [name for name in table.find(ID_NAMES) if name in rest.columns]
    if not names and (first := table.names[0]) in rest.columns and plain(first) not in SPEAKER_NAMES:
        # The first column serves, unless it is a measurement such as a duration.
        names = [] if typed(rest[first].cast(pl.String)).dtype.is_float() else [first]
    ids = unique_ids(table, rest, names[0]) if names else row_numbers(len(rest))
    if table.separator and ids[-1] in _TOTALS:
        logger.warning(
            "%s", table.fault(rest, -1, f"{ids[-1]!r} is read as a vector; remove it if it is totals")
        )
    return Embeddings(ids, vectors, metadata_columns(table, rest.drop(LINE, *names[:1])), str(path))


def _is_list(cell: str) -> bool:
    items = re.findall(_LIST_ITEM, cell)
    return (
        len(items) > 1 and not (is_number(cell) or is_in_thousands(cell)) and all(map(is_number, items[:2]))
    )


def _is_header(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if is_number(cell)]
    # pandas names columns 0, 1, 2 and so on.
    counts = [[str(place + start) for place in range(len(numbers))] for start in (0, 1)]
    is_counting = (
        len(numbers) > 1 and numbers in counts and (numbers == counts[0] or plain(cells[0]) in ID_NAMES)
    )
    return (not numbers or is_counting) and not any(map(_is_list, cells))


def _family(table: Table) -> dict[int, str]:
    """The largest family of columns such as x0, x1, x2, by number. A lone `mic1` is none."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name, cell in zip(table.names, table.header or [], strict=False):
        if match := re.fullmatch(r"(\D*)(\d{1,6})\]?", cell.lower()):
            families[match[1]][int(match[2])] = name
    family = max(families.values(), key=len, default={})
    return family if len(family) > 1 or 0 in family else {}


def _dimension_columns(table: Table) -> list[str]:
    family = _family(table)
    if not family:
        raise InputError(
            f"{table.path} has no vectors among its columns {shown(', '.join(table.names))}: "
            "give a list column named vector, or columns numbered like x0, x1, x2"
        )
    numbers = range(min(*family, 1), max(family) + 1)
    for absent in (number for number in numbers if number not in family):
        raise InputError(f"{table.path}: the column of dimension {absent} is missing; add it")
    return [family[number] for number in numbers]


def _vector_columns(table: Table) -> tuple[list[str], bool]:
    """The columns of a text table that hold the vectors, and whether that is one column of lists."""
    rows = [cells for line, cells in table.sample if line > table.header_line and len(cells) == table.width]
    cells = dict(zip(table.names, rows[0] if rows else [], strict=False))
    lengths = {name: len(re.findall(_LIST_ITEM, cell)) for name, cell in cells.items() if _is_list(cell)}
    lengths |= {name: 1 for name in table.find(_LIST_NAMES) if name not in lengths}
    if max(lengths.values(), default=0) > len(_family(table)):
        return [max(lengths, key=lengths.__getitem__)], True
    if table.header is not None:
        return _dimension_columns(table), False
    if table.width < 2 or all(cell.lstrip("-").isdigit() for cell in cells.values()):
        raise InputError(f"{table.path}: cannot tell ids from values; add a header such as id,x0,x1")
    # Whole numbers before fractions are ids.
    has_ids = any(not is_number(row[0]) for row in rows) or all(row[0].isdigit() for row in rows)
    return table.names[has_ids:], False


def _read_text(table: Table) -> tuple[pl.DataFrame, Rows]:
    """The other columns, and the vectors."""
    names, is_list = _vector_columns(table)
    chosen, dim = set(names), _list_length(table, names[0]) if is_list else len(names)

    def converted(frame: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
        others = pl.DataFrame([column for column in frame if column.name not in chosen])
        if is_list:
            lists = table.text(frame, names[0], "vector").str.extract_all(_LIST_ITEM)
            _require_lengths(table, frame, lists.list.len(), dim)
            items = lists.explode(empty_as_null=True)
        else:
            columns = frame[names]
            if columns.dtypes[0].is_float() and not columns.null_count().to_numpy().any():
                return others, columns.to_numpy(order="c")
            items = pl.concat([column.cast(pl.String).rename("") for column in columns])
        values = to_numbers(items)
        if values.has_nulls():
            at = first_true(values.is_null())
            missing = "a value is missing; fill it in, or remove the line"
            cause = missing if items[at] is None else not_a_number(items[at])
            raise table.fault(frame, at // dim if is_list else at % len(frame), cause)
        return others, values.to_numpy().reshape(len(frame), -1, order="C" if is_list else "F").copy()

    others, vectors = spool(table.batches(converted, [] if is_list else names))
    return pl.concat(others), vectors


def _list_length(table: Table, name: str) -> int:
    """What a header such as `values[600]` claims, or else the length of the first vector."""
    if claimed := re.search(r"\[(\d{1,9})\]$", name):
        return int(claimed[1])
    return len(re.findall(_LIST_ITEM, next(table.batches())[name][0] or ""))


def _require_lengths(table: Table, frame: pl.DataFrame, lengths: pl.Series, dim: int) -> None:
    lengths = lengths.fill_null(0)
    if (wrong := (lengths != dim) | (lengths == 0)).any():
        row = first_true(wrong)
        cause = f"has {lengths[row]} dimensions where {dim} are expected" if lengths[row] else "is empty"
        raise table.fault(frame, row, f"the vector {cause}; extract it again")


def _read_parquet(table: Table) -> tuple[pl.DataFrame, Rows]:
    """The other columns, and the vectors. They are decoded once, since any row costs its whole group."""
    with scan_parquet(table.path) as scan:
        types = dict(zip(table.names, scan.collect_schema().dtypes(), strict=True))
    inner = {name: getattr(dtype, "inner", dtype) for name, dtype in types.items()}
    lists = [name for name in types if types[name].is_nested() and inner[name].is_numeric()]
    lists = [name for name in table.find(_LIST_NAMES) if name in lists] or lists
    if len(lists) > 1:
        raise InputError(f"{table.path}: {lists[0]!r} and {lists[1]!r} both hold vectors; name one `vector`")
    names = lists or _dimension_columns(table)
    for name in (name for name in names if not (lists or types[name].is_numeric())):
        raise InputError(f"{table.path}: the column {name!r} holds {types[name]}; store it as numbers")
    dtype = pl.Float32 if all(inner[name] in (pl.Float16, pl.Float32) for name in names) else pl.Float64
    chosen = set(names)
    others = [LINE, *(name for name in types if name not in chosen and not types[name].is_nested())]

    def converted(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series | pl.DataFrame]:
        return frame[others], frame[names[0]].cast(pl.List(dtype)) if lists else frame[names].cast(dtype)

    def batches() -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """A gap becomes NaN, which is refused where it is used."""
        dim = 0
        for rest, vectors in table.batches(converted):
            if isinstance(vectors, pl.DataFrame):
                yield rest, vectors.to_numpy(order="c")
                continue
            dim = dim or vectors[:1].list.len()[0] or 0
            _require_lengths(table, rest, vectors.list.len(), dim)
            yield rest, vectors.list.to_array(dim).to_numpy()

    rests, vectors = spool(batches())
    return pl.concat(rests), vectors


def write_vector_table(embeddings: Embeddings, path: PathLike, overwrite: bool) -> None:
    """Columns id, the metadata and the vector: one list in Parquet, `x0`, `x1` and so on in text."""
    separator, labels = separator_of(suffix(path)[1:]), [embeddings.ids.rename("id"), *embeddings.metadata]
    dimensions = [f"x{place}" for place in range(embeddings.dim)]
    require_free(["id", *(dimensions if separator else [])], embeddings.metadata, path)
    for column in labels:
        if column.dtype == pl.String:
            require_writable(column, separator, path)

    def frame(run: slice) -> pl.DataFrame:
        values = embeddings.read(run)
        vectors = (
            pl.DataFrame(values, dimensions, orient="row") if separator else [pl.Series("vector", values)]
        )
        return pl.DataFrame([*(column[run] for column in labels), *vectors])

    write_frames(map_ahead(frame, batch_runs(embeddings.vectors)), path, separator, True, overwrite)
