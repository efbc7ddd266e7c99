"""Rough products: vectors as small integers, with a bound on what the rounding does to a product.

A point x is rounded to X, which is a step times some integers, and leaves the residual r = x - X. With
y = Y + u for another point,

    x . y - X . Y = x . u + r . Y,  so by Cauchy-Schwarz  |x . y - X . Y| <= |x| |u| + |r| |Y|.

The pair kernel adds the integers' products exactly. So only a pair that lies within this bound of a decision
needs its exact product. There are two widths:

- 16 bits take half the time of float32. They serve `nearest`, whose sets may end in the bulk of the scores.
- 8 bits take a quarter. Their bound is about 0.015 of a cosine, which serves `screening`, out in the tail.

Without VNNI, widening each product of bytes would take as long as making it. So a run of words is added up in
16 bits: the first two bytes of each word in one sum, and the last two in another. Call the bytes of one sum a
strand. The step keeps each strand short, so that by Cauchy-Schwarz the sum fits. The columns' zero would add
more than fits, but the sums wrap around, so each starts from the negative of that excess and ends exact.
"""

from dataclasses import dataclass

import numpy as np

from dskv.kernels.compile import kernel, uniform
from dskv.kernels.products import HAS_VNNI, INTEGER_RUN, WRAPPING_RUN

# In steps. Rounding lengthens a half run by at most sqrt(HALF_RUN) / 2, which leaves it under 2^15. So each
# number fits 16 bits and, by Cauchy-Schwarz on each half, any sum of a run's products is under 2^31.
HALF_RUN, LONGEST_HALF_RUN = INTEGER_RUN // 2, 32_760
# The largest 8-bit number. A column's are stored unsigned, with COLUMN_ZERO for 0. Without VNNI, the sum of
# two products must be under 2^15, or it would saturate.
LEVELS = 127 if HAS_VNNI else 90
COLUMN_ZERO = LEVELS + 1
# A point is padded with zeros to whole runs of so many bytes.
RUN_BYTES = 4 if HAS_VNNI else 4 * WRAPPING_RUN
# In steps. Rounding lengthens a strand by at most sqrt(RUN_BYTES / 8), which leaves its square under 2^15.
LONGEST_STRAND = 178
# The products of so many bytes add up to less than 2^31, or without VNNI to a whole number in float32.
MOST_BYTES = 1 << 16 if HAS_VNNI else 1 << 14
IN_FIRST_STRAND = (np.arange(RUN_BYTES) % 4 < 2).astype(np.float32)
LEAST_BYTE_STEP = 2.0**-60


@dataclass(frozen=True)
class Rounding:
    """A point is `step` times its integers, plus a residual. `residuals` holds the lengths of those."""

    step: float
    lengths: np.ndarray
    residuals: np.ndarray


def rounded(
    vectors: np.ndarray, scales: np.ndarray, centre: np.ndarray, least_step: float
) -> tuple[np.ndarray, Rounding]:
    """The points `vectors[i] * scales[i] - centre`, two integers to an int32 as `dense_products` wants."""
    count, dim = vectors.shape
    integers, (lengths, residuals) = np.zeros((count, dim + dim % 2), np.int16), np.empty((2, count))
    step = _round(uniform(vectors), scales, centre, least_step, integers, lengths, residuals)
    return integers.view(np.int32), Rounding(step, lengths, residuals)


@kernel(reorder=True)
def _round(
    vectors: np.ndarray,
    scales: np.ndarray,
    centre: np.ndarray,
    least_step: float,
    integers: np.ndarray,
    lengths: np.ndarray,
    residuals: np.ndarray,
) -> float:
    dim, longest = vectors.shape[1], 0.0
    for row in range(len(vectors)):
        total, scale = 0.0, scales[row]
        for first in range(0, dim, HALF_RUN):
            run = 0.0
            for place in range(np.uint64(first), np.uint64(min(first + HALF_RUN, dim))):
                value = vectors[row, place] * scale - centre[place]
                run += value * value
            total += run
            longest = max(longest, run)
        lengths[row] = np.sqrt(total)
    step = max(np.sqrt(longest) / LONGEST_HALF_RUN, least_step)
    for row in range(len(vectors)):
        total, scale, inverse = 0.0, scales[row], 1 / step
        for place in range(dim):
            value = (vectors[row, place] * scale - centre[place]) * inverse
            whole = np.rint(value)
            integers[row, place] = np.int32(whole)
            total += (value - whole) * (value - whole)
        residuals[row] = np.sqrt(total) * step
    return step


@kernel(reorder=True)
def _longest_strand(point: np.ndarray, inverse: float) -> float:
    """The length of the longest strand of `point * inverse`."""
    longest = np.float32(0)
    for start in range(0, len(point), RUN_BYTES):
        first = second = np.float32(0)
        for place in range(RUN_BYTES):
            value = point[np.uint64(start + place)] * inverse
            first += value * value * IN_FIRST_STRAND[place]
            second += value * value * (np.float32(1) - IN_FIRST_STRAND[place])
        longest = max(longest, first, second)
    return np.sqrt(longest)


@kernel()
def write_starts(integers: np.ndarray, starts: np.ndarray) -> None:
    """Write the 16-bit number from which the sums of each strand of a row start."""
    for run in range(len(starts) // 2):
        first = both = np.int32(0)
        for place in range(RUN_BYTES):
            value = np.int8(integers[np.uint64(run * RUN_BYTES + place)])
            first = np.int32(first + value * np.int32(IN_FIRST_STRAND[place]))
            both = np.int32(both + value)
        starts[2 * run], starts[2 * run + 1] = -COLUMN_ZERO * first, -COLUMN_ZERO * (both - first)


@kernel(reorder=True)
def round_to_bytes(point: np.ndarray, zero: int, out: np.ndarray) -> tuple:
    """Write a float32 point of whole runs to `out`, as integers of up to LEVELS in size, each plus `zero`.

    Returns the step, the sum of the integers, and two lengths for the bound: one that neither the point's nor
    the rounded point's exceeds, and one that the residual's does not. The residual's is widened by 1/256 of a
    step in each dimension, which is 2^-16 of the largest byte. That covers a hundred roundings in float32:
    of the point, of a sum of products, and of whatever is done with that sum.
    """
    magnitudes, largest = point.view(np.int32), np.int32(0)
    for place in range(len(point)):  # Floats order as their bits do, and a maximum of integers vectorises.
        largest = max(largest, np.int32(magnitudes[place] & 0x7FFF_FFFF))
    peak: float = np.int32(largest).view(np.float32).item()
    step = np.float32(max(peak / LEVELS, LEAST_BYTE_STEP))
    if not HAS_VNNI:
        step *= np.float32(max(_longest_strand(point, np.float32(1 / step)) / LONGEST_STRAND, 1))
    inverse = np.float32(1 / step)
    total = squares = residual = np.float32(0)
    for place in range(len(point)):
        value = point[place] * inverse
        whole = np.rint(value)
        out[place] = np.int32(whole) + zero
        total += whole
        squares += whole * whole
        residual += (value - whole) * (value - whole)
    # A float32 sum of MOST_BYTES squares errs by under 1%, and its root by half of that.
    residual_length = 1.005 * np.sqrt(residual) + np.sqrt(len(point)) / 256
    return step, total, step * (1.005 * np.sqrt(squares) + residual_length), step * residual_length
