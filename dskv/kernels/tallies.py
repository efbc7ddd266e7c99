"""Counting trials by speaker and by pair of speakers, and weighting the counts by bootstrap draws.

A NaN score marks an entry that is no trial of the class being counted.
"""

import numpy as np

from dskv.kernels.compile import kernel
from dskv.kernels.flags import find_flagged, flag_buffers

STRIP = 1024


@kernel()
def count_pairs(
    scores: np.ndarray,
    losses: np.ndarray,
    places: tuple[np.ndarray, np.ndarray, np.ndarray],
    units: tuple[np.ndarray, np.ndarray],
    n_conditions: int,
    grid: np.ndarray,
    totals: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Count trials, and sum their losses if there are any, by cell: a pair of units and a condition.

    `places` has each trial's row, column and condition, and `units` those of the rows and of the columns.
    Without column units, a row's unit stands for the pair. A trial that reaches the grid also gets a code,
    of its cell and the highest threshold that accepts it. Returns how many do.
    """
    rows, columns, conditions = places
    row_units, column_units = units
    cells = np.empty(STRIP, np.uint32)
    reached = np.empty(STRIP + 1, scores.dtype)
    count = np.uint64(0)
    # Each step is a loop of its own over a strip, so that none has a branch to guess.
    for start in range(0, len(scores), STRIP):
        part = slice(start, start + STRIP)
        strip, loss = scores[part], losses[part]
        first = count
        kept = np.uint64(0)
        _cells(rows[part], columns[part], conditions[part], row_units, column_units, n_conditions, cells)
        for place in range(len(strip)):
            cell, score = cells[place], strip[place]
            totals[cell, 0] += score == score
            codes[first + kept] = cell
            reached[kept] = score
            kept += np.uint64(score >= grid[0])
        for place in range(len(loss)):
            totals[cells[place], 1] += loss[place] if strip[place] == strip[place] else 0.0
        _add_steps(reached[:kept], grid, codes[first:])
        count += kept
    return int(count)


@kernel()
def count_tile_pairs(
    scores: np.ndarray,
    losses: np.ndarray,
    units: tuple[np.ndarray, np.ndarray],
    grid: np.ndarray,
    totals: np.ndarray,
    codes: np.ndarray,
) -> int:
    """The same as `count_pairs` for a flattened tile with one condition, given its rows' and columns' units.

    It counts the cells by their units, and then visits only those that reach the grid or are no trials.
    """
    row_units, column_units = units
    width, lowest = len(column_units), grid[0]
    widths = np.bincount(column_units)
    for unit, height in enumerate(np.bincount(row_units)):
        for other in range(len(widths) if height else 0):
            totals[_pair(unit, other), 0] += height * widths[other]
    flags, places = flag_buffers(width)
    reached = np.empty(width, scores.dtype)
    count = np.uint64(0)
    for row, unit in enumerate(row_units):
        line, loss = scores[row * width : (row + 1) * width], losses[row * width : (row + 1) * width]
        for column in range(len(loss)):
            totals[_pair(unit, column_units[column]), 1] += (
                loss[column] if line[column] == line[column] else 0.0
            )
        for column in range(width):
            flags[column] = not line[column] < lowest
        kept = np.uint64(0)
        for place in find_flagged(flags, width, places):
            cell, score = _pair(unit, column_units[place]), line[place]
            if score == score:
                codes[count + kept], reached[kept] = cell, score
                kept += np.uint64(1)
            else:
                totals[cell, 0] -= 1
        _add_steps(reached[:kept], grid, codes[count:])
        count += kept
    return int(count)


@kernel()
def _add_steps(scores: np.ndarray, grid: np.ndarray, codes: np.ndarray) -> None:
    """Turn the scores' cells into their codes, by a binary search of the grid for all of them in step."""
    steps = np.zeros(len(scores), np.uint32)
    size = np.uint32(len(grid))
    while size > 1:
        half = np.uint32(size >> 1)
        for place in range(len(scores)):
            steps[place] += half * np.uint32(grid[np.uint32(steps[place] + half)] <= scores[place])
        size -= half
    for place in range(len(scores)):
        codes[place] = codes[place] * len(grid) + steps[place]


@kernel()
def _pair(one: int, other: int) -> np.uint64:
    """The number of the pair of units high >= low, which is `high * (high + 1) / 2 + low`."""
    high = np.int32((one + other + abs(one - other)) >> 1)  # The maximum, without a branch.
    return np.uint64((high * (high + 1) >> 1) + (one + other - high))


@kernel()
def _cells(
    rows: np.ndarray,
    columns: np.ndarray,
    conditions: np.ndarray,
    row_units: np.ndarray,
    column_units: np.ndarray,
    n_conditions: int,
    cells: np.ndarray,
) -> None:
    """Number the cells."""
    for place in range(len(rows)):
        cells[place] = row_units[np.uint32(rows[place])]
    if len(column_units):
        for place in range(len(rows)):
            cells[place] = _pair(np.int32(cells[place]), column_units[np.uint32(columns[place])])
    for place in range(len(rows)):
        cells[place] = cells[place] * n_conditions + conditions[place]


@kernel()
def weigh_pairs(
    weights: np.ndarray,
    paired: bool,
    totals: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    total_draws: np.ndarray,
    grid_draws: np.ndarray,
) -> None:
    """Add each cell's totals and grid counts to every draw, weighted by its units' multiplicities there.

    `weights` is (units, draws), `total_draws` (conditions, totals, draws) and `grid_draws` (conditions,
    thresholds, draws). A unit with itself weighs w, and two units weigh the product.
    """
    n_conditions, n_grid, n_draws = grid_draws.shape
    weight = np.empty(n_draws)
    cell = entry = 0
    for high in range(len(weights)):
        for low in range(0 if paired else high, high + 1):
            for condition in range(n_conditions):
                if totals[cell, 0]:
                    for draw in range(n_draws):
                        weight[draw] = weights[high, draw] * (weights[low, draw] if low < high else 1.0)
                    for column in range(totals.shape[1]):
                        value = totals[cell, column]
                        for draw in range(n_draws):
                            total_draws[condition, column, draw] += value * weight[draw]
                    while entry < len(codes) and codes[entry] < (cell + 1) * n_grid:
                        step = np.uint64(codes[entry] - cell * n_grid)
                        value = np.float64(counts[entry])
                        for draw in range(n_draws):
                            grid_draws[condition, step, draw] += value * weight[draw]
                        entry += 1
                cell += 1


@kernel()
def add_errors(
    scores: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    threshold: float,
    is_target: bool,
    n_rows: int,
    counts: np.ndarray,
) -> None:
    """Count trials in `counts[0]` and errors in `counts[1]`, by row and, after the rows, by column."""
    for place in range(len(scores)):
        if scores[place] == scores[place]:
            is_error = (scores[place] >= threshold) != is_target
            for owner in (np.uint64(rows[place]), np.uint64(n_rows + columns[place])):
                counts[0, owner] += 1
                counts[1, owner] += is_error
