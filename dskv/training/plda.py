"""Generative PLDA by expectation-maximisation, from per-speaker means and one scatter matrix.

Every iteration works in the basis where the within-speaker covariance is I and the between-speaker
covariance is diag(psi), so each speaker's posterior is diagonal.
"""

from dataclasses import dataclass

import numpy as np

from dskv.errors import InputError
from dskv.scoring.plda import Plda
from dskv.training.statistics import Statistics

ITERATIONS = 10
# A between-speaker variance this small beside the largest is rounding.
NULL_PSI = 1e-12


def train_plda(
    statistics: Statistics, rank: int | None = None, iterations: int = ITERATIONS, like_kaldi: bool = False
) -> tuple[Plda, list[float]]:
    """The model, and the log likelihood of a vector before each iteration and after the last."""
    counts, offsets = statistics.speakers()
    if len(counts) < 2:
        raise InputError(f"{statistics.origin} has one speaker, and PLDA needs at least two")
    if iterations < 0:
        raise InputError(f"--iterations cannot be negative, but is {iterations}")
    basis = statistics.within_whitening("PLDA")
    if rank is not None and (like_kaldi or not 1 <= rank <= len(basis)):
        reason = (
            "Kaldi's PLDA has full rank" if like_kaldi else f"the vectors vary in {len(basis)} dimensions"
        )
        raise InputError(f"{statistics.origin}: cannot train with --rank {rank}, because {reason}")
    centre = offsets.mean(axis=0)
    data = _Data(counts, (offsets - centre) @ basis.T, statistics.count * np.eye(len(basis)))
    if not data.means.any():
        raise InputError(
            f"{statistics.origin}: all speakers have the same mean, so PLDA cannot tell them apart"
        )

    if like_kaldi:  # Kaldi starts from identity matrices in the input's space.
        within = between = basis @ basis.T
    else:
        within = data.scatter / (statistics.count - len(counts))
        between = data.means.T @ data.means / len(counts)
    transform, likelihoods = basis, []
    log_volume = float(np.log(np.linalg.norm(basis, axis=1)).sum())
    for iteration in range(iterations + 1):
        step, psi, log_step = diagonalise(within, between, rank)
        transform, data, log_volume = step @ transform, data.after(step), log_volume + log_step
        likelihoods.append(data.log_likelihood(psi) + log_volume)
        if iteration < iterations:
            within, between = data.two_covariance_step(psi) if like_kaldi else data.factor_step(psi)
    return Plda(statistics.mean + centre, transform, psi), likelihoods


def diagonalise(
    within: np.ndarray, between: np.ndarray, rank: int | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Rows that make `within` I and `between` diag(psi), psi falling; psi; the rows' log determinant."""
    factor = np.linalg.cholesky(within)
    whitening = np.linalg.inv(factor)
    psi, directions = np.linalg.eigh(whitening @ between @ whitening.T)
    psi = np.where(psi > NULL_PSI * psi[-1], psi, 0.0)[::-1].copy()
    psi[len(psi) if rank is None else rank :] = 0.0
    return directions[:, ::-1].T @ whitening, psi, -float(np.log(np.diag(factor)).sum())


@dataclass(frozen=True)
class _Data:
    """Each speaker's count and mean, and the scatter of the vectors about their speakers' means."""

    counts: np.ndarray
    means: np.ndarray
    scatter: np.ndarray

    def after(self, step: np.ndarray) -> "_Data":
        return _Data(self.counts, self.means @ step.T, step @ self.scatter @ step.T)

    def log_likelihood(self, psi: np.ndarray) -> float:
        sizes, which, speakers = np.unique(self.counts, return_inverse=True, return_counts=True)
        spread = 1 + sizes[:, None] * psi
        of_means = np.einsum("ij,ij,ij->", self.means, self.means, (sizes[:, None] / spread)[which])
        total = speakers @ np.log(spread).sum(axis=1) + of_means + np.trace(self.scatter)
        return float(-0.5 * (total / self.counts.sum() + len(psi) * np.log(2 * np.pi)))

    def two_covariance_step(self, psi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Kaldi's update: each speaker's true mean is hidden."""
        counts = self.counts[:, None]
        variance = psi / (1 + counts * psi)
        speakers = counts * variance * self.means
        residuals = (self.means - speakers) * np.sqrt(counts)
        within = self.scatter + residuals.T @ residuals + np.diag(self.counts @ variance)
        between = speakers.T @ speakers + np.diag(variance.sum(axis=0))
        return within / self.counts.sum(), between / len(counts)

    def factor_step(self, psi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A speaker's mean is V y with y standard normal and hidden.

        Fitting V and then y's own covariance keeps the rank, can turn the subspace, and converges in
        fewer iterations than the two-covariance update.
        """
        rank, roots = np.count_nonzero(psi), np.sqrt(self.counts)[:, None]
        variance = 1 / (1 + self.counts[:, None] * psi[:rank])
        weighted_means = self.means * roots
        factors = weighted_means[:, :rank] * variance
        factors *= roots
        factors *= np.sqrt(psi[:rank])
        prior = (factors.T @ factors + np.diag(variance.sum(axis=0))) / len(roots)
        factors *= roots
        cross = weighted_means.T @ factors
        loadings = np.linalg.solve(factors.T @ factors + np.diag(self.counts @ variance), cross.T).T
        within = self.scatter + weighted_means.T @ weighted_means - loadings @ cross.T
        return (within + within.T) / (2 * self.counts.sum()), loadings @ prior @ loadings.T
