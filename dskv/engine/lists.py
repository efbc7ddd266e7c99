"""Scoring a list of trials: each task takes those in some of the pairs of blocks of one region."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dskv.data.arrays import Rows, spans
from dskv.engine import parallel
from dskv.engine.outputs import dense_matrix
from dskv.engine.routes import Route
from dskv.engine.stopping import check_cancelled
from dskv.engine.tiles import (
    Block,
    Kernel,
    Matrix,
    block_spans,
    blocks_under,
    group_by,
    regions,
    scores_at,
)

# A task takes about this many trials of the usual cost, whether it scores them or only moves them.
TASK_TRIALS = 1 << 19


@dataclass(frozen=True)
class _Cell:
    """One of a task's row blocks against one of its column blocks, and the run of sorted trials in there."""

    row_block: int
    column_block: int
    first_row: int
    first_column: int
    trials: slice


def listed_scores(matrix: Matrix, rows: np.ndarray, columns: np.ndarray, route: Route) -> np.ndarray:
    """Return the matrix's entry at each (row, column), in the order given."""
    if route.is_looked_up:
        return _looked_up(dense_matrix(matrix, False), rows, columns)
    row_spans, column_spans = map(block_spans, matrix.shape)
    height, width = row_spans[0].stop, column_spans[0].stop
    places, groups = group_by(
        rows // height * len(column_spans) + columns // width, len(row_spans) * len(column_spans)
    )
    sides = [parallel.share(_scattered(side, places)) for side in (rows, columns)]

    task_rows, task_columns, task_cells = [], [], []
    for region_rows, region_columns in regions(matrix.shape):
        row_blocks, column_blocks = blocks_under(region_rows, height), blocks_under(region_columns, width)
        cells = tuple(
            _Cell(row - row_blocks.start, column - column_blocks.start, row * height, column * width, group)
            for row in range(row_blocks.start, row_blocks.stop)
            for column in range(column_blocks.start, column_blocks.stop)
            if (group := groups[row * len(column_spans) + column]).stop > group.start
        )
        for some_cells in _dealt(cells, TASK_TRIALS / matrix.cost):
            task_rows.append(matrix.rows.blocks[row_blocks])
            task_columns.append(matrix.columns.blocks[column_blocks])
            task_cells.append(some_cells)
    results = parallel.map(
        _score_cells,
        task_rows,
        task_columns,
        task_cells,
        shared=(matrix.kernel, *sides),
        label="score trials",
    )
    scores = list(itertools.chain(*results))
    order = np.argsort([cell.trials.start for cells in task_cells for cell in cells])
    return _taken(np.concatenate([scores[cell] for cell in order]), len(places), places.__getitem__)


def _dealt(cells: Sequence[_Cell], trials: float) -> Iterator[tuple[_Cell, ...]]:
    """Runs of the cells, each with about so many trials. A cell is never split."""
    start = count = 0
    for stop, cell in enumerate(cells, 1):
        count += cell.trials.stop - cell.trials.start
        if count >= trials or stop == len(cells):
            yield tuple(cells[start:stop])
            start, count = stop, 0


def _looked_up(grid: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return _taken(grid, len(rows), lambda part: rows[part].astype(np.intp) * grid.shape[1] + columns[part])


def _taken(values: np.ndarray, count: int, places: Callable[[slice], np.ndarray]) -> np.ndarray:
    """So many of the values, from the `places` that it gives for each part of them."""
    result = np.empty(count, values.dtype)
    _in_parts(lambda part: values.take(places(part), out=result[part], mode="clip"), count, "look up")
    return result


def _scattered(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """What `tiles.scattered` returns, from all the threads."""
    result = np.empty_like(values)

    def put(part: slice) -> None:
        result[places[part]] = values[part]

    _in_parts(put, len(values), "sort trials")
    return result


def _in_parts(function: Callable[[slice], object], count: int, label: str) -> None:
    if count <= TASK_TRIALS:
        function(slice(count))
    else:
        parallel.map(function, spans(count, TASK_TRIALS), label=label, here=True)


def _score_cells(
    row_blocks: Sequence[Block],
    column_blocks: Sequence[Block],
    cells: tuple[_Cell, ...],
    kernel: Kernel,
    rows: Rows,
    columns: Rows,
) -> list[np.ndarray]:
    scores = []
    for cell in cells:
        check_cancelled()
        blocks = row_blocks[cell.row_block], column_blocks[cell.column_block]
        indices = rows[cell.trials] - cell.first_row, columns[cell.trials] - cell.first_column
        scores.append(scores_at(kernel, *blocks, *indices))
    return scores
