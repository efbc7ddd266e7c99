"""One pass over the tiles of a (rows x columns) matrix that is never held whole.

Each side is cut into blocks. A task takes a rectangle, of several blocks or of part of one, and hands its
tiles, one by one, to a reduction. All three sizes depend on the data's shape alone, never on the cluster.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dskv import kernels
from dskv.caching import cached_property
from dskv.data.arrays import spans
from dskv.engine import parallel
from dskv.engine.parallel import Future, Reduction, Result
from dskv.engine.stopping import check_cancelled
from dskv.engine.workdir import Scratch

SMALLEST_BLOCK, LARGEST_BLOCK = 256, 32_768
# Work on each vector is cut into about this many tasks, whose results are joined into blocks.
PIECES_A_SIDE = 512
TILE_SHAPE = (512, 2048)
PROBES_A_SIDE = 8
# Blocks are put together in regions of up to this many trials, which is as much as a thread holds at once.
REGION_TRIALS = 1 << 28
# Smaller matrices are still cut into about this many regions, of no fewer than so many trials.
FEWEST_REGIONS, SMALLEST_REGION = 24, 1 << 19
# A region is cut into tasks of about so many trials of the usual cost, unless that would make too many.
TASK_TRIALS, MOST_TASKS = 1 << 24, 4096
# A task lays its columns out once, so it is up to this many times as tall as it is wide.
TALLER = 4


class Cells(Protocol):
    """Says which cells of a matrix are trials, where a rule leaves some out."""

    def passes(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Whether the cell in each of these rows and columns is a trial."""

    def block(self, rows: slice, columns: slice) -> bool | np.ndarray:
        """Which cells of a rectangle are trials: True for all, False for none, or else a matrix."""

    def fill_others(self, scores: np.ndarray, rows: slice, columns: slice, fill: float) -> None:
        """Overwrite the scores of a rectangle's cells that are no trials."""


class Block(Protocol):
    """Consecutive entries of one side, in the form that the kernel wants."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Any: ...


class Kernel(Protocol):
    """Scores of row blocks against column blocks. `dense` and `pairs` must agree bit for bit."""

    @property
    def pair_cost(self) -> float:
        """How many entries of a dense tile take as long as one listed pair."""

    def dense(self, rows: Any, columns: Any) -> np.ndarray:
        """Return a fresh array with the score of every row against every column."""

    def pairs(self, rows: Any, columns: Any, row_index: np.ndarray, column_index: np.ndarray) -> np.ndarray:
        """Return the score of row `row_index[k]` against column `column_index[k]`, for each k."""


def block_size(length: int) -> int:
    """The size of a side's blocks. It is a power of two, so tiles and store chunks line up with them.

    It grows as the root of the length, so that pairs of blocks, which each cost some Python, stay few.
    """
    return _allowed_size(math.isqrt(SMALLEST_BLOCK * length))


def block_spans(length: int) -> list[slice]:
    """The blocks of a side."""
    return spans(length, block_size(length))


def pieces_of(block: slice, length: int, least: int = 1) -> list[slice]:
    """The parts of a block that separate tasks prepare."""
    return _parts(block, _allowed_size(max(least, math.ceil(length / PIECES_A_SIDE))))


def _parts(span: slice, size: int) -> list[slice]:
    return [slice(start, min(start + size, span.stop)) for start in range(span.start, span.stop, size)]


def _allowed_size(at_least: int) -> int:
    return min(max(_power_of_two(at_least), SMALLEST_BLOCK), LARGEST_BLOCK)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


@dataclass(frozen=True)
class Side:
    """`blocks[i]` holds the entries `block_spans(length)[i]`. `scratch` keeps spilled blocks' files alive."""

    blocks: Sequence[Future[Block]]
    length: int
    scratch: Scratch | None = None


@dataclass(frozen=True)
class Matrix:
    """The scores of two sides by a kernel, whose tiles have the type `dtype`.

    With `cells`, only some cells are trials, and a tile that has none is never computed. `cost` is
    about the work of a trial, where that of a product of 256 dimensions is 1.
    """

    kernel: Future[Kernel]
    rows: Side
    columns: Side
    dtype: type = np.float32
    cells: Cells | None = None
    cost: float = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.length, self.columns.length

    def under(self, cells: Cells | None) -> "Matrix":
        """Return the same scores, of which only these `cells` are trials. With None they all are."""
        return replace(self, cells=cells)


