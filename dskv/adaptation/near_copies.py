"""Merging copies of one segment, such as re-encoded or overlapping cuts, before speakers are guessed.

A group of copies would pass for a speaker who hardly varies. Distances here are squared, and a share of the
mean between any two vectors of the set. They are taken before a model's steps, which can magnify small noise.
"""

from dataclasses import replace

import numpy as np
from scipy.special import gammaincinv

from dskv.adaptation.clustering import components, nearest_points
from dskv.backend.statistics import gather_statistics
from dskv.data.arrays import row_runs
from dskv.data.embeddings import Embeddings
from dskv.engine.vectors import GroupSums

# Different utterances of a speaker lay beyond this in d-vectors, i-vectors, ECAPA and CAM++ embeddings.
FURTHEST_COPY = 0.075
# Two segments of one speaker pass for copies with this chance, divided by the number of vectors.
FALSE_MERGES = 0.01
# A model that gives less than this share of the variance to the within-speaker part is overfitted.
LEAST_WITHIN_SHARE = 0.01
# Without a model, the within-speaker part is taken to have this share. Modern embeddings have more.
ASSUMED_WITHIN_SHARE = 0.2
# Where this share of the vectors have a sure copy, the radius may grow by this factor to hold all copies.
MANY_COPIES = 0.02
MOST_GROWTH = 1.6
# Each round looks for copies among so many of a point's nearest neighbours.
NEIGHBOURS = 8
MOST_ROUNDS = 10


def merge_near_copies(embeddings: Embeddings, psi: np.ndarray | None) -> Embeddings:
    """Return the set with each group of near copies replaced by its mean, under the id of its first vector.

    `psi` holds the between-speaker variances of a PLDA for these vectors, which say how close two different
    segments of one speaker can be. It is None if there is no PLDA. A set without copies is returned as it is.
    Memory is linear in the set.
    """
    groups = copy_groups(embeddings, psi)
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    if len(firsts) == len(embeddings):
        return embeddings
    merged = embeddings.take(firsts)
    means = np.require(merged.read(slice(0, len(merged))), requirements="W")
    # Summing differences leaves the mean of exact copies exact.
    copied = np.flatnonzero(sizes > 1)
    moves = np.zeros((len(copied), embeddings.dim))
    for run in row_runs(embeddings.vectors):
        rows = np.flatnonzero(sizes[groups[run]] > 1)
        own = groups[run][rows]
        part = GroupSums.of(embeddings.read(run)[rows].astype(np.float64) - means[own], own)
        moves[np.searchsorted(copied, part.groups)] += part.sums
    means[copied] += moves / sizes[copied, None]
    return replace(merged, vectors=means)


def copy_groups(embeddings: Embeddings, psi: np.ndarray | None) -> np.ndarray:
    """Return each vector's group of near copies, numbered by first appearance."""
    if len(embeddings) < 3:
        return np.arange(len(embeddings))
    points, degrees = _comparable_points(embeddings)
    return _groups(points, sure_radius(psi, degrees, len(embeddings)))


def _comparable_points(embeddings: Embeddings) -> tuple[np.ndarray, float]:
    """Return points whose mean squared distance is 1, and the degrees of freedom of such a distance.

    Wide dimensions and then wide directions are scaled down, so that neither a unit nor a gap between two
    domains makes all other distances look small. Narrow ones are never scaled up.
    """
    statistics = gather_statistics(embeddings, ())
    covariance = statistics.covariance()
    varies = np.diag(covariance) > statistics.rounding
    if not varies.any():
        return np.zeros((len(embeddings), 1), np.float32), 1.0
    deviations = np.sqrt(np.diag(covariance))
    scales = varies / np.maximum(deviations, np.median(deviations[varies]))
    variances, directions = np.linalg.eigh(covariance * np.outer(scales, scales))
    shrinking = variances.mean() / np.maximum(variances, variances.mean())
    variances *= shrinking
    matrix = scales[:, None] * directions * np.sqrt(shrinking / (2 * variances.sum()))
    points = np.empty((len(embeddings), embeddings.dim), np.float32)
    for run in row_runs(embeddings.vectors):
        points[run] = (embeddings.read(run) - statistics.mean) @ matrix
    return points, float(variances.sum() ** 2 / np.square(variances).sum())


def sure_radius(psi: np.ndarray | None, degrees: float, count: int) -> float:
    """Return a distance under which two segments of one speaker hardly ever lie, by the chi-squared law."""
    within_share = ASSUMED_WITHIN_SHARE
    if psi is not None:
        # A zero only says that the model had too few speakers to see that direction.
        within_share = max(float(np.mean(1 / (1 + psi[psi > 0]))), LEAST_WITHIN_SHARE)
    quantile = 2 * gammaincinv(degrees / 2, FALSE_MERGES / count) / degrees
    return min(within_share * quantile, FURTHEST_COPY)


def _groups(points: np.ndarray, radius: float) -> np.ndarray:
    """Return each point's group, numbered by first appearance. Points within the radius share one."""
    groups = np.arange(len(points))
    for done in range(MOST_ROUNDS):
        neighbours, distances = nearest_points(points, min(NEIGHBOURS, len(points) - 1))
        sure = distances[distances[:, 0] <= radius, 0]
        if not len(sure):
            break
        if done == 0 and len(sure) >= MANY_COPIES * len(points):
            radius = max(radius, MOST_GROWTH * float(np.quantile(sure, 0.9)))
        is_copy = distances <= radius
        joined = components(len(points), np.nonzero(is_copy)[0], neighbours[is_copy])
        groups = joined[groups]
        # Only a point whose neighbours were all copies can have more copies to find.
        if not is_copy[:, -1].any() or not joined.any():
            break
        points = (GroupSums.of(points, joined).sums / np.bincount(joined)[:, None]).astype(np.float32)
    return groups
