"""Probabilistic linear discriminant analysis: the exact likelihood ratio for any enrolment count."""

import logging
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, get_args

import numpy as np

from dskv.backend.keeping import kept
from dskv.backend.prepared import Prepared
from dskv.backend.scorers.base import Batch, Scorer
from dskv.backend.statistics import Statistics
from dskv.backend.transforms import Projector, lengths, project, squared_lengths
from dskv.data.arrays import spans
from dskv.engine.products import product
from dskv.errors import InputError, VectorFault, command, option, require_choice

PldaNorm = Literal["none", "kaldi", "simple"]
# A score is a difference of terms about as large as the sum of psi. Past this, float32 loses over 1e-3.
FLOAT32_PSI_SUM = 5e3
# Scores are about as large as a point's squared length, and must stay within float32's range.
LARGEST_SQUARE = 1e30
ITERATIONS = 10
STRIP_SPEAKERS = 1024
# A between-speaker variance this small beside the largest is rounding.
NULL_PSI = 1e-12
logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class Plda(Scorer):
    """A two-covariance PLDA model, in Kaldi's form.

    Attributes
    ----------
    mean, transform, psi
        `transform @ (x - mean)` has within-speaker covariance I and between-speaker covariance diag(psi).
    length_norm
        How vectors are rescaled in that space: "kaldi" to the length that the model expects, and "simple"
        to the square root of the dimension.
    scale, offset
        A score is `scale` times the log likelihood ratio, plus `offset`.
    ranks_only
        True if training could not calibrate it, so its scores do not count as likelihood ratios.
    counts
        The distinct enrolment counts of the present job, in order, or None if every model is one vector.
    """

    kind: ClassVar[str] = "plda"
    uses_counts: ClassVar[bool] = True
    mean: np.ndarray
    transform: np.ndarray
    psi: np.ndarray
    length_norm: str = "none"
    scale: float = 1.0
    offset: float = 0.0
    ranks_only: bool | None = field(default=None, metadata={"since_format": 3})
    counts: np.ndarray | None = field(default=None, metadata={"stored": False})

    def __post_init__(self) -> None:
        require_choice(self.length_norm, get_args(PldaNorm), "PLDA length norm")
        if self.transform.shape != (len(self.psi), len(self.mean)):
            raise InputError(
                f"a PLDA transform of shape {self.transform.shape} does not go with a mean of "
                f"{len(self.mean)} and a psi of {len(self.psi)} dimensions"
            )
        if not all(np.isfinite(part).all() for part in (self.mean, self.transform, self.psi, self.offset)):
            raise InputError("the PLDA model holds NaN or infinity")
        if not 0 < self.scale < np.inf:
            raise InputError(f"a PLDA model's score scale must be positive, not {self.scale}")
        if self.psi.min() < 0 or not self.psi.any():
            raise InputError(
                "a PLDA model's between-speaker variances must be positive or zero, and not all zero"
            )

    @property
    def is_llr(self) -> bool:  # type: ignore[override]
        """Whether its scores count as log likelihood ratios."""
        return not self.ranks_only

    @property
    def is_calibrated(self) -> bool:
        """Whether the scores differ from those of its covariances alone."""
        return (self.scale, self.offset) != (1, 0)

    @property
    def product_type(self) -> type:
        """The type in which its products keep enough digits."""
        return np.float32 if self.psi.sum() <= FLOAT32_PSI_SUM else np.float64

    def for_counts(self, counts: np.ndarray) -> "Plda":
        return replace(self, counts=counts)

    def points(self, vectors: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Return the vectors in the model's space. Each is the mean of `counts` vectors, or else of one."""
        points = self._to_points(vectors - self.mean)
        if self.length_norm == "none":
            return _scorable(points)
        if self.length_norm == "simple":
            sizes = lengths(points)
        else:
            within = 1 if counts is None else 1 / counts[:, None]
            sizes = lengths(points / np.sqrt(self.psi + within))
        points *= (np.sqrt(len(self.psi)) / sizes)[:, None]
        return points

    def coordinates(self, vectors: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Return the points, without the dimensions that say nothing of the speaker."""
        informative = self.psi > 0
        if self.length_norm == "none":
            return _scorable(self._to_informative(vectors - self.mean))
        points = self.points(vectors, counts)
        return points if informative.all() else np.ascontiguousarray(points[:, informative])

    def weights(self, psi: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return `score_terms`, with the scale and the offset."""
        *weights, constant = (self.scale * term for term in score_terms(psi, counts))
        return *weights, constant + self.offset

    @property
    @kept
    def _to_points(self) -> Projector:
        return Projector(self.transform)

    @property
    @kept
    def _to_informative(self) -> Projector:
        return Projector(self.transform[self.psi > 0])

    @property
    @kept
    def _job_weights(self) -> tuple[np.ndarray, ...]:
        return self.weights(self.psi[self.psi > 0], np.ones(1) if self.counts is None else self.counts)

    def prepare(self, batch: Batch) -> Prepared:
        points = self.coordinates(batch.vectors, batch.counts)
        dtype = self.product_type
        cross, model_square, test_square, constant = self._job_weights
        if self.counts is None:
            terms = np.einsum("ij,ij,j->i", points, points, model_square[0]) + constant[0] / 2
            return Prepared((points * np.sqrt(cross[0])).astype(dtype), terms.astype(dtype))

        # The test's own term depends on the model's count, so it joins the dot product: as one column
        # for each count, or as the test's squares when there are more counts than dimensions.
        by_count = len(self.counts) <= points.shape[1]
        if batch.counts is None:
            added = project(points**2, test_square) if by_count else points**2
            return Prepared(np.hstack([points, added], dtype=dtype), np.zeros(len(points), dtype))
        which = np.searchsorted(self.counts, batch.counts)
        added = which[:, None] == np.arange(len(self.counts)) if by_count else test_square[which]
        terms = np.einsum("ij,ij,ij->i", points, points, model_square[which]) + constant[which]
        return Prepared(np.hstack([points * cross[which], added], dtype=dtype), terms.astype(dtype))

    def __str__(self) -> str:
        norm = "" if self.length_norm == "none" else f", {self.length_norm} length norm"
        scaled = f", scores x {self.scale:.3g} {self.offset:+.3g}" if self.is_calibrated else ""
        return f"plda ({len(self.psi)} dimensions, rank {np.count_nonzero(self.psi)}{norm}{scaled})"


def without_calibration(plda: Plda, change: str) -> Plda:
    """Return the PLDA without the scale and offset that a `change` of its scores outdates, and say so."""
    if plda.is_calibrated:
        logger.warning(
            "dropped the PLDA's calibration, because %s changes its scores: %s fits a new one",
            change,
            command("calibrate"),
        )
    return replace(plda, scale=1.0, offset=0.0)


def _scorable(points: np.ndarray) -> np.ndarray:
    """The same points, unless one is so large that its scores would overflow."""
    is_scorable = squared_lengths(points) <= LARGEST_SQUARE
    if not is_scorable.all():
        cause = "is so far from the model's training data that its scores would overflow: check its units"
        raise VectorFault(int(np.argmin(is_scorable)), cause)
    return points


def score_terms(psi: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each count n, the weights of e t, of e^2 and of t^2 in each dimension, and the constant.

    Given the mean e of n vectors, a test t of the same speaker is normal with mean g e and variance v,
    where g = n psi / (n psi + 1) and v = 1 + psi / (n psi + 1). Another speaker's has mean 0 and variance
    1 + psi. The score is the log of the ratio of the two densities.
    """
    shrunk = psi / (counts[:, None] * psi + 1)
    gain = counts[:, None] * shrunk
    variance = 1 + shrunk
    constant = 0.5 * (np.log1p(psi) - np.log1p(shrunk)).sum(axis=1)
    return gain / variance, -0.5 * gain**2 / variance, 0.5 * (1 / (1 + psi) - 1 / variance), constant


def train_plda(
    statistics: Statistics, rank: int | None = None, iterations: int = ITERATIONS, like_kaldi: bool = False
) -> tuple[Plda, list[float]]:
    """Train by expectation-maximisation, from the speakers' means and one scatter matrix.

    Every iteration works in the basis where the within-speaker covariance is I and the between-speaker
    covariance is diag(psi), so each speaker's posterior is diagonal. Returns the model, and the mean log
    likelihood of a vector before each iteration and after the last.
    """
    counts, offsets = statistics.speakers()
    if len(counts) < 2:
        raise InputError(f"{statistics.origin} has one speaker, and PLDA needs at least two")
    basis = statistics.within_whitening("PLDA")
    if rank is not None:
        refusal = f"{statistics.origin}: cannot train with {option('rank', rank)}"
        if like_kaldi:
            raise InputError(f"{refusal}, because Kaldi's PLDA has full rank")
        if rank > len(basis):
            raise InputError(f"{refusal}, because the vectors vary in {len(basis)} dimensions")
    if like_kaldi:  # Its start is as ill-conditioned as the input, which only orthogonal rows can bear.
        basis = np.linalg.svd(basis, full_matrices=False).U.T @ basis
    centre = offsets.mean(axis=0)
    speakers = _Speakers.of(counts, offsets, centre, basis)
    spread = speakers.means.T @ speakers.means / len(counts)
    if spread.max() < NULL_PSI:
        raise InputError(
            f"{statistics.origin}: all speakers have the same mean, so PLDA cannot tell them apart"
        )

    if like_kaldi:  # Kaldi starts from identity matrices in the input's space.
        within = between = basis @ basis.T
    else:
        within = np.eye(len(basis)) * statistics.count / (statistics.count - len(counts))
        between = spread
    # The scatter about the model's mean: within speakers, which the basis made a multiple of I, and between.
    weighted = speakers.means * np.sqrt(speakers.sizes[speakers.groups, None])
    total = statistics.count * np.eye(len(basis)) + weighted.T @ weighted
    rows = np.eye(len(basis))
    likelihoods = []
    log_volume = _log_volume(basis)
    for iteration in range(iterations + 1):
        step, psi, log_step = diagonalise(within, between, rank)
        rows = product(step, rows)
        total = product(product(step, total), step.T)
        log_volume += log_step
        posterior = speakers.posterior(rows, psi, moments=iteration < iterations)
        misfit = (np.trace(total) + posterior.log_spread) / statistics.count + len(psi) * np.log(2 * np.pi)
        likelihoods.append(float(log_volume - misfit / 2))
        if iteration < iterations:
            within_scatter, between_scatter = posterior.maximise(total, psi, like_kaldi)
            within = within_scatter / statistics.count
            between = between_scatter / len(counts)
    return Plda(statistics.mean + centre, rows @ basis, psi), likelihoods


def _log_volume(rows: np.ndarray) -> float:
    """The log of the volume that the rows enclose: their log determinant, if they form a square."""
    falling = np.argsort(-np.abs(rows).max(axis=0))
    return float(np.log(np.abs(np.diag(np.linalg.qr(rows.T[falling], mode="r")))).sum())


def diagonalise(
    within: np.ndarray, between: np.ndarray, rank: int | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Diagonalise two covariances at once, and keep the `rank` largest between-speaker variances.

    Returns rows that turn `within` into I and `between` into diag(psi), then psi in falling order, and then
    the rows' log determinant.
    """
    factor = np.linalg.cholesky(within)
    whitening = np.linalg.inv(factor)
    psi, directions = np.linalg.eigh(product(product(whitening, between), whitening.T))
    psi = np.where(psi > NULL_PSI * psi[-1], psi, 0.0)[::-1].copy()
    if rank is not None:
        psi[rank:] = 0.0
    return product(directions[:, ::-1].T, whitening), psi, -float(np.log(np.diag(factor)).sum())


@dataclass(frozen=True)
class _Posterior:
    """Sums over speakers. A speaker's true mean is sqrt(psi) y, where y is standard normal and hidden.

    With n its count and m the mean of its vectors, `square` sums E[y y'], `weighted_square` n E[y y'] and
    `cross` n m E[y]'. `log_spread` is what the speakers add to minus twice the log likelihood.
    """

    log_spread: float
    square: np.ndarray
    weighted_square: np.ndarray
    cross: np.ndarray

    def maximise(self, total: np.ndarray, psi: np.ndarray, like_kaldi: bool) -> tuple[np.ndarray, np.ndarray]:
        """The M-step, which returns the new scatter within and between speakers.

        Kaldi keeps the loadings that take y to a mean. Fitting them too lets a reduced subspace turn, and
        converges in fewer iterations.
        """
        if like_kaldi:
            loadings = np.diag(np.sqrt(psi))[:, : len(self.square)]
            explained = (2 * self.cross - loadings @ self.weighted_square) @ loadings.T
        else:
            loadings = np.linalg.solve(self.weighted_square, self.cross.T).T
            explained = product(self.cross, loadings.T)
        return total - (explained + explained.T) / 2, product(product(loadings, self.square), loadings.T)


@dataclass(frozen=True)
class _Speakers:
    """The training speakers, grouped by their number of vectors.

    `populations[k]` speakers have `sizes[k]` vectors each, and `groups` gives the k of each row of `means`.
    """

    sizes: np.ndarray
    populations: np.ndarray
    groups: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, means: np.ndarray, centre: np.ndarray, basis: np.ndarray) -> "_Speakers":
        """EM sees the speakers of one size only through the scatter of their means.

        So a square root of that scatter stands for them, where it has fewer rows.
        """
        sizes, populations = np.unique(counts, return_counts=True)
        blocks = []
        for members in np.split(np.argsort(counts, kind="stable"), np.cumsum(populations)[:-1]):
            strips = ((means[members[run]] - centre) @ basis.T for run in spans(len(members), STRIP_SPEAKERS))
            if len(members) > 2 * len(basis):
                variances, directions = np.linalg.eigh(sum(strip.T @ strip for strip in strips))
                blocks.append((directions * np.sqrt(np.maximum(variances, 0))).T)
            else:
                blocks.append(np.vstack(list(strips)))
        groups = np.arange(len(sizes)).repeat([len(block) for block in blocks])
        return cls(sizes, populations, groups, np.vstack(blocks))

    def posterior(self, rows: np.ndarray, psi: np.ndarray, moments: bool) -> _Posterior:
        """The E-step. `rows` takes the means to the current basis. The likelihood needs no `moments`."""
        psi = psi[psi > 0]
        rank = len(psi)
        roots = np.sqrt(psi)
        sizes, groups, populations = self.sizes, self.groups, self.populations
        variance = 1 / (1 + sizes[:, None] * psi)
        gain = sizes[:, None] * variance * roots
        size_roots = np.sqrt(sizes[groups, None])
        log_spread = -populations @ np.log(variance).sum(axis=1)
        products = np.zeros((rank, rank))
        cross = np.zeros((len(rows), rank))
        for strip in spans(len(groups), STRIP_SPEAKERS):
            means = product(self.means[strip], rows.T)
            means *= size_roots[strip]
            factors = gain[groups[strip]]
            factors *= means[:, :rank]
            log_spread -= np.einsum("ij,ij->j", factors, means[:, :rank]) @ roots
            if moments:
                products += factors.T @ factors
                cross += product(means.T, factors)
        # E[y] = sqrt(psi) n m - psi n E[y], so the unweighted sum needs no product of its own.
        square = cross[:rank].T * roots - products * psi + np.diag(populations @ variance)
        weighted_square = products + np.diag(populations * sizes @ variance)
        return _Posterior(log_spread, (square + square.T) / 2, weighted_square, cross)
