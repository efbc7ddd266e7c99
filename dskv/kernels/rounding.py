"""Rough products: vectors as small integers, with a bound on what the rounding does to a product.

A point x is rounded to X, which is a step times some integers, and leaves the residual r = x - X. With
y = Y + u for another point,

    x . y - X . Y = x . u + r . Y,  so by Cauchy-Schwarz  |x . y - X . Y| <= |x| |u| + |r| |Y|.

The pair kernel adds the integers' products exactly. So only a pair that lies within this bound of a decision
needs its exact product. There are two widths:

- 16 bits take half the time of float32. They serve `nearest`, whose sets may end in the bulk of the scores.
- 8 bits take a quarter. Their bound is about 0.015 of a cosine, which serves `screening`, out in the tail.
"""

from dataclasses import dataclass

import numpy as np

from dskv.kernels.compile import kernel, uniform
from dskv.kernels.products import HAS_VNNI, INTEGER_RUN

# In steps. Rounding lengthens a half run by at most sqrt(HALF_RUN) / 2, which leaves it under 2^15. So each
# number fits 16 bits and, by Cauchy-Schwarz on each half, any sum of a run's products is under 2^31.
HALF_RUN, LONGEST_HALF_RUN = INTEGER_RUN // 2, 32_760
# The largest 8-bit number of a row, and of a column. A column's are stored unsigned, with COLUMN_ZERO for 0.
ROW_LEVELS, COLUMN_LEVELS = 127, 127 if HAS_VNNI else 63
COLUMN_ZERO = COLUMN_LEVELS + 1
# The products of so many bytes add up to less than 2^31.
MOST_BYTES = 1 << 16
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
def round_to_bytes(point: np.ndarray, levels: int, zero: int, out: np.ndarray) -> tuple:
    """Write a float32 point to `out` as integers of up to `levels` in size, each plus `zero`.

    Returns the step, the sum of the integers, and two lengths for the bound: one that neither the point's nor
    the rounded point's exceeds, and one that the residual's does not. The residual's is widened by 1/256 of a
    step in each dimension, which is 2^-16 of the largest byte. That covers a hundred roundings in float32:
    of the point, of a sum of products, and of whatever is done with that sum.
    """
    magnitudes, largest = point.view(np.int32), np.int32(0)
    for place in range(len(point)):  # Floats order as their bits do, and a maximum of integers vectorises.
        largest = max(largest, np.int32(magnitudes[place] & 0x7FFF_FFFF))
    peak: float = np.int32(largest).view(np.float32).item()
    step = np.float32(max(peak / levels, LEAST_BYTE_STEP))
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
