"""The best k scores of each test, from a matrix that arrives tile by tile.

An entry is one int64 key that orders by score and then by falling row, so NumPy can partition and sort them.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dskv.kernels.compile import kernel
from dskv.kernels.selection import WORD_BITS, bits_at_least

NO_ENTRY = np.iinfo(np.int64).min
MAGNITUDE = np.iinfo(np.int32).max


class Pools(NamedTuple):
    """Each test's candidates, which are cut to the best half when they fill its row of `keys`.

    That costs a few steps for each entry whatever k is. No score under `least` can be among the best.
    """

    keys: np.ndarray
    counts: np.ndarray
    least: np.ndarray

    @classmethod
    def empty(cls, tests: int, k: int) -> "Pools":
        return cls(
            np.full((tests, 2 * k), NO_ENTRY), np.zeros(tests, np.intp), np.full(tests, -np.inf, np.float32)
        )


def scores_and_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NaN and -1 where there is no entry."""
    bits = (keys >> 32).astype(np.int32)
    bits ^= (bits >> 31) & MAGNITUDE
    return bits.view(np.float32), ~keys.astype(np.int32)


@kernel()
def _keep_best(keys: np.ndarray, k: int) -> None:
    """Quickselect with no branch on the keys. The k-th best ends at `keys[k - 1]`, after the better ones."""
    first, last = 0, len(keys) - 1
    while first < last:
        middle = (first + last) // 2
        pivot, keys[middle] = keys[middle], keys[last]
        better = np.uint64(first)
        for place in range(np.uint64(first), np.uint64(last)):
            key, keys[place] = keys[place], keys[better]
            keys[better] = key
            better += np.uint64(key > pivot)
        keys[last], keys[better] = keys[better], pivot
        if better <= k - 1:
            first = np.intp(better) + 1
        if better >= k - 1:
            last = np.intp(better) - 1


@kernel()
def push_tile(tile: np.ndarray, first: int, pools: Pools, by_row: bool) -> None:
    """Offer `tile[i, j]` to pool j as row `first + i` or, `by_row`, to pool i as row `first + j`.

    NaN is no trial.
    """
    keys, counts, least = pools
    k = keys.shape[1] // 2
    for i in range(len(tile)):
        values = tile[i]
        for word in range(-(-len(values) // WORD_BITS)):
            bits = bits_at_least(values, word, least[i]) if by_row else bits_at_least(values, word, least)
            while bits:
                j = word * WORD_BITS + np.intp(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                pool, row = (i, first + j) if by_row else (j, first + i)
                score = np.float32(values[j] + np.float32(0)).view(np.int32)  # -0 ties with 0.
                keys[pool, counts[pool]] = (score ^ (score >> 31) & MAGNITUDE) << 32 | ~row & 0xFFFF_FFFF
                counts[pool] += 1
                if counts[pool] == 2 * k:
                    _keep_best(keys[pool], k)
                    score = keys[pool, k - 1] >> 32
                    counts[pool], least[pool] = (
                        k,
                        np.int32(score ^ (score >> 31) & MAGNITUDE).view(np.float32),
                    )
