"""Counting scores in buckets and among thresholds, and the sums behind actDCF and Cllr, by condition.

A NaN score marks an entry that is no trial of the class being counted.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from dskv.kernels.compile import kernel, prefetch
from dskv.kernels.flags import find_flagged, flag_buffers
from dskv.kernels.losses import ZERO, exp_decay, log1p

STRIP = 1024
# The keys of one range differ in this many bits. `metrics/buckets.py` explains keys, ranges and buckets.
RANGE_BITS = 18
# NaNs take turns among this many buckets, so that a run of them does not wait on one counter.
NAN_BUCKETS = 64
# The number of stretches of equal buckets in an even histogram.
STRETCHES = 4
# Scores are sifted in strips of this many. One flag says whether a group of so many has a marked bucket.
SIFTED, GROUP = 2048, 8


@kernel()
def _find_keys(values: np.ndarray, keys: np.ndarray) -> None:
    """Keys rise with the values, and the two zeros have one key. The NaNs are spread over the first range."""
    for place in range(len(values)):
        value = values[place]
        nearest = np.float32(value)
        bits = np.float32(nearest).view(np.int32)
        signed = np.int32(-0x80000000 - bits) if bits < 0 else bits
        key = np.uint32(np.int32(signed - (nearest > value)) ^ np.int32(-0x80000000))
        turn = np.uint32(np.uint32(place) % NAN_BUCKETS * ((1 << RANGE_BITS) // NAN_BUCKETS))
        keys[place] = key if value == value else turn


@kernel()
def _bucket(key: np.uint32, slopes: np.ndarray, offsets: np.ndarray) -> np.uint64:
    line = np.uint64(key) >> np.uint64(RANGE_BITS)
    return (np.uint64(key) * slopes[line] + offsets[line]) >> np.uint64(32)


@kernel()
def find_even_buckets(values: np.ndarray, stretches: np.ndarray, buckets: np.ndarray) -> None:
    """Write each value's bucket. `stretches` has their starts, their ends and their buckets a unit of score.

    Each step is monotonic however it rounds, so a bucket never falls as the value rises.
    """
    starts, ends, scales = (
        (stretches[0, 0], stretches[0, 1], stretches[0, 2], stretches[0, 3]),
        (stretches[1, 0], stretches[1, 1], stretches[1, 2], stretches[1, 3]),
        (stretches[2, 0], stretches[2, 1], stretches[2, 2], stretches[2, 3]),
    )
    for place in range(len(values)):
        value, position = np.float32(values[place]), ZERO
        for each in range(STRETCHES):
            within = value if value > starts[each] else starts[each]
            within = within if within < ends[each] else ends[each]
            position += (within - starts[each]) * scales[each]
        bucket = np.uint32(np.int32(position) + NAN_BUCKETS)
        buckets[place] = bucket if value == value else np.uint32(np.uint32(place) % NAN_BUCKETS)


@kernel()
def find_even_first_keys(stretches: np.ndarray, keys: np.ndarray) -> None:
    """Write the lowest key of each even bucket, by a binary search for all of them in step."""
    tried, found = np.empty(len(keys), np.int32), np.empty(len(keys), np.uint32)
    keys[:] = 0  # The highest key that is known to lie in an earlier bucket.
    for bit in range(31, -1, -1):
        for bucket in range(len(keys)):
            signed = min(max(keys[bucket] + (1 << bit) - (1 << 31), -0x7F800000), 0x7F800000)
            tried[bucket] = signed if signed >= 0 else -0x80000000 - signed
        find_even_buckets(tried.view(np.float32), stretches, found)
        for bucket in range(len(keys)):
            keys[bucket] += (found[bucket] < bucket) << bit
    keys += 1


@kernel()
def find_buckets(values: np.ndarray, lines: np.ndarray, buckets: np.ndarray) -> None:
    """Write each value's bucket."""
    slopes, offsets = lines[0], lines[1]
    for start in range(0, len(values), STRIP):
        strip = buckets[start : min(start + STRIP, len(values))]
        _find_keys(values[start : start + STRIP], strip)
        for place in range(len(strip)):
            strip[place] = _bucket(strip[place], slopes, offsets)


