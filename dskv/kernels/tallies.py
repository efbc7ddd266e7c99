"""Counting trials by condition and by pair of speakers, and weighting the counts by bootstrap draws.

A NaN score marks an entry that is not a trial of the class being counted.
"""

import numpy as np

from dskv.kernels.compile import kernel

STRIP = 1024


@kernel()
def _bucket(value: float, low: float, scale: float, last: int) -> int:
    position = (np.float64(value) - low) * scale
    position = position if position > 0.0 else 0.0
    return int(position if position < last else last)


@kernel()
def _at_most(ascending: np.ndarray, start: int, stop: int, value: float) -> int:
    """The place after the last entry of `ascending[start:stop]` that is at most the value."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (ascending[np.uint64(start + half - 1)] <= value)
        size -= half
    return start + (size > 0 and ascending[np.uint64(start)] <= value)


@kernel()
def bucket_starts(ascending: np.ndarray, low: float, scale: float, starts: np.ndarray) -> None:
    """Add to `starts[b]` how many of the values lie in buckets before b."""
    place = 0
    for bucket in range(len(starts)):
        while place < len(ascending) and _bucket(ascending[place], low, scale, len(starts) - 2) < bucket:
            place += 1
        starts[bucket] += place


@kernel()
def find_gaps(
    scores: np.ndarray,
    groups: np.ndarray,
    thresholds: np.ndarray,
    starts: np.ndarray,
    ranges: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """Place each score among its group's run of thresholds: 2i just below threshold i, 2i + 1 on it.

    Every run ends with NaN, so that each score has a place. A NaN score gets the last place of all.
    """
    last = starts.shape[1] - 2
    for place in range(len(scores)):
        score, group = scores[place], groups[place]
        bucket = np.uint64(_bucket(score, ranges[group, 0], ranges[group, 1], last))
        first, stop = np.int64(starts[group, bucket]), np.int64(starts[group, bucket + np.uint64(1)])
        gap = 2 * first
        if stop > first:
            after = _at_most(thresholds, first, stop, score)
            gap = 2 * after - (after > first and thresholds[np.uint64(after - 1)] == score)
        gaps[place] = gap if score == score else 2 * len(thresholds) - 1


@kernel()
def add_gaps(
    pooled_gaps: np.ndarray,
    own_gaps: np.ndarray,
    groups: np.ndarray,
    repeats: np.ndarray,
    weights: np.ndarray,
    pooled: np.ndarray,
    own: np.ndarray,
) -> None:
    """Count each entry `repeats` times in both its gaps. `pooled[:, 1]` weighs it by its group."""
    for place in range(len(groups)):
        pooled[pooled_gaps[place], 0] += repeats[place]
        pooled[pooled_gaps[place], 1] += repeats[place] * weights[groups[place]]
        own[own_gaps[place]] += repeats[place]


@kernel()
def add_decisions(
    scores: np.ndarray, losses: np.ndarray, groups: np.ndarray, thresholds: np.ndarray, sums: np.ndarray
) -> None:
    """Add each group's loss in `sums[0]`, and its accepted trials at each threshold in the other rows."""
    # Four sets of sums, so that a run of one group does not wait on one addition after another.
    lanes = np.zeros((len(sums), sums.shape[1], 4))
    for place in range(len(scores)):
        lanes[0, groups[place], place & 3] += losses[place] if scores[place] == scores[place] else 0.0
    for index in range(len(thresholds)):
        for place in range(len(scores)):
            lanes[index + 1, groups[place], place & 3] += scores[place] >= thresholds[index]
    for lane in range(4):
        for row in range(len(sums)):
            for group in range(sums.shape[1]):
                sums[row, group] += lanes[row, group, lane]


@kernel()
def count_pairs(
    scores: np.ndarray,
    losses: np.ndarray,
    sides: tuple[np.ndarray, np.ndarray, np.ndarray],
    units: tuple[np.ndarray, np.ndarray],
    n_conditions: int,
    grid: np.ndarray,
    totals: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Count trials, and sum their losses if there are any, by cell: a pair of units and a condition.

    Without column units, a row's unit stands for the pair. A trial that reaches the grid also gets a code,
    of its cell and the highest threshold that accepts it. Returns how many do.
    """
    (rows, columns, conditions), (row_units, column_units) = sides, units
    cells, reached = np.empty(STRIP, np.uint32), np.empty(STRIP + 1, scores.dtype)
    steps, count = np.empty(STRIP, np.uint32), np.uint64(0)
    # Each step is a loop of its own over a strip, so that none has a branch to guess.
    for start in range(0, len(scores), STRIP):
        part = slice(start, start + STRIP)
        strip, loss, first, kept = scores[part], losses[part], count, np.uint64(0)
        _cells(rows[part], columns[part], conditions[part], row_units, column_units, n_conditions, cells)
        for place in range(len(strip)):
            cell, score = cells[place], strip[place]
            totals[cell, 0] += score == score
            codes[first + kept], reached[kept] = cell, score
            kept += np.uint64(score >= grid[0])
        for place in range(len(loss)):
            totals[cells[place], 1] += loss[place] if strip[place] == strip[place] else 0.0
        steps[:], size = 0, np.uint32(len(grid))
        while size > 1:
            half = np.uint32(size >> 1)
            for place in range(kept):
                steps[place] += half * np.uint32(grid[np.uint32(steps[place] + half)] <= reached[place])
            size -= half
        for place in range(kept):
            codes[first + place] = codes[first + place] * len(grid) + steps[place]
        count += kept
    return int(count)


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
    for place in range(len(rows)):
        cells[place] = row_units[np.uint32(rows[place])]
    for place in range(len(rows) if len(column_units) else 0):
        one, other = np.int32(cells[place]), column_units[np.uint32(columns[place])]
        high = np.int32((one + other + abs(one - other)) >> 1)
        cells[place] = (high * (high + 1) >> 1) + (one + other - high)
    for place in range(len(rows)):
        cells[place] = cells[place] * n_conditions + conditions[place]


@kernel()
def merge_counts(
    codes: np.ndarray, counts: np.ndarray, more: np.ndarray, more_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two sets of ascending distinct codes with their counts, as one."""
    merged, sums = np.empty(len(codes) + len(more), np.int64), np.empty(len(codes) + len(more), np.int64)
    left = right = size = np.uint64(0)
    while left < len(codes) and right < len(more):
        takes_left, takes_right = codes[left] <= more[right], more[right] <= codes[left]
        merged[size] = min(codes[left], more[right])
        sums[size] = counts[left] * takes_left + more_counts[right] * takes_right
        left, right, size = left + np.uint64(takes_left), right + np.uint64(takes_right), size + np.uint64(1)
    for rest, rest_counts in ((codes[left:], counts[left:]), (more[right:], more_counts[right:])):
        for place in range(len(rest)):
            merged[size], sums[size] = rest[place], rest_counts[place]
            size += np.uint64(1)
    return merged[:size], sums[:size]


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
                        step, value = np.uint64(codes[entry] - cell * n_grid), np.float64(counts[entry])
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
            for side in (np.uint64(rows[place]), np.uint64(n_rows + columns[place])):
                counts[0, side] += 1
                counts[1, side] += is_error
