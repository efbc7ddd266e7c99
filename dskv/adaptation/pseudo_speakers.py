"""The one clustering by speaker, which both `find_speakers` and the default adaptation use.

One search for nearest neighbours gives the tree of average linkage. The tree is cut by its silhouette, and
then each vector may move to a neighbour's cluster, if a spherical PLDA finds that more probable.
"""

from dataclasses import dataclass

import numpy as np

from dskv import kernels
from dskv.adaptation.cutting import cut_into_speakers
from dskv.adaptation.directions import Directions
from dskv.adaptation.linkage import Tree, average_linkage
from dskv.adaptation.near_copies import sure_radius
from dskv.backend.prepared import Prepared
from dskv.backend.transforms import squared_lengths
from dskv.data.arrays import spans

# Vectors with no speakers in them reach a silhouette of about one deviation of their cosines. Clusters are
# distinct with so many deviations. Without a PLDA to vouch for them, they must also reach the second figure.
DISTINCT_DEVIATIONS = 1.2
DISTINCT_SILHOUETTE = 0.2
# Equal vectors have a cosine within this of 1.
ROUNDING = 1e-5
MOST_MOVES = 5
# Real speakers vary more than a spherical PLDA expects, so only a share of its log likelihood ratios counts.
TRUST = 0.7
TRUST_IN_CONFIDENCE = 0.4
# The cosine of two vectors of one speaker is taken to lie between these.
OWN_COSINES = (0.05, 0.95)
RUN_VECTORS = 16_384


@dataclass(frozen=True)
class PseudoSpeakers:
    """A guess at the speakers of some vectors.

    Attributes
    ----------
    labels
        Each vector's cluster, numbered from 0 without gaps.
    silhouette
        The mean silhouette of the cut, in which a vector that is alone counts as 0.
    is_distinct
        Whether the clusters stand further apart than chance explains.
    tree
        The tree that was cut.
    is_bare
        As for the `Directions` that were clustered.
    """

    labels: np.ndarray
    silhouette: float
    is_distinct: bool
    tree: Tree
    is_bare: bool


def guess_speakers(directions: Directions) -> PseudoSpeakers:
    """Cluster two or more vectors by speaker."""
    tree = average_linkage(Prepared(directions.vectors))
    copy_distance = max(sure_radius(None, directions.deviation**-2, tree.leaves), ROUNDING)
    labels, silhouette = cut_into_speakers(tree, directions.deviation, 1 - copy_distance)
    for _ in range(MOST_MOVES):
        # Two vectors that are alone would only swap places.
        choices = _Choices.of(directions, labels, tree.neighbours, TRUST, least_size=2)
        moves = choices.other > choices.own
        if not moves.any():
            break
        labels = np.unique(np.where(moves, choices.other_labels, labels), return_inverse=True)[1]
    needed = max(DISTINCT_DEVIATIONS * directions.deviation, 0 if directions.by_plda else DISTINCT_SILHOUETTE)
    return PseudoSpeakers(labels, silhouette, silhouette >= needed, tree, directions.is_bare)


def confidences(directions: Directions, labels: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return each vector's chance of being where it is, and not in the next best cluster or alone."""
    choices = _Choices.of(directions, labels, neighbours, TRUST_IN_CONFIDENCE, least_size=1)
    alone = np.where(np.bincount(labels)[labels] > 1, choices.alone, -np.inf)
    return np.exp(choices.own - np.logaddexp(np.logaddexp(choices.own, choices.other), alone))


def cluster_sums(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the sum of each cluster's vectors, in float32 and with no copy of the vectors."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels))))) @ vectors


@dataclass(frozen=True)
class _Choices:
    """Each vector's log odds of being in its `own` cluster, in the best `other` one, and `alone`."""

    own: np.ndarray
    other: np.ndarray
    other_labels: np.ndarray
    alone: float

    @classmethod
    def of(
        cls, directions: Directions, labels: np.ndarray, neighbours: np.ndarray, trust: float, least_size: int
    ) -> "_Choices":
        """Weigh the clusters of each vector's neighbours that have `least_size` vectors or more.

        A cluster's prior weight is its size, and that of a new speaker is the number of clusters.
        """
        vectors, rows = directions.vectors, np.arange(len(labels))
        sizes, sums = np.bincount(labels), cluster_sums(vectors, labels)
        squares = np.concatenate([squared_lengths(sums[run]) for run in spans(len(sums), RUN_VECTORS)])
        mates = sizes[labels] - 1
        products = kernels.listed_products(vectors, sums, rows, labels).astype(np.float64) - 1
        has_mates = mates > 0
        cosine = np.mean(products[has_mates] / mates[has_mates]) if has_mates.any() else 0.5
        cosine = np.clip(cosine, *OWN_COSINES)
        # The deviation of a cosine is one over the root of the number of dimensions that count.
        dim = trust / directions.deviation**2

        def log_odds(product: np.ndarray, square: np.ndarray, size: np.ndarray) -> np.ndarray:
            """Given `size` vectors with the sum s, the next is normal about `gain * s`."""
            gain = cosine / (size * cosine + 1 - cosine)
            variance = (1 - cosine) * (1 + gain)
            distance = 1 - 2 * gain * product + gain**2 * square
            return dim / 2 * (1 - np.log(variance) - distance / variance) + np.log(size)

        alone = float(np.log(len(sizes)))
        own = log_odds(products, squares[labels] - 2 * products - 1, np.maximum(mates, 1))
        other, other_labels = np.empty(len(labels)), np.empty_like(labels)
        for run in spans(len(labels), RUN_VECTORS):
            near = labels[neighbours[run]]
            is_choice = (near != labels[run, None]) & (sizes[near] >= least_size)
            chosen, odds = near[is_choice], np.full(near.shape, -np.inf)
            found = kernels.listed_products(vectors, sums, run.start + np.nonzero(is_choice)[0], chosen)
            odds[is_choice] = log_odds(found, squares[chosen], sizes[chosen])
            best = np.arange(len(near)), odds.argmax(axis=1)
            other[run], other_labels[run] = odds[best], near[best]
        return cls(np.where(has_mates, own, alone), other, other_labels, alone)