@kernel()
def find_first_keys(lines: np.ndarray, keys: np.ndarray) -> None:
    """Write the lowest key of each bucket. Those that no key reaches get the number after the last key."""
    slopes, offsets = lines[0], lines[1]
    keys[:] = len(slopes) << RANGE_BITS
    bucket = 0
    for line in range(len(slopes)):
        first = np.uint64(line << RANGE_BITS)
        slope = np.int64(slopes[line])
        start = np.int64(first * slopes[line] + offsets[line])
        while bucket << 32 <= start + slope * ((1 << RANGE_BITS) - 1):
            short = (bucket << 32) - start
            keys[bucket] = np.int64(first) + ((short + slope - 1) // slope if short > 0 else 0)
            bucket += 1


@kernel()
def gather_class(scores: np.ndarray, classes: np.ndarray, class_code: int, gathered: np.ndarray) -> int:
    """Copy the scores of one class to the start of `gathered`, without a branch, and return their number."""
    count = np.uint64(0)
    for place in range(len(scores)):
        gathered[count] = scores[place]
        count += np.uint64(classes[place] == class_code)
    return int(count)


@intrinsic
def _fetch(typing: Any, values: Any, place: Any) -> Any:
    """Start to read a value into the cache. The place may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = context.make_array(values)(context, builder, arguments[0]).data
        prefetch(builder, builder.gep(first, [arguments[1]]))

    return types.void(values, types.intp), generate


@intrinsic
def _rarely(typing: Any, condition: Any) -> Any:
    """The condition, with a hint that keeps its branch out of the usual path."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bit = ir.IntType(1)
        hint = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(bit, [bit] * 2), "llvm.expect.i1"
        )
        return builder.call(hint, [arguments[0], bit(0)])

    return types.boolean(types.boolean), generate