@dataclass(frozen=True)
class Tile:
    """Part of the matrix. Nothing is computed until a reduction asks."""

    kernel: Kernel
    row_block: Any
    column_block: Any
    rows: slice
    columns: slice
    triangle: bool
    cells: Cells | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @cached_property
    def passing(self) -> bool | np.ndarray:
        """Which entries `cells` takes for trials: True for all, False for none, or else a matrix."""
        return True if self.cells is None else self.cells.block(self.rows, self.columns)

    def is_emptied(self) -> bool:
        """Whether `cells` leaves it no trial."""
        if self.cells is None:
            return False
        # A few cells usually settle it, and the whole mask is then never needed.
        rows = np.arange(self.rows.start, self.rows.stop, 1 + self.shape[0] // PROBES_A_SIDE)
        columns = np.arange(self.columns.start, self.columns.stop, 1 + self.shape[1] // PROBES_A_SIDE)
        return not self.cells.passes(rows[:, None], columns).any() and self.passing is False

    def outside(self) -> np.ndarray | None:
        """Which entries are not trials, or None when all of them are."""
        below = self._below_diagonal()
        if self.passing is True:
            return below
        failing = ~np.broadcast_to(self.passing, self.shape)
        return failing if below is None else failing | below

    def _below_diagonal(self) -> np.ndarray | None:
        if not self.triangle or self.rows.stop <= self.columns.start:
            return None
        return np.tri(*self.shape, self.rows.start - self.columns.start, dtype=bool)

    def dense(self, fill: float = np.nan) -> np.ndarray:
        """A fresh array of the scores, with `fill` where there is no trial."""
        scores = self.kernel.dense(self.row_block, self.column_block)
        if (below := self._below_diagonal()) is not None:
            np.copyto(scores, fill, where=below)
        if self.cells is not None:
            self.cells.fill_others(scores, self.rows, self.columns, fill)
        return scores

    def at(self, row_index: np.ndarray, column_index: np.ndarray) -> np.ndarray:
        """Return the scores at these rows and columns, counted from the corner of the tile."""
        return scores_at(self.kernel, self.row_block, self.column_block, row_index, column_index)


def run_pass(
    matrix: Matrix,
    reduction: Reduction[Tile, Result],
    label: str,
    triangle: bool = False,
    tile_shape: tuple[int, int] | None = None,
    resumable: bool = True,
    aspect: float = 1,
    with_emptied: bool = False,
    cost: float = 1,
) -> Result:
    """Reduce every tile or, with `triangle`, every tile that reaches above the diagonal.

    Tiles that the matrix's `cells` leave empty are passed over, unless `with_emptied` asks for them. So a
    task may have no tiles. A small task has smaller tiles than usual, unless they are given a `tile_shape`.
    `cost` is the work of this pass against that of plain scoring; a cheap pass gets larger tasks.
    """
    cells = None if matrix.cells is None else parallel.hold(matrix.cells)
    tasks = task_rectangles(matrix.shape, aspect, triangle, matrix.cost * cost, tile_shape)
    height, width = map(block_size, matrix.shape)
    return parallel.reduce(
        reduction,
        [matrix.rows.blocks[blocks_under(rows, height)] for rows, _ in tasks],
        [matrix.columns.blocks[blocks_under(columns, width)] for _, columns in tasks],
        tasks,
        read=_tiles,
        shared=(matrix.kernel, (height, width), triangle, tile_shape or TILE_SHAPE, cells, with_emptied),
        label=label,
        resumable=resumable,
        bundle=math.prod(_region_shape(matrix.shape, aspect)) // math.prod(map(_length, tasks[0])),
    )


def task_rectangles(
    shape: tuple[int, int],
    aspect: float = 1,
    triangle: bool = False,
    cost: float = 1,
    tile_shape: tuple[int, int] | None = None,
) -> list[tuple[slice, slice]]:
    """Return the rows and the columns of each task of a pass, region by region.

    A larger `aspect` makes tasks taller and narrower, and a larger `cost` of a trial makes them smaller, but
    never smaller than a given `tile_shape`. With `triangle`, those that lie wholly on or below the diagonal
    are left out.
    """
    wanted = max(TASK_TRIALS / cost, math.prod(shape) / (1 + triangle) / MOST_TASKS)
    height, width = _region_shape(shape, aspect)
    # Tiles stay whole as long as they can, since they are also the chunks of a store.
    for least_height, least_width in [tile_shape] if tile_shape else [TILE_SHAPE, (SMALLEST_BLOCK,) * 2]:
        while height * width > math.sqrt(2) * wanted and (height > least_height or width > least_width):
            if width > least_width and (height <= least_height or height < TALLER * aspect * width):
                width = _power_of_two(width) // 2
            else:
                height = _power_of_two(height) // 2
    tasks = [
        (rows, columns)
        for region_rows, region_columns in regions(shape, aspect)
        for columns in _parts(region_columns, width)
        for rows in _parts(region_rows, height)
    ]
    return [(rows, columns) for rows, columns in tasks if not triangle or rows.start < columns.stop - 1]


def regions(shape: tuple[int, int], aspect: float = 1) -> list[tuple[slice, slice]]:
    """Return the rows and the columns of each region, which is a rectangle of whole blocks."""
    height, width = _region_shape(shape, aspect)
    return list(itertools.product(spans(shape[0], height), spans(shape[1], width)))


def _region_shape(shape: tuple[int, int], aspect: float) -> tuple[int, int]:
    """A region is about `aspect` times as tall as it is wide; squares need the fewest vectors."""
    wanted = min(REGION_TRIALS, max(SMALLEST_REGION, math.prod(shape) // FEWEST_REGIONS))
    height, width = (min(block_size(length), length) for length in shape)
    while 2 * height * width <= wanted and (height, width) != shape:
        if width == shape[1] or (height < aspect * width and height < shape[0]):
            height = min(2 * height, shape[0])
        else:
            width = min(2 * width, shape[1])
    return height, width


def blocks_under(span: slice, size: int) -> slice:
    """Return the numbers of the blocks of this `size` that hold a `span` of their side."""
    return slice(span.start // size, (span.stop - 1) // size + 1)


def _length(span: slice) -> int:
    return span.stop - span.start


def scores_at(
    kernel: Kernel, rows: Block, columns: Block, row_index: np.ndarray, column_index: np.ndarray
) -> np.ndarray:
    """Return listed scores, by whichever of `pairs` and `dense` is quicker at their density."""
    if len(row_index) * kernel.pair_cost < len(rows) * len(columns):
        return kernel.pairs(rows, columns, row_index, column_index)
    height = max(TILE_SHAPE[0], TILE_SHAPE[0] * TILE_SHAPE[1] * 4 // len(columns))
    columns = columns[:]  # Whatever the kernel caches on it then goes with this call.
    if len(rows) <= height:
        return kernel.dense(rows, columns).take(row_index.astype(np.intp) * len(columns) + column_index)
    places, groups = group_by(row_index // height, math.ceil(len(rows) / height))
    entries = scattered(row_index % height * len(columns) + column_index, places)
    pieces = []
    for strip, group in zip(spans(len(rows), height), groups, strict=True):
        check_cancelled()
        if group.stop > group.start:
            pieces.append(kernel.dense(rows[strip], columns).take(entries[group]))
    return np.concatenate(pieces).take(places)


def group_by(keys: np.ndarray, count: int) -> tuple[np.ndarray, list[slice]]:
    """Sort keys below `count`, and return each entry's new place and each key's run of places."""
    places = np.empty(len(keys), np.intp)
    ends = np.zeros(count, np.intp)
    kernels.sorted_places(kernels.uniform(keys, np.int32), ends, places)
    return places, [slice(*run) for run in itertools.pairwise([0, *ends.tolist()])]


def scattered(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the values moved to their `places`, which undoes `take(places)`."""
    result = np.empty_like(values)
    result[places] = values
    return result


def _tiles(
    row_blocks: Sequence[Block],
    column_blocks: Sequence[Block],
    rectangle: tuple[slice, slice],
    kernel: Kernel,
    block_shape: tuple[int, int],
    triangle: bool,
    tile_shape: tuple[int, int],
    cells: Cells | None,
    with_emptied: bool,
) -> Iterator[Tile]:
    row_parts = list(_cut(row_blocks, block_shape[0], rectangle[0], tile_shape[0]))
    # Columns are the outer loop because a kernel lays each column block out once.
    for column_block, columns in _cut(column_blocks, block_shape[1], rectangle[1], tile_shape[1]):
        for row_block, rows in row_parts:
            check_cancelled()
            if not triangle or rows.start < columns.stop - 1:
                tile = Tile(kernel, row_block, column_block, rows, columns, triangle, cells)
                if with_emptied or not tile.is_emptied():
                    yield tile


def _cut(blocks: Sequence[Block], size: int, span: slice, most: int) -> Iterator[tuple[Block, slice]]:
    """The `span` of a side in parts of at `most` so many entries, from the blocks of this `size` under it."""
    for block, first in zip(blocks, range(span.start // size * size, span.stop, size), strict=True):
        for part in _parts(slice(max(span.start, first), min(span.stop, first + size)), most):
            yield block[part.start - first : part.stop - first], part
