"""The roles in a table of vectors. A speaker, a duration or the like never becomes a dimension."""

import re
from collections import defaultdict

import numpy as np
import polars as pl

from dskv.data.column_names import ID_NAMES, SPEAKER_NAMES
from dskv.errors import InputError
from dskv.io.files import shown
from dskv.io.tables.cells import LIST_ITEM, any_numbers, is_list, plain_name, typed
from dskv.io.tables.reading import Table
from dskv.io.tables.roles import Reading, Roles, TableKind, title, unclear
from dskv.io.tables.segment_roles import (
    is_filled,
    is_measurement,
    is_unique,
    possible_ids,
    with_named_id,
    with_speaker,
)

_VECTOR_NAMES = [stem + s for stem in ("vector", "embedding", "value", "xvector", "emb") for s in ("", "s")]
# pandas, R and others give such names to every column of a table that has none, its speakers too.
_GENERIC_NAME = r"(|c|col|column|f|field|v|var)\d+"
# A row that is one longer than these probably has another column in it.
_USUAL_DIMENSIONS = (128, 192, 256, 384, 400, 512, 600, 768, 1024, 2048)
# A few numbers, such as a start and an end or `mic1` to `mic4`, are no rival to a longer vector.
_FEW_VALUES = 4
# How many columns at each end of a row may be something other than dimensions.
_END_COLUMNS = 8
# With fewer rows, a column's spread or its signs may be chance.
_ROWS_TO_JUDGE = 30


def _complete(named: Reading, format: str | None) -> Reading:
    table = named.table
    reading = named if "vector" in named.roles else _with_vector(named)
    if table.header is not None:
        is_nemo = bool(table.find(["audiofilepath"]))
        reading = with_named_id(
            with_speaker(reading, [*SPEAKER_NAMES, "label"] if is_nemo else SPEAKER_NAMES)
        )
    if "id" in reading.roles or not reading.free():
        return reading
    first = table.names[0]
    ids = possible_ids(reading)
    texts = [name for name in ids if typed(table.head[name].cast(pl.String)).dtype == pl.String]
    if first in ids and (first in reading.extras(VECTORS).values() or not texts):
        return reading.adding({"id": [first]})
    if texts:
        return reading.adding({"id": texts[:1]})
    if first not in reading.free() or not is_filled(table, first) or is_measurement(table, first):
        return reading
    if 2 * table.head[first].n_unique() > len(table.head):
        # Nearly all differ, so the reader reports the id that appears twice.
        return reading.adding({"id": [first]})
    if "speaker" not in reading.roles:
        raise unclear(
            reading,
            f"{title(table, first)} repeats its values, so it cannot be the id",
            [{"speaker": [first]}],
        )
    return reading


def holds_lists(table: Table, name: str) -> bool:
    """Whether each cell of a column is a whole vector."""
    return name in _list_lengths(table, [name])


