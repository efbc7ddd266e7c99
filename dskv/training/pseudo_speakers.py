"""Guessing the speakers of unlabelled vectors: the most probable cuts of Ward's tree under a PLDA model."""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln

from dskv.data.arrays import spans
from dskv.scoring.plda import Plda
from dskv.scoring.transforms import project, squared_lengths
from dskv.training.clustering import Merges, ward

FIRST_CLUSTER_SIZE, SIZE_ESTIMATES = 4, 3


def two_cuts(plda: Plda, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's node in two cuts of one tree. Nodes nest, and a parent has the higher number.

    The cuts fail in different ways. The first keeps the data's own scale, and splits speakers if the
    within-speaker variance has grown. The second rescales to the model and trusts half of the
    between-speaker variance, and splits speakers if there are few. Equal lengths tame heavy tails in both.
    """
    psi, points = plda.psi, project(vectors - plda.mean, plda.transform)
    rounds = ward(directions(points, psi))
    squares = np.maximum(np.einsum("ij,ij,j->i", points, points, 1 / (1 + psi)), np.finfo(float).tiny)
    points /= np.sqrt(squares)[:, None]
    return _cut(rounds, points, squares.mean(), psi, 1.0), _cut(rounds, points, len(psi), psi, 0.5)


def directions(points: np.ndarray, psi: np.ndarray) -> np.ndarray:
    """Unit vectors whose dot product weighs each dimension as the PLDA score does."""
    weighted = points * np.sqrt(psi / (1 + 2 * psi))
    weighted /= np.sqrt(np.maximum(squared_lengths(weighted), np.finfo(float).tiny))[:, None]
    return weighted.astype(np.float32)


def _cut(
    rounds: list[Merges], points: np.ndarray, square: float, psi: np.ndarray, trust: float
) -> np.ndarray:
    """The most probable partition into subtrees, of points scaled to that squared length.

    The share `1 - trust` of the between-speaker variance counts as noise. Cluster sizes have a geometric
    prior, whose mean is estimated from the partition.
    """
    count, noise = len(points), 1 + (1 - trust) * psi
    psi, sums, sizes = trust * psi / noise, points * np.sqrt(square / noise), np.ones(count)

    def evidence_of(clusters: np.ndarray) -> Iterator[np.ndarray]:
        for run in spans(len(clusters), 4096):
            size = sizes[clusters[run]]
            spread = 1 + size[:, None] * psi
            fit = (psi * sums[clusters[run]] ** 2 / spread - np.log(spread)).sum(axis=1)
            yield fit / 2 + gammaln(size + 1)

    # The vectors are nodes 0 to count - 1, and each merge makes the next node.
    node, made, levels = np.arange(count), count, []
    evidence = list(evidence_of(node))
    for first, second in rounds:
        sums[first] += sums[second]
        sizes[first] += sizes[second]
        evidence.extend(evidence_of(first))
        levels.append((np.arange(made, made + len(first)), node[first], node[second]))
        node[first], made = levels[-1][0], made + len(first)

    clusters = count / FIRST_CLUSTER_SIZE
    for _ in range(SIZE_ESTIMATES):
        whole = np.concatenate(evidence) + np.log(clusters**2 / max(count - clusters, 1))
        best, owner = whole.copy(), np.arange(made)
        for parents, left, right in levels:
            best[parents] = np.maximum(whole[parents], best[left] + best[right])
        for parents, left, right in reversed(levels):
            joined = (owner[parents] != parents) | (whole[parents] == best[parents])
            owner[left[joined]] = owner[right[joined]] = owner[parents[joined]]
        clusters = len(np.unique(owner[:count]))
    return owner[:count]
