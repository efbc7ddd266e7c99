"""The largest entries of each row: their moments, their places, and exact neighbour sets."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from dskv.kernels.compile import kernel
from dskv.kernels.heaps import offer

WORD_BITS = 64
PROBES = 10


@intrinsic
def _compare_word(typing: Any, values: Any, start: Any, bound: Any) -> Any:
    """One bit for each of 64 values from `start`: is it at least `bound`?"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(values)(context, builder, arguments[0]).data
        vector = ir.VectorType(arguments[2].type, WORD_BITS)
        loaded = builder.load(
            builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=4
        )
        bounds = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        bounds = builder.shuffle_vector(bounds, bounds, ir.VectorType(ir.IntType(32), WORD_BITS)(None))
        return builder.bitcast(builder.fcmp_ordered(">=", loaded, bounds), ir.IntType(WORD_BITS))

    return types.uint64(values, types.intp, values.dtype), generate


@intrinsic
def _popcount(typing: Any, word: Any) -> Any:
    return types.intp(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def _smaller(typing: Any, first: Any, second: Any) -> Any:
    """`min` in the form that LLVM vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        minimum = builder.module.declare_intrinsic("llvm.minnum", [kind], ir.FunctionType(kind, [kind, kind]))
        return builder.call(minimum, arguments, fastmath=("nnan", "nsz"))

    return first(first, first), generate


@kernel()
def _at_least(values: np.ndarray, word: int, bound: float) -> np.uint64:
    start = word * WORD_BITS
    if start + WORD_BITS <= len(values):
        return _compare_word(values, start, bound)
    bits = np.uint64(0)
    for place in range(start, len(values)):
        bits |= np.uint64(values[place] >= bound) << np.uint64(place - start)
    return bits


@kernel()
def _count_at_least(values: np.ndarray, bound: float) -> int:
    whole = len(values) // WORD_BITS
    count = _popcount(_at_least(values, whole, bound))
    for word in range(whole):
        count += _popcount(_compare_word(values, word * WORD_BITS, bound))
    return count


@kernel(reorder=True)
def _range_within(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The smallest value from `low` up, and the largest up to `high`."""
    smallest, largest = high, -low
    for place in range(len(values)):
        value = values[place]
        smallest = _smaller(smallest, value if value >= low else high)
        largest = _smaller(largest, -value if value <= high else -low)
    return smallest, -largest


@kernel()
def kth_largest(values: np.ndarray, k: int) -> float:
    """By probing with counts. They vectorise, and the row stays in cache, so this beats a partition."""
    limit = np.float32(3e38)
    low, high = _range_within(values, -limit, limit)
    too_many, too_few = len(values) + 0.5, 0.5
    while low < high:
        for _ in range(PROBES):
            # A tail's count falls about exponentially, so this guess needs half the probes of halving.
            share = min(max(np.log(too_many / k) / np.log(too_many / too_few), 0.1), 0.9)
            middle = min(max(np.float32((1 - share) * low + share * high), np.nextafter(low, high)), high)
            count = _count_at_least(values, middle)
            if count == k:
                return _range_within(values, middle, high)[0]
            if count > k:
                low, too_many = middle, count
            else:
                high, too_few = np.nextafter(middle, -limit), count + 0.5
            if low >= high:
                break
        low, high = _range_within(values, low, high)
    return low


@kernel(reorder=True)
def top_moments(scores: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of the `sizes[i]` largest scores of each row i."""
    means, deviations = np.empty(len(scores)), np.empty(len(scores))
    for row in range(len(scores)):
        values, size = scores[row], sizes[row]
        # Measured from the smallest score that counts, its ties add nothing and the rest cannot cancel.
        least = np.float64(kth_largest(values, size))
        total = squares = 0.0
        for place in range(len(values)):
            excess = values[place] - least
            excess = excess if excess > 0.0 else 0.0
            total += excess
            squares += excess * excess
        means[row] = least + total / size
        deviations[row] = np.sqrt(max(squares / size - (total / size) ** 2, 0.0))
    return means, deviations


@kernel()
def top_places(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k largest scores, ascending. Ties go to the lower column."""
    places = np.empty((len(scores), k), np.int32)
    for row in range(len(scores)):
        values = scores[row]
        least = kth_largest(values, k)
        ties, found = k - _count_at_least(values, np.nextafter(least, np.float32(np.inf))), 0
        for word in range(-(-len(values) // WORD_BITS)):
            bits = _at_least(values, word, least)
            while bits:
                place = word * WORD_BITS + np.intp(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                ties -= values[place] == least
                if values[place] > least or ties >= 0:
                    places[row, found] = place
                    found += 1
    return places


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
def mark_neighbours(
    rough: np.ndarray,
    errors: np.ndarray,
    queries: np.ndarray,
    background: np.ndarray,
    lengths: np.ndarray,
    size: int,
    sets: np.ndarray,
) -> None:
    """Write to `sets` each query's `size` nearest background rows, as float64 arithmetic ranks them.

    `rough[i]` is within `errors[i]` of values that rank the background correctly, so its k-th value is
    too. Entries over twice that above it are in, those as far below are out, and the few between are
    computed again exactly. Ties go to the lower row.
    """
    unsure, nearness = np.empty(rough.shape[1], np.intp), np.empty(rough.shape[1])
    for row in range(len(rough)):
        values = rough[row]
        kth = kth_largest(values, size)
        low, high = np.float32(kth - 2 * errors[row]), np.float32(kth + 2 * errors[row])
        wanted, count = size, 0
        for word in range(sets.shape[1]):
            sure = _at_least(values, word, high)
            sets[row, word] = sure
            wanted -= _popcount(sure)
            bits = _at_least(values, word, low) & ~sure
            while bits:
                unsure[count] = word * WORD_BITS + np.intp(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                count += 1
        for place in range(count):
            other = unsure[place]
            nearness[place] = -_exact_nearness(queries[row], background[other], lengths[other])
        for place in np.argsort(nearness[:count], kind="mergesort")[:wanted]:
            sets[row, unsure[place] // WORD_BITS] |= np.uint64(1) << np.uint64(unsure[place] % WORD_BITS)


@kernel()
def push_neighbours(
    rough: np.ndarray,
    errors: np.ndarray,
    lowest: np.ndarray,
    own: np.ndarray,
    queries: np.ndarray,
    background: np.ndarray,
    lengths: np.ndarray,
    first_row: int,
    nearness: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Offer one part of the background to each query's heap, by exact nearness.

    Only entries that could beat the heap's worst, which is `lowest` on the scale of `rough`, are computed.
    """
    size = nearness.shape[1]
    for row in range(len(rough)):
        values, bound = rough[row], lowest[row]
        if bound == -np.inf and size < len(values):
            bound = kth_largest(values, size)
        for word in range(-(-len(values) // WORD_BITS)):
            bits = _at_least(values, word, np.float32(bound - 2 * errors[row]))
            while bits:
                other = word * WORD_BITS + np.intp(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                if first_row + other != own[row]:
                    exact = _exact_nearness(queries[row], background[other], lengths[other])
                    offer(nearness[row], rows[row], exact, first_row + other)


@kernel(reorder=True)
def moments_at(
    scores: np.ndarray, rows: np.ndarray, places: np.ndarray, others: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the mean and the standard deviation of `scores[rows[i], places[others[i]]]`.

    Column `own[r]` is left out of row r.
    """
    means, deviations = np.empty(len(rows)), np.empty(len(rows))
    for pair in range(len(rows)):
        values, chosen = scores[rows[pair]], places[others[pair]]
        skipped, size = own[rows[pair]], 0
        first = np.float64(values[chosen[0] if chosen[0] != skipped else chosen[-1]])
        total = squares = 0.0
        for place in range(len(chosen)):
            counts = chosen[place] != skipped
            offset = (values[np.uint32(chosen[place])] - first) * counts
            size += counts
            total += offset
            squares += offset * offset
        means[pair] = first + total / size
        deviations[pair] = np.sqrt(max(squares / size - (total / size) ** 2, 0.0))
    return means, deviations