def innermost(dtype: "pl.DataType") -> "pl.DataType":
    """The type of the values in a list, or in a list of lists such as a recording's crops."""
    return innermost(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype  # type: ignore[arg-type]


def _innermost_length(cell: list[object] | None) -> int:
    if cell and isinstance(cell[0], list):
        return max(len(cell), _innermost_length(cell[0]))
    return max(1, len(cell or []))


def _list_lengths(table: Table, names: list[str]) -> dict[str, int]:
    """The length of the first cell of each column that holds lists of numbers."""
    lengths = {}
    types = table.head.schema
    cells = table.head.row(0, named=True)
    for name in names:
        if not table.separator:
            if types[name].is_nested() and innermost(types[name]).is_numeric():
                lengths[name] = _innermost_length(cells[name])
        elif is_list(cells[name] or ""):
            lengths[name] = len(re.findall(LIST_ITEM, cells[name]))
        elif plain_name(name) in _VECTOR_NAMES:
            lengths[name] = 1
    return lengths


def _with_vector(named: Reading) -> Reading:
    table = named.table
    free = named.free()
    families = _families(table, free)
    lengths = _list_lengths(table, free)
    lists = [name for name in lengths if plain_name(name) in _VECTOR_NAMES and lengths[name] > 1] or list(
        lengths
    )
    longest = max((lengths[name] for name in lists), default=0)
    if longest > (len(families[0]) if families else 0) or (longest and not table.separator):
        lists = [name for name in lists if lengths[name] > _FEW_VALUES or lengths[name] == longest]
        if len(lists) > 1:
            cause = f"{title(table, lists[0])} and {title(table, lists[1])} both hold vectors"
            raise unclear(named, cause, [{"vector": [name]} for name in lists])
        return named.adding({"vector": lists})
    if table.header is None:
        return _without_header(named)
    if not families:
        cause = f"no vectors are among its columns {shown(', '.join(table.header))}"
        runs = _runs_of_fractions(table, free)
        if runs:
            raise unclear(named, f"by their names, {cause}", [{"vector": run} for run in runs])
        raise InputError(f"{table.path}: {cause}. A vector is a list in one column, or columns like x0, x1")
    rivals = [family for family in families if len(family) > _FEW_VALUES or len(family) == len(families[0])]
    if len(rivals) > 1:
        cause = "more than one set of numbered columns could be the vector"
        raise unclear(named, cause, [{"vector": list(family.values())} for family in rivals])
    family = families[0]
    names = [family[number] for number in sorted(family)]
    if re.fullmatch(_GENERIC_NAME, plain_name(names[0])):
        _require_only_dimensions(named, names)
    # Dimensions start at 0 or 1, unless the user has given the first columns other roles.
    lowest = min(family) if named.roles else min(*family, 1)
    absent = set(range(lowest, max(family))) - family.keys()
    if absent:
        raise unclear(named, f"the column of dimension {min(absent)} is missing", [{"vector": names}])
    return named.adding({"vector": names})


def _families(table: Table, names: list[str]) -> list[dict[int, str]]:
    """Each family of columns such as x0, x1, x2, by number, the largest first. A lone `mic1` is none."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    free = set(names)
    for name, cell in zip(table.names, table.header or [], strict=False):
        match = re.fullmatch(r"(\D*)(\d{1,6})\]?", cell.lower())
        if match and name in free and name != "unnamed: 0":
            families[match[1]][int(match[2])] = name
    found = [family for family in families.values() if len(family) > 1 or 0 in family]
    # Numbered columns of nothing but text, such as `utt1` and `utt2`, are ids.
    found = [one for one in found if not np.isnan(_first_values(table, [*one.values()][:3])).all()]
    return sorted(found, key=len, reverse=True)


def _first_values(table: Table, names: list[str]) -> np.ndarray:
    """The head of these columns as a matrix, with NaN for anything that is no number."""
    if all(dtype.is_numeric() for dtype in table.head[names].dtypes):
        return table.head[names].to_numpy().astype(np.float64)
    texts = [
        pl.repeat(None, len(column), dtype=pl.String, eager=True)
        if column.dtype.is_nested()
        else column.cast(pl.String)
        for column in table.head[names]
    ]
    return any_numbers(pl.concat(texts)).to_numpy().reshape(len(names), -1).T


def _has_fractions(values: np.ndarray) -> np.ndarray:
    """For each column, whether a number in it is not whole."""
    return (np.floor(values) < values).any(axis=0)


def _runs_of_fractions(table: Table, names: list[str]) -> list[list[str]]:
    """The runs of two or more neighbouring columns that hold fractions."""
    flags = _has_fractions(_first_values(table, table.names))
    free = set(names)
    runs: list[list[str]] = [[]]
    for name, has_fractions in zip(table.names, flags, strict=True):
        if has_fractions and name in free:
            runs[-1].append(name)
        else:
            runs.append([])
    return [run for run in runs if len(run) > 1]


def _without_header(named: Reading) -> Reading:
    """An id, or none, and then numbers."""
    table = named.table
    reading = named
    free = named.free()
    if not free:
        raise unclear(named, "no column is left to be the vector", [])
    if "id" not in named.roles and free[0] == table.names[0]:
        first = table.head[free[0]]
        if len(free) == 1 or all((cell or "").lstrip("-").isdigit() for cell in table.head.row(0)[1:]):
            choices: list[Roles] = [{"id": free[:1], "vector": free[1:]}] if len(free) > 1 else []
            raise unclear(named, "dskv cannot tell ids from values", [*choices, {"vector": free}])
        # Text is the id, and so are whole numbers before fractions, unless most of them are repeats.
        is_name = any_numbers(first).has_nulls() or first.str.contains(r"^\d+$").all()
        if is_name and 2 * first.n_unique() > len(first):
            reading = named.adding({"id": free[:1]})
            free = free[1:]
    _require_only_dimensions(reading, free)
    return reading.adding({"vector": free})


def _require_only_dimensions(reading: Reading, names: list[str]) -> None:
    """Refuse columns with generic names if one at either end is unlike the others."""
    table = reading.table
    values = _first_values(reading.table, names)
    start, stop = 0, len(names)
    odd = {}
    while start < min(stop - 1, _END_COLUMNS) and (cause := _oddity(table, names, values, start)):
        odd[start] = cause
        start += 1
    while stop > max(start + 1, len(names) - _END_COLUMNS) and (
        cause := _oddity(table, names, values, stop - 1)
    ):
        odd[stop - 1] = cause
        stop -= 1
    whole: list[Roles] = [] if "text" in odd.values() else [{"vector": names}]
    if odd:
        labels = [names[place] for place in odd if not _has_fractions(values[:, place])]
        ids = [name for name in labels if is_unique(table, name)]
        speakers = [name for name in labels if name not in ids and "speaker" not in reading.roles]
        rest: Roles = {"vector": names[start:stop]}
        texts = [name for name in ids if odd[names.index(name)] == "text"]
        if "id" not in reading.roles and not table.find(ID_NAMES):
            if ids:
                rest = {"id": (texts or ids)[:1]} | rest
        elif texts and table.header is None and not any_numbers(table.head[reading.column("id")]).has_nulls():
            # The numbers before these names are only an index.
            rest = {"id": texts[:1]} | rest
        place, cause = next(iter(odd.items()))
        raise unclear(
            reading,
            f"{title(table, names[place])} holds {cause}, so it may not be part of the vector",
            ([{"speaker": [name]} | rest for name in speakers] or [rest]) + whole,
        )
    if len(names) - 1 in _USUAL_DIMENSIONS:
        cause = f"its rows have {len(names):,} numbers, one more than vectors usually have"
        raise unclear(reading, cause, [{"vector": names[1:]}, {"vector": names[:-1]}, *whole])


def _oddity(table: Table, names: list[str], values: np.ndarray, place: int) -> str | None:
    """What sets a column apart from the dimensions of a vector, if anything does."""
    column = values[:, place]
    cells = table.head[names[place]]
    if np.isnan(column).any():
        # A stray word, or a number in a form that is refused, is for the reader to report.
        is_text = np.isnan(column).all() and not cells.dtype.is_nested()
        return "text" if is_text and cells.cast(pl.String).str.contains(r"\p{L}").any() else None
    if len(column) < 2:
        return None
    if not _has_fractions(column) and _has_fractions(values).mean() >= 0.5:
        # In a tiny table that can be chance, unless the numbers repeat or are too large for a dimension.
        is_tiny = max(values.shape) <= _FEW_VALUES
        is_evident = not is_tiny or len(set(column)) < len(column) or column.min() >= 100
        if is_evident and (column.any() or _has_whole_numbers_later(table, names[place])):
            return "only whole numbers"
    if min(values.shape) <= _FEW_VALUES:
        return None
    others = np.delete(values, place, axis=1)[:, 1:-1]
    if np.median(np.abs(column)) > np.abs(others).max():
        return "far larger numbers than the others"
    if len(column) >= _ROWS_TO_JUDGE and column.std() > 4 * others.std(axis=0).max() > 0:
        return "numbers that vary far more than the others"
    if (column > 0).all():
        if (column.round(2) == column).all() and (others.round(2) == others).mean() < 0.2:
            return "numbers with fewer decimals than the others"
        have_both_signs = ((others < 0).any(axis=0) & (others > 0).any(axis=0)).all()
        if len(column) >= _ROWS_TO_JUDGE and have_both_signs and column.max() <= 1 < others.max():
            return "only numbers from 0 to 1, unlike the others"
    return None


def _has_whole_numbers_later(table: Table, name: str) -> bool:
    """A dimension that is always 0 is common, but so is a long file that starts with speaker number 0."""
    for column in table.map_batches(lambda frame: any_numbers(frame[name].cast(pl.String))):
        if (column != 0).any():
            return not _has_fractions(column.to_numpy())
    return False


VECTORS = TableKind(
    "a table of vectors",
    ("id", "speaker", "vector"),
    _complete,
    frozenset([*ID_NAMES, *SPEAKER_NAMES, *_VECTOR_NAMES]),
    spread="vector",
    usually_headed=True,
)
