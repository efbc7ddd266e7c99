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
    def empty(cls, least: np.ndarray, k: int) -> "Pools":
        """Pools for tests that want no score under their entries of `least`."""
        tests = len(least)
        return cls(np.empty((tests, 2 * k), np.int64), np.zeros(tests, np.intp), least.astype(np.float32))

    def filled(self) -> np.ndarray:
        """The keys, in as few columns as hold them all."""
        width = self.counts.max()
        return np.where(np.arange(width) < self.counts[:, None], self.keys[:, :width], NO_ENTRY)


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
def _key(score: np.float32, row: int) -> np.signedinteger:
    bits = np.float32(score + np.float32(0)).view(np.int32)  # -0 ties with 0.
    return (bits ^ (bits >> 31) & MAGNITUDE) << 32 | ~row & 0xFFFF_FFFF


@kernel()
def _halve(pools: Pools, pool: int) -> None:
    """Cut a full pool to its best half."""
    k = pools.keys.shape[1] // 2
    _keep_best(pools.keys[pool], k)
    bits = pools.keys[pool, k - 1] >> 32
    pools.counts[pool] = k
    pools.least[pool] = np.int32(bits ^ (bits >> 31) & MAGNITUDE).view(np.float32)


@kernel()
def push_tile(tile: np.ndarray, first: int, pools: Pools, by_row: bool) -> None:
    """Offer `tile[i, j]` to pool j as row `first + i` or, `by_row`, to pool i as row `first + j`.

    NaN is no trial.
    """
    keys, counts, least = pools
    for i in range(len(tile)):
        values = tile[i]
        for word in range(-(-len(values) // WORD_BITS)):
            bits = bits_at_least(values, word, least[i]) if by_row else bits_at_least(values, word, least)
            while bits:
                j = word * WORD_BITS + np.intp(trailing_zeros(bits))
                bits &= bits - np.uint64(1)
                pool, row = (i, first + j) if by_row else (j, first + i)
                keys[pool, counts[pool]] = _key(values[j], row)
                counts[pool] += 1
                if counts[pool] == keys.shape[1]:
                    _halve(pools, pool)


@kernel()
def push_listed(scores: np.ndarray, first: int, rows: np.ndarray, tests: np.ndarray, pools: Pools) -> None:
    """Offer `scores[i]` to pool `tests[i]` as row `first + rows[i]`."""
    keys, counts, least = pools
    for i in range(len(scores)):
        pool = tests[i]
        if scores[i] >= least[pool]:
            keys[pool, counts[pool]] = _key(scores[i], first + rows[i])
            counts[pool] += 1
            if counts[pool] == keys.shape[1]:
                _halve(pools, pool)