@kernel()
def _add_cells(
    strip: np.ndarray, cells: np.ndarray, entries: np.ndarray, wraps: np.ndarray, flags: np.ndarray
) -> None:
    """Count a strip's cells, and flag each group that has a marked one. Meanwhile, fetch the next strip."""
    for group in range((len(strip) + GROUP - 1) // GROUP):
        _fetch(strip, SIFTED + group * GROUP)
        marks = np.uint8(0)
        for member in range(GROUP):
            cell = cells[np.uint64(group * GROUP + member)]
            entry = np.uint8(entries[cell] + 2)
            entries[cell] = entry
            if _rarely(entry < 2):
                wraps[cell] += 1
            marks = np.uint8(marks | entry)
        flags[np.uint64(group)] = marks


@kernel()
def sift(
    scores: np.ndarray,
    conditions: np.ndarray | None,
    lines: np.ndarray,
    stretches: np.ndarray,
    table: np.ndarray,
    carries: np.ndarray,
    kept: np.ndarray,
    kept_conditions: np.ndarray,
) -> int:
    """Count the scores by condition and bucket, and copy to `kept` those whose entry is marked.

    An entry of `table` is one byte, so that the table stays in the cache: twice its count plus its mark. Each
    time that it wraps around, its entry of `carries` gains 1. With one condition, `conditions` is None, which
    numba compiles separately. Returns the number kept. `kept` must have room for one more than all.
    """
    entries, wraps, width = table.reshape(-1), carries.reshape(-1), np.uint32(table.shape[1])
    cells = np.empty(SIFTED + GROUP, np.uint32)
    flags, places = flag_buffers(SIFTED // GROUP)
    count = np.uint64(0)
    for start in range(0, len(scores), SIFTED):
        strip = scores[start : start + SIFTED]
        if len(stretches):
            find_even_buckets(strip, stretches, cells)
        else:
            find_buckets(strip, lines, cells)
        if conditions is not None:
            own = conditions[start : start + SIFTED]
            for place in range(len(strip)):
                cells[place] += own[place] * width
        cells[len(strip) : len(strip) + GROUP] = 0  # The last group is filled up as if with NaNs.
        _add_cells(strip, cells, entries, wraps, flags)
        last = np.uint64(len(strip) - 1)
        for group in find_flagged(flags, (len(strip) + GROUP - 1) // GROUP, places):
            for member in range(GROUP):
                place = np.uint64(group * GROUP + member)
                within = place if place < last else last
                kept[count] = strip[within]
                if conditions is not None:
                    kept_conditions[count] = own[within]
                count += np.uint64(entries[cells[place]] & 1)
    return int(count)


@kernel()
def add_ranks(ascending: np.ndarray, thresholds: np.ndarray, below: np.ndarray, at_most: np.ndarray) -> None:
    """Add how many of the sorted values are below, and how many are at most, each sorted threshold."""
    total = np.uint64(len(ascending))
    place = np.uint64(0)
    for index in range(len(thresholds)):
        threshold = thresholds[index]
        # Four comparisons without a branch cover most gaps, whose lengths no predictor can guess.
        while place + np.uint64(4) <= total:
            step = np.uint64(0)
            for offset in range(4):
                step += np.uint64(ascending[place + np.uint64(offset)] < threshold)
            place += step
            if step < 4:
                break
        while place < total and ascending[place] < threshold:
            place += np.uint64(1)
        below[index] += np.int64(place)
        while place < total and ascending[place] == threshold:
            place += np.uint64(1)
        at_most[index] += np.int64(place)


@kernel()
def _at_most(ascending: np.ndarray, start: int, stop: int, value: float) -> int:
    """The place after the last entry that is at most the value, in a slice that is not empty."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (ascending[np.uint64(start + half - 1)] <= value)
        size -= half
    return start + (ascending[np.uint64(start)] <= value)


@kernel()
def find_gaps(
    scores: np.ndarray, runs: np.ndarray | None, thresholds: np.ndarray, starts: np.ndarray, gaps: np.ndarray
) -> None:
    """Place each score among its run of thresholds: gap 2i is just below threshold i, and 2i + 1 is on it.

    `gaps` comes with each score's bucket, which narrows the search to a few thresholds and usually to none.
    """
    for place in range(len(scores)):
        score, bucket = scores[place], np.uint64(gaps[place])
        run = 0 if runs is None else runs[place]
        first, stop = np.int64(starts[run, bucket]), np.int64(starts[run, bucket + np.uint64(1)])
        gap = 2 * first
        if stop > first:
            after = _at_most(thresholds, first, stop, score)
            gap = 2 * after - (after > first and thresholds[np.uint64(after - 1)] == score)
        gaps[place] = gap


@kernel()
def add_at(totals: np.ndarray, places: np.ndarray, weights: np.ndarray | None) -> None:
    """Add each weight, or else 1, to the total at its place."""
    for index in range(len(places)):
        totals[places[index]] += 1 if weights is None else weights[index]


@kernel()
def join_speakers(
    row_speakers: np.ndarray, ascending: np.ndarray, order: np.ndarray, diagonal: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the cells with one speaker, whose column exceeds their row plus `diagonal`.

    `order` sorts the columns by their speakers, which gives `ascending`.
    """
    runs = np.zeros((2, len(row_speakers)), np.uint32)
    # Binary searches for where each row's speaker starts and ends, in step so that none waits or guesses.
    size = len(ascending)
    while size:
        half = np.uint32(max(size >> 1, 1))
        for end in range(2):
            found = runs[end]
            for row in range(len(row_speakers)):
                is_before = ascending[np.uint32(found[row] + half - 1)] < np.int32(row_speakers[row] + end)
                found[row] += half * np.uint32(is_before)
        size -= half
    total = np.int64((runs[1] - runs[0]).sum())
    rows, columns = np.empty(total, np.intp), np.empty(total, np.intp)
    count = np.uint64(0)
    for row in range(len(row_speakers)):
        for column in order[runs[0, row] : runs[1, row]]:
            rows[count], columns[count] = row, column
            count += np.uint64(column > row + diagonal)
    return rows[:count], columns[:count]


@kernel()
def blank_cells(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    """Set the scores in these rows and columns to NaN."""
    for place in range(len(rows)):
        scores[np.uint64(rows[place]), np.uint64(columns[place])] = np.nan


@kernel()
def convex_vertices(misses: np.ndarray, rejected: np.ndarray) -> np.ndarray:
    """The places of the vertices of the hull above points that rise in both coordinates."""
    vertices = np.empty(len(misses), np.intp)
    count = 0
    for point in range(len(misses)):
        while count >= 2:
            first, last = vertices[count - 2], vertices[count - 1]
            gain = (rejected[last] - rejected[first]) * (misses[point] - misses[first])
            if gain > (misses[last] - misses[first]) * (rejected[point] - rejected[first]):
                break
            count -= 1
        vertices[count] = point
        count += 1
    return vertices[:count]


@kernel()
def add_sums(
    scores: np.ndarray, losses: np.ndarray, conditions: np.ndarray, thresholds: np.ndarray, sums: np.ndarray
) -> None:
    """Add each condition's loss in `sums[0]`, and its accepted trials at each threshold in the other rows."""
    # Four sets of sums, so that a run of one condition does not wait on one addition after another.
    lanes = np.zeros((len(sums), sums.shape[1], 4))
    for place in range(len(scores)):
        lanes[0, conditions[place], place & 3] += losses[place] if scores[place] == scores[place] else 0.0
    for index in range(len(thresholds)):
        for place in range(len(scores)):
            lanes[index + 1, conditions[place], place & 3] += scores[place] >= thresholds[index]
    for lane in range(4):
        for row in range(len(sums)):
            for condition in range(sums.shape[1]):
                sums[row, condition] += lanes[row, condition, lane]


@kernel()
def nontarget_sums(scores: np.ndarray, thresholds: np.ndarray, accepted: np.ndarray) -> float:
    """The log loss of float32 non-targets. Adds how many reach each threshold to `accepted`.

    The loss is max(s, 0) + log(1 + exp(-|s|)). A NaN adds as little as minus infinity does.
    """
    losses = np.zeros(STRIP)
    terms = np.empty(STRIP, np.float32)
    for start in range(0, len(scores), STRIP):
        strip = scores[start : start + STRIP]
        # Short loops, because one long chain of operations would leave the processor waiting.
        for place in range(len(strip)):
            terms[place] = exp_decay(strip[place])
        for place in range(len(strip)):
            terms[place] = log1p(terms[place]) + (strip[place] if strip[place] > ZERO else ZERO)
        for place in range(len(strip)):
            losses[place] += terms[place]
        for index in range(len(thresholds)):
            threshold = thresholds[index]
            count = 0
            for place in range(len(strip)):
                count += strip[place] >= threshold
            accepted[index] += count
    total = 0.0
    for loss in losses:
        total += loss
    return total
