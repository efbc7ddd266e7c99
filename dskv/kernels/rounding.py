"""Vectors as 16-bit integers, whose products take half the time of float32's."""

from dataclasses import dataclass

import numpy as np

from dskv.kernels.compile import kernel, uniform
from dskv.kernels.products import INTEGER_RUN

# In steps. Rounding lengthens a half run by at most sqrt(HALF_RUN) / 2, which leaves it under 2^15. So each
# number fits 16 bits and, by Cauchy-Schwarz on each half, any sum of a run's products is under 2^31.
HALF_RUN, LONGEST_HALF_RUN = INTEGER_RUN // 2, 32_760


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
