"""How the line of all scores is cut into the buckets of a histogram.

Read as an integer, a float32 number's bits keep its order. Their top part picks one of 16,384 ranges, which
together hold every number, and each range has its own density of buckets. So buckets can be fine where that
matters and coarse elsewhere, no outlier stretches them, and their edges are known exactly. A float64 score
goes where the float32 number just below it does.

Looking up the range takes as long as the counting. So where a few stretches of even buckets serve nearly as
well, as for most real scores, a bucket is found by arithmetic alone.
"""

from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from dskv import kernels

# A place among the buckets is a fixed-point number with this many bits after the point.
FRACTION_BITS = 32
ZERO_KEY, INFINITY_BITS = 1 << 31, 0x7F800000
LARGEST = float(np.finfo(np.float32).max)
QUANTILES = 1024
# The shares of the buckets at which even stretches meet, and how many times as many buckets those may need.
STRETCH_ENDS, MOST_WASTE = (0.04, 0.25, 0.96), 2


@dataclass(frozen=True)
class Buckets:
    """`count` buckets in ascending order. The first `kernels.NAN_BUCKETS` take the NaNs, and no number.

    A score with the key k, in range r, is in bucket `(k * lines[0, r] + lines[1, r]) >> FRACTION_BITS`,
    unless there are `stretches`, which `kernels.find_even_buckets` reads.
    """

    lines: np.ndarray
    count: int
    stretches: np.ndarray = field(default_factory=partial(np.empty, (0, 0), np.float32))

    @classmethod
    def of(cls, shares: np.ndarray) -> "Buckets":
        """Return the buckets of which each range has its share. Several ranges may make up one bucket."""
        size = 1 << kernels.RANGE_BITS
        shares = np.append(kernels.NAN_BUCKETS, shares[1:].clip(0, size))
        slopes = (shares * (2.0**FRACTION_BITS / size)).astype(np.uint64)
        ends = np.cumsum(slopes * np.uint64(size))
        # Unsigned numbers wrap around, so an offset may be negative.
        offsets = ends - slopes * np.arange(size, size * (len(slopes) + 1), size, dtype=np.uint64)
        return cls(np.stack([slopes, offsets]), int(ends[-1] >> np.uint64(FRACTION_BITS)) + 1)

    @classmethod
    def around(cls, ascending: np.ndarray, count: int) -> "Buckets":
        """Return about `count` buckets among target scores, finest low down, where the non-targets are."""
        return cls.of(count * shares_by_rank(ascending, power=1 / 4))

    def evened(self, scores: np.ndarray, most: int) -> "Buckets":
        """Return at most `most` even buckets that serve as well for scores like these, or else these ones."""
        if scores.dtype != np.float32 or not len(scores):
            return self
        wanted = np.append(0, self.shares[1:])
        totals = np.append(0, np.cumsum(wanted))
        inner = np.interp(np.multiply(STRETCH_ENDS, totals[-1]), totals, _range_edges())
        lowest, highest = np.clip([float(scores.min()), float(scores.max())], -LARGEST, LARGEST)
        margin = (highest - lowest) / 64  # All that lies beyond the ends shares a bucket.
        ends = np.concatenate([[lowest - margin], inner, [highest + margin]])
        if not np.abs(ends).max() < LARGEST / 2 or np.diff(ends.astype(np.float32)).min() < 1e-20:
            return self
        ends = ends.astype(np.float32)
        reached = np.array([0, *STRETCH_ENDS, 1]) * totals[-1]
        given = shares_between(ends, reached)
        # A range's error is the square of the buckets that it wants, over those that it gets.
        waste = max(1, np.sum(wanted[given > 0] ** 2 / given[given > 0]) / totals[-1])
        if waste > MOST_WASTE or waste * totals[-1] > most:
            return self
        scales = waste * np.diff(reached) / np.diff(ends)
        even = replace(self, stretches=np.array([ends[:-1], ends[1:], scales], np.float32))
        return replace(even, count=int(even.find(ends[-1:])[0]) + 1)

    @property
    def shares(self) -> np.ndarray:
        """The number of buckets in each range."""
        return self.lines[0] * 2.0 ** (kernels.RANGE_BITS - FRACTION_BITS)

    def find(self, scores: np.ndarray) -> np.ndarray:
        """Return each score's bucket."""
        found = np.empty(len(scores), np.uint32)
        if len(self.stretches):
            kernels.find_even_buckets(kernels.uniform(scores), kernels.uniform(self.stretches), found)
        else:
            kernels.find_buckets(kernels.uniform(scores), kernels.uniform(self.lines), found)
        return found

    def first_keys(self) -> np.ndarray:
        """Return the lowest key of each bucket, and then the key after the last."""
        keys = np.empty(self.count + 1, np.int64)
        if len(self.stretches):
            kernels.find_even_first_keys(kernels.uniform(self.stretches), keys)
        else:
            kernels.find_first_keys(kernels.uniform(self.lines), keys)
        return keys.clip(ZERO_KEY - INFINITY_BITS, ZERO_KEY + INFINITY_BITS + 1, out=keys)

    def limits(self, buckets: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest score of this type that each of some buckets can hold."""
        keys = self.first_keys()
        lowest, next_keys = _numbers(keys[buckets]).astype(dtype), keys[1:][buckets]
        if dtype == np.float32:
            return lowest, _numbers(next_keys - 1)
        following = _numbers(next_keys).astype(dtype)
        return lowest, np.where(np.isnan(following), np.inf, np.nextafter(following, -np.inf))

    def covering(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        """Return whether each bucket reaches into any of the intervals from `lows` to `highs`."""
        starts, stops = (
            np.bincount(places, minlength=self.count + 1)
            for places in (self.find(lows), self.find(highs) + 1)
        )
        return np.cumsum(starts - stops)[:-1] > 0


def shares_between(scores: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Share out among the ranges an amount that has reached `totals` at ascending scores, evenly between."""
    scores = scores.astype(np.float64).clip(-LARGEST, LARGEST)
    return np.diff(np.interp(_range_edges(), scores, totals))


def shares_by_rank(ascending: np.ndarray, power: float = 1) -> np.ndarray:
    """Return each range's share of some scores. A `power` below 1 gives the lowest more than their share."""
    if not len(ascending):
        return np.zeros(len(_range_edges()) - 1)
    totals = np.linspace(0, 1, QUANTILES)
    ranks = np.unique((totals ** (1 / power) * (len(ascending) - 1)).astype(np.intp))
    scores = ascending[ranks].astype(np.float64).clip(-LARGEST, LARGEST)
    # Without this margin, all that lies below the lowest score would share its bucket.
    margin = (scores[-1] - scores[0]) / QUANTILES + 1e-6 * np.abs(scores).max() + 1e-30
    totals = ((ranks + 1) / len(ascending)) ** power
    totals = np.concatenate([[0], totals * (1 - 1 / 64) - totals[0] / 2, [1 - totals[0] / 2]])
    return shares_between(np.concatenate([scores[:1] - margin, scores, scores[-1:] + margin]), totals)


@cache
def _range_edges() -> np.ndarray:
    keys = np.arange(0, 2 * ZERO_KEY + 1, 1 << kernels.RANGE_BITS)
    edges = _numbers(keys.clip(ZERO_KEY - INFINITY_BITS, ZERO_KEY + INFINITY_BITS))
    return edges.astype(np.float64).clip(-2 * LARGEST, 2 * LARGEST)


def _numbers(keys: np.ndarray) -> np.ndarray:
    """The float32 number of each key. The key after that of infinity gives NaN."""
    signed = keys - ZERO_KEY
    bits = np.where(signed < 0, ZERO_KEY - signed, np.where(signed > INFINITY_BITS, ZERO_KEY - 1, signed))
    return bits.astype(np.uint32).view(np.float32)
