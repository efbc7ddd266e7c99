"""Exact neighbours from rough values: only the entries that their error could move are computed again.

Exact means as float64 arithmetic ranks them, with ties going to the lower row.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from dskv.kernels.compile import fetch_row, kernel
from dskv.kernels.selection import WORD_BITS, bits_at_least, count_at_least, kth_largest

# Rows are fetched from memory so many entries before they are needed.
AHEAD = 4
# In errors. The first is nearly always wide enough, and the second always is.
BANDS = 1.05, 2.0


class Strip(NamedTuple):
    """Some queries against a background, whose `lengths` are 0 when the measure is the distance.

    For an exact nearness n, `rough[i, j]` is nearer than `errors[i]` to `n * slopes[i] + intercepts[i]`.
    Row `own[i]` is no neighbour of query i, and has its lowest rough value.
    """

    rough: np.ndarray
    errors: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    own: np.ndarray
    queries: np.ndarray
    background: np.ndarray
    lengths: np.ndarray


@intrinsic
def _popcount(typing: Any, word: Any) -> Any:
    return types.intp(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@kernel(reorder=True)
def _exact_nearness(query: np.ndarray, other: np.ndarray, length: float) -> float:
    """The cosine up to the query's length or, when `length` is 0, minus the squared distance."""
    total = 0.0
    if length:
        for place in range(len(query)):
            total += query[place] * other[place]
        return total / length
    for place in range(len(query)):
        total -= (query[place] - other[place]) ** 2
    return total


@kernel()
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score or (score == other_score and row > other_row)


@kernel()
def _offer(scores: np.ndarray, rows: np.ndarray, score: float, row: int) -> None:
    """Put an entry in place of a heap's root, which is its worst, unless it is worse still."""
    if _is_worse(score, row, scores[0], rows[0]):
        return
    place = 0
    while 2 * place + 1 < len(scores):
        child = 2 * place + 1
        if child + 1 < len(scores) and _is_worse(
            scores[child + 1], rows[child + 1], scores[child], rows[child]
        ):
            child += 1
        if _is_worse(score, row, scores[child], rows[child]):
            break
        scores[place], rows[place] = scores[child], rows[child]
        place = child
    scores[place], rows[place] = score, row


@kernel()
def _settle(
    strip: Strip, row: int, low: float, high: float, first_row: int, heap: tuple, unsure: np.ndarray
) -> None:
    """Offer the entries from `low` up to `high` to a heap, by their exact nearness."""
    values, query, count = strip.rough[row], strip.queries[row], 0
    for word in range(-(-len(values) // WORD_BITS)):
        bits = bits_at_least(values, word, low) & ~bits_at_least(values, word, high)
        while bits:
            unsure[count] = word * WORD_BITS + np.intp(trailing_zeros(bits))
            bits &= bits - np.uint64(1)
            count += unsure[count] != strip.own[row]
    for place in range(-AHEAD, count):
        if place + AHEAD < count:
            fetch_row(strip.background, unsure[place + AHEAD])
        if place >= 0:
            other = unsure[place]
            exact = _exact_nearness(query, strip.background[other], strip.lengths[other])
            _offer(heap[0], heap[1], exact, first_row + other)


@kernel()
def mark_neighbours(strip: Strip, size: int, sets: np.ndarray) -> None:
    """Write each query's `size` nearest rows to `sets`, as bits.

    Entries above a band around the k-th rough value are taken, and the rest are the best of the band. That
    is right if the worst of those lies an error inside each edge, as no entry outside can then cross it.
    The true k-th value is within an error of the rough one, so a band of two errors is always right.
    """
    unsure, nearness, rows = np.empty(len(strip.lengths), np.intp), np.empty(size), np.empty(size, np.int32)
    for row in range(len(sets)):
        values, error = strip.rough[row], strip.errors[row]
        kth = kth_largest(values, size)
        for band in BANDS:
            low, high, wanted = np.float32(kth - band * error), np.float32(kth + band * error), size
            for word in range(sets.shape[1]):
                sets[row, word] = bits_at_least(values, word, high)
                wanted -= _popcount(sets[row, word])
            for place in range(wanted):
                nearness[place] = -np.inf
            _settle(strip, row, low, high, np.intp(0), (nearness[:wanted], rows), unsure)
            if low + error <= nearness[0] * strip.slopes[row] + strip.intercepts[row] <= high - error:
                break
        for other in rows[:wanted]:
            sets[row, other // WORD_BITS] |= np.uint64(1) << np.uint64(other % WORD_BITS)


@kernel()
def push_neighbours(strip: Strip, first_row: int, nearness: np.ndarray, rows: np.ndarray) -> None:
    """Offer each query's heap those rows of a part of the background that could be among its best."""
    size, unsure = nearness.shape[1], np.empty(len(strip.lengths), np.intp)
    for row in range(len(rows)):
        values, error = strip.rough[row], strip.errors[row]
        low = np.float32(nearness[row, 0] * strip.slopes[row] + strip.intercepts[row] - error)
        if count_at_least(values, low) > 2 * size:
            low = max(low, np.float32(kth_largest(values, size) - 2 * error))
        _settle(strip, row, low, np.float32(np.inf), first_row, (nearness[row], rows[row]), unsure)
