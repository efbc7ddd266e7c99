"""A UBM laid out for speed, and the statistics of frames under it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dskv import kernels
from dskv.caching import cached_property
from dskv.data.arrays import spans
from dskv.engine.stopping import check_cancelled
from dskv.frontend.models import Ubm

STRIP_VALUES, FEWEST_STRIP_FRAMES = 1 << 17, 256


@dataclass(frozen=True)
class Mixture:
    """Frames are measured from `centre`, so that their float32 squares lose little."""

    centre: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def of(cls, ubm: Ubm) -> "Mixture":
        """Lay a UBM out."""
        centre = (ubm.weights @ ubm.means).astype(np.float32)
        means, variances = ubm.means - centre, ubm.variances
        levels = np.log(ubm.weights) - (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1) / 2
        coefficients = np.column_stack([levels, means / variances, -0.5 / variances])
        return cls(centre, means, np.sqrt(variances), coefficients.astype(np.float32))

    @cached_property
    def _panels(self) -> "kernels.Panels":
        return kernels.pack(self.coefficients)

    def __reduce__(self) -> tuple:
        # A copy of the panels would lose their alignment.
        return Mixture, (self.centre, self.means, self.deviations, self.coefficients)

    def log_densities(self, frames: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each strip of frames, their `powers` and each weighted component's log density."""
        height = max(FEWEST_STRIP_FRAMES, STRIP_VALUES // len(self.means))
        room = np.empty((min(height, len(frames)), len(self.means)), np.float32)
        for strip in spans(len(frames), height):
            check_cancelled()
            rows = kernels.powers(kernels.uniform(frames[strip], np.float32), kernels.uniform(self.centre))
            yield rows, kernels.dense_products(rows, self._panels, out=room)

    def sums(self, frames: np.ndarray, order: int) -> tuple[np.ndarray, float]:
        """Each component's posterior-weighted sums of `powers` up to `order`, and the log likelihood."""
        width = 1 + order * len(self.centre)
        sums = np.zeros((len(self.means), width))
        log_likelihood = 0.0
        for rows, densities in self.log_densities(frames):
            peaks = kernels.subtract_peaks(densities)
            np.exp(densities, out=densities)
            totals = kernels.divide_by_totals(rows, densities)
            sums += densities.T @ rows[:, :width]
            log_likelihood += peaks.sum(dtype=np.float64) + np.log(totals).sum(dtype=np.float64)
        return sums, log_likelihood

    def statistics(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's count of frames, and their summed offsets from its mean in standard deviations."""
        sums, _ = self.sums(frames, 1)
        return sums[:, 0], (sums[:, 1:] - sums[:, :1] * self.means) / self.deviations
